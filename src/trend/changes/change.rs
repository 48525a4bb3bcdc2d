//! A lasting change in a series of logarithms, and the limits that all ways of finding one share.

use crate::model::stats::median;

/// A level must hold for this many runs. Anything shorter is a spike.
pub const MIN_LEVEL_RUNS: usize = 3;
pub const MIN_STEP: f64 = 0.0099;
pub const MIN_DRIFT: f64 = 0.0295;
/// Neighbouring runs share their machine's condition, so more of them than this make a level no
/// more certain.
pub const MAX_INDEPENDENT_RUNS: usize = 12;
/// This many runs on each side show a series' level and noise at one point.
pub const NEARBY_RUNS: usize = 30;
/// A step that cannot be placed within this many runs is a drift.
pub const MAX_STEP_RUNS: usize = 5;
/// A change is sudden if this share of it happens between two runs, and lasts.
const MIN_SUDDEN_SHARE: f64 = 0.75;
/// This share is enough in a change that is longer than [`NEARBY_RUNS`], if a dozen runs on each
/// side show it. An even slope of that length makes less of its way between them.
const MIN_SUDDEN_SHARE_OF_LONG: f64 = 0.5;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// `from` is the last run at the old level, and `to` is the first at the new.
    pub from: usize,
    pub to: usize,
    pub before: f64,
    pub after: f64,
    pub gradual: bool,
}

impl Change {
    pub fn size(&self) -> f64 {
        self.after - self.before
    }

    /// Returns whether the run `at` has made most of the change, and the next few runs keep that.
    pub fn is_sudden_at(&self, costs: &[f64], at: usize) -> bool {
        let (side, needed) = if self.to - self.from > NEARBY_RUNS {
            (MAX_INDEPENDENT_RUNS, MIN_SUDDEN_SHARE_OF_LONG)
        } else {
            (MAX_STEP_RUNS, MIN_SUDDEN_SHARE)
        };

        let old = &costs[at.saturating_sub(side)..at];
        let new = &costs[at..costs.len().min(at + side)];
        let jumps = [costs[at] - costs[at - 1], median(new) - median(old)];
        jumps.iter().all(|jump| jump / self.size() >= needed)
    }
}
