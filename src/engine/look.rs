//! One look at one subject: read how it stands, plan, commit the plan, and publish.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use jiff::Timestamp;

use super::dossier::{Moment, Sent, SubjectState};
use super::inbox::{Origin, Reason, WorkItem};
use super::publish::{Listed, Unpublished};
use super::{Engine, RepoRecord, keys};

use crate::github::types::Pull;
use crate::github::{self, App, Repo};
use crate::model::{RunId, Subject, Target, Task};
use crate::plan::{self, Ending, Facts, Hold, Input, Pipeline};
use crate::store::{Batch, Stored};

/// How many looks may fail on something before the look goes on without it.
const RECONCILE_RETRIES: u32 = 3;

pub(super) struct Reconciliation<'a> {
    pub engine: &'a Engine,
    pub app: &'a App,
    pub api: Repo,
    pub repo: RepoRecord,
    pub subject: &'a Subject,
    pub hints: &'a [WorkItem],
    /// After a look that failed, what was sent to GitHub is not known for sure.
    pub failures: u32,
}

impl Engine {
    pub(super) async fn look(
        &self,
        subject: &Subject,
        hints: &[WorkItem],
        failures: u32,
    ) -> anyhow::Result<()> {
        let app = self.app().context("there is no App yet")?;
        let known: Option<RepoRecord> = self.store.value(&keys::repo(subject.repo)).await?;
        let newest = hints
            .iter()
            .filter(|hint| hint.place.is_some())
            .max_by_key(|hint| hint.at)
            .and_then(|hint| hint.place.clone());
        let stored_place = |known: &RepoRecord| Origin {
            installation: known.installation,
            name: known.name.clone(),
            head: None,
            delivery: String::new(),
        };

        let Some(place) = newest.or(known.as_ref().map(stored_place)) else {
            return Ok(());
        };

        let span = tracing::Span::current();
        span.record("repository", place.name.as_str())
            .record("pull_request", subject.number());
        span.record(
            "delivery",
            Some(place.delivery.as_str()).filter(|delivery| !delivery.is_empty()),
        );
        self.load_rate_limit(app, place.installation).await?;

        let looked = self
            .look_in(app, &place, known, subject, hints, failures)
            .await;
        if let Err(error) = &looked {
            self.save_rate_limit(app, place.installation).await?;
            // If it got as far as publishing, the check is in hand.
            if failures >= RECONCILE_RETRIES - 1
                && !error.is::<Unpublished>()
                && let Err(also) = self.explain(app, subject, hints, error).await
            {
                tracing::debug!("the check cannot say why: {also:#}");
            }
        }

        looked
    }

