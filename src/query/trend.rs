//! One benchmark's runs.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::change::Change;
use crate::model::point::{self, Label, Provenance, RunMeta};
use crate::model::rename::FormerNames;
use crate::model::{Digest, Environment, RowId, Sha, Testbed};
use crate::trend::{Analysis, Explainer, Packed, Track, bands};

const MAX_FORMER_NAMES: usize = 10;

#[derive(Serialize)]
pub struct Trend {
    /// This is not the id that was asked for if that has a former name of the row.
    pub id: String,
    pub branch: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    #[serde(flatten)]
    pub label: Label,
    /// These are the other names that the row has in these runs, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<FormerName>,
    pub noise: Option<f64>,
    /// All metrics of the benchmark's row, this one included.
    pub metrics: Vec<Sibling>,
    pub changes: Vec<Change>,
    /// The oldest run comes first.
    pub runs: Vec<Run>,
    pub has_earlier_runs: bool,
}

#[derive(Serialize)]
pub struct FormerName {
    #[serde(flatten)]
    pub id: RowId,
    /// This is the last commit that was measured under the name.
    pub until: Sha,
}

/// The runs of a track, cut down to one benchmark.
pub(super) struct SeriesRuns {
    /// The newest run comes first.
    pub runs: Vec<Packed>,
    /// These are all the metrics of the benchmark's row.
    pub metrics: Vec<String>,
    pub former_names: FormerNames,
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
    /// The level that the values lie around at this run.
    pub level: Option<f64>,
    /// How far they stray from that level.
    pub noise: Option<f64>,
}

/// The id by which a URL names one metric of one row, on one track.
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

/// Returns the track and the series that an id names.
pub(super) fn parse_benchmark_id(id: &str) -> Option<(Digest, Digest)> {
    let (track, series) = id.split_once('-')?;
    Some((track.parse().ok()?, series.parse().ok()?))
}

impl Trend {
    /// Returns `None` if no run has the benchmark.
    pub(super) fn of(read: &SeriesRuns, source: &str, explainer: &Explainer) -> Option<Self> {
        let track = Track::of(&read.runs, |_| true);
        let series = track.series.first()?;
        let newest = track.runs.last()?;
        let analysis = Analysis::of(&track, series);

        let bands = bands(&track, series, &analysis.shifts);
        let row = &series.label.id;
        let testbed = newest.testbed.as_ref();
        let id = |metric: &str| benchmark_id(&newest.branch, &newest.stage, testbed, row, metric);
        let sibling = |metric: &String| Sibling {
            id: id(metric),
            metric: metric.clone(),
        };
        let run = |(at, run): (usize, &RunMeta)| Run {
            commit: run.commit.sha.clone(),
            committed_at: run.commit.date,
            measured_at: run.measured_at,
            origin: run.origin,
            environment: run.environment.clone(),
            value: series.values[at],
            level: bands[at].map(|band| band.level),
            noise: bands[at].map(|band| band.noise),
        };
        let change = |shift| Change::of(&track, &series.label, shift, source, explainer);

        Some(Self {
            id: id(&series.label.metric),
            branch: newest.branch.clone(),
            stage: newest.stage.clone(),
            testbed: newest.testbed.clone(),
            label: series.label.clone(),
            former_names: other_names(row, &read.former_names),
            noise: analysis.noise,
            metrics: read.metrics.iter().map(sibling).collect(),
            changes: analysis.shifts.iter().map(change).collect(),
            runs: track.runs.iter().enumerate().map(run).collect(),
            has_earlier_runs: read.has_earlier_runs,
        })
    }
}

/// Lists each former name once, with the last commit that had it.
fn other_names(row: &RowId, former_names: &FormerNames) -> Vec<FormerName> {
    let mut names = IndexMap::new();
    for name in former_names.of(row).iter().filter(|name| name.id != *row) {
        names.entry(&name.id).or_insert(&name.last_commit);
    }

    let shown = names.into_iter().take(MAX_FORMER_NAMES);
    shown
        .map(|(id, until)| FormerName {
            id: id.clone(),
            until: until.clone(),
        })
        .collect()
}
