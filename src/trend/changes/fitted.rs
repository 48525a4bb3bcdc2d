//! Finds changes by fitting levels to a series. This sees a change from its third run on, and
//! changes that are small beside the noise.
//!
//! The series is cut into segments of one level. A sharp edge between two is a step, and gentle
//! edges that lead the same way add up to a drift.

use std::ops::Range;

use super::change::{
    Change, MAX_INDEPENDENT_RUNS, MAX_STEP_RUNS, MIN_DRIFT, MIN_LEVEL_RUNS, MIN_STEP, NEARBY_RUNS,
};
use super::partition::partition;
use crate::model::stats::{self, MIN_NOISE, median};

/// Around a step that is smaller than [`MIN_DRIFT`], both levels must hold for this many runs.
const MIN_FLAT_RUNS: usize = 5;
/// A change must be this many standard errors large to be reported.
const MIN_STANDARD_ERRORS: f64 = 5.0;

struct Segment {
    runs: Range<usize>,
    level: f64,
}

pub fn find(costs: &[f64]) -> Vec<Change> {
    if costs.len() < 2 * MIN_LEVEL_RUNS {
        return Vec::new();
    }

    let series = CostSeries {
        costs,
        smooth: without_spikes(costs),
    };
    let segments: Vec<Segment> = partition(&series.smooth, &weights(costs))
        .into_iter()
        .map(|runs| Segment {
            level: median(&costs[runs.clone()]),
            runs,
        })
        .collect();

    let mut changes = Vec::new();
    let mut first = 0;
    while first + 1 < segments.len() {
        let last = first + series.reach(&segments[first..]);
        changes.extend(series.change(&segments[first..=last]));
        first = last;
    }

    changes
}

/// Takes a running median, which removes spikes and keeps edges and slopes as they are.
fn without_spikes(costs: &[f64]) -> Vec<f64> {
    const WIDTH: usize = 2 * MIN_LEVEL_RUNS - 1;
    let median_at = |at: usize| {
        let start = at.saturating_sub(WIDTH / 2).min(costs.len() - WIDTH);
        let mut window: [f64; WIDTH] = std::array::from_fn(|offset| costs[start + offset]);
        window.sort_unstable_by(f64::total_cmp);
        window[WIDTH / 2]
    };
    (0..costs.len()).map(median_at).collect()
}

/// Weights each run by the noise of its own block of runs, since a series has quiet and noisy
/// times.
fn weights(costs: &[f64]) -> Vec<f64> {
    let block = costs.len().div_ceil((costs.len() / NEARBY_RUNS).max(1));
    let weight = |start: usize| {
        stats::noise(&costs[start.min(costs.len() - block)..][..block])
            .max(MIN_NOISE)
            .powi(-2)
    };
    (0..costs.len())
        .step_by(block)
        .flat_map(|start| std::iter::repeat_n(weight(start), block))
        .collect()
}

struct CostSeries<'a> {
    costs: &'a [f64],
    smooth: Vec<f64>,
}

