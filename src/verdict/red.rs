//! Describes a row that fails the check, in as much detail as an acceptance has to remember.

use std::f64::consts::SQRT_2;

use serde::{Deserialize, Serialize};

use super::{Cause, Figures, Finding, Line};
use crate::model::{Kind, RowId, is_default};

/// A change may grow by this share of itself before it is clearly worse.
const MAX_GROWTH: f64 = 0.25;
/// However large a change is, one of this size on top of it is another.
const MAX_SLACK: f64 = 0.1;
/// A timing may always move this much, since its noise is often not known.
const MIN_TIMING_SLACK: f64 = 0.02;
/// A change may also move by this many standard deviations of its noise.
const DEVIATIONS: f64 = 3.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedRow {
    #[serde(flatten)]
    pub id: RowId,
    /// This is empty for a row without a value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metric: String,
    finding: Finding,
    #[serde(default, skip_serializing_if = "is_default")]
    cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "is_default")]
    size: Option<Size>,
}

/// How much worse a row is than the bound that it is past, or else than the base. Neither changes
/// with a rebase or on another machine, as the row's own value would.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Size {
    /// Both numbers are logarithms. The second is how much more would still be the same change.
    Ratio(f64, f64),
    /// This serves where a value is not above zero.
    Difference(f64),
}

impl Size {
    fn of(figures: &Figures, kind: Kind) -> Option<Self> {
        let new = figures.new?;
        let reference = figures.bound.or(figures.old)?;
        if new <= 0.0 || reference <= 0.0 {
            return Some(Self::Difference((new - reference).abs()));
        }

        let size = (new.ln() - reference.ln()).abs();
        let noise = DEVIATIONS * SQRT_2 * figures.noise.unwrap_or(0.0);
        let mut slack = (MAX_GROWTH * size).min(MAX_SLACK).max(noise);
        if kind == Kind::Performance {
            slack = slack.max(MIN_TIMING_SLACK);
        }
        Some(Self::Ratio(size, slack))
    }

    fn covers(self, later: Self) -> bool {
        match (self, later) {
            (Self::Ratio(size, slack), Self::Ratio(later, _)) => later <= size + slack,
            (Self::Difference(size), Self::Difference(later)) => later <= size * (1.0 + MAX_SLACK),
            _ => false,
        }
    }
}

impl RedRow {
    pub fn of(line: &Line) -> Self {
        let figures = line.figures.as_ref();
        Self {
            id: line.id.clone(),
            metric: figures.map(|own| own.metric.clone()).unwrap_or_default(),
            finding: line.finding,
            cause: line.cause,
            size: figures.and_then(|figures| Size::of(figures, line.kind)),
        }
    }

    /// Returns what tells this row from the others of its stage.
    pub fn key(&self) -> (&RowId, &str) {
        (&self.id, &self.metric)
    }

    /// Returns whether the row is red for the value of this metric.
    pub fn is_change_of(&self, metric: &str) -> bool {
        self.metric == metric && self.finding != Finding::Crashed
    }

    /// Returns whether the row is gone, fails or is past its bound, and not merely worse.
    pub fn is_broken(&self) -> bool {
        self.finding != Finding::Slower || self.cause == Some(Cause::PastBound)
    }

    /// Returns the largest change from the base that is not clearly worse, as a logarithm.
    pub fn max_change(&self) -> Option<f64> {
        match self.size? {
            Size::Ratio(size, slack) if self.cause != Some(Cause::PastBound) => Some(size + slack),
            _ => None,
        }
    }

    /// Returns whether the same row is red in the same way in a later run, and not clearly worse.
    pub fn covers(&self, later: &Self) -> bool {
        let is_no_worse = match (self.size, later.size) {
            (Some(size), Some(later)) => size.covers(later),
            (size, later) => size == later,
        };
        is_no_worse && self.finding == later.finding && self.cause == later.cause
    }
}
