//! Cuts a series into segments of one level, by the method known as optimal partitioning.

use std::ops::Range;

use super::change::MIN_LEVEL_RUNS;

/// A cut is considered for this many runs, and after that only if it has proved the best. The time
/// thus grows with a series' length, and not with its square.
const OPEN_RUNS: usize = 48;
/// The penalty for a cut grows with the series up to this length. Beyond it, a longer history must
/// not make a change harder to see.
const MAX_PENALISED_RUNS: usize = 200;

/// Returns the segments that leave the least squared error, where each cut costs a penalty.
pub fn partition(values: &[f64], weights: &[f64]) -> Vec<Range<usize>> {
    let penalty = 4.0 * (values.len().min(MAX_PENALISED_RUNS) as f64).ln();
    let mut sums = vec![(0.0, 0.0)];
    for (value, weight) in values.iter().zip(weights) {
        let (sum, mass) = sums[sums.len() - 1];
        sums.push((sum + weight * (value - values[0]), mass + weight));
    }

    // For each end, this holds the least cost up to it and the start of its last segment. The sum
    // of squares is the same for every way of cutting, and is left out.
    let mut best = vec![(f64::INFINITY, 0); values.len() + 1];
    best[0].0 = 0.0;
    for end in MIN_LEVEL_RUNS..=values.len() {
        let oldest_open = end.saturating_sub(OPEN_RUNS);
        let proven = [best[oldest_open].1, best[end - 1].1];

        let mut least = (f64::INFINITY, 0);
        for start in proven.into_iter().chain(oldest_open..=end - MIN_LEVEL_RUNS) {
            let sum = sums[end].0 - sums[start].0;
            let mass = sums[end].1 - sums[start].1;
            let cost = best[start].0 + penalty - sum * sum / mass;
            if cost < least.0 {
                least = (cost, start);
            }
        }
        best[end] = least;
    }

    let ends = std::iter::successors(Some(values.len()), |end| {
        Some(best[*end].1).filter(|start| *start > 0)
    });
    let mut segments: Vec<_> = ends.map(|end| best[end].1..end).collect();
    segments.reverse();
    segments
}
