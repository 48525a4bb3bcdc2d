//! Judges the numbers of one metric. To add a rule, write its file and list it in [`judge`].

mod adaptive;
mod fixed;

use crate::config::{Rule, Rules};
use crate::model::Better;

/// Every value is finite, above zero, and in one unit.
#[derive(Clone, Copy, Debug)]
pub struct RuleInput<'a> {
    pub rules: Rules,
    pub better: Better,
    /// Earlier runs in this environment, oldest first, without the baseline.
    pub history: &'a [f64],
    /// The baseline, and then its re-runs.
    pub base: &'a [f64],
    /// The first measurement, and then its re-runs.
    pub head: &'a [f64],
    /// For each pair of re-runs, base and head again, but by the best quarter of their samples.
    /// Empty where there are too few samples.
    pub best_pairs: &'a [(f64, f64)],
    /// The standard error that samples within a run show, as a fraction.
    pub spread: Option<f64>,
    /// The mean and sigma from a baseline file.
    pub reference: Option<(f64, f64)>,
    pub reruns_left: u32,
    /// Whether a re-run measures the base too.
    pub reruns_base: bool,
    /// How many metrics are judged together. The more there are, the likelier is a fluke.
    pub rows: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Unchanged,
    Faster,
    Slower,
    Inconclusive,
    /// Only given while `reruns_left` is above zero.
    Rerun,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleOutput {
    pub ruling: Ruling,
    /// The values to show, which re-runs may have corrected.
    pub old: f64,
    pub new: f64,
    /// The standard deviation of one measurement, as a fraction.
    pub noise: Option<f64>,
    /// The smallest change that would have been found, as a fraction, where none was.
    pub detectable: Option<f64>,
    /// Whether the first measurement called for re-runs.
    pub suspected: bool,
    pub note: Option<String>,
}

pub fn judge(input: &RuleInput) -> RuleOutput {
    match input.rules.rule {
        Rule::Adaptive => adaptive::judge(input),
        Rule::Percent => fixed::percent(input),
        Rule::Best => fixed::best(input),
        Rule::ZScore => fixed::z_score(input),
    }
}

impl<'a> RuleInput<'a> {
    /// For a recorded history, in which later runs stand in for re-runs of the head.
    pub fn unpaired(
        rules: Rules,
        better: Better,
        history: &'a [f64],
        base: &'a [f64],
        head: &'a [f64],
        reruns_left: u32,
        rows: usize,
    ) -> Self {
        Self {
            rules,
            better,
            history,
            base,
            head,
            best_pairs: &[],
            spread: None,
            reference: None,
            reruns_left,
            reruns_base: false,
            rows,
        }
    }

    /// The re-runs as (base, head). Where only the head was run again, the baseline stands in.
    fn pairs(&self) -> impl Iterator<Item = (f64, f64)> {
        let paired = self.base.len() == self.head.len();
        (1..self.head.len())
            .map(move |index| (self.base[if paired { index } else { 0 }], self.head[index]))
    }

    /// The direction of a change, which is a fraction of the old value.
    fn direction(&self, change: f64) -> Ruling {
        if change * self.better.sign() > 0.0 {
            Ruling::Slower
        } else {
            Ruling::Faster
        }
    }
}

#[cfg(test)]
mod tests;
