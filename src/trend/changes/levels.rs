//! Measures the changes that have been found, by the runs on each side of them.

use super::change::{Change, MAX_INDEPENDENT_RUNS, MIN_DRIFT, MIN_STEP, NEARBY_RUNS};
use crate::model::stats::median;

/// A step's first estimate is rough, so one is kept unless it has shrunk below this.
const MIN_MEASURED_STEP: f64 = MIN_STEP / 2.0;

/// Gives each change the levels of the runs between it and its neighbours. One that then proves too
/// small is left out.
pub fn with_levels(costs: &[f64], changes: &[Change]) -> Vec<Change> {
    let mut kept: Vec<Change> = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let start = match kept.last() {
            // A drift that begins in a short dip is measured from the level before the dip.
            Some(last) if change.gradual && last.size() * change.size() < 0.0 => 0,
            Some(last) => last.to.min(change.from),
            None => 0,
        };
        let next = changes.get(index + 1);
        let end = next.map_or(costs.len() - 1, |next| next.from.max(change.to));

        let old = &costs[start..=change.from];
        let new = &costs[change.to..=end];
        let measured = |runs: usize| Change {
            before: median(&old[old.len().saturating_sub(runs)..]),
            after: median(&new[..new.len().min(runs)]),
            ..change.clone()
        };
        let near = measured(MAX_INDEPENDENT_RUNS);
        let wide = measured(NEARBY_RUNS);

        // More runs give steadier levels, unless the series is on the move.
        let is_steady = !change.gradual && wide.size() / near.size() > 0.6;
        let chosen = if is_steady { wide } else { near };
        let needed = if change.gradual {
            MIN_DRIFT
        } else {
            MIN_MEASURED_STEP
        };
        if chosen.size() * change.size().signum() >= needed {
            kept.push(chosen);
        }
    }
    kept
}

/// Turns a drift into a step if one run has made most of it. Noise before a step can look like the
/// start of a slope.
pub fn sharpen(costs: &[f64], change: &mut Change) {
    if !change.gradual {
        return;
    }

    let jump = |at: usize| (costs[at] - costs[at - 1]).abs();
    let sudden = (change.from + 1..=change.to)
        .filter(|at| change.is_sudden_at(costs, *at))
        .max_by(|one, other| jump(*one).total_cmp(&jump(*other)));
    if let Some(at) = sudden {
        change.from = at - 1;
        change.to = at;
        change.gradual = false;
    }
}
