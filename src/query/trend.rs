//! One benchmark's runs.

use jiff::Timestamp;
use serde::Serialize;

use super::change::Change;
use crate::model::point::{self, Label, Provenance, RunMeta};
use crate::model::{Digest, Environment, RowId, Sha, Testbed};
use crate::trend::{Analysis, Packed, Track};

#[derive(Serialize)]
pub struct Trend {
    pub branch: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    #[serde(flatten)]
    pub label: Label,
    pub noise: Option<f64>,
    /// All metrics of the benchmark's row, this one included.
    pub metrics: Vec<Sibling>,
    pub changes: Vec<Change>,
    /// The oldest run comes first.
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
    /// `runs` are newest first and hold only this benchmark. Returns `None` if none has it.
    pub(super) fn of(
        runs: &[Packed],
        metrics: &[String],
        has_earlier_runs: bool,
        source: &str,
    ) -> Option<Self> {
        let track = Track::of(runs, |_| true);
        let series = track.series.first()?;
        let newest = track.runs.last()?;
        let analysis = Analysis::of(&track, series);

        let sibling = |metric: &String| Sibling {
            id: benchmark_id(
                &newest.branch,
                &newest.stage,
                newest.testbed.as_ref(),
                &series.label.id,
                metric,
            ),
            metric: metric.clone(),
        };
        let run = |(at, run): (usize, &RunMeta)| Run {
            commit: run.commit.sha.clone(),
            committed_at: run.commit.date,
            measured_at: run.measured_at,
            origin: run.origin,
            environment: run.environment.clone(),
            value: series.values[at],
            level: analysis.bands[at].map(|(level, _)| level),
            noise: analysis.bands[at].map(|(_, noise)| noise),
        };
        let change = |shift| Change::of(&track, &series.label, shift, source);

        Some(Self {
            branch: newest.branch.clone(),
            stage: newest.stage.clone(),
            testbed: newest.testbed.clone(),
            label: series.label.clone(),
            noise: analysis.noise(series),
            metrics: metrics.iter().map(sibling).collect(),
            changes: analysis.shifts.iter().map(change).collect(),
            runs: track.runs.iter().enumerate().map(run).collect(),
            has_earlier_runs,
        })
    }
}
