//! Sends GitHub the difference between what it should show and what it was sent.
//!
//! Comments, statuses and the check are sent each for itself, so that one which fails holds up no
//! other. After a look that failed, GitHub is read before anything is created.

use std::collections::BTreeMap;

use serde_json::json;

use super::dossier::{Sent, SentCheck, SentComment, SentCommit, SubjectState};
use super::inbox::Reason;
use super::look::Reconciliation;
use super::views::View;

use crate::github::types::{CheckRun, CommitStatus};
use crate::github::{self, App, Error};
use crate::model::{Digest, Kind, Sha};
use crate::plan::Gate;
use crate::report::check::{self, Check};
use crate::report::status::{self, Light, Status};
use crate::report::{Carried, comment};
use crate::store::{Batch, Stored};

/// The statuses and check runs of one commit, as GitHub has just listed them.
pub struct Listed {
    pub statuses: Vec<CommitStatus>,
    pub checks: Vec<CheckRun>,
}

#[derive(Debug, thiserror::Error)]
#[error("not everything could be published")]
pub struct Unpublished;

/// What went wrong so far in one publication.
#[derive(Default)]
struct Trouble {
    refused: bool,
    retry: Option<Error>,
}

impl Trouble {
    fn note<T>(&mut self, result: github::Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error @ (Error::Refused { .. } | Error::Uninstalled)) => {
                tracing::warn!("{error}");
                self.refused = true;
            }
            Err(error @ Error::Paused(_)) => self.retry = Some(error),
            Err(error) => drop(self.retry.get_or_insert(error)),
        }

        None
    }
}

/// GitHub may change line ends, and trims.
fn content(comment: &str) -> Digest {
    Digest::of(&comment.replace("\r\n", "\n").trim())
}

/// Of this App's.
pub fn newest_check<'a>(runs: &'a [CheckRun], app: &App) -> Option<&'a CheckRun> {
    let own = runs.iter().filter(|run| {
        run.name == check::NAME && run.app.as_ref().is_some_and(|own| own.id == app.id)
    });
    own.max_by_key(|run| run.id)
}

