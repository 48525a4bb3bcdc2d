//! All that has been found in one track's history. It is worked out once, from all the runs, so
//! that no page's findings depend on how many runs it shows.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::suite::Measure;
use super::{
    Analysis, Packed, Renames, Series, Shift, Span, Timeline, Track, apply_renames, shift, suite,
};
use crate::model::point::{self, Label, RunMeta};
use crate::model::rename::FormerNames;
use crate::model::stats::median;
use crate::model::{Digest, RowId, Sha};

/// Changes are looked for in this many of a track's newest runs, unless those are very large.
pub const MAX_SURVEYED_RUNS: usize = 10_000;
/// This many runs are what a trend shows unless it is asked for more, and what a night announces
/// changes from.
pub const USUAL_RUNS: usize = 200;
/// A benchmark that is this many runs behind its track has stopped.
const MAX_MISSED_RUNS: usize = 10;
/// A benchmark has stopped if it is this far behind its branch, and has missed several turns.
pub const MAX_PAUSE: SignedDuration = SignedDuration::from_hours(14 * 24);
const MAX_MISSED_TURNS: f64 = 3.0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    run_count: usize,
    /// This has, by their indices, the newest run and the runs that a finding refers to.
    runs: BTreeMap<usize, RunMeta>,
    /// This is the median time from one of the newest runs to the next, in seconds.
    interval: f64,
    pub renames: Renames,
    pub former_names: FormerNames,
    pub series: Vec<SurveyedSeries>,
    pub mean: SuiteMean,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SurveyedSeries {
    pub label: Label,
    /// This is the index of the newest run that has a value.
    pub last_run: usize,
    pub value: f64,
    /// This is the difference from the value before, if that is from the same environment.
    pub diff: Option<f64>,
    pub analysis: Analysis,
}

/// The geometric mean of a track's rows over its newest runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuiteMean {
    pub rows: usize,
    pub measure: Measure,
    /// The level of the last runs is worse by this fraction than that of the first.
    pub change: f64,
    /// Noise alone keeps the difference of two runs within this fraction 19 times in 20.
    pub noise: Option<f64>,
    /// The oldest run comes first.
    pub runs: Vec<MeanAtRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeanAtRun {
    pub commit: Sha,
    pub measured_at: Timestamp,
    /// The mean is worse by this fraction than its level in the first of these runs.
    pub change: f64,
}

impl Survey {
    /// Takes a track's runs newest first. Returns `None` if there are none.
    pub fn of(mut packed: Vec<Packed>) -> Option<Self> {
        let renames = Renames::of(&packed);
        let former_names = apply_renames(renames.clone(), &mut packed);
        let track = Track::of(&packed, |_| true);
        drop(packed);

        let newest = track.runs.len().checked_sub(1)?;
        let surveyed = |series| SurveyedSeries::of(&track, series);
        let series: Vec<SurveyedSeries> = track.series.iter().filter_map(surveyed).collect();

        let mut runs = BTreeMap::new();
        let cited = series.iter().flat_map(|one| one.cited_runs(newest + 1));
        for index in cited.chain([newest]) {
            runs.entry(index)
                .or_insert_with(|| track.runs[index].clone());
        }

        Some(Self {
            run_count: track.runs.len(),
            runs,
            interval: interval(&track.runs),
            renames,
            former_names,
            series,
            mean: SuiteMean::of(&track),
        })
    }

    pub fn newest(&self) -> &RunMeta {
        self.run(self.run_count - 1)
    }

    /// Returns the series with this digest, or else the one whose row had such a name.
    pub fn find(&self, digest: &Digest) -> Option<&SurveyedSeries> {
        let was_called_so = |series: &&SurveyedSeries| {
            let mut names = self.former_names.of(&series.label.id).iter();
            names.any(|name| point::series(&name.id, &series.label.metric) == *digest)
        };

        let present = self.series.iter().find(|one| one.label.series() == *digest);
        present.or_else(|| self.series.iter().find(was_called_so))
    }

