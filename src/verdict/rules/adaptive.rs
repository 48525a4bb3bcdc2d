//! This is the default rule. After each measurement it works out the chance that the metric has
//! changed, and asks for another only if that could still prove a change. `docs/verdicts.md`
//! explains it.

use indexmap::IndexMap;

use super::evidence::{self, Evidence, Prior, Reach};
use super::forecast::{self, RECENT_RUNS, Series};
use super::noise::{KNOWN_STEPS, NoisePrior};
use super::{MIN_PAIRS, RuleInput, RuleOutput, Ruling};
use crate::model::{Side, stats};

/// A pull request is expected to slow down this many rows, which its rows share evenly.
const EXPECTED_SLOWDOWNS: f64 = 0.5;
/// No single row is suspected more than this beforehand, however few rows there are.
const MAX_PRIOR: f64 = 0.04;
/// In deciding what to measure, no row is suspected less than this, however many there are.
const MIN_PRIOR: f64 = 0.001;
/// A gain is taken to be this share as common as a slowdown.
const GAIN_SHARE: f64 = 0.1;
/// Changes come in groups. Each confirmed row makes this many more expected where a change is to be
/// proven, and the second number where it is only to be looked for.
const PROVEN_PER_CONFIRMED: f64 = 1.0;
const SOUGHT_PER_CONFIRMED: f64 = 6.0;
/// However many rows are confirmed, a change in one direction is never likelier than this.
const MAX_GROUP_PRIOR: f64 = 0.45;

/// A change is reported once its chance is above this.
const PROVEN: f64 = 0.95;
/// The bar is higher where the noise is only guessed, since the guess may be wrong.
const PROVEN_BY_GUESS: f64 = 0.985;
/// A first re-run is taken if the chance of a provable slowdown is above this.
const WORTH_A_RUN: f64 = 0.011;
/// Each re-run raises that bar by this share of it, since a row that stays unclear is a poor bet.
const WORTH_PER_RUN: f64 = 0.15;
/// A gain blocks no merge, so it needs this many times the chance.
const WORTH_OF_A_GAIN: f64 = 10.0;
/// It needs less where the noise is only guessed, since a re-run then also teaches the noise.
const WORTH_OF_A_GAIN_BY_GUESS: f64 = 3.0;
/// A gain is plain if it is this large, and this many times the noise.
const PLAIN_GAIN: f64 = 0.03;
const PLAIN_GAIN_NOISES: f64 = 3.0;
/// With n pairs, a change can be proven if it is this many times the noise over the root of n.
const PROVABLE: f64 = 5.8;
/// A row that is not followed up is inconclusive if the chance of a slowdown is above this.
const LEANING: f64 = 0.5;

/// A slowdown is ruled out if the measurements are this many times likelier without it. For normal
/// noise, that is wrong at most once in 25 times.
const RULED_OUT_ODDS: f64 = 5.0;
/// `detect` looks after every run, so it needs higher odds for the same assurance.
const DETECT_ODDS: f64 = 20.0;
/// With n pairs, `detect` can be met if it is this many times the noise over the root of n.
const DETECTABLE: f64 = 2.5;
/// A baseline is unlike the runs before it if it is this many times the noise from their level.
const UNLIKE: f64 = 6.0;

/// Reports a proven change, or asks for a re-run that is worth its time, or else says how large a
/// slowdown has been ruled out.
pub fn judge(input: &RuleInput) -> RuleOutput {
    let without_reruns = RuleInput {
        reruns: &[],
        ..*input
    };
    let at_first = MetricJudge::new(&without_reruns);
    let evidence = at_first.weigh();
    let was_suspect = at_first.is_worth_a_run(&evidence);
    let first = rule(&at_first, &evidence, was_suspect, was_suspect);
    if input.reruns.is_empty() {
        return first;
    }

    // A command that ignores the filter also measures the rows that are not in doubt. Weighing all
    // that for a large suite takes long, so it is done only where the values point to something.
    let judge = at_first.with_reruns(input);
    if first.ruling == Ruling::Unchanged && judge.reruns_agree() {
        return judge.with_noise(first);
    }

    let evidence = judge.weigh();
    rule(
        &judge,
        &evidence,
        was_suspect,
        judge.is_worth_a_run(&evidence),
    )
}

