//! Applies a rule a second time where its plain values may mislead: to the whole runs alone, or to
//! the best samples of each run.

use super::rules::noise::KNOWN_STEPS;
use super::rules::{self, Rerun, RuleInput, RuleOutput, Ruling, Sides};
use crate::config::Rule;

/// A first value that costs more than this many times the baseline is not cleared by filtered
/// re-runs.
const HUGE_SLOWDOWN: f64 = 1.5;
/// A row's note says that it ran under a filter if that moves the base's value by this fraction.
const NOTABLE_SHIFT: f64 = 0.05;

/// Applies the rule, and also returns whether further re-runs must be whole.
///
/// A row may be slower only after the rows before it, as when one of those leaks memory. Filtered
/// re-runs cannot show that, so where they would clear a huge slowdown, the whole runs decide.
pub fn mind_the_filter(input: &RuleInput) -> (RuleOutput, bool) {
    let mut output = rules::judge(input);
    if input.reruns.iter().all(|rerun| rerun.filter.is_none()) {
        // These two rules hold a value against the history, which is of whole runs.
        return (
            output,
            matches!(input.rules.rule, Rule::Best | Rule::ZScore),
        );
    }

    let is_huge = (input.first / input.baseline).powf(input.better.sign()) > HUGE_SLOWDOWN;
    let has_whole_runs = input
        .reruns
        .last()
        .is_some_and(|last| last.filter.is_none());
    let is_cleared = !matches!(output.ruling, Ruling::Slower | Ruling::Rerun);
    if is_huge && (is_cleared || has_whole_runs) {
        let mut whole = input.reruns.to_vec();
        whole.retain(|rerun| rerun.filter.is_none());
        let output = rules::judge(&RuleInput {
            reruns: &whole,
            ..*input
        });
        return (output, true);
    }

    if (output.old / input.baseline - 1.0).abs() > NOTABLE_SHIFT {
        let note = "measured without the other rows".to_owned();
        output.note.get_or_insert(note);
    }
    (output, false)
}

/// Returns whether the default rule has found nothing yet, on a row whose noise it does not know or
/// finds too large.
pub fn wants_best_samples(input: &RuleInput, output: &RuleOutput) -> bool {
    let is_open = match output.ruling {
        Ruling::Slower | Ruling::Faster => false,
        Ruling::Unchanged => input.history.len() < KNOWN_STEPS,
        Ruling::Inconclusive | Ruling::TooNoisy | Ruling::Rerun => true,
    };
    is_open && input.rules.rule == Rule::Adaptive && input.budget.sides == Sides::Both
}

/// Judges the best quartiles of the same runs too.
///
/// Other load on the machine only ever slows a sample, so the best samples are often far steadier
/// than the medians. They can raise a doubt, and prove a slowdown that the medians show as well.
/// They never clear a row, since a change may be in the slow samples alone.
pub fn with_best_samples(
    input: &RuleInput,
    output: RuleOutput,
    baseline: f64,
    first: f64,
    reruns: &[Rerun],
) -> RuleOutput {
    let best = rules::judge(&RuleInput {
        history: &[],
        learnt_steps: &[],
        spread: None,
        baseline,
        first,
        reruns,
        ..*input
    });

    let is_slower = |output: &RuleOutput| {
        let change = output.new / output.old - 1.0;
        input.better.sign() * change >= input.rules.min_change
    };
    let ruling = match best.ruling {
        Ruling::Slower if is_slower(&output) => Ruling::Slower,
        Ruling::Slower if !input.budget.is_spent => Ruling::Rerun,
        Ruling::Rerun if is_slower(&best) => Ruling::Rerun,
        _ => return output,
    };
    RuleOutput {
        ruling,
        ruled_out: None,
        note: None,
        ..output
    }
}
