//! Finds lasting changes in one series of logarithms. `docs/history.md` explains the method.
//!
//! `separated` finds the steps that are plain whatever the noise. `fitted` then searches the
//! stretches between them for changes that are newer, smaller or gradual. `levels` sizes them all.

mod change;
mod fitted;
mod levels;
mod partition;
mod separated;

pub use change::{Change, MIN_DRIFT, MIN_LEVEL_RUNS, MIN_STEP, NEARBY_RUNS};
use levels::{sharpen, with_levels};
use separated::Separation;

/// Returns the changes, oldest first. They do not overlap.
pub fn find(costs: &[f64]) -> Vec<Change> {
    let (steps, others): (Vec<Separation>, Vec<Separation>) = separated::find(costs)
        .into_iter()
        .partition(|separation| separation.is_step);

    let mut changes = Vec::new();
    let mut start = 0;
    for step in steps {
        if step.change.to < start + MIN_LEVEL_RUNS {
            continue;
        }
        changes.extend(fitted_within(costs, start, step.change.to));
        start = step.change.to;
        changes.push(step.change);
    }
    changes.extend(fitted_within(costs, start, costs.len()));

    for separation in others {
        add_if_unexplained(&mut changes, separation);
    }

    // The first levels tell which drifts are really steps, which then get their own levels.
    let mut changes = with_levels(costs, &changes);
    for change in &mut changes {
        sharpen(costs, change);
    }
    with_levels(costs, &changes)
}

fn fitted_within(costs: &[f64], start: usize, end: usize) -> impl Iterator<Item = Change> {
    let found = fitted::find(&costs[start..end]).into_iter();
    found.map(move |change| Change {
        from: start + change.from,
        to: start + change.to,
        ..change
    })
}

/// Adds a separation's change in its place, unless another change is there already.
fn add_if_unexplained(changes: &mut Vec<Change>, separation: Separation) {
    let Separation { places, change, .. } = separation;
    let index = changes.partition_point(|other| other.to + MIN_LEVEL_RUNS <= *places.start());
    let next = changes.get(index);
    if next.is_some_and(|next| next.from + 1 < places.end() + MIN_LEVEL_RUNS) {
        return;
    }

    let mut change = change;
    if change.gradual {
        change.from = places.start() - 1;
        change.to = *places.end();
    }
    changes.insert(index, change);
}