fn rule(
    judge: &MetricJudge,
    evidence: &Evidence,
    was_suspect: bool,
    is_suspect: bool,
) -> RuleOutput {
    let input = judge.input;
    let (old, new) = shown_values(input, was_suspect);
    let shown = input.cost(new) - input.cost(old);
    let output = RuleOutput {
        ruling: Ruling::Unchanged,
        old,
        new,
        noise: None,
        ruled_out: None,
        suspected: was_suspect,
        note: None,
    };

    let output = if judge.is_proven(evidence, shown) {
        output.ruled(Ruling::of(shown))
    } else if is_suspect {
        output.in_doubt(input.budget)
    } else {
        judge.without_suspicion(evidence, shown, output)
    };
    judge.with_noise(output)
}

struct MetricJudge<'a> {
    input: &'a RuleInput<'a>,
    /// The runs of the pull request continue these costs, of which the last is the baseline's.
    past: Vec<f64>,
    noise: NoisePrior,
}

impl<'a> MetricJudge<'a> {
    fn new(input: &'a RuleInput<'a>) -> Self {
        let mut past = input.past();
        // Where commits share a measurement, the newest run of the history can be the baseline.
        if input.history.last() == Some(&input.baseline) && past.len() > 2 {
            past.pop();
        }

        let noise = NoisePrior::of(input, &past);
        let kept = if may_undo_a_recent_change(input, &past, noise) {
            1
        } else {
            RECENT_RUNS
        };
        past.drain(..past.len().saturating_sub(kept));
        Self { input, past, noise }
    }

    /// Returns the judge of the same metric with its re-runs. They change a noise only if it is
    /// guessed.
    fn with_reruns(self, input: &'a RuleInput<'a>) -> Self {
        if self.noise.is_known {
            Self { input, ..self }
        } else {
            Self::new(input)
        }
    }

    /// Weighs one series of whole runs, which continues the past, and one for each filter.
    fn weigh(&self) -> Evidence {
        let input = self.input;
        let whole = Series {
            past: self.past.clone(),
            runs: vec![(Side::Head, input.cost(input.first))],
        };

        let mut by_filter = IndexMap::from([(None, whole)]);
        for rerun in input.reruns {
            let series = by_filter.entry(rerun.filter).or_default();
            series.runs.push((rerun.side, input.cost(rerun.value)));
        }
        let all = Vec::from_iter(by_filter.into_values());

        // A first value that does not count raises no suspicion, so only its bound is wanted.
        let measured = evidence::measured_change(&all);
        let reach = if input.reruns.is_empty() && !input.counts(measured) {
            Reach::Bound
        } else {
            Reach::Everything
        };
        Evidence::weigh(&all, self.noise, measured, reach)
    }

    /// Returns whether the two sides' re-runs differ by no more than noise would make some row of
    /// the stage differ. With `detect` every re-run counts, so they never agree.
    fn reruns_agree(&self) -> bool {
        let input = self.input;
        if input.rules.detect.is_some() {
            return false;
        }
        let differences: Vec<f64> = input
            .pairs()
            .iter()
            .map(|(base, head)| input.better.sign() * (head / base).ln())
            .collect();
        if differences.is_empty() {
            return true;
        }

        let difference = stats::median(&differences);
        let error = self.noise.likeliest * (2.0 / differences.len() as f64).sqrt();
        !input.counts(difference) || difference.abs() < input.suite.expected_max_z() * error
    }

    /// Returns the chances of a change before any measurement. `least` is their floor.
    fn prior(&self, least: f64, per_confirmed: f64) -> Prior {
        let suite = self.input.suite;
        let rows = suite.rows.max(1) as f64;
        let alone = (EXPECTED_SLOWDOWNS / rows).clamp(least, MAX_PRIOR);
        let with = |alone: f64, confirmed: usize| {
            (alone + per_confirmed * confirmed as f64 / rows).min(MAX_GROUP_PRIOR)
        };

        Prior {
            slower: with(alone, suite.confirmed.slower),
            faster: with(GAIN_SHARE * alone, suite.confirmed.faster),
        }
    }

