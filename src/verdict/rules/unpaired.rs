//! This is the default rule where the base cannot run again, as for files that are compared and for
//! a night's first look. Nothing can then show that the machine is as it was, so a change must
//! stand well clear of the history.

use super::{RuleInput, RuleOutput, Ruling};
use crate::model::Side;
use crate::model::stats::{self, median, quantile};

/// This many recent runs give a row's level. With fewer, the row counts as having no history.
const LEVEL_RUNS: usize = 8;
/// This many recent runs show whether a row has lately become noisier.
const RECENT_RUNS: usize = 12;
/// This many measurements of the head settle a row.
const HEAD_RUNS: usize = 4;
/// Without history or samples, only a change of this size is reported.
const PLAIN_CHANGE: f64 = 0.1;
const UNPROVEN: &str = "too small to tell from noise without more runs";

/// Screens the first measurement, and asks for re-runs of the head if it is suspicious. It is then
/// decided by the history or, without one, by the samples within a run.
pub fn judge(input: &RuleInput) -> RuleOutput {
    let metric = MetricJudge::new(input);
    let suspicion = metric.suspicion();
    let first = RuleOutput {
        ruling: Ruling::Unchanged,
        old: input.baseline,
        new: input.first,
        noise: metric.noise.or(input.spread),
        ruled_out: None,
        suspected: suspicion.is_some(),
        note: None,
    };

    let Some(direction) = suspicion else {
        return metric.unsuspected(first);
    };
    let reruns: Vec<f64> = input
        .reruns_of(Side::Head)
        .map(|rerun| rerun.value)
        .collect();
    let new = if reruns.is_empty() {
        input.first
    } else {
        median(&reruns)
    };
    metric.follow_up(RuleOutput { new, ..first }, direction)
}

struct MetricJudge<'a> {
    input: &'a RuleInput<'a>,
    /// These are the costs of the history, followed by that of the baseline.
    past: Vec<f64>,
    head: Vec<f64>,
    /// This is the standard deviation from run to run, if there is history to learn it from.
    noise: Option<f64>,
    expected_max_z: f64,
}

impl<'a> MetricJudge<'a> {
    fn new(input: &'a RuleInput<'a>) -> Self {
        let past = input.past();
        let learnt = || {
            let recent = &past[past.len().saturating_sub(RECENT_RUNS + 1)..];
            stats::noise(&past)
                .max(stats::noise(recent))
                .max(input.spread.unwrap_or(0.0))
        };
        let noise = (past.len() >= LEVEL_RUNS).then(learnt);

        let reruns = input.reruns_of(Side::Head).map(|rerun| rerun.value);
        let head = [input.first].into_iter().chain(reruns);
        Self {
            input,
            head: head.map(|value| input.cost(value)).collect(),
            past,
            noise,
            expected_max_z: input.suite.expected_max_z(),
        }
    }

    /// Returns how far past the level each of this many measurements must be. Without history, only
    /// the samples within the run tell of noise, and they must not hide a plain change.
    fn margin(&self, measurements: usize) -> f64 {
        match self.noise {
            Some(noise) => 2.0 / measurements as f64 * self.expected_max_z * noise,
            None => {
                (self.expected_max_z * self.input.spread.unwrap_or(0.0)).min(PLAIN_CHANGE / 4.0)
            }
        }
    }

    /// Returns whether a cost is past the level by a margin and by `min_change`, in a direction
    /// that is 1 for slower and -1 for faster.
    ///
    /// The level is the baseline, or the outer third of recent runs where that is further out. So a
    /// lucky baseline raises no alarm, and neither does one that has just stepped up.
    fn is_past(&self, cost: f64, direction: f64, margin: f64) -> bool {
        let recent: Vec<f64> = self
            .past
            .iter()
            .rev()
            .take(LEVEL_RUNS)
            .map(|cost| direction * cost)
            .collect();
        let level = if self.noise.is_some() {
            recent[0].max(quantile(&recent, 2.0 / 3.0))
        } else {
            recent[0]
        };

        let excess = direction * cost - level;
        excess > margin && self.input.counts(direction * excess)
    }

    /// Returns the direction in which the first measurement is suspicious, if there is one.
    fn suspicion(&self) -> Option<f64> {
        [1.0, -1.0]
            .into_iter()
            .find(|direction| self.is_past(self.head[0], *direction, self.margin(HEAD_RUNS)))
    }

    fn unsuspected(&self, output: RuleOutput) -> RuleOutput {
        let input = self.input;
        let hidden = match self.noise {
            // Past the margin by two standard deviations, nine changes in ten are found.
            Some(noise) => self.margin(HEAD_RUNS) + 2.0 * noise,
            None => self.expected_max_z * input.spread.unwrap_or(0.0),
        };
        let mut output = output.within(hidden.exp_m1(), input);

        let shown = input.cost(output.new) - input.cost(output.old);
        if self.noise.is_some() && shown.abs() > hidden && input.counts(shown) {
            output.note = Some("the baseline is unlike the runs before it".to_owned());
            output.ruled_out = output
                .ruled_out
                .map(|size| size.max(input.size(shown.max(0.0))));
        }
        output
    }

    /// Rules on a suspicion. Every measurement of the head must be past the margin.
    fn follow_up(&self, output: RuleOutput, direction: f64) -> RuleOutput {
        let all_past = |margin: f64| {
            let mut head = self.head.iter();
            head.all(|cost| self.is_past(*cost, direction, margin))
        };
        let runs = self.head.len().min(HEAD_RUNS);

        if !all_past(self.margin(HEAD_RUNS)) {
            return self.unsuspected(output);
        }
        if runs < HEAD_RUNS && !self.input.budget.is_spent {
            return output.ruled(Ruling::Rerun);
        }

        let difference = self.input.cost(output.new) - self.input.cost(output.old);
        let stands = match (self.noise, self.input.spread) {
            (Some(_), _) => all_past(self.margin(runs)),
            (None, Some(spread)) => {
                difference.abs() > 2.0 * self.expected_max_z * std::f64::consts::SQRT_2 * spread
            }
            (None, None) => self.input.size(difference) >= PLAIN_CHANGE,
        };
        if stands {
            output.ruled(Ruling::of(direction))
        } else {
            output.inconclusive(UNPROVEN)
        }
    }
}