    pub fn metrics_of(&self, row: &RowId) -> impl Iterator<Item = &Label> {
        let labels = self.series.iter().map(|series| &series.label);
        labels.filter(move |label| label.id == *row)
    }

    /// Returns how many runs are newer than the one with this index.
    pub fn age(&self, run: usize) -> usize {
        self.run_count - 1 - run
    }

    /// Returns whether the track has stopped, on a branch that was last measured at this time.
    pub fn has_stopped(&self, branch_measured_at: Timestamp) -> bool {
        self.is_left_behind(self.newest(), branch_measured_at)
    }

    /// The same as [`Self::has_stopped`], for one series.
    pub fn has_dropped(&self, series: &SurveyedSeries, branch_measured_at: Timestamp) -> bool {
        self.age(series.last_run) >= MAX_MISSED_RUNS
            || self.is_left_behind(self.run(series.last_run), branch_measured_at)
    }

    fn is_left_behind(&self, last: &RunMeta, branch_measured_at: Timestamp) -> bool {
        let pause = branch_measured_at.duration_since(last.measured_at);
        pause > MAX_PAUSE && pause.as_secs_f64() > MAX_MISSED_TURNS * self.interval
    }
}

impl Timeline for Survey {
    fn run_count(&self) -> usize {
        self.run_count
    }

    fn run(&self, index: usize) -> &RunMeta {
        &self.runs[&index]
    }
}

fn interval(runs: &[RunMeta]) -> f64 {
    let pairs = runs.windows(2).rev().take(MAX_MISSED_RUNS);
    let seconds: Vec<f64> = pairs
        .map(|pair| pair[1].measured_at.duration_since(pair[0].measured_at))
        .map(|time| time.as_secs_f64().abs())
        .collect();
    if seconds.is_empty() {
        0.0
    } else {
        median(&seconds)
    }
}

impl SurveyedSeries {
    fn of(track: &Track, series: &Series) -> Option<Self> {
        let values = series.values.iter().enumerate().rev();
        let mut measured = values.filter_map(|(run, value)| Some((run, (*value)?)));
        let (last_run, value) = measured.next()?;
        let comparable = measured
            .next()
            .filter(|(run, _)| track.settings[*run] == track.settings[last_run]);
        let diff = comparable.map(|(_, before)| shift::diff(before, value));

        Some(Self {
            label: series.label.clone(),
            last_run,
            value,
            diff: diff.filter(|diff| diff.is_finite()),
            analysis: Analysis::of(track, series),
        })
    }

    fn cited_runs(&self, run_count: usize) -> impl Iterator<Item = usize> {
        let Analysis {
            shifts, standing, ..
        } = &self.analysis;
        let suspected = standing.suspicion.iter().map(|gap| &gap.first);
        let all = shifts.iter().chain(suspected);
        all.flat_map(move |shift| Span::indices(shift, run_count))
            .chain(shifts.iter().map(Shift::first_run))
            .chain([self.last_run])
    }
}

impl SuiteMean {
    fn of(track: &Track) -> Self {
        let series = suite::counted(&track.series, |series| &series.label);
        let costs = suite::mean_over_time(track, &series);

        let first = costs.len().saturating_sub(USUAL_RUNS);
        let (start, end) = suite::end_levels(&costs[first..]);
        let at_run = |(run, cost): (&RunMeta, &f64)| MeanAtRun {
            commit: run.commit.sha.clone(),
            measured_at: run.measured_at,
            change: shift::diff_of(cost - start),
        };
        let is_current = |series: &&&Series| series.values.last() != Some(&None);

        Self {
            rows: series.iter().filter(is_current).count(),
            measure: Measure::of_all(series.iter().map(|series| Measure::of(&series.label))),
            change: shift::diff_of(end - start),
            noise: suite::margin(&costs[first..]),
            runs: track
                .runs
                .iter()
                .zip(&costs)
                .skip(first)
                .map(at_run)
                .collect(),
        }
    }
}
