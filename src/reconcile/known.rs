//! Reads what a plan needs of the store beyond the subject's own state, and stores the mutes that
//! the plan's commands have changed.

use super::context::Context;
use super::{Transaction, observe};
use crate::error::Result;
use crate::model::{Subject, Target};
use crate::plan::command::Order;
use crate::plan::{Facts, Known, Mutes, Pipeline};
use crate::state::inbox::Reason;
use crate::state::{mutes, runs, subjects};

/// Returns the pipeline of the pull request that a merge queue's branch was made for.
pub async fn queued_pipeline(cx: &Context<'_>, branch: &str) -> Result<Option<Pipeline>> {
    let Some(number) = observe::queued_pull(branch) else {
        return Ok(None);
    };
    let key = subjects::key(&Subject::pull(cx.repo.id, number));
    Ok(cx.state.value(&key).await?.map(|stored| stored.pipeline))
}

pub async fn read(
    cx: &Context<'_>,
    facts: &Facts,
    previous: Option<&Pipeline>,
    orders: &[Order],
) -> Result<Known> {
    let mut known = Known::default();
    if !facts.purpose().has_base() {
        return Ok(known);
    }

    known.mutes = cx.state.mutes(cx.repo.id).await?;
    if matches!(cx.subject.target, Target::Queue(_)) {
        let pull = queued_pipeline(cx, &facts.branch).await?;
        known.inherited = pull.map(|pull| pull.acceptances);
    }

    if orders.iter().any(|order| order.command.needs_rows()) {
        for finished in previous.into_iter().flat_map(Pipeline::newest) {
            let key = runs::keys(cx.subject, &finished.run).outcome();
            if let Some(outcome) = cx.state.value(&key).await? {
                let lines = outcome.comparison.lines;
                known.lines.insert(finished.stage_key(), lines);
            }
        }
    }
    Ok(known)
}

/// Stores the repository's `new` mutes, and has its other pull requests planned with them. The
/// transaction fails if the mutes are no longer the `old` ones that the plan began with.
pub async fn save_mutes(
    cx: &Context<'_>,
    tx: &mut Transaction,
    old: &Mutes,
    new: Mutes,
) -> Result<()> {
    if new == *old {
        return Ok(());
    }

    let key = mutes::key(cx.repo.id);
    let now = cx.state.clock().now();
    let stored = cx.state.get(&key).await?;
    let unchanged = stored.filter(|stored| stored.value.clone().at(now) == *old);
    tx.swap(key, unchanged.map(|stored| stored.version), new);

    for number in cx.state.pull_numbers(cx.repo.id).await? {
        if Some(number) != cx.subject.number() {
            tx.request(&Subject::pull(cx.repo.id, number), Reason::Progress);
        }
    }
    Ok(())
}
