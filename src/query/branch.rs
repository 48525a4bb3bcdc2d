//! A branch's summary, and its benchmarks a page at a time.

use jiff::Timestamp;
use serde::Serialize;

use super::change::{Change, Findings, Standings};
use super::ranking::{self, Entry};
use super::selection::{Search, Selection};
use crate::model::point::Label;
use crate::model::{StageKey, Testbed};
use crate::trend::{Cause, Shift, SuiteMean, USUAL_RUNS};

const PAGE_SIZE: usize = 100;
/// A sparkline shows this many runs. A benchmark that none of them has is not listed.
pub(super) const SPARKLINE_RUNS: usize = 60;
const MAX_WORST: usize = 5;

#[derive(Serialize)]
pub struct Branch {
    pub branch: String,
    /// The number of benchmarks that match, on all pages together.
    pub total: usize,
    pub page: usize,
    pub pages: usize,
    pub summary: Summary,
    pub benchmarks: Vec<Benchmark>,
}

/// It covers the selected stages and testbeds, whatever is searched for.
#[derive(Serialize)]
pub struct Summary {
    /// This is when the branch was last measured.
    pub measured_at: Option<Timestamp>,
    /// This many benchmarks have a slowdown that is neither undone nor accepted.
    pub open_slowdowns: usize,
    /// These are the largest of those. They have no `values`.
    pub worst: Vec<Benchmark>,
    pub means: Vec<StageMean>,
}

#[derive(Serialize)]
pub struct StageMean {
    pub stage: String,
    pub testbed: Option<Testbed>,
    pub stopped: bool,
    #[serde(flatten)]
    pub mean: SuiteMean,
}

#[derive(Serialize)]
pub struct Benchmark {
    pub id: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    #[serde(flatten)]
    pub label: Label,
    /// The newest value, which need not be from the newest run.
    pub value: f64,
    /// The difference from the value before, if that is from the same environment.
    pub diff: Option<f64>,
    pub noise: Option<f64>,
    #[serde(flatten)]
    pub standings: Standings,
    /// This change has done the most to bring the benchmark to where it stands. If it is where it
    /// was, this is its newest step or drift, or else its newest change of environment.
    pub change: Option<Change>,
    /// The oldest value comes first.
    pub values: Vec<Option<f64>>,
    /// Its row has other metrics, so its name is not enough.
    #[serde(skip)]
    pub has_siblings: bool,
}

impl Branch {
    /// Lists the benchmarks of the selected tracks. Their `values` are left for the caller to read.
    pub(super) fn of(
        branch: &str,
        measured_at: Option<Timestamp>,
        tracks: &[Findings],
        selection: &Selection,
    ) -> Self {
        let entries: Vec<Entry> = tracks.iter().flat_map(entries).collect();

        let search = Search::new(&selection.q);
        let is_wanted = |entry: &&Entry| {
            let stage = entry.findings.survey.newest().stage_key();
            search.finds(&stage, &entry.series.label)
                && (!selection.open || open_harm(entry).is_some())
        };
        let found = ranking::sorted(entries.iter().filter(is_wanted).collect(), selection);

        let pages = found.len().div_ceil(PAGE_SIZE).max(1);
        let page = selection.page.clamp(1, pages);
        let shown = found.iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE);

        Self {
            branch: branch.to_owned(),
            total: found.len(),
            page,
            pages,
            summary: Summary::of(measured_at, tracks, &entries),
            benchmarks: shown.map(|entry| Benchmark::of(entry)).collect(),
        }
    }
}

fn entries<'a>(findings: &'a Findings) -> impl Iterator<Item = Entry<'a>> {
    let survey = findings.survey;
    let headlines = survey
        .series
        .iter()
        .filter(|series| !series.label.secondary);
    let recent = headlines.filter(|series| survey.age(series.last_run) < SPARKLINE_RUNS);

    recent.map(move |series| Entry {
        findings,
        series,
        has_stopped: findings.has_stopped(series),
    })
}

fn open_harm(entry: &Entry) -> Option<f64> {
    let gap = entry.findings.open_gap(entry.series)?;
    Some(gap.harm(entry.series.label.better))
}

impl Summary {
    fn of(measured_at: Option<Timestamp>, tracks: &[Findings], entries: &[Entry]) -> Self {
        let with_harm = |entry| Some((open_harm(entry)?, entry));
        let mut open: Vec<(f64, &Entry)> = entries.iter().filter_map(with_harm).collect();
        open.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let worst = open.iter().take(MAX_WORST);

        let mean = |Findings { survey, .. }: &Findings| StageMean {
            stage: survey.newest().stage.clone(),
            testbed: survey.newest().testbed.clone(),
            stopped: survey.has_stopped(measured_at.unwrap_or_default()),
            mean: survey.mean.clone(),
        };

        Self {
            measured_at,
            open_slowdowns: open.len(),
            worst: worst.map(|(_, entry)| Benchmark::of(entry)).collect(),
            means: tracks.iter().map(mean).collect(),
        }
    }
}

impl Benchmark {
    fn of(entry: &Entry) -> Self {
        let Entry {
            findings, series, ..
        } = *entry;
        let survey = findings.survey;
        let label = &series.label;

        Self {
            id: findings.benchmark_id(label),
            stage: survey.newest().stage.clone(),
            testbed: survey.newest().testbed.clone(),
            label: label.clone(),
            value: series.value,
            diff: series.diff,
            noise: series.analysis.noise,
            standings: findings.standings(series),
            change: main_shift(entry).map(|shift| findings.change(label, shift)),
            values: Vec::new(),
            has_siblings: survey.metrics_of(&label.id).nth(1).is_some(),
        }
    }

    pub fn stage_key(&self) -> StageKey {
        StageKey::new(&self.stage, self.testbed.as_ref())
    }
}

fn main_shift<'a>(entry: &Entry<'a>) -> Option<&'a Shift> {
    let analysis = &entry.series.analysis;
    let standing = &analysis.standing;
    if let Some(gap) = standing.overall.as_ref().or(standing.slowdown.as_ref()) {
        return Some(&gap.largest);
    }

    let survey = entry.findings.survey;
    let shifts = analysis.shifts.iter();
    let recent = shifts.filter(|shift| survey.age(shift.to) < USUAL_RUNS);
    recent.max_by_key(|shift| (shift.cause != Cause::Environment, shift.to))
}