impl CostSeries<'_> {
    fn around(&self, at: usize) -> Range<usize> {
        at.saturating_sub(NEARBY_RUNS)..self.costs.len().min(at + NEARBY_RUNS)
    }

    /// Returns the noise before or after a run, whichever is larger.
    fn noise_at(&self, at: usize) -> f64 {
        let around = self.around(at);
        stats::noise(&self.costs[around.start..at])
            .max(stats::noise(&self.costs[at..around.end]))
            .max(MIN_NOISE)
    }

    /// Returns whether the edge between two segments is a step: one run made most of the
    /// difference, or the difference is too large to be part of any slope.
    fn is_sharp(&self, old: &Segment, new: &Segment) -> bool {
        let at = new.runs.start;
        let size = new.level - old.level;
        let jump = (self.smooth[at] - self.smooth[at - 1]) * size.signum();

        // Noise can make a small step in a slope, but not the flat runs before and after it.
        let is_flat = |start: usize| {
            (self.smooth[start + MIN_FLAT_RUNS - 1] - self.smooth[start]) / size < 0.5
        };
        let flat_on_both_sides = old.runs.len().min(new.runs.len()) >= MIN_FLAT_RUNS
            && is_flat(at - MIN_FLAT_RUNS)
            && is_flat(at);
        if size.abs() < MIN_DRIFT && !flat_on_both_sides {
            return false;
        }

        let noise = self.noise_at(at);
        jump >= (0.6 * size.abs()).max(3.5 * noise).max(0.8 * MIN_STEP)
            || size.abs() >= (8.0 * noise).max(2.0 * MIN_DRIFT)
    }

    /// Returns how many edges belong to the change that begins with the first edge. A drift goes on
    /// past a setback.
    fn reach(&self, segments: &[Segment]) -> usize {
        let direction = (segments[1].level - segments[0].level).signum();
        let progress = |index: usize| direction * (segments[index].level - segments[0].level);

        let mut furthest = 1;
        for next in 1..segments.len() {
            if self.is_sharp(&segments[next - 1], &segments[next])
                || progress(next) < progress(furthest) * 2.0 / 3.0
            {
                break;
            }
            if progress(next) > progress(furthest) {
                furthest = next;
            }
        }

        furthest
    }

    /// Returns the change from the first of these segments to the last, if it is large enough and
    /// certain. It starts at the last run that is still near the old level, and ends at the first
    /// that has reached the new. The distance between those two tells a step from a drift.
    fn change(&self, segments: &[Segment]) -> Option<Change> {
        let old = segments.first()?;
        let new = segments.last()?;
        let size = new.level - old.level;
        let noise = self
            .noise_at(old.runs.end)
            .max(self.noise_at(new.runs.start));
        let share = |cost: f64| (cost - old.level) / size;

        let sharp = segments.len() == 2 && self.is_sharp(old, new);
        if !sharp && segments.len() == 2 && new.runs.len() < MIN_FLAT_RUNS {
            // It is too early to say whether this is a step or the start of a drift.
            return None;
        }

        let margin = 0.25 / (segments.len() - 1) as f64;
        let from = old
            .runs
            .clone()
            .rfind(|run| share(self.costs[*run]) <= margin)?;
        let arrived = 1.0 - (2.0 * noise / size.abs()).clamp(margin, 0.25);
        let to = (old.runs.end..new.runs.end)
            .find(|run| share(self.costs[*run]).min(share(self.smooth[*run])) >= arrived)?;

        let has_levelled_off = segments.len() == 2 && new.runs.len() >= MAX_INDEPENDENT_RUNS;
        let max_step_runs = if sharp || has_levelled_off {
            MAX_STEP_RUNS
        } else {
            1
        };
        let gradual = to - from > max_step_runs;

        let earlier = old.runs.len().min(MAX_INDEPENDENT_RUNS);
        let later = new.runs.len().min(MAX_INDEPENDENT_RUNS);
        // The runs in the middle of a drift count as evidence too.
        let between = (new.runs.start - old.runs.end).min(MAX_INDEPENDENT_RUNS) / 2;
        let error =
            noise * (1.0 / (earlier + between) as f64 + 1.0 / (later + between) as f64).sqrt();

        let settled = sharp || (!gradual && earlier.min(later) == MAX_INDEPENDENT_RUNS);
        let needed = if settled { MIN_STEP } else { MIN_DRIFT };
        let certain = size.abs() >= needed.max(MIN_STANDARD_ERRORS * error);
        if !certain || self.is_bimodal(old, new) {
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

    /// Returns whether the change is only one more flip of a benchmark that keeps switching between
    /// two levels. The more flips there are nearby, the longer both levels must be held before the
    /// change means anything.
    fn is_bimodal(&self, old: &Segment, new: &Segment) -> bool {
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
        before.min(after) < (MIN_LEVEL_RUNS * flips).min(NEARBY_RUNS)
    }
}
