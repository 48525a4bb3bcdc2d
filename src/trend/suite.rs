//! Follows the geometric mean of a track's rows from run to run.

use std::collections::HashMap;
use std::f64::consts::SQRT_2;

use serde::{Deserialize, Serialize};

use super::stretch::MIN_NOISE_RUNS;
use super::{Series, Track, changes};
use crate::model::point::Label;
use crate::model::stats::{self, MIN_NOISE, median};
use crate::model::{Better, unit};

/// The median of this many runs stands in for a row's first and last value in an environment.
const EDGE_RUNS: usize = 5;
/// This many runs give the mean's level at each end of its series.
const LEVEL_RUNS: usize = 12;
/// For normal noise, 95 % of the differences lie within this many standard deviations.
const MARGIN_DEVIATIONS: f64 = 1.96;

/// What the rows of a mean measure, which decides the words for its change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    /// They are all times or rates.
    Speed,
    Size,
    Other,
}

impl Measure {
    pub fn of(label: &Label) -> Self {
        match unit::family(&label.unit) {
            "time" | "rate" => Self::Speed,
            "size" if label.better == Better::Lower => Self::Size,
            _ => Self::Other,
        }
    }

    pub fn of_all(measures: impl Iterator<Item = Self>) -> Self {
        let shared = measures.reduce(|one, other| if one == other { one } else { Self::Other });
        shared.unwrap_or(Self::Other)
    }
}

/// Returns the items whose labels count towards a mean: the rows' headline metrics, and sizes only
/// if there is nothing else.
pub fn counted<T>(items: impl IntoIterator<Item = T>, label: impl Fn(&T) -> &Label) -> Vec<T> {
    let headlines = items.into_iter().filter(|item| !label(item).secondary);
    let is_size = |item: &T| Measure::of(label(item)) == Measure::Size;
    let (sizes, others): (Vec<T>, Vec<T>) = headlines.partition(is_size);
    if others.is_empty() { sizes } else { others }
}

/// Returns, for each run, the logarithm of how much worse the mean is than in the first.
///
/// It adds up the mean of the rows' changes since their last values, as a chained price index does.
/// A row that comes or goes therefore makes no step, and neither does another environment.
pub fn mean_over_time(track: &Track, series: &[&Series]) -> Vec<f64> {
    let mut sums = vec![(0.0, 0_u32); track.runs.len()];
    for series in series {
        for pair in costs(track, series).windows(2) {
            let [(last_run, last_cost), (run, cost)] = [pair[0], pair[1]];
            sums[run].0 += cost - last_cost;

            // A row also counts in the runs that it misses, or the few that those have would
            // decide the mean.
            for (_, rows) in &mut sums[last_run + 1..=run] {
                *rows += 1;
            }
        }
    }

    let chain = |total: &mut f64, (sum, rows): (f64, u32)| {
        *total += sum / f64::from(rows.max(1));
        Some(*total)
    };
    sums.into_iter().scan(0.0, chain).collect()
}

/// Returns each run that has a value above zero, with a logarithm that is greater where the value
/// is worse. A row's first value in an environment goes on from its last in the one before.
fn costs(track: &Track, series: &Series) -> Vec<(usize, f64)> {
    let cost = |(run, value): (usize, &Option<f64>)| {
        let value = value.filter(|value| *value > 0.0)?;
        Some((run, series.label.better.sign() * value.ln()))
    };
    let mut costs: Vec<_> = series.values.iter().enumerate().filter_map(cost).collect();
    steady_edges(track, &mut costs);

    let mut offsets: HashMap<usize, f64> = HashMap::new();
    let mut last_cost = 0.0;
    for (run, cost) in &mut costs {
        *cost -= *offsets
            .entry(track.settings[*run])
            .or_insert(*cost - last_cost);
        last_cost = *cost;
    }
    costs
}

/// No later run takes back a spike in a row's first or last run in an environment. Those values are
/// therefore replaced by the level beside them, except in the track's newest run.
fn steady_edges(track: &Track, costs: &mut [(usize, f64)]) {
    let level = |runs: &[(usize, f64)]| median(&Vec::from_iter(runs.iter().map(|run| run.1)));
    let stays = costs.chunk_by_mut(|one, next| track.settings[one.0] == track.settings[next.0]);

    for stay in stays.filter(|stay| stay.len() >= EDGE_RUNS) {
        let last = stay.len() - 1;
        let first_level = level(&stay[..EDGE_RUNS]);
        if stay[last].0 + 1 < track.runs.len() {
            stay[last].1 = level(&stay[stay.len() - EDGE_RUNS..]);
        }
        stay[0].1 = first_level;
    }
}

/// Returns the levels at the start and at the end of a mean's series, which must not be empty.
pub fn end_levels(means: &[f64]) -> (f64, f64) {
    let changes = changes::find(means);
    let first = &means[..changes
        .first()
        .map_or(means.len(), |change| change.from + 1)];
    let last = &means[changes.last().map_or(0, |change| change.to)..];

    let runs = (means.len() / 3).clamp(1, LEVEL_RUNS);
    let start = median(&first[..first.len().min(runs)]);
    let end = median(&last[last.len().saturating_sub(runs)..]);
    (start, end)
}

/// Returns the fraction within which noise keeps the difference of two of these means 19 times in
/// 20. It comes from the means themselves, since rows that share a machine move together.
pub fn margin(means: &[f64]) -> Option<f64> {
    if means.len() < MIN_NOISE_RUNS {
        return None;
    }
    let margin = MARGIN_DEVIATIONS * SQRT_2 * stats::noise(means);
    Some(margin.max(MIN_NOISE).exp_m1())
}
