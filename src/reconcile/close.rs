//! The end of a subject: its work is stopped, a merge is backed up, and then its data is deleted.

use jiff::SignedDuration;

use super::advance::{commit, endings};
use super::context::{Context, Failure};
use super::orphans::{self, Orphans};
use super::publish::{publish, remind_siblings};
use super::{ReconcileState, merge_backup, merge_record};
use crate::error::Result;
use crate::github::types::Pull;
use crate::model::Sha;
use crate::plan::Hold;
use crate::state::Stored;
use crate::state::subjects::SubjectState;

/// How long the data of a subject is kept after GitHub has stopped showing it to the App.
const MAX_UNREACHABLE_AGE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A merged pull request keeps its data until its backup has been made. The task that makes it asks
/// for another reconciliation, which then gets past that step.
pub async fn pull_request(
    cx: &Context<'_>,
    pull: &Pull,
    stored: Stored<SubjectState>,
) -> Result<(), Failure> {
    let stopped = stop(cx.state, &stored, Hold::Closed).await?;

    // The backup does not wait for GitHub to take the last statuses.
    let published = publish(cx, &stopped, None).await;
    let mut is_backed_up = true;
    if pull.is_merged() {
        let latest = published
            .as_ref()
            .map_or(&stopped, |published| &published.saved);
        merge_record::ensure(cx, pull, &latest.value).await?;
        is_backed_up = merge_backup::ensure(cx, pull, latest).await?;
    }

    let saved = published?.into_result()?;
    if !is_backed_up {
        return Ok(());
    }

    delete(cx.state, &saved, pull.is_merged()).await?;
    Ok(remind_siblings(cx, &pull.head.sha, |_| true).await?)
}

/// The subject has ended, and nothing is stored of it. Usually that is because it has been cleaned
/// up or never ran, but the store may also have lost it.
pub async fn unknown(cx: &Context<'_>, head: &Sha) -> Result<(), Failure> {
    let orphans = Orphans {
        state: cx.state,
        app: cx.app,
        api: &cx.api,
        repo: cx.repo.id,
    };
    orphans::unless_refused(orphans.on_closed(head).await).map_err(Failure::Unpublished)
}

/// If the group was merged, its measurements serve the push that follows.
pub async fn merge_group(
    cx: &Context<'_>,
    stored: Stored<SubjectState>,
    merged: bool,
) -> Result<(), Failure> {
    let stopped = stop(cx.state, &stored, Hold::Closed).await?;
    let saved = publish(cx, &stopped, None).await?.into_result()?;

    Ok(delete(cx.state, &saved, merged).await?)
}

/// The repository was deleted, or the App was taken off it. That may be undone, so the work stops
/// but the data stays for a while.
pub async fn mark_unreachable(
    state: &ReconcileState,
    stored: Option<Stored<SubjectState>>,
) -> Result<()> {
    let Some(stored) = stored else {
        return Ok(());
    };
    let stopped = stop(state, &stored, Hold::Closed).await?;

    let Some(since) = stopped.value.gone_since else {
        let gone = SubjectState {
            gone_since: Some(state.clock().now()),
            ..stopped.value.clone()
        };
        state.begin().commit_subject(Some(&stopped), gone).await?;
        return Ok(());
    };
    if state.clock().age(since) > MAX_UNREACHABLE_AGE {
        delete(state, &stopped, false).await?;
    }
    Ok(())
}

/// Takes in the runs that have finished, and cancels the rest.
pub async fn stop(
    state: &ReconcileState,
    stored: &Stored<SubjectState>,
    hold: Hold,
) -> Result<Stored<SubjectState>> {
    let mut stopped = stored.value.clone();
    let mut tx = state.begin();

    let ended = endings(state, &mut tx, &stopped.pipeline).await?;
    stopped.pipeline.absorb(&ended);
    let cancelled = stopped.pipeline.stop(hold);
    commit(state, tx, Some(stored), stopped, &cancelled).await
}

pub async fn delete(
    state: &ReconcileState,
    stopped: &Stored<SubjectState>,
    merged: bool,
) -> Result<()> {
    state.delete_subject(stopped, merged).await?;
    tracing::info!("cleaned up");
    Ok(())
}