    /// Returns the chance of a change in one direction. Half of `min_change` is enough here, or a
    /// change of just that size could never be proven.
    fn chance(&self, evidence: &Evidence, direction: f64) -> f64 {
        let prior = self.prior(0.0, PROVEN_PER_CONFIRMED);
        evidence.chance(prior, direction, |_| self.input.rules.min_change / 2.0)
    }

    /// Returns whether the difference in cost that is shown has been proven.
    fn is_proven(&self, evidence: &Evidence, shown: f64) -> bool {
        let bar = if self.noise.is_known {
            PROVEN
        } else {
            PROVEN_BY_GUESS
        };
        self.input.counts(shown)
            && self.input.pairs().len() >= MIN_PAIRS
            && self.chance(evidence, shown.signum()) > bar
    }

    /// Returns whether there may be a change that counts, and that the budget could prove.
    fn is_worth_a_run(&self, evidence: &Evidence) -> bool {
        let input = self.input;
        if self.is_too_small_to_matter(evidence) {
            return false;
        }

        let prior = self.prior(MIN_PRIOR, SOUGHT_PER_CONFIRMED);
        let per_noise = PROVABLE / f64::from(input.budget.pairs).sqrt();
        let provable = |noise: f64| input.rules.min_change.max(per_noise * noise);
        let bar = WORTH_A_RUN * (1.0 + WORTH_PER_RUN * input.reruns.len() as f64);
        if evidence.chance(prior, 1.0, provable) > bar {
            return true;
        }

        // A plain gain is looked for as readily as a slowdown, however many rows there are.
        let gain = input.size(evidence.measured);
        let stands_out = evidence.measured.abs() > PLAIN_GAIN_NOISES * self.noise.likeliest;
        let prior = if gain >= input.obvious_change() || (gain >= PLAIN_GAIN && stands_out) {
            Prior {
                faster: prior.faster.max(prior.slower),
                ..prior
            }
        } else {
            prior
        };
        let bar = if self.noise.is_known {
            WORTH_OF_A_GAIN * bar
        } else {
            WORTH_OF_A_GAIN_BY_GUESS * bar
        };
        evidence.chance(prior, -1.0, provable) > bar
    }

    /// Returns whether the measured change is under `min_change`, and cannot be far over it. More
    /// runs could then only tell on which side of that limit it falls.
    fn is_too_small_to_matter(&self, evidence: &Evidence) -> bool {
        let input = self.input;
        let min_change = input.rules.min_change;
        let is_close = || evidence.ruled_out(RULED_OUT_ODDS, min_change) < 2.0 * min_change;
        !input.counts(evidence.measured) && (input.reruns.is_empty() || is_close())
    }

    /// Rules on a metric of which no suspicion is worth following up. It runs again only to rule
    /// out more than it has.
    fn without_suspicion(&self, evidence: &Evidence, shown: f64, output: RuleOutput) -> RuleOutput {
        let input = self.input;
        let hidden = |odds: f64| input.size(evidence.ruled_out(odds, input.rules.min_change));
        // A row never claims to have ruled out the slowdown that it shows.
        let ruled_out = hidden(RULED_OUT_ODDS).max(input.size(shown.max(0.0)));

        // While the noise is not known, one lucky value meets no `detect`, and one odd value is no
        // reason to call the row noisy.
        let is_unexplored = !self.noise.is_known && input.pairs().len() < MIN_PAIRS;
        let could_hide_much = output.suspected && ruled_out > input.obvious_change();
        let needs_noise = input.rules.detect.is_some() || could_hide_much;
        if is_unexplored && needs_noise && !input.budget.is_spent {
            return output.ruled(Ruling::Rerun);
        }

        if let Some(detect) = input.rules.detect {
            let could_be_met = self.could_detect(detect);
            let is_met = hidden(DETECT_ODDS).max(ruled_out) <= detect;
            if !is_met && could_be_met && !input.budget.is_spent {
                return output.ruled(Ruling::Rerun);
            }
            if ruled_out > detect && could_be_met {
                return output.in_doubt(input.budget);
            }
            if ruled_out > detect {
                return RuleOutput {
                    ruling: Ruling::TooNoisy,
                    note: Some("the budget for re-runs is too small for detect".to_owned()),
                    ..output.within(ruled_out, input)
                };
            }
        }

        if shown > 0.0 && input.counts(shown) && self.chance(evidence, 1.0) > LEANING {
            return output.inconclusive("it leans this way, but is too small to prove");
        }
        if shown < 0.0 && input.size(shown) >= input.obvious_change() {
            let note = Some("the gain is within the row's noise".to_owned());
            let output = output.within(ruled_out, input);
            return RuleOutput { note, ..output };
        }
        output.within(ruled_out, input)
    }

