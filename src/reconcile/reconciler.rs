//! The start of a reconciliation: it finds out what kind of subject this is and how it stands on
//! GitHub, and chooses the step that follows.

use std::sync::Arc;

use async_trait::async_trait;

use super::advance::{advance, carry_on};
use super::context::{Context, Failure, RECONCILE_RETRIES};
use super::observe::{self, Observer};
use super::publish::publish;
use super::{ReconcileState, close, commands, known, stalled};
use crate::config::Config;
use crate::error::Result;
use crate::github::types::Pull;
use crate::github::{self, Repo};
use crate::installations::Installations;
use crate::model::{Sha, Target};
use crate::plan::{self, Hold};
use crate::state::Stored;
use crate::state::inbox::{Origin, Reason};
use crate::state::receipts::{self, Receipt};
use crate::state::repos::RepoRecord;
use crate::state::subjects::{self, SubjectState};
use crate::view::Views;
use crate::worker::{Attempt, Handler};

pub struct Reconciler {
    state: ReconcileState,
    installations: Arc<Installations>,
    observer: Arc<Observer>,
    views: Arc<Views>,
}

#[async_trait]
impl Handler for Reconciler {
    async fn handle(&self, attempt: &Attempt) -> Result<()> {
        let known = self.installations.repo(attempt.subject.repo).await?;
        let Some(origin) = origin(attempt, known.as_ref()) else {
            return Ok(());
        };

        let span = tracing::Span::current();
        span.record("repository", origin.name.as_str());
        span.record("pull_request", attempt.subject.number());
        if !origin.delivery.is_empty() {
            span.record("delivery", &origin.delivery);
        }

        let work = async {
            match self.reconcile(attempt, &origin, known).await {
                Ok(()) => Ok(()),
                Err(Failure::Unpublished(error)) => Err(error),
                Err(Failure::Stalled(error)) => {
                    if attempt.failures + 1 >= RECONCILE_RETRIES
                        && let Err(also) =
                            stalled::explain(&self.state, &self.installations, attempt, &error)
                                .await
                    {
                        tracing::debug!("the check cannot say why: {also}");
                    }
                    Err(error)
                }
            }
        };
        self.installations
            .rate_limited(origin.installation, work)
            .await
    }
}

impl Reconciler {
    pub fn new(
        state: ReconcileState,
        installations: Arc<Installations>,
        observer: Arc<Observer>,
        views: Arc<Views>,
    ) -> Self {
        Self {
            state,
            installations,
            observer,
            views,
        }
    }

    /// Deals with the cases in which the work items and the store say enough, and reads the subject
    /// from GitHub in all others.
    async fn reconcile(
        &self,
        attempt: &Attempt,
        origin: &Origin,
        known: Option<RepoRecord>,
    ) -> Result<(), Failure> {
        let stored = self.state.get(&subjects::key(&attempt.subject)).await?;
        if !self.installations.serves(origin.name.owner()).await? {
            tracing::info!(repository = %origin.name, "its owner is not in allowed_owners");
            return Ok(close::mark_unreachable(&self.state, stored).await?);
        }

        let app = self.installations.app().await;
        let api = app.repo(origin.installation, &origin.name);
        let context = |repo: RepoRecord| Context {
            state: &self.state,
            views: &self.views,
            app,
            api: api.clone(),
            repo,
            subject: &attempt.subject,
            items: &attempt.items,
            failures: attempt.failures,
        };
        let reasons = || attempt.items.iter().map(|item| &item.reason);

        if let Some(Reason::Dequeued(merged)) =
            reasons().find(|reason| matches!(reason, Reason::Dequeued(_)))
        {
            // GitHub cannot be asked whether a group still exists, so this is what stops a late
            // event.
            let receipt = Receipt {
                at: self.state.clock().now(),
            };
            self.state
                .put(receipts::dequeued(&attempt.subject), &receipt)
                .await?;
            let Some(repo) = known else {
                return Ok(());
            };
            return match (stored, &attempt.subject.target) {
                (Some(stored), _) => close::merge_group(&context(repo), stored, *merged).await,
                (None, Target::Queue(commit)) => close::unknown(&context(repo), commit).await,
                (None, _) => Ok(()),
            };
        }

        if let Some(repo) = known {
            // A commit never changes, and a pull request does not change because a run has ended.
            let is_as_stored = attempt.subject.number().is_none()
                || reasons().all(|reason| *reason == Reason::Progress);
            if is_as_stored && let Some(stored) = stored {
                // A commit is pushed again when its branch is reset to it.
                if let Some(Reason::Push(branch)) =
                    reasons().find(|reason| matches!(reason, Reason::Push(_)))
                {
                    self.installations.try_follow_branch(&repo, branch).await;
                }
                return carry_on(&context(repo), stored).await;
            }
            if let Some(Reason::Night(facts)) =
                reasons().find(|reason| matches!(reason, Reason::Night(_)))
            {
                return advance(&context(repo), *facts.clone(), None, None).await;
            }
        }

        let Some((repo, pull)) = self.read_subject(attempt, origin, &api).await? else {
            return Ok(close::mark_unreachable(&self.state, stored).await?);
        };
        let cx = &context(repo);
        match (pull, &attempt.subject.target) {
            (Some(pull), _) => self.reconcile_pull(cx, &pull, stored).await,
            (None, Target::Queue(commit)) => self.start_merge_group(cx, commit).await,
            (None, Target::Push(commit, _)) => self.start_push(cx, commit).await,
            (None, Target::Pull(_) | Target::Task(_)) => Ok(()),
        }
    }

