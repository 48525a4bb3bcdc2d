//! This is the default rule. History says which first measurements are suspicious, and re-runs
//! decide. `docs/verdicts.md` explains it, with what each constant buys.
//!
//! It works on cost: the logarithm of the value, signed so that more is worse.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{RuleInput, RuleOutput, Ruling};
use crate::model::stats::{self, MIN_NOISE, median, quantile};

/// This many recent runs give a row's level. With fewer, the row counts as having no history.
const LEVEL_RUNS: usize = 8;
/// This many recent runs show whether a row has lately become noisier.
const RECENT_RUNS: usize = 12;
/// This many measurements of the head settle a row whose base cannot be run again.
const UNPAIRED_RUNS: usize = 4;
/// This is the chance, at each round of re-runs, that some row of a stage is wrongly found changed.
const FALSE_ALARM_RISK: f64 = 0.002;
/// A change this large is reported whenever it repeats. A row that could hide one is inconclusive.
const OBVIOUS_CHANGE: f64 = 0.1;
/// This tolerance keeps a change of exactly a limit from falling short by rounding.
const ROUNDING: f64 = 1e-9;

/// Screens the first measurement, and asks for re-runs if it is suspicious. It is then decided by
/// the best evidence there is: fresh pairs, or else the history, or else the one run's samples.
pub fn judge(input: &RuleInput) -> RuleOutput {
    let metric = MetricJudge::new(input);
    let old = input.base[0];
    let new = input.head[0];
    let suspicion = metric.suspicion(metric.head[0], metric.margin(UNPAIRED_RUNS));
    let first = RuleOutput {
        ruling: Ruling::Unchanged,
        old,
        new,
        noise: metric.noise.or(input.spread),
        detectable: None,
        suspected: suspicion.is_some(),
        note: None,
    };

    let paired = input.base.len() == input.head.len() && input.head.len() > 1;
    match suspicion {
        // The case ran again for another row's sake, and that is evidence too.
        None if paired => match metric.by_pairs(first.clone(), 0) {
            output @ RuleOutput {
                ruling: Ruling::Slower | Ruling::Faster,
                ..
            } => RuleOutput {
                suspected: true,
                ..output
            },
            _ => metric.unsuspected(first),
        },
        None => metric.unsuspected(first),
        Some(_) if input.head.len() == 1 && input.reruns_left > 0 => RuleOutput {
            ruling: Ruling::Rerun,
            ..first
        },
        Some(direction) if metric.noise.is_some() && !paired => metric.by_history(first, direction),
        Some(_) if input.head.len() == 1 => metric.by_one_run(first),
        Some(_) => metric.by_pairs(first, input.reruns_left),
    }
}

struct MetricJudge<'a> {
    input: &'a RuleInput<'a>,
    /// These are the costs of the history, followed by that of the baseline.
    past: Vec<f64>,
    head: Vec<f64>,
    /// This is the standard deviation from run to run, if there is history to learn it from.
    noise: Option<f64>,
    /// By chance alone, the largest deviation among this many rows is about this many standard
    /// deviations.
    expected_max_z: f64,
}

impl<'a> MetricJudge<'a> {
    fn new(input: &'a RuleInput<'a>) -> Self {
        let costs = |values: &[f64]| -> Vec<f64> {
            values
                .iter()
                .map(|value| input.better.sign() * value.ln())
                .collect()
        };
        let past = costs(&[input.history, &input.base[..1]].concat());

        let learnt = || {
            let recent = &past[past.len().saturating_sub(RECENT_RUNS + 1)..];
            stats::noise(&past)
                .max(stats::noise(recent))
                .max(input.spread.unwrap_or(0.0))
        };
        let noise = (past.len() >= LEVEL_RUNS).then(learnt);

        Self {
            input,
            head: costs(input.head),
            past,
            noise,
            expected_max_z: (2.0 * (input.rows as f64 + 1.0).ln()).sqrt(),
        }
    }

    /// Converts a difference in cost to what the reader sees, which is the size of `new / old - 1`.
    fn size(&self, difference: f64) -> f64 {
        (self.input.better.sign() * difference).exp_m1().abs() + ROUNDING
    }

    /// Returns whether a difference in cost is as large as the configured `min_change`.
    fn counts(&self, difference: f64) -> bool {
        difference != 0.0 && self.size(difference) >= self.input.rules.min_change
    }

    fn obvious_change(&self) -> f64 {
        OBVIOUS_CHANGE.max(2.0 * self.input.rules.min_change)
    }

    /// Returns how far past the level each of this many measurements must be. Without history, only
    /// the samples within the run tell of noise, and they must not hide an obvious change.
    fn margin(&self, measurements: usize) -> f64 {
        match self.noise {
            Some(noise) => 2.0 / measurements as f64 * self.expected_max_z * noise,
            None => {
                (self.expected_max_z * self.input.spread.unwrap_or(0.0)).min(OBVIOUS_CHANGE / 4.0)
            }
        }
    }

