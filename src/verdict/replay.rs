//! Applies the rules to plain numbers, as a pull request meets them. `judge`, `backtest` and
//! `calibrate` score the rules with this. Each row is a case of its own here.

use super::rules::{self, Budget, Confirmed, Rerun, RuleInput, RuleOutput, Ruling, Suite, noise};
use crate::config::Rules;
use crate::model::{Better, Pair, Side};

/// A row, with all that has been measured of it so far.
#[derive(Clone, Debug)]
pub struct Replayed<'a> {
    pub rules: Rules,
    pub better: Better,
    /// These are the runs before the baseline, oldest first.
    pub history: &'a [f64],
    /// `base` and `head` each hold the side's first value, and then its re-runs.
    pub base: Vec<f64>,
    pub head: Vec<f64>,
    pub budget: Budget,
}

impl Replayed<'_> {
    pub fn rerun_count(&self) -> usize {
        self.base.len() + self.head.len() - 2
    }

    /// Returns the side that a pull request would run next.
    pub fn next_side(&self) -> Side {
        match self.base.len().cmp(&self.head.len()) {
            std::cmp::Ordering::Less => Side::Base,
            std::cmp::Ordering::Greater => Side::Head,
            std::cmp::Ordering::Equal => Pair::order(self.head.len() as u32)[0],
        }
    }

    pub fn judge(&self, suite: Suite) -> RuleOutput {
        let mut reruns = Vec::new();
        for round in 1..self.base.len().max(self.head.len()) as u32 {
            for side in Pair::order(round) {
                let values = match side {
                    Side::Base => &self.base,
                    Side::Head => &self.head,
                };
                reruns.extend(values.get(round as usize).map(|&value| Rerun {
                    round,
                    side,
                    value,
                    filter: None,
                }));
            }
        }

        rules::judge(&RuleInput {
            rules: self.rules,
            better: self.better,
            history: self.history,
            learnt_steps: &[],
            baseline: self.base[0],
            first: self.head[0],
            reruns: &reruns,
            spread: None,
            reference: None,
            budget: self.budget,
            suite,
        })
    }

    /// Takes re-runs for as long as the rule asks. `measure` gets the number of re-runs so far and
    /// the side, and returns `None` if it has no more values.
    pub fn settle(
        &mut self,
        suite: Suite,
        mut measure: impl FnMut(usize, Side) -> Option<f64>,
    ) -> RuleOutput {
        loop {
            self.budget.is_spent |= self.rerun_count() >= 2 * self.budget.pairs as usize;
            let output = self.judge(suite);
            if output.ruling != Ruling::Rerun {
                return output;
            }

            let side = self.next_side();
            match (measure(self.rerun_count(), side), side) {
                (Some(value), Side::Base) => self.base.push(value),
                (Some(value), Side::Head) => self.head.push(value),
                (None, _) => self.budget.is_spent = true,
            }
        }
    }
}

/// Returns what the first measurements of a stage's rows tell of each other.
pub fn suite(rows: &[Replayed]) -> Suite {
    let differences: Vec<f64> = rows
        .iter()
        .map(|row| row.better.sign() * (row.head[0] / row.base[0]).ln())
        .collect();

    Suite {
        rows: rows.len(),
        typical_noise: noise::typical(&differences),
        confirmed: Confirmed::default(),
    }
}

/// Applies `judge` to each row of a stage, with the row's index. A confirmed row makes the others
/// more suspect, so those are judged again until no further one is confirmed.
pub fn together(
    rows: &mut [Replayed],
    mut judge: impl FnMut(usize, &mut Replayed, Suite) -> RuleOutput,
) -> Vec<RuleOutput> {
    let mut suite = suite(rows);
    loop {
        let outputs: Vec<RuleOutput> = rows
            .iter_mut()
            .enumerate()
            .map(|(index, row)| judge(index, row, suite))
            .collect();

        let count = |ruling: Ruling| outputs.iter().filter(|own| own.ruling == ruling).count();
        let confirmed = suite.confirmed.max(Confirmed {
            slower: count(Ruling::Slower),
            faster: count(Ruling::Faster),
        });
        if confirmed == suite.confirmed {
            return outputs;
        }
        suite.confirmed = confirmed;
    }
}
