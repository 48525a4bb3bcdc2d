//! Finds one series' steps, drifts and changes of environment, and where they have left it.

use serde::{Deserialize, Serialize};

use super::changes::MIN_LEVEL_RUNS;
use super::standing::{Era, Standing};
use super::stretch::Stretch;
use super::{Cause, Series, Shift, Track};
use crate::model::{Better, is_default};

/// This many runs give the level on each side of a change of environment.
const LEVEL_RUNS: usize = 5;
/// An environment is still in use if it has a few of this many newest runs.
const RECENT_RUNS: usize = 30;
const MIN_RECENT_RUNS: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Analysis {
    /// The oldest shift comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shifts: Vec<Shift>,
    /// This is the noise at the series' newest run, as a fraction.
    pub noise: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub standing: Standing,
}

impl Analysis {
    pub fn of(track: &Track, series: &Series) -> Self {
        let stretches = Stretch::all_of(track, series);
        let mut found: Vec<Vec<Shift>> = stretches.iter().map(Stretch::shifts).collect();
        let mut shifts = found.concat();
        for (stretch, own) in stretches.iter().zip(&mut found) {
            let arrival = arrival(&stretches, stretch);
            if own.is_empty() && is_dead(stretch, series.label.better) {
                own.extend(arrival.clone().filter(|shift| shift.before > 0.0));
            }
            shifts.extend(arrival);
        }
        shifts.sort_by_key(|shift| shift.to);

        let era = |index: usize, end: usize| Era::new(&stretches[index], &found[index], end);

        let end = track.runs.len();
        let Some(newest) = last_before(&stretches, end) else {
            return Self::default();
        };

        let in_use = in_use(&stretches, newest);
        let standing_in = |index: usize| {
            // Each environment hands the series on to the one whose first run followed it. One that
            // is still in use knows its own past better than an heir that has seen no change.
            let has_changed = !found[index].is_empty();
            let mut lineage = vec![era(index, end)];
            while let Some(start) = lineage.last().map(Era::first_run)
                && let Some(previous) = last_before(&stretches, start)
                && (has_changed || !in_use.contains(&previous))
            {
                lineage.push(era(previous, start));
            }
            Standing::of(&lineage, series.label.better)
        };
        let standings = in_use.iter().copied().map(standing_in);
        let standing = Standing::worst(standings.collect(), series.label.better);

        Self {
            shifts,
            noise: era(newest, end).noise(),
            standing,
        }
    }
}

/// Returns whether a rate or a score lies at zero throughout a stretch. No other environment
/// explains that, so the fall counts as a slowdown.
fn is_dead(stretch: &Stretch, better: Better) -> bool {
    let runs = stretch.runs.len();
    better == Better::Higher && runs >= MIN_LEVEL_RUNS && stretch.level(0..runs) == 0.0
}

/// Returns the index of the stretch that has the last value before a run.
fn last_before(stretches: &[Stretch], run: usize) -> Option<usize> {
    let last_run = |stretch: &Stretch| stretch.runs[..stretch.count_before(run)].last().copied();
    let lasts = stretches.iter().map(last_run).enumerate();
    let (_, index) = lasts
        .filter_map(|(index, last)| Some((last?, index)))
        .max()?;
    Some(index)
}

/// Returns the indices of the environments that take turns with the one that has the newest run, or
/// else of that one alone. A spare machine that seldom runs knows too little to count.
fn in_use(stretches: &[Stretch], newest: usize) -> Vec<usize> {
    let last_runs = stretches
        .iter()
        .flat_map(|stretch| stretch.runs.iter().rev().take(RECENT_RUNS));
    let mut recent: Vec<usize> = last_runs.copied().collect();
    recent.sort_unstable();
    let oldest_recent = recent[recent.len().saturating_sub(RECENT_RUNS)];

    let is_in_use = |index: &usize| {
        let stretch = &stretches[*index];
        let recent_runs = stretch.runs.len() - stretch.count_before(oldest_recent);
        recent_runs >= MIN_RECENT_RUNS && stretch.runs.last() >= stretches[newest].runs.first()
    };
    let found: Vec<usize> = (0..stretches.len()).filter(is_in_use).collect();
    if found.is_empty() {
        vec![newest]
    } else {
        found
    }
}

/// Returns the change of environment at a stretch's first run, unless it begins the series.
fn arrival(stretches: &[Stretch], new: &Stretch) -> Option<Shift> {
    let to = new.runs[0];
    let old = &stretches[last_before(stretches, to)?];
    let end = old.count_before(to);

    Some(Shift {
        cause: Cause::Environment,
        from: old.runs[end - 1],
        to,
        before: old.level(end.saturating_sub(LEVEL_RUNS)..end),
        after: new.level(0..new.runs.len().min(LEVEL_RUNS)),
    })
}
