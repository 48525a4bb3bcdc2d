//! Finds the places where all of a dozen runs lie above, or all below, the dozen before them.
//!
//! Runs in random order do that at less than one place in a million, whatever their noise is like.
//! So this also works for a benchmark that has spikes, or that flips between levels.

use std::ops::RangeInclusive;

use super::change::{Change, MAX_INDEPENDENT_RUNS, MAX_STEP_RUNS, MIN_DRIFT};
use crate::model::stats::median;

const SIDE: usize = MAX_INDEPENDENT_RUNS;
/// An even slope leaves a gap of a twelfth of the change between the two sides. A gap of this share
/// is a step, even where a benchmark's flips blur the jump from one run to the next.
const MIN_GAP_SHARE: f64 = 1.0 / 3.0;

/// Neighbouring places that separate the runs in the same direction.
pub struct Separation {
    /// Each of these is the first run of a later side.
    pub places: RangeInclusive<usize>,
    /// This is the change at the place with the largest jump.
    pub change: Change,
    /// The change is too abrupt to be part of a slope.
    pub is_step: bool,
}

pub fn find(costs: &[f64]) -> Vec<Separation> {
    let places = SIDE..(costs.len() + 1).saturating_sub(SIDE);
    let changes: Vec<Change> = places.filter_map(|at| change_at(costs, at)).collect();

    let are_neighbours =
        |one: &Change, next: &Change| next.to == one.to + 1 && one.size() * next.size() > 0.0;
    changes
        .chunk_by(are_neighbours)
        .map(|neighbours| separation(costs, neighbours))
        .collect()
}

fn change_at(costs: &[f64], at: usize) -> Option<Change> {
    let old = &costs[at - SIDE..at];
    let new = &costs[at..at + SIDE];
    let direction = (new[0] - old[SIDE - 1]).signum();

    let is_beyond_old = |cost: &f64| old.iter().all(|other| direction * (cost - other) > 0.0);
    if !new.iter().all(is_beyond_old) {
        return None;
    }

    let change = Change {
        from: at - 1,
        to: at,
        before: median(old),
        after: median(new),
        gradual: false,
    };
    (change.size().abs() >= MIN_DRIFT).then_some(change)
}

fn separation(costs: &[f64], neighbours: &[Change]) -> Separation {
    let jump = |change: &Change| (costs[change.to] - costs[change.from]).abs();
    let mut change = &neighbours[0];
    for other in neighbours {
        if jump(other) > jump(change) {
            change = other;
        }
    }

    let is_step = change.is_sudden_at(costs, change.to) || has_wide_gap(costs, change);

    Separation {
        places: neighbours[0].to..=neighbours[neighbours.len() - 1].to,
        is_step,
        change: Change {
            gradual: neighbours.len() > MAX_STEP_RUNS && !is_step,
            ..change.clone()
        },
    }
}

/// Noise can open a small gap in a slope, so the gap must also be large in itself.
fn has_wide_gap(costs: &[f64], change: &Change) -> bool {
    let share = |cost: &f64| cost / change.size();
    let old = costs[change.to - SIDE..change.to].iter().map(share);
    let new = costs[change.to..change.to + SIDE].iter().map(share);
    let gap = new.fold(f64::INFINITY, f64::min) - old.fold(f64::NEG_INFINITY, f64::max);
    gap >= MIN_GAP_SHARE && gap * change.size().abs() >= MIN_DRIFT
}
