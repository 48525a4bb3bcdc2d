//! Finds lasting changes in one series of costs. `docs/history.md` explains the method.
//!
//! The series is cut into stretches of one level. A sharp edge between two is a step, and gentle
//! edges that lead the same way add up to a drift.

use std::ops::Range;

use crate::model::stats::{self, QUIETEST, median};

/// The runs that a level must hold for. Anything shorter is a spike.
const LASTING: usize = 3;
/// The same, around a step that is smaller than the smallest drift.
const LANDING: usize = 5;
const SMALLEST_STEP: f64 = 0.0099;
const SMALLEST_DRIFT: f64 = 0.0295;
/// Neighbouring runs share their machine's mood, so more of them than this make a level no surer.
const INDEPENDENT: usize = 12;
/// The runs on each side that show how noisy a series is at one place.
const NEARBY: usize = 30;
/// In standard errors.
const PROOF: f64 = 5.0;
/// A step that cannot be placed within this many runs is a drift.
const WIDEST_STEP: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The last run at the old level, and the first at the new.
    pub from: usize,
    pub to: usize,
    pub before: f64,
    pub after: f64,
    pub gradual: bool,
}

struct Stretch {
    runs: Range<usize>,
    level: f64,
}

pub fn find(costs: &[f64]) -> Vec<Change> {
    if costs.len() < 2 * LASTING {
        return Vec::new();
    }

    let series = Series {
        costs,
        smooth: without_spikes(costs),
    };
    let stretches: Vec<Stretch> = partition(&series.smooth, &weights(costs))
        .into_iter()
        .map(|runs| Stretch {
            level: median(&costs[runs.clone()]),
            runs,
        })
        .collect();

    let mut changes = Vec::new();
    let mut first = 0;
    while first + 1 < stretches.len() {
        let last = first + series.reach(&stretches[first..]);
        changes.extend(series.change(&stretches[first..=last]));
        first = last;
    }

    changes
}

/// A running median, which keeps edges and slopes as they are.
fn without_spikes(costs: &[f64]) -> Vec<f64> {
    let width = 2 * LASTING - 1;
    let window =
        |at: usize| &costs[at.saturating_sub(LASTING - 1).min(costs.len() - width)..][..width];
    (0..costs.len()).map(|at| median(window(at))).collect()
}

/// A series has quiet and noisy times, so each run counts by the noise of its own.
fn weights(costs: &[f64]) -> Vec<f64> {
    let block = costs.len().div_ceil((costs.len() / NEARBY).max(1));
    let weight = |start: usize| {
        stats::noise(&costs[start.min(costs.len() - block)..][..block])
            .max(QUIETEST)
            .powi(-2)
    };
    (0..costs.len())
        .step_by(block)
        .flat_map(|start| std::iter::repeat_n(weight(start), block))
        .collect()
}

/// The cuts that leave the least squared error, where each costs a penalty: optimal partitioning.
fn partition(values: &[f64], weights: &[f64]) -> Vec<Range<usize>> {
    let penalty = 4.0 * (values.len() as f64).ln();
    let mut sums = vec![(0.0, 0.0)];
    for (value, weight) in values.iter().zip(weights) {
        let (sum, mass) = sums[sums.len() - 1];
        sums.push((sum + weight * (value - values[0]), mass + weight));
    }

    // For each end, the least cost up to it and the start of its last stretch. The sum of squares
    // is the same for every way of cutting, and is left out.
    let mut best = vec![(f64::INFINITY, 0); values.len() + 1];
    best[0].0 = 0.0;

    for end in LASTING..=values.len() {
        for start in 0..=end - LASTING {
            let sum = sums[end].0 - sums[start].0;
            let mass = sums[end].1 - sums[start].1;
            let cost = best[start].0 + penalty - sum * sum / mass;
            if cost < best[end].0 {
                best[end] = (cost, start);
            }
        }
    }

    let ends = std::iter::successors(Some(values.len()), |end| {
        Some(best[*end].1).filter(|start| *start > 0)
    });
    let mut stretches: Vec<_> = ends.map(|end| best[end].1..end).collect();
    stretches.reverse();
    stretches
}

struct Series<'a> {
    costs: &'a [f64],
    smooth: Vec<f64>,
}

