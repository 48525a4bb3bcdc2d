//! These are the rules that teams know from their own scripts. Each tests one value against a
//! limit, and all share one way of confirming what that test finds.

use super::input::ROUNDING;
use super::{MIN_PAIRS, RuleInput, RuleOutput, Ruling, Sides};
use crate::model::{Better, stats};

/// With fewer runs than this, a standard deviation is too uncertain to judge by.
const MIN_RUNS: usize = 5;

pub fn percent(input: &RuleInput) -> RuleOutput {
    confirm(input, None, |old, new| {
        beyond(input, old, new, input.rules.threshold)
    })
}

pub fn best(input: &RuleInput) -> RuleOutput {
    let pick = if input.better == Better::Lower {
        f64::min
    } else {
        f64::max
    };
    let Some(best) = input.history.iter().copied().reduce(pick) else {
        return percent(input);
    };

    let mut output = confirm(input, Some(&|base| pick(best, base)), |old, new| {
        beyond(input, old, new, input.rules.threshold)
    });
    if output.ruling != Ruling::Unchanged && output.old == best && best != input.baseline {
        output
            .note
            .get_or_insert_with(|| format!("against the best of {} runs", input.history.len() + 1));
    }

    output
}

pub fn z_score(input: &RuleInput) -> RuleOutput {
    let runs = [input.history, &[input.baseline]].concat();
    let learnt = (runs.len() >= MIN_RUNS).then(|| (stats::mean(&runs), stats::deviation(&runs)));

    // Without a sigma there is no z, but an obvious slowdown must not pass for that reason.
    let Some((mean, sigma)) = input.reference.or(learnt) else {
        return percent(input);
    };

    // PyTorch counts a z of exactly the limit as a regression.
    let limit = input.rules.sigmas * sigma / mean - 2.0 * ROUNDING;
    let mut output = confirm(input, Some(&|_| mean), |old, new| {
        beyond(input, old, new, limit)
    });
    output.noise = Some(sigma / mean);
    if matches!(output.ruling, Ruling::Slower | Ruling::Faster) && sigma > 0.0 {
        output.note = Some(format!("z = {:.1}", (output.new - mean) / sigma));
    }

    output
}

fn beyond(input: &RuleInput, old: f64, new: f64, limit: f64) -> Ruling {
    let change = new / old - 1.0;
    if change.abs() > limit.max(0.0) + ROUNDING && change.abs() >= input.rules.min_change - ROUNDING
    {
        Ruling::of(change * input.better.sign())
    } else {
        Ruling::Unchanged
    }
}

/// Tests the first measurement against the baseline, or against what `anchor` makes of that. If it
/// shows a change, the re-runs vote, and the first measurements have no say. The vote ends once
/// one answer leads all others by [`MIN_PAIRS`].
fn confirm(
    input: &RuleInput,
    anchor: Option<&dyn Fn(f64) -> f64>,
    test: impl Fn(f64, f64) -> Ruling,
) -> RuleOutput {
    let against = |base: f64| anchor.map_or(base, |anchor| anchor(base));
    let old = against(input.baseline);
    let new = input.first;
    let first = test(old, new);

    let runs = [input.history, &[input.baseline]].concat();
    let noise = (runs.len() >= MIN_RUNS)
        .then(|| stats::deviation(&runs) / stats::mean(&runs))
        .or(input.spread);
    let output = RuleOutput {
        ruling: first,
        old,
        new,
        noise,
        ruled_out: None,
        suspected: first != Ruling::Unchanged,
        note: None,
    };

    if !output.suspected || input.budget.sides == Sides::Neither {
        return output;
    }
    let pairs = input.pairs();
    if pairs.is_empty() {
        return output.in_doubt(input.budget);
    }

    let (fresh_base, fresh_head): (Vec<f64>, Vec<f64>) = pairs.iter().copied().unzip();
    let votes: Vec<Ruling> = pairs
        .iter()
        .map(|(base, head)| test(against(*base), *head))
        .collect();
    let mut counts = [Ruling::Unchanged, Ruling::Slower, Ruling::Faster]
        .map(|ruling| (votes.iter().filter(|vote| **vote == ruling).count(), ruling));
    counts.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    let (top_votes, ruling) = counts[0];
    let lead = top_votes.saturating_sub(votes.len() - top_votes);

    let base = stats::median(&fresh_base);
    let new = stats::median(&fresh_head);
    let output = RuleOutput {
        ruling,
        old: against(base),
        new,
        ..output
    };

    // A slim majority is enough to clear a row when the budget has ended, but not to accuse it.
    let is_cleared = input.budget.is_spent && lead > 0 && ruling == Ruling::Unchanged;
    if lead < MIN_PAIRS && !is_cleared {
        return output.in_doubt(input.budget);
    }
    if test(output.old, new) != ruling {
        return output.inconclusive("the re-runs disagree");
    }

    // The whole machine may have drifted from the anchor. A base that was just measured shows that.
    let drifted = test(output.old, base) == ruling && beyond(input, base, new, 0.0) != ruling;
    if ruling != Ruling::Unchanged && input.budget.sides == Sides::Both && drifted {
        return output
            .inconclusive("the base now measures the same, so this change is not the cause");
    }

    output
}
