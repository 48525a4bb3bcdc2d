//! Finds the places where all of a dozen runs lie above, or all below, the dozen before them.
//!
//! Runs in random order do that at less than one place in a million, whatever their noise is like.
//! So this also works for a benchmark that has spikes, or that flips between levels.

use std::ops::RangeInclusive;

use super::change::{Change, MAX_INDEPENDENT_RUNS, MAX_STEP_RUNS, MIN_DRIFT};
use crate::model::stats::median;

const SIDE: usize = MAX_INDEPENDENT_RUNS;

/// Neighbouring places that separate the runs in the same direction.
pub struct Separation {
    /// Each of these is the first run of a later side.
    pub places: RangeInclusive<usize>,
    /// This is the change at the place with the largest jump.
    pub change: Change,
    /// The jump makes most of the change, so it is no part of a slope.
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

    let is_step = change.is_sudden_at(costs, change.to);

    Separation {
        places: neighbours[0].to..=neighbours[neighbours.len() - 1].to,
        is_step,
        change: Change {
            gradual: neighbours.len() > MAX_STEP_RUNS && !is_step,
            ..change.clone()
        },
    }
}