impl Series<'_> {
    fn around(&self, at: usize) -> Range<usize> {
        at.saturating_sub(NEARBY)..self.costs.len().min(at + NEARBY)
    }

    /// That of the noisier side.
    fn noise_at(&self, at: usize) -> f64 {
        let around = self.around(at);
        stats::noise(&self.costs[around.start..at])
            .max(stats::noise(&self.costs[at..around.end]))
            .max(QUIETEST)
    }

    /// Whether one run made most of the difference, or it is too large for a part of any slope.
    fn is_sharp(&self, old: &Stretch, new: &Stretch) -> bool {
        let at = new.runs.start;
        let size = new.level - old.level;
        let jump = (self.smooth[at] - self.smooth[at - 1]) * size.signum();

        // Noise can make a small stair in a slope, but not the landings before and after it.
        let is_flat =
            |start: usize| (self.smooth[start + LANDING - 1] - self.smooth[start]) / size < 0.5;
        let lands =
            old.runs.len().min(new.runs.len()) >= LANDING && is_flat(at - LANDING) && is_flat(at);
        if size.abs() < SMALLEST_DRIFT && !lands {
            return false;
        }

        let noise = self.noise_at(at);
        jump >= (0.6 * size.abs()).max(3.5 * noise).max(0.8 * SMALLEST_STEP)
            || size.abs() >= (8.0 * noise).max(2.0 * SMALLEST_DRIFT)
    }

    /// How many edges belong to the change that begins with the first. A drift goes on past a
    /// setback.
    fn reach(&self, stretches: &[Stretch]) -> usize {
        let side = (stretches[1].level - stretches[0].level).signum();
        let gone = |index: usize| side * (stretches[index].level - stretches[0].level);
        let mut furthest = 1;
        for next in 1..stretches.len() {
            if self.is_sharp(&stretches[next - 1], &stretches[next])
                || gone(next) < gone(furthest) * 2.0 / 3.0
            {
                break;
            }
            if gone(next) > gone(furthest) {
                furthest = next;
            }
        }

        furthest
    }

    /// The change from the first of these stretches to the last, if it is large enough and certain.
    fn change(&self, stretches: &[Stretch]) -> Option<Change> {
        let old = stretches.first()?;
        let new = stretches.last()?;
        let size = new.level - old.level;
        let noise = self
            .noise_at(old.runs.end)
            .max(self.noise_at(new.runs.start));
        let share = |cost: f64| (cost - old.level) / size;
        let sharp = stretches.len() == 2 && self.is_sharp(old, new);
        if !sharp && stretches.len() == 2 && new.runs.len() < LANDING {
            // It is too early to say whether this is a step or the start of a drift.
            return None;
        }
        let margin = 0.25 / (stretches.len() - 1) as f64;
        let from = old
            .runs
            .clone()
            .rfind(|run| share(self.costs[*run]) <= margin)?;
        let arrived = 1.0 - (2.0 * noise / size.abs()).clamp(margin, 0.25);
        let to = (old.runs.end..new.runs.end)
            .find(|run| share(self.costs[*run]).min(share(self.smooth[*run])) >= arrived)?;
        let has_levelled_off = stretches.len() == 2 && new.runs.len() >= INDEPENDENT;
        let widest_step = if sharp || has_levelled_off {
            WIDEST_STEP
        } else {
            1
        };
        let gradual = to - from > widest_step;

        let earlier = old.runs.len().min(INDEPENDENT);
        let later = new.runs.len().min(INDEPENDENT);
        // A drift has its middle for evidence too.
        let between = (new.runs.start - old.runs.end).min(INDEPENDENT) / 2;
        let error =
            noise * (1.0 / (earlier + between) as f64 + 1.0 / (later + between) as f64).sqrt();
        let settled = sharp || (!gradual && earlier.min(later) == INDEPENDENT);
        let needed = if settled {
            SMALLEST_STEP
        } else {
            SMALLEST_DRIFT
        };
        let certain = size.abs() >= needed.max(PROOF * error);
        if !certain || self.is_habit(old, new) {
            return None;
        }

        Some(Change {
            from,
            to,
            before: old.level,
            after: new.level,
            gradual,
        })
    }

    /// Some benchmarks flip between two levels for good. There a level must be held for as long
    /// again as each other flip nearby, before staying on it means anything.
    fn is_habit(&self, old: &Stretch, new: &Stretch) -> bool {
        let middle = old.level.midpoint(new.level);
        let crossings = |runs: Range<usize>| {
            self.costs[runs]
                .windows(2)
                .filter(|pair| (pair[0] > middle) != (pair[1] > middle))
                .count()
        };
        let flips = crossings(self.around(old.runs.end).start..old.runs.end)
            + crossings(new.runs.start..self.around(new.runs.start).end);

        let held = |runs: &mut dyn Iterator<Item = usize>, level: f64| {
            runs.take_while(|run| (self.smooth[*run] > middle) == (level > middle))
                .count()
        };
        let before = held(&mut (0..old.runs.end).rev(), old.level);
        let after = held(&mut (new.runs.start..self.costs.len()), new.level);
        before.min(after) < (LASTING * flips).min(NEARBY)
    }
}
