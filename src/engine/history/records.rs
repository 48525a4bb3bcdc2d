//! How points are stored. Their labels are most of their size and rarely change, so each list of
//! labels is stored once, under its digest.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::keys;
use crate::model::point::{Label, Point, PointRow, Provenance, RunMeta};
use crate::model::{Better, Commit, Digest, Environment, Params, RepoId, RowId, Testbed};
use crate::store::{Batch, Scan, Store, Stored};
use crate::trend::Packed;

const PAGE: usize = 32;

/// The run's id is the end of its key.
#[derive(Serialize, Deserialize)]
struct StoredPoint {
    branch: String,
    stage: String,
    testbed: Option<Testbed>,
    commit: Commit,
    measured_at: Timestamp,
    #[serde(default)]
    origin: Provenance,
    environment: Environment,
    method: Digest,
    labels: Option<Digest>,
    #[serde(default)]
    values: String,
    /// Format 1 has these instead of `labels` and `values`.
    #[serde(default, skip_serializing)]
    rows: Vec<PointRow>,
}

/// Name, parameters, metric, unit, direction, and whether it is secondary.
type StoredLabel = (String, Params, String, String, Better, bool);

/// Adds a point or replaces it, and notes that it has yet to be backed up.
pub fn add(repo: RepoId, point: Point, batch: &mut Batch) {
    batch.put(keys::unsaved(repo, &point.meta), &());
    restore(repo, point, batch);
}

pub fn restore(repo: RepoId, point: Point, batch: &mut Batch) {
    let Packed {
        meta,
        labels,
        values,
    } = Packed::of(point);
    let stored = |label: &Label| -> StoredLabel {
        let Label {
            id,
            metric,
            unit,
            better,
            secondary,
        } = label.clone();
        (id.name, id.params, metric, unit, better, secondary)
    };

    let key = keys::point(repo, &meta);
    let labels = labels.iter().map(stored).collect::<Vec<_>>();
    let digest = Digest::of(&labels);
    let rows = Vec::new();
    batch.put(keys::labels(repo, &digest), &labels);

    let RunMeta {
        branch,
        stage,
        testbed,
        commit,
        measured_at,
        origin,
        environment,
        method,
        ..
    } = meta;

    let labels = Some(digest);
    batch.put(
        key,
        &StoredPoint {
            branch,
            stage,
            testbed,
            commit,
            measured_at,
            origin,
            environment,
            method,
            labels,
            values,
            rows,
        },
    );
}

/// The newest run of each of a repository's tracks.
pub async fn tracks(store: &Store, repo: RepoId) -> anyhow::Result<Vec<RunMeta>> {
    let mut scan = Scan {
        backwards: true,
        limit: 1,
        ..Scan::prefix(&keys::histories(repo))
    };
    let mut tracks = Vec::new();
    while let Some(newest) = store.scan::<StoredPoint>(scan.clone()).await?.pop() {
        let (meta, ..) = split(newest)?;
        scan.to = keys::history(repo, &meta.track());
        tracks.push(meta);
    }

    tracks
        .sort_by(|a, b| (&a.branch, &a.stage, &a.testbed).cmp(&(&b.branch, &b.stage, &b.testbed)));
    Ok(tracks)
}

fn split(
    stored: Stored<StoredPoint>,
) -> anyhow::Result<(RunMeta, Option<Digest>, String, Vec<PointRow>)> {
    let StoredPoint {
        branch,
        stage,
        testbed,
        commit,
        measured_at,
        origin,
        environment,
        method,
        labels,
        values,
        rows,
    } = stored.value;

    let run = stored
        .key
        .rsplit('-')
        .next()
        .unwrap_or_default()
        .parse()
        .map_err(anyhow::Error::msg)?;
    let meta = RunMeta {
        run,
        branch,
        stage,
        testbed,
        commit,
        measured_at,
        origin,
        environment,
        method,
    };

    Ok((meta, labels, values, rows))
}

/// Reads points a page at a time, so that a caller who has enough can stop.
pub struct Reader<'a> {
    store: &'a Store,
    repo: RepoId,
    scan: Option<Scan>,
    page: std::vec::IntoIter<Stored<StoredPoint>>,
    labels: HashMap<Digest, Arc<[Label]>>,
    was_format_1: bool,
}

impl<'a> Reader<'a> {
    fn new(store: &'a Store, repo: RepoId, scan: Scan) -> Self {
        let scan = Some(Scan {
            limit: PAGE,
            bulky: true,
            ..scan
        });

        Self {
            store,
            repo,
            scan,
            page: Vec::new().into_iter(),
            labels: HashMap::new(),
            was_format_1: false,
        }
    }

    /// Track by track, each oldest first.
    pub fn all(store: &'a Store, repo: RepoId) -> Self {
        Self::under(store, repo, &keys::histories(repo))
    }

    pub fn under(store: &'a Store, repo: RepoId, prefix: &str) -> Self {
        Self::new(store, repo, Scan::prefix(prefix))
    }

    /// One track, newest first, from the last run whose position starts with `latest`.
    pub fn backwards(store: &'a Store, repo: RepoId, track: &Digest, latest: &str) -> Self {
        let from = keys::history(repo, track);
        Self::new(
            store,
            repo,
            Scan {
                backwards: true,
                from: from.clone(),
                ..Scan::prefix(&(from + latest))
            },
        )
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Packed>> {
        if self.page.len() == 0
            && let Some(mut scan) = self.scan.take()
        {
            let page = self.store.scan::<StoredPoint>(scan.clone()).await?;
            if let Some(last) = page.get(PAGE - 1) {
                scan.advance(&last.key);
                self.scan = Some(scan);
            }
            self.page = page.into_iter();
        }

        let Some((meta, labels, values, rows)) = self.page.next().map(split).transpose()? else {
            return Ok(None);
        };

        self.was_format_1 = labels.is_none();
        Ok(Some(match labels {
            Some(digest) => Packed {
                meta,
                labels: self.labels(digest).await?,
                values,
            },
            None => Packed::of(Point {
                meta,
                rows: with_headlines(rows),
            }),
        }))
    }

    /// Of the point that was read last.
    pub fn was_format_1(&self) -> bool {
        self.was_format_1
    }

    pub async fn take(&mut self, most: usize) -> anyhow::Result<Vec<Packed>> {
        let mut runs = Vec::new();
        while runs.len() < most
            && let Some(run) = self.next().await?
        {
            runs.push(run);
        }
        Ok(runs)
    }

    async fn labels(&mut self, digest: Digest) -> anyhow::Result<Arc<[Label]>> {
        if let Some(known) = self.labels.get(&digest) {
            return Ok(known.clone());
        }

        let key = keys::labels(self.repo, &digest);
        let stored: Vec<StoredLabel> = self
            .store
            .value(&key)
            .await?
            .with_context(|| format!("{key} is missing"))?;
        let label = |(name, params, metric, unit, better, secondary): StoredLabel| Label {
            id: RowId::new(name, params),
            metric,
            unit,
            better,
            secondary,
        };

        Ok(self
            .labels
            .entry(digest)
            .or_insert(stored.into_iter().map(label).collect())
            .clone())
    }
}

/// Format 1 says which metric is a row's headline only by putting it first.
fn with_headlines(mut rows: Vec<PointRow>) -> Vec<PointRow> {
    for at in 1..rows.len() {
        rows[at].label.secondary = rows[at].label.id == rows[at - 1].label.id;
    }
    rows
}
