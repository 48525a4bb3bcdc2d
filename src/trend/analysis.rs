//! Finds one series' steps, drifts and changes of environment, and where they have left it.

use serde::{Deserialize, Serialize};

use super::standing::{Era, Standing};
use super::stretch::Stretch;
use super::{Cause, Series, Shift, Track};
use crate::model::is_default;

/// This many runs give the level on each side of a change of environment.
const LEVEL_RUNS: usize = 5;
/// The environment with the most of this many newest runs is the series' present one.
const PRESENT_RUNS: usize = 11;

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
        let found: Vec<Vec<Shift>> = stretches.iter().map(Stretch::shifts).collect();
        let era = |index: usize, end: usize| Era::new(&stretches[index], &found[index], end);

        let end = track.runs.len();
        let Some(newest) = last_before(&stretches, end) else {
            return Self::default();
        };
        let newest = era(newest, end);

        // Each environment hands the series on to the one whose first run followed it.
        let mut lineage = vec![era(present(&stretches), end)];
        while let Some(start) = lineage.last().map(Era::first_run)
            && let Some(previous) = last_before(&stretches, start)
        {
            lineage.push(era(previous, start));
        }

        let mut shifts = found.concat();
        shifts.extend(stretches.iter().filter_map(|new| arrival(&stretches, new)));
        shifts.sort_by_key(|shift| shift.to);
        Self {
            shifts,
            noise: newest.noise(),
            standing: Standing::of(&lineage, &newest, series.label.better),
        }
    }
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

/// Returns the index of the present environment. One run on a spare machine does not change it.
fn present(stretches: &[Stretch]) -> usize {
    let mut newest: Vec<(usize, usize)> = Vec::new();
    for (index, stretch) in stretches.iter().enumerate() {
        let runs = stretch.runs.iter().rev().take(PRESENT_RUNS);
        newest.extend(runs.map(|run| (*run, index)));
    }
    newest.sort_unstable();

    let newest = &newest[newest.len().saturating_sub(PRESENT_RUNS)..];
    let share = |index: &usize| newest.iter().filter(|(_, own)| own == index).count();
    let indices = newest.iter().map(|(_, index)| *index);
    indices.max_by_key(share).unwrap_or_default()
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
