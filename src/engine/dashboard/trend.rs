//! One benchmark's runs.

use jiff::Timestamp;
use serde::Serialize;

use super::Change;
use crate::engine::history::Reader;
use crate::engine::{Engine, RepoRecord};
use crate::model::point::{self, Label, Provenance};
use crate::model::{Digest, Environment, RowId, Sha, Testbed};
use crate::trend::{Analysis, Sieve, Track};

const MAX_RUNS: usize = 10_000;

#[derive(Serialize)]
pub struct Trend {
    pub branch: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    #[serde(flatten)]
    pub label: Label,
    pub noise: Option<f64>,
    /// All of its row's, with their ids.
    pub metrics: Vec<Sibling>,
    pub changes: Vec<Change>,
    /// Oldest first.
    pub runs: Vec<Run>,
    pub has_earlier_runs: bool,
}

#[derive(Serialize)]
pub struct Sibling {
    pub metric: String,
    pub id: String,
}

#[derive(Serialize)]
pub struct Run {
    pub commit: Sha,
    pub committed_at: Timestamp,
    pub measured_at: Timestamp,
    pub origin: Provenance,
    pub environment: Environment,
    pub value: Option<f64>,
    /// What the values lie around there, and how far.
    pub level: Option<f64>,
    pub noise: Option<f64>,
}

pub fn benchmark_id(
    branch: &str,
    stage: &str,
    testbed: Option<&Testbed>,
    row: &RowId,
    metric: &str,
) -> String {
    format!(
        "{}-{}",
        point::track(branch, stage, testbed),
        point::series(row, metric)
    )
}

impl Engine {
    /// None unless it is in one of the newest `most` runs of its track.
    pub async fn trend(
        &self,
        repo: &RepoRecord,
        id: &str,
        most: usize,
    ) -> anyhow::Result<Option<Trend>> {
        let (track, series) = id.split_once('-').unwrap_or_default();
        let (Ok(track), Ok(series)) = (track.parse::<Digest>(), series.parse()) else {
            return Ok(None);
        };

        let _turn = self.readers.acquire().await?;
        let mut reader = Reader::backwards(&self.store, repo.id, &track, "");
        let mut sieve = Sieve::new(series);
        let mut runs = Vec::new();
        while runs.len() < most.clamp(1, MAX_RUNS)
            && let Some(packed) = reader.next().await?
        {
            runs.push(sieve.pass(packed));
        }

        let has_earlier_runs = reader.next().await?.is_some();
        let track = Track::of(&runs, |_| true);
        let (Some(series), Some(head)) = (track.series.first(), track.runs.last()) else {
            return Ok(None);
        };

        let analysis = tokio::task::block_in_place(|| Analysis::of(&track, series));
        let source = self.source_url(repo);
        let sibling = |metric: &String| Sibling {
            id: benchmark_id(
                &head.branch,
                &head.stage,
                head.testbed.as_ref(),
                &series.label.id,
                metric,
            ),
            metric: metric.clone(),
        };

        let run = |(at, run): (usize, &point::RunMeta)| Run {
            commit: run.commit.sha.clone(),
            committed_at: run.commit.date,
            measured_at: run.measured_at,
            origin: run.origin,
            environment: run.environment.clone(),
            value: series.values[at],
            level: analysis.bands[at].map(|(level, _)| level),
            noise: analysis.bands[at].map(|(_, noise)| noise),
        };

        Ok(Some(Trend {
            branch: head.branch.clone(),
            stage: head.stage.clone(),
            testbed: head.testbed.clone(),
            label: series.label.clone(),
            noise: analysis.noise(series),
            metrics: sieve.metrics.iter().map(sibling).collect(),
            changes: analysis
                .shifts
                .iter()
                .map(|shift| Change::of(&track, &series.label, shift, &source))
                .collect(),
            runs: track.runs.iter().enumerate().map(run).collect(),
            has_earlier_runs,
        }))
    }
}
