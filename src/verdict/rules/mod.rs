//! Judges the numbers of one metric. To add a rule, write its file and list it in [`judge`].

mod adaptive;
mod fixed;

use crate::config::{Rule, Rules};
use crate::model::Better;

/// What a rule judges one metric by. Every value is finite, above zero, and in one unit.
#[derive(Clone, Copy, Debug)]
pub struct RuleInput<'a> {
    pub rules: Rules,
    pub better: Better,
    /// These are the earlier runs in this environment, oldest first, without the baseline.
    pub history: &'a [f64],
    /// The baseline comes first, and then its re-runs.
    pub base: &'a [f64],
    /// The head's first measurement comes first, and then its re-runs.
    pub head: &'a [f64],
    /// These are the pairs of re-runs again, as (base, head), with each side given by the best
    /// quartile of its samples. A pair with too few samples is left out.
    pub best_pairs: &'a [(f64, f64)],
    /// This is the standard error that the samples within a run show, as a fraction.
    pub spread: Option<f64>,
    /// These are the mean and sigma from a baseline file.
    pub reference: Option<(f64, f64)>,
    pub reruns_left: u32,
    /// If this is true, a re-run measures the base too.
    pub reruns_base: bool,
    /// This many metrics are judged together. The more there are, the likelier is a fluke.
    pub rows: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Unchanged,
    Faster,
    Slower,
    Inconclusive,
    /// More measurements are needed. A rule says this only while `reruns_left` is above zero.
    Rerun,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleOutput {
    pub ruling: Ruling,
    /// `old` and `new` are the values to show, which re-runs may have corrected.
    pub old: f64,
    pub new: f64,
    /// This is the standard deviation of one measurement, as a fraction.
    pub noise: Option<f64>,
    /// Where no change was found, this is the smallest that would have been, as a fraction.
    pub detectable: Option<f64>,
    /// This is true if the first measurement called for re-runs.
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
    /// Makes the input for a recorded history, in which later runs stand in for re-runs of the
    /// head.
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

    /// Returns the re-runs as (base, head). Where only the head was run again, the baseline stands
    /// in.
    fn pairs(&self) -> impl Iterator<Item = (f64, f64)> {
        let paired = self.base.len() == self.head.len();
        (1..self.head.len())
            .map(move |index| (self.base[if paired { index } else { 0 }], self.head[index]))
    }

    /// Returns whether a change, given as a fraction of the old value, is slower or faster.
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
