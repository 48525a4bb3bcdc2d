//! Carries out the command `accept`.

use std::collections::BTreeMap;

use super::command::{Answer, Notice, Refusal};
use super::{Acceptance, Pipeline};

/// A pull request keeps this many acceptances, and then forgets the oldest.
const MAX_ACCEPTANCES: usize = 50;

/// Accepts the head's open rows at their present sizes. If all of its red rows are accepted
/// already, they are accepted anew, with the new reason.
pub(super) fn accept(pipeline: &mut Pipeline, by: &str, reason: &str) -> Answer {
    let mut acceptance = Acceptance {
        by: by.to_owned(),
        reason: reason.to_owned(),
        rows: BTreeMap::new(),
    };

    let mut red = Vec::new();
    let mut beyond = Vec::new();
    for stage_run in &pipeline.stage_runs {
        let stage = stage_run.stage_key();
        match pipeline.ending(stage_run) {
            Some(ending) if !ending.passed && ending.failure.is_none() => red.push((stage, ending)),
            _ if pipeline.is_cause_of_failure(stage_run) => beyond.push(stage),
            _ => {}
        }
    }
    if red.is_empty() && !beyond.is_empty() {
        return Err(Refusal::NotAcceptable(beyond));
    }
    if red.is_empty() {
        return accept_in_advance(pipeline, acceptance);
    }

    let is_unlisted = red.iter().any(|(_, ending)| ending.red.is_empty());
    let whole_commit = is_unlisted.then(|| acceptance.clone());
    let is_renewal = red
        .iter()
        .all(|(stage, own)| pipeline.lets_pass(stage, own));
    for (stage, ending) in red {
        let rows = if is_renewal {
            ending.red.clone()
        } else {
            Vec::from_iter(pipeline.open_rows(&stage, ending).into_iter().cloned())
        };
        if !rows.is_empty() {
            acceptance.rows.insert(stage, rows);
        }
    }

    // Rows that are on record take the place of an acceptance of the whole commit.
    pipeline.orders.accepted = whole_commit;
    if !acceptance.rows.is_empty() {
        pipeline.acceptances.push(acceptance);
    }
    let excess = pipeline.acceptances.len().saturating_sub(MAX_ACCEPTANCES);
    pipeline.acceptances.drain(..excess);

    if !beyond.is_empty() {
        return Ok(Some(Notice::StillFails(beyond)));
    }
    if has_broken_config(pipeline) {
        return Ok(Some(Notice::ConfigStillFails));
    }
    Ok(is_unlisted.then_some(Notice::AcceptedForOneCommit))
}

/// Before the verdict there are no sizes to remember, so only this one commit can be accepted.
fn accept_in_advance(pipeline: &mut Pipeline, acceptance: Acceptance) -> Answer {
    if has_broken_config(pipeline) {
        return Err(Refusal::ConfigNotAcceptable);
    }
    let stage_runs = &pipeline.stage_runs;
    let is_measured = stage_runs.iter().all(|own| pipeline.passed(own).is_some());
    if is_measured && !stage_runs.is_empty() {
        return Err(Refusal::NothingRed);
    }

    pipeline.orders.accepted = Some(acceptance);
    Ok(Some(Notice::AcceptedInAdvance))
}

fn has_broken_config(pipeline: &Pipeline) -> bool {
    pipeline.facts.config().is_err() || pipeline.facts.proposed_fault.is_some()
}
