//! Keeps what was accepted on a merged pull request, which would else go with the rest of its data.

use std::collections::BTreeMap;

use super::context::Context;
use crate::error::Result;
use crate::github::types::Pull;
use crate::model::StageKey;
use crate::plan::Acceptance;
use crate::state::accepted;
use crate::state::subjects::SubjectState;
use crate::trend::{AcceptedChange, AcceptedMerge};
use crate::verdict::RedRow;
use crate::view::View;

/// Stores the record, unless it is there or nothing was accepted.
pub async fn ensure(cx: &Context<'_>, pull: &Pull, stored: &SubjectState) -> Result<()> {
    let mut acceptances = stored.pipeline.accepted();
    // An acceptance of one commit does not cover a push that was merged before it was seen.
    if pull.head.sha != stored.facts().head.sha {
        acceptances.retain(|acceptance| !acceptance.rows.is_empty());
    }
    let key = accepted::key(cx.repo.id, pull.number);
    if acceptances.is_empty() || cx.state.contains(&key).await? {
        return Ok(());
    }

    let mut changes = Vec::new();
    for Acceptance { by, reason, rows } in acceptances {
        let rows = if rows.is_empty() {
            rows_of_commit(&cx.views.gather(&cx.repo, stored).await?)
        } else {
            rows
        };
        changes.push(AcceptedChange { by, reason, rows });
    }

    let commit = pull.merge_commit_sha.as_deref();
    let merge = AcceptedMerge {
        pull: pull.number,
        branch: pull.base.branch.clone(),
        commit: commit.and_then(|commit| commit.parse().ok()),
        merged_at: pull.merged_at.unwrap_or(pull.updated_at),
        changes,
    };
    cx.state.put(key, &merge).await
}

/// Returns the rows that an acceptance of the whole head commit has let through. Without them it
/// would explain any change that was merged at about the same time.
fn rows_of_commit(view: &View) -> BTreeMap<StageKey, Vec<RedRow>> {
    let mut rows = BTreeMap::new();
    for stage_run in &view.pipeline.stage_runs {
        if view.pipeline.acceptance_of(stage_run).is_some()
            && let Some(outcome) = stage_run.run().and_then(|run| view.outcomes.get(run))
        {
            let red = outcome.comparison.lines.iter().filter(|line| line.blocks());
            rows.insert(stage_run.stage_key(), red.map(RedRow::of).collect());
        }
    }
    rows
}
