//! Keeps the statuses and the check run of a commit.

use std::collections::BTreeMap;

use serde_json::json;

use super::problems::Problems;
use crate::github::types::{CheckRun, CommitStatus};
use crate::github::{self, App, Priority, Repo, Result};
use crate::model::{Digest, Sha};
use crate::plan::Gate;
use crate::reconcile::context::Context;
use crate::report::check::{self, Check};
use crate::report::status::{Status, StatusState};
use crate::state::subjects::{SentCheck, SentCommit};
use crate::view::View;

/// The statuses and check runs of one commit, as GitHub has just listed them.
pub struct Listed {
    /// The newest status comes first.
    pub statuses: Vec<CommitStatus>,
    pub checks: Vec<CheckRun>,
}

impl Listed {
    pub async fn read(api: &Repo, commit: &Sha) -> Result<Self> {
        Ok(Self {
            statuses: api.statuses(commit.as_str()).await?,
            checks: api.check_runs(commit.as_str()).await?,
        })
    }
}

/// Returns the newest `benchwarden` check run that this App has made.
pub fn newest_check<'a>(runs: &'a [CheckRun], app: &App) -> Option<&'a CheckRun> {
    runs.iter()
        .filter(|run| run.name == check::NAME)
        .filter(|run| run.app.as_ref().is_some_and(|author| author.id == app.id))
        .max_by_key(|run| run.id)
}

pub struct CommitPublisher<'a> {
    pub cx: &'a Context<'a>,
    pub view: &'a View,
    /// The login under which this App posts.
    pub login: &'a str,
}

