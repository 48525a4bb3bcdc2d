//! A lasting change in one benchmark's series.

use serde::{Deserialize, Serialize};

use crate::model::Better;
use crate::model::point::RunMeta;

/// A change to or from zero has no logarithm, so it gets this one, which is beyond any other.
const MAX_SIZE: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Step,
    Drift,
    /// The device, driver, image or stage definition changed. This says nothing about the code.
    Environment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    pub cause: Cause,
    /// `from` is the index of the track's last run at the old level, and `to` that of its first at
    /// the new.
    pub from: usize,
    pub to: usize,
    pub before: f64,
    pub after: f64,
}

impl Shift {
    pub fn diff(&self) -> f64 {
        diff(self.before, self.after)
    }

    pub fn harm(&self, better: Better) -> f64 {
        harm(self.diff(), better)
    }

    /// Returns the index of the first run that had any of it. A drift has some long before it
    /// reaches its new level.
    pub fn first_run(&self) -> usize {
        match self.cause {
            Cause::Drift => self.from + 1,
            Cause::Step | Cause::Environment => self.to,
        }
    }

    /// Returns the level before it on the scale of the `present` one, which that level is worse
    /// than by `harm`. Zero cannot be scaled, so beside it the level is the one that was measured.
    pub(super) fn level_before(&self, present: f64, harm: f64, better: Better) -> f64 {
        if present == 0.0 || self.before == 0.0 {
            return self.before;
        }
        (present * (better.sign() * harm).exp()).min(f64::MAX)
    }
}

/// Returns the relative change, `after / before - 1`. It is infinite for a change from zero.
pub fn diff(before: f64, after: f64) -> f64 {
    if before == after {
        0.0
    } else {
        after / before - 1.0
    }
}

/// Returns a relative change as a finite logarithm.
pub fn size(diff: f64) -> f64 {
    diff.ln_1p().clamp(-MAX_SIZE, MAX_SIZE)
}

/// Turns a logarithm back into a relative change. It is finite, so that JSON can hold it.
pub fn diff_of(size: f64) -> f64 {
    size.clamp(-MAX_SIZE, MAX_SIZE).exp_m1()
}

/// Returns a relative change as a finite logarithm that is above zero if it is for the worse.
pub fn harm(diff: f64, better: Better) -> f64 {
    better.sign() * size(diff)
}

/// The runs at a shift's two ends, and those just outside them.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub earlier: &'a RunMeta,
    pub from: &'a RunMeta,
    pub to: &'a RunMeta,
    pub later: &'a RunMeta,
}

impl Span<'_> {
    /// Returns the indices of these four runs in a track of `run_count` runs.
    pub(super) fn indices(shift: &Shift, run_count: usize) -> [usize; 4] {
        let later = (shift.to + 1).min(run_count - 1);
        [shift.from.saturating_sub(1), shift.from, shift.to, later]
    }
}

/// Knows the runs that a track's shifts lie between.
pub trait Timeline {
    fn run_count(&self) -> usize;

    fn run(&self, index: usize) -> &RunMeta;

    fn span(&self, shift: &Shift) -> Span<'_> {
        let indices = Span::indices(shift, self.run_count());
        let [earlier, from, to, later] = indices.map(|index| self.run(index));
        Span {
            earlier,
            from,
            to,
            later,
        }
    }
}