    /// Returns how far a cost is past the level in one direction, which is 1 for slower and -1 for
    /// faster. The level is the baseline, or the outer third of recent runs where that is further
    /// out. So a lucky baseline raises no alarm, and neither does one that has just stepped up.
    fn excess(&self, cost: f64, direction: f64) -> f64 {
        let baseline = direction * self.past[self.past.len() - 1];
        let recent: Vec<f64> = self
            .past
            .iter()
            .rev()
            .take(LEVEL_RUNS)
            .map(|cost| direction * cost)
            .collect();

        let level = if self.noise.is_some() {
            baseline.max(quantile(&recent, 2.0 / 3.0))
        } else {
            baseline
        };
        direction * cost - level
    }

    /// Returns the direction in which a cost is suspicious, if there is one.
    fn suspicion(&self, cost: f64, margin: f64) -> Option<f64> {
        let beyond = |excess: f64, direction: f64, margin: f64| {
            excess > margin && self.counts(direction * excess)
        };

        // A change that undoes last week's gain stays within the range of recent runs. Where pairs
        // can decide, being far from the baseline is therefore enough to ask for them.
        let far_from_baseline = |direction: f64| {
            let excess = direction * (cost - self.past[self.past.len() - 1]);
            self.input.reruns_base
                && beyond(
                    excess,
                    direction,
                    self.margin(1)
                        .min(self.obvious_change().ln_1p() - 2.0 * ROUNDING),
                )
        };

        [1.0, -1.0].into_iter().find(|direction| {
            beyond(self.excess(cost, *direction), *direction, margin)
                || far_from_baseline(*direction)
        })
    }

    fn unsuspected(&self, first: RuleOutput) -> RuleOutput {
        match self.noise {
            // Past the margin by two standard deviations, nine changes in ten are found.
            Some(noise) => self.within(first, self.margin(UNPAIRED_RUNS) + 2.0 * noise),
            None => self.within(
                first,
                self.expected_max_z * self.input.spread.unwrap_or(0.0),
            ),
        }
    }

    /// Rules on a row in which nothing was found, although a change in cost of less than `hidden`
    /// would have been missed. The row is inconclusive if that could be an obvious change.
    fn within(&self, output: RuleOutput, hidden: f64) -> RuleOutput {
        let hidden = hidden.exp_m1();
        let ruling = if hidden > self.obvious_change() {
            Ruling::Inconclusive
        } else {
            Ruling::Unchanged
        };
        let note = (hidden > self.obvious_change() / 2.0).then(|| {
            format!(
                "too noisy to show a change under {:.0}%",
                (100.0 * hidden).ceil().min(1e6)
            )
        });

        RuleOutput {
            ruling,
            note,
            detectable: Some(hidden.max(self.input.rules.min_change)),
            ..output
        }
    }

    /// Rules by the history, where only the head can run again or nothing can. Every measurement
    /// must be past the margin.
    fn by_history(&self, first: RuleOutput, direction: f64) -> RuleOutput {
        let all_past = |margin: f64| {
            self.head
                .iter()
                .map(|cost| self.excess(*cost, direction))
                .all(|excess| excess > margin && self.counts(direction * excess))
        };
        let output = RuleOutput {
            new: median(&self.input.head[usize::from(self.head.len() > 1)..]),
            ..first
        };

        let runs = self.head.len().min(UNPAIRED_RUNS);
        if self.head.len() > 1 && !all_past(self.margin(UNPAIRED_RUNS)) {
            self.unsuspected(output)
        } else if runs < UNPAIRED_RUNS && self.input.reruns_left > 0 {
            RuleOutput {
                ruling: Ruling::Rerun,
                ..output
            }
        } else if all_past(self.margin(runs)) {
            RuleOutput {
                ruling: ruling(direction),
                ..output
            }
        } else {
            RuleOutput {
                ruling: Ruling::Inconclusive,
                note: Some("too small to tell from noise without more runs".to_owned()),
                ..output
            }
        }
    }

    /// Rules where there is neither history nor a re-run, and at most the samples within each run.
    fn by_one_run(&self, first: RuleOutput) -> RuleOutput {
        let difference = self.head[0] - self.past[self.past.len() - 1];
        let stands = match self.input.spread {
            Some(spread) => {
                difference.abs() > 2.0 * self.expected_max_z * std::f64::consts::SQRT_2 * spread
            }
            None => self.size(difference) >= OBVIOUS_CHANGE,
        };
        if stands {
            return RuleOutput {
                ruling: ruling(difference),
                ..first
            };
        }

        RuleOutput {
            ruling: Ruling::Inconclusive,
            note: Some("too small to tell from noise without more runs".to_owned()),
            ..first
        }
    }

