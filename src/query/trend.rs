//! One benchmark's runs.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::change::{Change, Findings, Standings};
use super::overlay::Overlay;
use crate::model::point::{self, Label, Provenance, RunMeta};
use crate::model::rename::FormerNames;
use crate::model::{Environment, RowId, Sha, Testbed, unit};
use crate::trend::{Shift, Survey, SurveyedSeries, Timeline, Track, USUAL_RUNS, bands};
use crate::view::View;

const MAX_FORMER_NAMES: usize = 10;
/// A trend that is lengthened to show a change has this many runs before it.
const LEAD_RUNS: usize = 20;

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
    #[serde(flatten)]
    pub standings: Standings,
    /// All metrics of the benchmark's row, this one included.
    pub metrics: Vec<Sibling>,
    /// These are the changes that end within these runs.
    pub changes: Vec<Change>,
    /// The oldest run comes first.
    pub runs: Vec<Run>,
    pub has_earlier_runs: bool,
    /// Changes were looked for in this many of the track's newest runs.
    pub searched_runs: usize,
    /// Each of these can be asked for as `overlay`.
    pub overlays: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Overlay>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull: Option<PullValue>,
}

#[derive(Serialize)]
pub struct FormerName {
    #[serde(flatten)]
    pub id: RowId,
    /// This is the last commit that was measured under the name.
    pub until: Sha,
}

/// The newest runs of a track, cut down to a few rows.
pub(super) struct Excerpt {
    pub track: Track,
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

/// What a pull request has measured of a benchmark, in the trend's unit.
#[derive(Serialize)]
pub struct PullValue {
    pub number: u64,
    pub commit: Sha,
    pub value: f64,
    /// This is what the same job measured on the merge base.
    pub base: Option<f64>,
    pub environment: Environment,
}

/// Returns how many runs a trend shows unless it is told. They reach back to where its standing
/// began, so that it has what the list says of it.
pub(super) fn usual_length(survey: &Survey, series: &SurveyedSeries) -> usize {
    let gaps = series.analysis.standing.gaps();
    let lengths = gaps.map(|gap| survey.age(gap.first.from) + LEAD_RUNS);
    let to_last_value = survey.age(series.last_run) + LEAD_RUNS;
    lengths.fold(USUAL_RUNS.max(to_last_value), usize::max)
}

impl Trend {
    /// Returns `None` if none of the runs has the benchmark.
    pub(super) fn of(
        findings: &Findings,
        surveyed: &SurveyedSeries,
        excerpt: &Excerpt,
    ) -> Option<Self> {
        let survey = findings.survey;
        let newest = survey.newest();
        let label = &surveyed.label;
        let track = &excerpt.track;
        let series = track.find(label)?;

        let index = |run: usize| (track.runs.len() - 1).checked_sub(survey.age(run));
        let mut changes = Vec::new();
        let mut shown_shifts = Vec::new();
        for shift in &surveyed.analysis.shifts {
            let Some(to) = index(shift.to) else {
                continue;
            };
            changes.push(findings.change(label, shift));
            shown_shifts.push(Shift {
                from: index(shift.from).unwrap_or_default(),
                to,
                ..shift.clone()
            });
        }

        let bands = bands(track, series, &shown_shifts);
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
        let sibling = |other: &Label| Sibling {
            id: findings.benchmark_id(other),
            metric: other.metric.clone(),
        };

        Some(Self {
            id: findings.benchmark_id(label),
            branch: newest.branch.clone(),
            stage: newest.stage.clone(),
            testbed: newest.testbed.clone(),
            label: label.clone(),
            former_names: other_names(&label.id, &excerpt.former_names),
            noise: surveyed.analysis.noise,
            standings: findings.standings(surveyed),
            metrics: survey.metrics_of(&label.id).map(sibling).collect(),
            changes,
            runs: track.runs.iter().enumerate().map(run).collect(),
            has_earlier_runs: excerpt.has_earlier_runs,
            searched_runs: survey.run_count(),
            overlays: Vec::new(),
            overlay: None,
            pull: None,
        })
    }

    /// Returns the newest value that a pull request has measured of this benchmark.
    pub fn value_in(&self, view: &View) -> Option<PullValue> {
        let track = point::track(&self.branch, &self.stage, self.testbed.as_ref());
        let facts = &view.pipeline.facts;
        let outcome = view.outcomes.values().find(|outcome| {
            point::track(&facts.base_branch, &outcome.stage, outcome.testbed.as_ref()) == track
        })?;

        let former = self.former_names.iter().map(|name| &name.id);
        let names: Vec<&RowId> = former.chain([&self.label.id]).collect();
        let lines = outcome.comparison.lines.iter();
        let own = lines.filter(|line| names.contains(&line.id_on_base()));
        let mut all_figures = own.filter_map(|line| line.figures.as_ref());
        let figures = all_figures.find(|figures| figures.metric == self.label.metric)?;
        let factor = unit::factor(&figures.unit, &self.label.unit)?;

        Some(PullValue {
            number: facts.subject.number()?,
            commit: outcome.head.sha.clone(),
            value: figures.new? * factor,
            base: figures.old.map(|old| old * factor),
            environment: outcome.environment.clone(),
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