impl Reconciliation<'_> {
    pub(super) async fn list(&self, commit: &Sha) -> github::Result<Listed> {
        Ok(Listed {
            statuses: self.api.statuses(commit.as_str()).await?,
            checks: self.api.check_runs(commit.as_str()).await?,
        })
    }

    /// Stores what was sent even if it then fails, and asks for another look.
    pub(super) async fn publish(
        &self,
        stored: Stored<SubjectState>,
        listed: Option<Listed>,
    ) -> anyhow::Result<Stored<SubjectState>> {
        let mut dossier = stored.value.clone();
        let mut trouble = Trouble::default();
        let login = self.app.info().await?.login();
        let head = dossier.pipeline.facts.head.sha.clone();
        let doubt =
            self.failures > 0 || self.hints.iter().any(|hint| hint.news == Reason::Tampered);
        let mut searched = false;
        if let Some(number) = self
            .subject
            .number()
            .filter(|_| doubt || !dossier.sent.searched)
        {
            searched = trouble
                .note(self.search(number, &login, &mut dossier.sent).await)
                .is_some();
        }
        let may_comment = searched || (dossier.sent.searched && !doubt);

        let view = self
            .engine
            .view_of(self.repo.clone(), dossier.clone())
            .await?;
        let sent = &mut dossier.sent;
        if let Some(number) = self.subject.number().filter(|_| may_comment) {
            for kind in Kind::ALL {
                trouble.note(self.comment(number, kind, &view, sent).await);
            }
        }

        let mut own = sent.commits.remove(&head).unwrap_or_default();
        match listed {
            Some(listed) => self.adopt(&mut own, &listed.statuses, &listed.checks, &login, &view),
            None if doubt => self.read_back(&head, &mut own, &login, &view).await,
            None => {}
        }
        let changes = status::changes(&view.dossier.pipeline, &view.delays, &own.statuses);
        if view.dossier.pipeline.facts.purpose().posts_statuses() {
            self.statuses(&head, changes, &view, &mut own, &mut trouble)
                .await;
        }
        if view.dossier.pipeline.facts.purpose().posts_check() {
            let check = view.check();
            let before = own.check.clone();
            trouble.note(self.check(&head, &check, &view, &mut own).await);
            if own.check != before && matches!(check.gate, Gate::Success | Gate::Skipped) {
                self.engine
                    .remind_siblings(self.subject, &head, |gate| gate == Gate::Failure)
                    .await?;
            }
        }
        for (older, mut old) in std::mem::take(&mut sent.commits) {
            if doubt {
                self.read_back(&older, &mut old, &login, &view).await;
            }
            if !self.supersede(&older, &mut old, &view, &mut trouble).await {
                sent.commits.insert(older, old);
            }
        }
        sent.commits.insert(head, own);
        sent.refused = trouble.refused;
        let saved = self
            .engine
            .save(Some(&stored), dossier, Batch::default())
            .await?;
        trouble.retry.map_or(Ok(saved), |error| {
            Err(anyhow::Error::from(error).context(Unpublished))
        })
    }

    /// Finds this App's comments by marker and author, since anyone can copy a marker.
    async fn search(&self, number: u64, login: &str, sent: &mut Sent) -> github::Result<()> {
        let own = self.api.comments_by(number, login).await?;
        sent.comments.clear();
        for kind in Kind::ALL {
            let marked = own.iter().find_map(|own| {
                Some((
                    own.id,
                    own.body
                        .as_ref()
                        .filter(|body| body.starts_with(&comment::marker(kind)))?,
                ))
            });

            if let Some((id, body)) = marked {
                sent.comments.insert(
                    kind,
                    SentComment {
                        id,
                        content: content(body),
                    },
                );
                if !sent.searched {
                    sent.carried.extend(Carried::all_in(body));
                }
            }
        }

        sent.searched = true;
        Ok(())
    }

    async fn comment(
        &self,
        number: u64,
        kind: Kind,
        view: &View,
        sent: &mut Sent,
    ) -> github::Result<()> {
        let report = view.report();
        if !report.has(kind) && !sent.comments.contains_key(&kind) {
            return Ok(());
        }

        let body = report.comment(kind);
        let content = content(&body);
        let id = match sent.comments.get(&kind) {
            Some(known) if known.content == content => return Ok(()),
            Some(known) => {
                github::optional(self.api.edit_comment(known.id, &body).await)?.map(|()| known.id)
            }
            None => None,
        };

        let id = match id {
            Some(id) => id,
            None => self.api.post_comment(number, &body).await?,
        };
        sent.comments.insert(kind, SentComment { id, content });
        Ok(())
    }

    /// The gate must not hang on a list that cannot be read, so that counts as empty.
    async fn read_back(&self, commit: &Sha, sent: &mut SentCommit, login: &str, view: &View) {
        let statuses = self.api.statuses(commit.as_str()).await;
        let checks = self.api.check_runs(commit.as_str()).await;
        self.adopt(
            sent,
            &statuses.unwrap_or_default(),
            &checks.unwrap_or_default(),
            login,
            view,
        );
    }

    /// Takes what GitHub shows of this App's work for what was sent.
    fn adopt(
        &self,
        sent: &mut SentCommit,
        statuses: &[CommitStatus],
        checks: &[CheckRun],
        login: &str,
        view: &View,
    ) {
        let pipeline = &view.dossier.pipeline;
        for context in pipeline
            .stage_runs
            .iter()
            .map(|stage_run| pipeline.facts.context(&stage_run.stage_key()))
        {
            let newest = statuses
                .iter()
                .find(|status| status.context.to_lowercase() == context.to_lowercase());
            let own = newest.filter(|status| {
                status
                    .creator
                    .as_ref()
                    .is_some_and(|creator| creator.login == login)
            });

            if let Some(status) = own
                && let Ok(state) = serde_json::from_value(json!(status.state))
            {
                sent.statuses.insert(
                    context,
                    Status {
                        state,
                        description: status.description.clone().unwrap_or_default(),
                    },
                );
            }
        }

        if let Some(run) = newest_check(checks, self.app) {
            if run.external_id != Some(self.subject.to_string()) {
                // Another pull request has this head too, and only the newest check run counts.
                sent.check
                    .take_if(|known| known.completed && known.id < run.id);
                return;
            }

            let completed = run.status == "completed";
            if sent.check.as_ref().is_none_or(|known| {
                known.id < run.id
                    || (known.id == run.id
                        && (known.completed != completed || (!completed && self.failures > 1)))
            }) {
                sent.check = Some(SentCheck {
                    id: run.id,
                    content: None,
                    completed,
                });
            }
        }
    }

    async fn statuses(
        &self,
        commit: &Sha,
        changes: BTreeMap<String, Status>,
        view: &View,
        sent: &mut SentCommit,
        trouble: &mut Trouble,
    ) {
        for (context, status) in changes {
            let body = json!({"context": context, "state": status.state, "description": status.description, "target_url": view.link});
            if trouble
                .note(self.api.post_status(commit, &body).await)
                .is_some()
            {
                sent.statuses.insert(context, status);
            }
        }
    }

    async fn check(
        &self,
        commit: &Sha,
        check: &Check,
        view: &View,
        sent: &mut SentCommit,
    ) -> github::Result<()> {
        let content = Some(Digest::of(check));
        if sent
            .check
            .as_ref()
            .is_some_and(|known| known.content == content)
        {
            return Ok(());
        }

        let completed = check.gate.is_final();
        let mut body = json!({
            "name": check::NAME,
            "external_id": self.subject,
            "details_url": view.link,
            "output": {"title": check.title, "summary": check.summary, "text": check.text},
        });

        match check.gate {
            Gate::Waiting => body["status"] = json!("queued"),
            Gate::Running => body["status"] = json!("in_progress"),
            conclusion => {
                (body["status"], body["conclusion"]) = (json!("completed"), json!(conclusion))
            }
        }

        // A check run that has completed cannot be opened again.
        let mut id = sent
            .check
            .as_ref()
            .filter(|known| completed || !known.completed)
            .map(|known| known.id);
        if id.is_some() {
            id = github::optional(self.api.write_check(id, &body).await)?;
        }

        body["head_sha"] = json!(commit);
        let id = match id {
            Some(id) => id,
            None => self.api.write_check(None, &body).await?,
        };
        sent.check = Some(SentCheck {
            id,
            content,
            completed,
        });
        Ok(())
    }

    /// Ends what is pending on an earlier head. Returns whether that commit can be forgotten.
    async fn supersede(
        &self,
        commit: &Sha,
        sent: &mut SentCommit,
        view: &View,
        trouble: &mut Trouble,
    ) -> bool {
        let why = format!(
            "Superseded by {}",
            view.dossier.pipeline.facts.head.sha.short()
        );
        let pending = sent
            .statuses
            .iter()
            .filter(|(_, status)| status.state == Light::Pending);

        let changes = pending
            .map(|(context, _)| (context.clone(), Status::new(Light::Error, &why)))
            .collect();

        // A commit that was forced away may be gone, and a refusal for it is not worth another
        // offer.
        let mut own = Trouble::default();
        self.statuses(commit, changes, view, sent, &mut own).await;
        if sent.check.as_ref().is_some_and(|check| !check.completed) {
            own.note(
                self.check(commit, &Check::ended(Gate::Cancelled, &why), view, sent)
                    .await,
            );
        }

        trouble.note(own.retry.map_or(Ok(()), Err)).is_some()
    }
}
