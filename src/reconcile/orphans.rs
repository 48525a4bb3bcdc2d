//! Finds what GitHub shows as under way although the store knows nothing of it, as after Redis has
//! lost its data. Nothing else would ever end it.
//!
//! An open pull request needs none of this, since every sweep lists it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::ReconcileState;
use super::publish::newest_check;
use super::recovery::MAX_DELIVERY_AGE;
use crate::error::{ErrorKind, Permanent, Result};
use crate::github::event::{self, Event, EventKind};
use crate::github::{self, App, Priority, Repo};
use crate::model::{RepoId, Sha, Subject, Target};
use crate::plan::Purpose;
use crate::state::inbox::Reason;
use crate::state::subjects;

/// The number of a branch's newest commits whose statuses are read.
const MAX_COMMITS: usize = 30;
const QUEUE_BRANCHES: &str = "gh-readonly-queue/";
const WHY: &str = "Stopped: the server has lost this run";

/// The search in one repository.
pub struct Orphans<'a> {
    pub state: &'a ReconcileState,
    pub app: &'a App,
    pub api: &'a Repo,
    pub repo: RepoId,
}

impl Orphans<'_> {
    /// Goes through a branch's commits after `seen`. A push that is pending is started again, and a
    /// night's statuses are ended, since the next night takes its place.
    pub async fn on_branch(&self, branch: &str, tip: &Sha, seen: Option<&Sha>) -> Result<()> {
        let mut ancestors = self.api.ancestors(tip);
        ancestors.read_more().await?;
        let newest_first = ancestors.graph.oldest_first(tip).into_iter().rev();
        let unseen: Vec<&Sha> = newest_first
            .take_while(|commit| Some(*commit) != seen)
            .take(MAX_COMMITS)
            .collect();

        for commit in unseen {
            let pending = self.pending_contexts(commit).await?;
            let stored = self.stored_purposes(commit).await?;
            let orphaned = |purpose: Purpose| -> Vec<&String> {
                if stored.contains(&purpose) {
                    return Vec::new();
                }
                let prefix = purpose.context_prefix();
                pending
                    .iter()
                    .filter(|context| context.starts_with(prefix))
                    .collect()
            };

            if !orphaned(Purpose::Push).is_empty() {
                let subject = Subject::push(self.repo, commit.clone(), branch);
                self.restart(&subject, Reason::Push(branch.to_owned()))
                    .await?;
            }
            for context in orphaned(Purpose::Night) {
                self.end_status(commit, context).await?;
            }
        }
        Ok(())
    }

    /// Starts the merge groups again that are still in their queue and have no verdict. Only its
    /// event describes a group, so that is fetched from GitHub's list of deliveries.
    pub async fn in_merge_queues(&self) -> Result<()> {
        let mut waiting = BTreeSet::new();
        for (branch, commit) in self.api.branches().await? {
            if branch.starts_with(QUEUE_BRANCHES) && self.lacks_verdict(&commit).await? {
                waiting.insert(commit);
            }
        }
        if waiting.is_empty() {
            return Ok(());
        }

        let since = self.state.clock().now() - MAX_DELIVERY_AGE;
        let mut deliveries = self.app.deliveries_since(since).await?;
        deliveries.retain(|delivery| {
            delivery.event == "merge_group" && delivery.repository_id == Some(self.repo)
        });

        for delivery in deliveries {
            let payload =
                github::optional(self.app.payload(delivery.id).await)?.unwrap_or_default();
            let read = event::read(&delivery.event, payload.to_string().as_bytes(), self.app.id);
            if let Ok(Some(Event::In { what, .. })) = read
                && let EventKind::Queued(commit, group) = what
                && waiting.remove(&commit)
            {
                let subject = Subject {
                    repo: self.repo,
                    target: Target::Queue(commit),
                };
                self.restart(&subject, Reason::Queued(group)).await?;
            }
            if waiting.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Ends the statuses and the check on the head of a pull request that has been closed, or of a
    /// merge group that has left its queue.
    pub async fn on_closed(&self, head: &Sha) -> Result<()> {
        let runs = self.api.check_runs(head.as_str()).await?;
        let Some(check) = newest_check(&runs, self.app).filter(|run| run.status != "completed")
        else {
            return Ok(());
        };
        let pending = self.pending_contexts(head).await?;
        if !self.stored_purposes(head).await?.is_empty() {
            return Ok(());
        }

        for context in &pending {
            self.end_status(head, context).await?;
        }
        let body = json!({
            "status": "completed",
            "conclusion": "cancelled",
            "output": {"title": WHY, "summary": format!("{WHY}.")},
        });
        self.api
            .write_check(Some(check.id), &body, Priority::Background)
            .await?;
        Ok(())
    }

    async fn lacks_verdict(&self, commit: &Sha) -> Result<bool> {
        if self
            .stored_purposes(commit)
            .await?
            .contains(&Purpose::MergeGroup)
        {
            return Ok(false);
        }
        let runs = self.api.check_runs(commit.as_str()).await?;
        Ok(newest_check(&runs, self.app).is_none_or(|run| run.status != "completed"))
    }

    /// Returns the contexts whose newest status is a pending one of this App.
    async fn pending_contexts(&self, commit: &Sha) -> Result<Vec<String>> {
        let login = self.app.info().await?.login();
        let oldest_first = self.api.statuses(commit.as_str()).await?.into_iter().rev();
        let newest: BTreeMap<_, _> = oldest_first
            .map(|status| (status.context.clone(), status))
            .collect();

        let pending = newest.into_values().filter(|status| {
            let is_own = status
                .creator
                .as_ref()
                .is_some_and(|creator| creator.login == login);
            is_own && status.state == "pending"
        });
        Ok(pending.map(|status| status.context).collect())
    }

    /// A subject is stored before it posts anything, so this must be read after GitHub.
    async fn stored_purposes(&self, commit: &Sha) -> Result<Vec<Purpose>> {
        let mut purposes = Vec::new();
        for subject in self.state.subjects_at(self.repo, commit).await? {
            let stored = self.state.value(&subjects::key(&subject)).await?;
            purposes.extend(stored.map(|stored| stored.facts().purpose()));
        }
        Ok(purposes)
    }

    async fn restart(&self, subject: &Subject, reason: Reason) -> Result<()> {
        tracing::info!(%subject, "the store has lost it, so it starts again");
        let mut tx = self.state.begin();
        tx.request(subject, reason);
        tx.commit().await
    }

    async fn end_status(&self, commit: &Sha, context: &str) -> Result<()> {
        let status = json!({"context": context, "state": "error", "description": WHY});
        Ok(self
            .api
            .post_status(commit, &status, Priority::Background)
            .await?)
    }
}

/// What GitHub will not show or take cannot be ended, and must hold nothing else up.
pub fn unless_refused(searched: Result<()>) -> Result<()> {
    match searched {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::Permanent(Permanent::Gone | Permanent::Refused)
            ) =>
        {
            error.log("work that the store has lost is not looked for");
            Ok(())
        }
        other => other,
    }
}