    /// Rules by a t-test on the pairs of re-runs alone. The first measurements were picked for
    /// being odd, and the stored baseline may be from a better day.
    ///
    /// A change is reported if the test proves it, or if the re-runs are used up and every pair
    /// shows an obvious change. Otherwise more pairs are asked for, until they show that nothing is
    /// there or none is left.
    fn by_pairs(&self, first: RuleOutput, reruns_left: u32) -> RuleOutput {
        let (base, head): (Vec<f64>, Vec<f64>) = self.input.pairs().unzip();
        let difference = |base: f64, head: f64| self.input.better.sign() * (head / base).ln();
        let differences: Vec<f64> = base
            .iter()
            .zip(&head)
            .map(|(base, head)| difference(*base, *head))
            .collect();

        let mut estimate = Estimate::of(&differences);

        // Other load only ever slows a sample, so the best samples are often far steadier than the
        // median. They decide if they agree with the medians. If they do not, the change is in the
        // slow samples, and the medians decide.
        if self.input.best_pairs.len() == differences.len() {
            let best_differences: Vec<f64> = self
                .input
                .best_pairs
                .iter()
                .map(|(base, head)| difference(*base, *head))
                .collect();
            let best = Estimate::of(&best_differences);
            if best.error < estimate.error
                && (best.mean - estimate.mean).abs() < estimate.bound(0.05)
            {
                estimate = best;
            }
        }

        if self.input.base.len() == 1 {
            // The baseline was measured once, and its error does not average out.
            estimate.error *= (differences.len() as f64 + 1.0).sqrt();
        }

        let noise = self
            .noise
            .or(estimate.sigma.map(|sigma| sigma / std::f64::consts::SQRT_2));
        let output = RuleOutput {
            old: median(&base),
            new: median(&head),
            noise,
            ..first
        };
        let shown = difference(output.old, output.new);
        let direction = estimate.mean.signum();

        // With history, about one unchanged row in ten gets this far. Without, any may.
        let suspects = if self.noise.is_some() && output.suspected {
            1.0 + self.input.rows as f64 / 10.0
        } else {
            self.input.rows.max(1) as f64
        };
        let bound = estimate.bound(FALSE_ALARM_RISK / suspects);
        let proven = estimate.mean.abs() - bound > self.input.rules.min_change / 2.0
            && (differences.len() >= 3 || reruns_left == 0);

        let is_obvious = |difference: &f64| {
            direction * difference > 0.0 && self.size(*difference) >= OBVIOUS_CHANGE
        };
        let repeats = reruns_left == 0 && output.suspected && differences.iter().all(is_obvious);
        if (proven || repeats) && direction * shown > 0.0 && self.counts(shown) {
            return RuleOutput {
                ruling: ruling(direction),
                ..output
            };
        }

        let at_most = estimate.mean.abs() + estimate.bound(0.1);
        let nothing_there = !self.counts(estimate.mean) || estimate.mean.abs() < estimate.error;
        // More pairs would be wasted once they show nothing, and could not be hiding much.
        let may_hide = if differences.len() < 4 {
            self.obvious_change() / 2.0
        } else {
            self.obvious_change()
        };
        if nothing_there && at_most < may_hide {
            return self.within(output, at_most);
        }
        if reruns_left > 0 {
            return RuleOutput {
                ruling: Ruling::Rerun,
                ..output
            };
        }

        let one_pair = differences.len() == 1;
        if one_pair && !self.counts(shown) {
            return output;
        }

        let leans = estimate.mean.abs() > estimate.bound(0.01) && self.counts(shown);
        if leans || one_pair {
            return RuleOutput {
                ruling: Ruling::Inconclusive,
                note: Some("the re-runs lean this way, but do not prove it".to_owned()),
                ..output
            };
        }

        self.within(output, at_most)
    }
}

fn ruling(direction: f64) -> Ruling {
    if direction > 0.0 {
        Ruling::Slower
    } else {
        Ruling::Faster
    }
}

/// A trimmed mean, which leaves out the outer fifth on each side so that a burst of other load
/// spoils only its own pairs. Its error is Yuen's, from the values with those outer ones pulled in.
struct Estimate {
    mean: f64,
    error: f64,
    sigma: Option<f64>,
    kept: usize,
}

impl Estimate {
    fn of(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let kept = &sorted[values.len() / 5..values.len() - values.len() / 5];
        let pulled_in: Vec<f64> = values
            .iter()
            .map(|value| value.clamp(kept[0], kept[kept.len() - 1]))
            .collect();
        let sigma = (values.len() > 1).then(|| {
            stats::deviation(&pulled_in)
                * ((values.len() - 1) as f64 / (kept.len() - 1) as f64).sqrt()
        });

        Self {
            mean: stats::mean(kept),
            error: sigma.unwrap_or(0.0).max(MIN_NOISE) / (kept.len() as f64).sqrt(),
            sigma,
            kept: kept.len(),
        }
    }

    /// Returns the one-sided confidence bound: the mean is off by more than this with no more than
    /// the given chance.
    fn bound(&self, chance: f64) -> f64 {
        StudentsT::new(0.0, 1.0, self.kept as f64 - 1.0)
            .map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - chance) * self.error)
    }
}
