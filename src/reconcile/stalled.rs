//! Keeps a pull request's check from hanging in silence while reconciling it keeps failing.

use serde_json::json;

use super::publish::newest_check;
use super::{ReconcileState, observe};
use crate::error::{Error, Result};
use crate::github::Priority;
use crate::installations::Installations;
use crate::model::Sha;
use crate::report::check::{self, Check};
use crate::state::subjects;
use crate::worker::Attempt;

/// Puts the error in the check. A verdict that is there already stays.
pub async fn explain(
    state: &ReconcileState,
    installations: &Installations,
    attempt: &Attempt,
    error: &Error,
) -> Result<()> {
    let Some(number) = attempt.subject.number() else {
        return Ok(());
    };
    let Some(repo) = installations.repo(attempt.subject.repo).await? else {
        return Ok(());
    };
    let api = installations.api(&repo).await;

    let (head, base_branch) = match api.pull(number).await {
        Ok(pull) if pull.state != "open" => return Ok(()),
        Ok(pull) => (Some(pull.head.sha), pull.base.branch),
        Err(_) => (last_known_head(state, attempt).await, repo.default_branch),
    };
    let Some(head) = head else {
        return Ok(());
    };
    // A repository without a config is left alone, even by complaints.
    if let Ok(None) = observe::config_on(&api, &base_branch).await {
        return Ok(());
    }

    let runs = api.check_runs(head.as_str()).await?;
    let own = newest_check(&runs, installations.app().await);
    if own.is_some_and(|run| run.status == "completed") {
        return Ok(());
    }

    let Check { title, summary, .. } = Check::stalled(&error.to_string());
    let mut body = json!({
        "name": check::NAME,
        "external_id": attempt.subject,
        "status": "in_progress",
        "output": {"title": title, "summary": summary},
    });
    if own.is_none() {
        body["head_sha"] = json!(head);
    }
    api.write_check(own.map(|run| run.id), &body, Priority::Progress)
        .await?;
    Ok(())
}

/// The head as the newest event had it, or else as it is stored.
async fn last_known_head(state: &ReconcileState, attempt: &Attempt) -> Option<Sha> {
    let from_events = attempt
        .items
        .iter()
        .filter_map(|item| Some((item.at, item.origin.as_ref()?.head.clone()?)));
    if let Some((_, head)) = from_events.max() {
        return Some(head);
    }

    let stored = state.value(&subjects::key(&attempt.subject)).await.ok()??;
    Some(stored.pipeline.facts.head.sha)
}