impl CommitPublisher<'_> {
    /// Asks GitHub what it shows on a commit, and adopts that. The gate must not hang on a list
    /// that cannot be read, so such a list counts as empty.
    pub async fn read_back(&self, commit: &Sha, sent: &mut SentCommit) {
        let api = &self.cx.api;
        let listed = Listed {
            statuses: api.statuses(commit.as_str()).await.unwrap_or_default(),
            checks: api.check_runs(commit.as_str()).await.unwrap_or_default(),
        };
        self.adopt(sent, &listed);
    }

    /// Takes what GitHub shows of this App's work for what was sent.
    pub fn adopt(&self, sent: &mut SentCommit, listed: &Listed) {
        let pipeline = &self.view.pipeline;
        for stage_run in &pipeline.stage_runs {
            let context = pipeline.facts.context(&stage_run.stage_key());
            if let Some(status) = self.own_status(&listed.statuses, &context) {
                sent.statuses.insert(context, status);
            }
        }

        if let Some(run) = newest_check(&listed.checks, self.cx.app) {
            self.adopt_check(sent, run);
        }
    }

    /// Returns the newest status of a context, unless somebody else has posted that.
    fn own_status(&self, statuses: &[CommitStatus], context: &str) -> Option<Status> {
        let context = context.to_lowercase();
        let newest = statuses
            .iter()
            .find(|status| status.context.to_lowercase() == context)?;
        if newest.creator.as_ref()?.login != self.login {
            return None;
        }

        Some(Status {
            state: serde_json::from_value(json!(newest.state)).ok()?,
            description: newest.description.clone().unwrap_or_default(),
        })
    }

    fn adopt_check(&self, sent: &mut SentCommit, run: &CheckRun) {
        if run.external_id != Some(self.cx.subject.to_string()) {
            // Another pull request has this head too. Only the newest check run counts, so a
            // completed one that it has covered must be made anew.
            sent.check
                .take_if(|known| known.completed && known.id < run.id);
            return;
        }

        let completed = run.status == "completed";
        // After repeated failures, an open check run may hold the note on why it is held up.
        let may_be_stalled = !completed && self.cx.failures > 1;
        let differs = match &sent.check {
            None => true,
            Some(known) if known.id == run.id => known.completed != completed || may_be_stalled,
            Some(known) => known.id < run.id,
        };
        if differs {
            sent.check = Some(SentCheck {
                id: run.id,
                content: None,
                completed,
            });
        }
    }

    pub async fn send_statuses(
        &self,
        commit: &Sha,
        changes: BTreeMap<String, Status>,
        sent: &mut SentCommit,
        problems: &mut Problems,
    ) {
        for (context, status) in changes {
            let priority = self.priority_on(
                commit,
                status_priority(&status, sent.statuses.get(&context)),
            );
            let body = json!({
                "context": context,
                "state": status.state,
                "description": status.description,
                "target_url": self.view.link.page(),
            });
            if problems
                .note(self.cx.api.post_status(commit, &body, priority).await)
                .is_some()
            {
                sent.statuses.insert(context, status);
            }
        }
    }

    /// Updates the check run if it has changed, or makes a new one where that cannot be done.
    pub async fn send_check(
        &self,
        commit: &Sha,
        check: &Check,
        sent: &mut SentCommit,
    ) -> Result<()> {
        let content = Some(Digest::of(check));
        if sent
            .check
            .as_ref()
            .is_some_and(|known| known.content == content)
        {
            return Ok(());
        }

        let mut body = json!({
            "name": check::NAME,
            "external_id": self.cx.subject,
            "details_url": self.view.link.page(),
            "output": {"title": check.title, "summary": check.summary, "text": check.text},
        });
        match check.gate {
            Gate::Waiting => body["status"] = json!("queued"),
            Gate::Running => body["status"] = json!("in_progress"),
            conclusion => {
                body["status"] = json!("completed");
                body["conclusion"] = json!(conclusion);
            }
        }

        let priority = self.priority_on(commit, check_priority(check.gate, sent.check.as_ref()));

        // A check run that has completed cannot be opened again.
        let completed = check.gate.is_final();
        let api = &self.cx.api;
        let id = if let Some(known) = &sent.check
            && (completed || !known.completed)
            && let Some(id) =
                github::optional(api.write_check(Some(known.id), &body, priority).await)?
        {
            id
        } else {
            body["head_sha"] = json!(commit);
            api.write_check(None, &body, priority).await?
        };

        sent.check = Some(SentCheck {
            id,
            content,
            completed,
        });
        Ok(())
    }

    /// Ends what is pending on an earlier head. It fails only if that is worth another attempt: a
    /// commit that was forced away may be gone, so a refusal is the end of it.
    pub async fn supersede(&self, commit: &Sha, sent: &mut SentCommit) -> Result<()> {
        let why = format!(
            "Superseded by {}",
            self.view.pipeline.facts.head.sha.short()
        );
        let changes = sent
            .statuses
            .iter()
            .filter(|(_, status)| status.state == StatusState::Pending)
            .map(|(context, _)| (context.clone(), Status::new(StatusState::Error, &why)))
            .collect();

        let mut problems = Problems::default();
        self.send_statuses(commit, changes, sent, &mut problems)
            .await;
        if sent.check.as_ref().is_some_and(|check| !check.completed) {
            let check = Check::ended(Gate::Cancelled, &why);
            problems.note(self.send_check(commit, &check, sent).await);
        }
        problems.unsent().map_or(Ok(()), Err)
    }

    /// Nobody is waiting for what an earlier head shows.
    fn priority_on(&self, commit: &Sha, on_head: Priority) -> Priority {
        if *commit == self.view.pipeline.facts.head.sha {
            on_head
        } else {
            Priority::Background
        }
    }
}

/// A pending status matters where it takes back a result that no longer holds.
fn status_priority(status: &Status, before: Option<&Status>) -> Priority {
    let is_pending = |status: &Status| status.state == StatusState::Pending;
    if is_pending(status) && before.is_none_or(is_pending) {
        Priority::Progress
    } else {
        Priority::Report
    }
}

fn check_priority(gate: Gate, before: Option<&SentCheck>) -> Priority {
    if gate.is_final() || before.is_some_and(|before| before.completed) {
        Priority::Verdict
    } else if gate == Gate::Waiting {
        // It tells people what they have to do.
        Priority::Report
    } else if before.is_none() {
        // The check appears even if there is no room for every stage's status.
        Priority::Background
    } else {
        Priority::Progress
    }
}