    async fn look_in(
        &self,
        app: &App,
        place: &Origin,
        known: Option<RepoRecord>,
        subject: &Subject,
        hints: &[WorkItem],
        failures: u32,
    ) -> anyhow::Result<()> {
        match (&subject.target, known.clone()) {
            (Target::Task(Task::Night), Some(repo)) => {
                return self.reconcile_nightly(app, repo).await;
            }
            (Target::Task(Task::History), Some(repo)) => return self.save_history(&repo).await,
            (Target::Task(Task::OutboxMessage(id)), Some(repo)) => {
                return self.deliver(&repo, id).await;
            }
            _ => {}
        }

        let dossier: Option<Stored<SubjectState>> = self.store.get(&keys::dossier(subject)).await?;
        if !self.serves(app, place.name.owner()).await? {
            tracing::info!(repository = %place.name, "its owner is not in allowed_owners");
            return self.mark_unreachable(dossier).await;
        }

        let api = app.repo(place.installation, &place.name);
        let look = |repo| Reconciliation {
            engine: self,
            app,
            api: api.clone(),
            repo,
            subject,
            hints,
            failures,
        };

        if let Some(merged) = hints.iter().find_map(|hint| {
            if let Reason::Dequeued(merged) = hint.news {
                Some(merged)
            } else {
                None
            }
        }) {
            self.note_dequeued(subject).await?;
            return match dossier.zip(known) {
                Some((dossier, known)) => look(known).dequeue(dossier, merged).await,
                None => Ok(()),
            };
        }

        // A commit never changes, and a pull request does not change because a run has ended.
        let as_stored =
            subject.number().is_none() || hints.iter().all(|hint| hint.news == Reason::Progress);
        if let (Some(stored), Some(known), true) = (&dossier, &known, as_stored) {
            return look(known.clone()).carry_on(stored.clone()).await;
        }

        let night = hints.iter().find_map(|hint| {
            if let Reason::Night(facts) = &hint.news {
                Some(facts)
            } else {
                None
            }
        });
        if let (Some(facts), Some(known)) = (night, known) {
            return look(known).advance(*facts.clone(), None, None).await;
        }

        let read = match subject.number() {
            Some(number) => api
                .pull(number)
                .await
                .map(|pull| (pull.base.repo.clone(), Some(pull))),
            None => api.info().await.map(|repository| (repository, None)),
        };

        match read {
            Ok((repository, pull)) if repository.id == subject.repo => {
                let look = look(self.remember(&repository, place.installation).await?);
                match pull {
                    Some(pull) => look.at_pull(&pull, dossier).await,
                    None if matches!(subject.target, Target::Queue(_)) => {
                        look.at_merge_group().await
                    }
                    None => look.at_push().await,
                }
            }
            // Another repository has taken the name. The next sweep brings the new one.
            Ok(_) | Err(github::Error::Uninstalled) => self.mark_unreachable(dossier).await,
            // A webhook can be quicker than the API, so the first refusals are not believed.
            Err(error) if error.is_not_found() && failures >= RECONCILE_RETRIES => {
                self.mark_unreachable(dossier).await
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The endings of a record's active runs. The batch will fail if another of them ends first.
    pub(super) async fn endings(
        &self,
        pipeline: &Pipeline,
        batch: &mut Batch,
    ) -> anyhow::Result<BTreeMap<RunId, Ending>> {
        let mut ended = BTreeMap::new();
        for run in pipeline.active_runs() {
            let key = keys::run(&pipeline.facts.subject, run).ending();
            match self.store.value(&key).await? {
                Some(ending) => drop(ended.insert(run.clone(), ending)),
                None => drop(batch.check(key, None)),
            }
        }
        Ok(ended)
    }

    /// Commits a dossier, takes `discard` off the queue, and deletes their data.
    pub(super) async fn save_without(
        &self,
        old: Option<&Stored<SubjectState>>,
        new: SubjectState,
        mut batch: Batch,
        discard: &[RunId],
    ) -> anyhow::Result<Stored<SubjectState>> {
        for run in discard {
            batch.delete(keys::ticket(run));
        }

        let saved = self.save(old, new, batch).await?;
        self.touch_queue();

        // Only now can no runner add to them. If a crash comes first, cleanup takes them later.
        let mut batch = Batch::default();
        for run in discard {
            self.store
                .purge(
                    &keys::run(&saved.value.pipeline.facts.subject, run).0,
                    &mut batch,
                )
                .await?;
        }

        self.store.commit(batch).await?;
        Ok(saved)
    }
}

impl Reconciliation<'_> {
    async fn at_pull(
        &self,
        pull: &Pull,
        dossier: Option<Stored<SubjectState>>,
    ) -> anyhow::Result<()> {
        if pull.state != "open" {
            self.refuse_commands(&pull.head.sha).await?;
            return match dossier {
                Some(dossier) => self.close(pull, dossier).await,
                None => Ok(()),
            };
        }

        let unprompted = self
            .hints
            .iter()
            .all(|hint| matches!(hint.news, Reason::Sweep | Reason::Progress));

        if unprompted && plan::is_idle(pull.updated_at, Timestamp::now()) {
            return match dossier {
                Some(dossier) => self.carry_on(dossier).await,
                None => Ok(()),
            };
        }

        let known = dossier
            .as_ref()
            .map(|dossier| &dossier.value.pipeline.facts);
        match (self.observe_pull(pull, known).await?, dossier) {
            (Some(facts), dossier) => self.advance(facts, Some(pull.updated_at), dossier).await,
            (None, Some(dossier)) => {
                self.refuse_commands(&pull.head.sha).await?;
                self.publish(self.engine.stop(dossier, Hold::Unconfigured).await?, None)
                    .await
                    .map(drop)
            }
            (None, None) => self.refuse_commands(&pull.head.sha).await,
        }
    }

    async fn at_push(&self) -> anyhow::Result<()> {
        let branch = self.hints.iter().find_map(|hint| {
            if let Reason::Push(branch) = &hint.news {
                Some(branch)
            } else {
                None
            }
        });
        let (Target::Push(commit, _), Some(branch)) = (&self.subject.target, branch) else {
            return Ok(());
        };

        match self.observe_push(commit, branch).await? {
            Some(facts) => self.advance(facts, None, None).await,
            None => Ok(()),
        }
    }

    /// Goes on from the facts as they were last read.
    async fn carry_on(&self, dossier: Stored<SubjectState>) -> anyhow::Result<()> {
        let SubjectState {
            pipeline,
            updated_at,
            gone_since,
            ..
        } = &dossier.value;
        if gone_since.is_some() || pipeline.is_stopped() {
            return Ok(());
        }

        self.advance(pipeline.facts.clone(), *updated_at, Some(dossier))
            .await
    }

    pub(super) async fn advance(
        &self,
        facts: Facts,
        updated_at: Option<Timestamp>,
        old: Option<Stored<SubjectState>>,
    ) -> anyhow::Result<()> {
        let engine = self.engine;
        let now = Timestamp::now();
        let mut batch = Batch::default();
        let before = old.as_ref().map(|old| &old.value);
        let previous = before.map(|before| &before.pipeline);
        let mut ended = BTreeMap::new();
        let mut begun = BTreeSet::new();
        if let Some(previous) = previous {
            ended = engine.endings(previous, &mut batch).await?;
            begun = engine.begun(previous).await?;
        }

        let head_since = self.head_since(&facts, before, now);
        let said = self.unheard().await?;
        let orders = self.orders(&said, &facts, head_since).await?;
        let input = Input {
            facts: &facts,
            previous,
            passes: None,
            ended: &ended,
            begun: &begun,
            orders: &orders,
            now,
            serial: fastrand::u32(..),
        };

        let mut plan = plan::plan(&input);
        let listed = if plan.wants_passes {
            self.list_for_planning(&facts).await?
        } else {
            None
        };

        if let Some(listed) = &listed {
            let passes = Repo::passes(
                &listed.statuses,
                &listed.checks,
                Some(&self.app.info().await?.login()),
            );
            plan = plan::plan(&Input {
                passes: Some(&passes),
                ..input
            });
        }

        for run in &plan.start {
            tracing::info!(stage = run.spec.recipe.stage, commit = run.spec.head.sha.short(), run = %run.id, "queued");
            engine.enqueue(run, &self.repo.name, &mut batch);
        }

        self.note_answers(&said, &plan.answers, &facts.head.sha, &mut batch);
        engine
            .count_skips(previous, &plan.pipeline, &mut batch)
            .await?;

        let ends_night = facts.purpose().is_part_of_night() && plan.pipeline.gate().is_final();
        if ends_night {
            WorkItem::chore(self.repo.id, Task::Night).add_to(&mut batch);
        }

        let mut dossier = SubjectState {
            pipeline: plan.pipeline,
            opened_at: before.map_or(now, |before| before.opened_at),
            head_since,
            updated_at,
            gone_since: None,
            sent: before.map_or_else(Sent::default, |before| before.sent.clone()),
        };

        // Noted before anything is posted, so that it is ended even if no answer is ever stored.
        dossier
            .sent
            .commits
            .entry(facts.head.sha.clone())
            .or_default();

        let saved = engine
            .save_without(old.as_ref(), dossier, batch, &plan.discard)
            .await?;
        if ends_night {
            engine.hinted.notify_one();
        }

        let published = self.publish(saved, listed).await;
        self.answer_commands().await.and(published.map(drop))
    }

    fn head_since(
        &self,
        facts: &Facts,
        before: Option<&SubjectState>,
        now: Timestamp,
    ) -> Option<Moment> {
        let told = self.hints.iter().find_map(|hint| match &hint.news {
            Reason::NewHead(head, happened) if *head == facts.head.sha => Some(Moment {
                happened: *happened,
                delivered: hint.at,
            }),
            _ => None,
        });

        match before {
            Some(before) if before.pipeline.facts.head.sha == facts.head.sha => {
                told.min(before.head_since).or(before.head_since)
            }
            Some(_) => told.or(Some(Moment {
                happened: now,
                delivered: now,
            })),
            None => told,
        }
    }

    /// None if they cannot be read, in which case the stages run.
    async fn list_for_planning(&self, facts: &Facts) -> anyhow::Result<Option<Listed>> {
        match self.list(&facts.head.sha).await {
            Ok(listed) => Ok(Some(listed)),
            Err(error @ github::Error::Paused(_)) => Err(error.into()),
            Err(error @ github::Error::Unavailable(_)) if self.failures < RECONCILE_RETRIES => {
                Err(error.into())
            }
            Err(error) => {
                tracing::warn!("no stage is skipped, because the statuses cannot be read: {error}");
                Ok(None)
            }
        }
    }
}