    /// Reads the subject's repository and, if it is one, the pull request. Returns `None` if GitHub
    /// no longer shows it to the App.
    async fn read_subject(
        &self,
        attempt: &Attempt,
        origin: &Origin,
        api: &Repo,
    ) -> Result<Option<(RepoRecord, Option<Pull>)>> {
        let answer = match attempt.subject.number() {
            Some(number) => api
                .pull(number)
                .await
                .map(|pull| (pull.base.repo.clone(), Some(pull))),
            None => api.info().await.map(|repository| (repository, None)),
        };
        let (repository, pull) = match answer {
            Ok(answer) => answer,
            Err(github::Error::Uninstalled) => return Ok(None),
            // A webhook can be quicker than the API, so the first refusals are not believed.
            Err(error) if error.is_not_found() && attempt.failures >= RECONCILE_RETRIES => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };

        // Another repository has taken the name. The next sweep brings the subject's new one.
        if repository.id != attempt.subject.repo {
            return Ok(None);
        }

        let repo = self
            .installations
            .remember(&repository, origin.installation)
            .await?;
        Ok(Some((repo, pull)))
    }

    async fn reconcile_pull(
        &self,
        cx: &Context<'_>,
        pull: &Pull,
        stored: Option<Stored<SubjectState>>,
    ) -> Result<(), Failure> {
        if pull.state != "open" {
            commands::refuse_all(cx, &pull.head.sha).await?;
            return match stored {
                Some(stored) => close::pull_request(cx, pull, stored).await,
                None => close::unknown(cx, &pull.head.sha).await,
            };
        }

        let is_unprompted = cx
            .reasons()
            .all(|reason| matches!(reason, Reason::Sweep | Reason::Progress));
        if is_unprompted && plan::is_idle(pull.updated_at, self.state.clock().now()) {
            return match stored {
                Some(stored) => carry_on(cx, stored).await,
                None => Ok(()),
            };
        }

        let known = stored.as_ref().map(|stored| stored.value.facts());
        let is_adopted = stored
            .as_ref()
            .is_some_and(|stored| stored.value.pipeline.adoption.is_some());
        let may_adopt = is_adopted || commands::asks_to_adopt(cx);
        if let Some(mut facts) = self
            .observer
            .pull_request(&cx.api, &cx.repo, pull, known, may_adopt)
            .await?
        {
            // A new harness reaches a pull request when somebody next works on it.
            if is_unprompted && let Some(known) = known {
                facts.keep_harness_of(known);
            }
            return advance(cx, facts, Some(pull.updated_at), stored).await;
        }

        // The base branch has no config, or has none any more.
        commands::refuse_all(cx, &pull.head.sha).await?;
        if let Some(stored) = stored {
            let stopped = close::stop(&self.state, &stored, Hold::Unconfigured).await?;
            publish(cx, &stopped, None).await?.into_result()?;
        }
        Ok(())
    }

    async fn start_push(&self, cx: &Context<'_>, commit: &Sha) -> Result<(), Failure> {
        let Some(Reason::Push(branch)) = cx
            .reasons()
            .find(|reason| matches!(reason, Reason::Push(_)))
        else {
            return Ok(());
        };

        let general = observe::config_on(&cx.api, &cx.repo.default_branch)
            .await?
            .map(|(_, source)| source);
        if let Some(source) = &general
            && let Ok(config) = Config::parse(&source.text)
        {
            self.state
                .update_schedule(cx.repo.id, config.nightly.as_ref())
                .await?;
        }

        let Some(facts) = self
            .observer
            .push(&cx.api, &cx.repo, commit, branch, general.as_ref())
            .await?
        else {
            return Ok(());
        };

        self.installations.try_follow_branch(&cx.repo, branch).await;
        advance(cx, facts, None, None).await
    }

    async fn start_merge_group(&self, cx: &Context<'_>, commit: &Sha) -> Result<(), Failure> {
        let Some(Reason::Queued(group)) = cx
            .reasons()
            .find(|reason| matches!(reason, Reason::Queued(_)))
        else {
            return Ok(());
        };
        if self.state.contains(&receipts::dequeued(cx.subject)).await? {
            tracing::debug!("the merge group has left its queue already");
            return Ok(());
        }

        let pull = known::queued_pipeline(cx, &group.head_ref).await?;
        let is_adopted = pull.is_some_and(|pull| pull.adoption.is_some());
        match self
            .observer
            .merge_group(&cx.api, &cx.repo, commit, group, is_adopted)
            .await?
        {
            Some(facts) => advance(cx, facts, None, None).await,
            None => Ok(()),
        }
    }
}

/// Says how to reach the subject's repository: as the newest event did, or else as it is stored.
fn origin(attempt: &Attempt, known: Option<&RepoRecord>) -> Option<Origin> {
    let from_events = attempt.items.iter().filter(|item| item.origin.is_some());
    if let Some(newest) = from_events.max_by_key(|item| item.at) {
        return newest.origin.clone();
    }

    known.map(|repo| Origin {
        installation: repo.installation,
        name: repo.name.clone(),
        head: None,
        delivery: String::new(),
    })
}