    /// Returns whether the budget could rule out a slowdown of this size, if all went well.
    fn could_detect(&self, detect: f64) -> bool {
        let Some(noise) = self.measured_noise() else {
            return true;
        };
        DETECTABLE * noise / f64::from(self.input.budget.pairs).sqrt() <= detect
    }

    /// Returns the noise if enough runs have shown it. The re-runs show today's, so they come
    /// first.
    fn measured_noise(&self) -> Option<f64> {
        let steps = self.input.rerun_steps();
        if steps.len() >= KNOWN_STEPS {
            return Some(stats::noise_of_steps(&steps));
        }
        self.noise.is_known.then_some(self.noise.likeliest)
    }

    /// Adds the noise to show. One run's samples, or a few re-runs, can be far steadier than the
    /// rule dares to assume. That figure would contradict a note that blames the noise, so such a
    /// row shows none.
    fn with_noise(&self, output: RuleOutput) -> RuleOutput {
        let blames_noise = output.ruled_out.is_some() && output.note.is_some();
        let contradicts = |noise: f64| blames_noise && noise < self.noise.likeliest / 2.0;
        RuleOutput {
            noise: self.seen_noise().filter(|noise| !contradicts(*noise)),
            ..output
        }
    }

    /// Returns the noise as the history shows it, or else the re-runs, or else the samples.
    fn seen_noise(&self) -> Option<f64> {
        if self.noise.is_known {
            return Some(self.noise.likeliest);
        }

        let steps = self.input.rerun_steps();
        if steps.is_empty() {
            return self.input.spread;
        }
        Some(stats::noise_of_steps(&steps))
    }
}

/// Returns whether the baseline is unlike the runs before it, and the head is like them again.
///
/// The baseline is then an outlier, or else the head undoes a change that has just been merged. The
/// history would always speak for the first, so only a re-run of the base can tell.
fn may_undo_a_recent_change(input: &RuleInput, past: &[f64], noise: NoisePrior) -> bool {
    let first = input.cost(input.first);
    let difference = first - input.cost(input.baseline);
    let matters = difference > 0.0 || input.size(difference) >= input.obvious_change();

    matters
        && input.counts(difference)
        && difference.abs() > UNLIKE * noise.likeliest
        && (first - forecast::level(past)).abs() < difference.abs() / 2.0
}

/// Returns the base's and the head's value to show. They are the medians of the re-runs, since a
/// first value that was suspect was picked for being odd.
fn shown_values(input: &RuleInput, was_suspect: bool) -> (f64, f64) {
    if input.reruns.iter().any(|rerun| rerun.filter.is_some()) {
        let (base, head): (Vec<f64>, Vec<f64>) = input.pairs().into_iter().unzip();
        if base.is_empty() {
            return (input.baseline, input.first);
        }
        return (stats::median(&base), stats::median(&head));
    }

    if !was_suspect && input.pairs().len() < MIN_PAIRS {
        return (input.baseline, input.first);
    }
    let median = |side: Side, first: f64| {
        let mut values: Vec<f64> = input.reruns_of(side).map(|rerun| rerun.value).collect();
        // The first value breaks a tie, so that one spike among two re-runs does not show.
        if values.len().is_multiple_of(2) {
            values.push(first);
        }
        stats::median(&values)
    };
    (
        median(Side::Base, input.baseline),
        median(Side::Head, input.first),
    )
}
