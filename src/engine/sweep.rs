//! Makes up for webhooks that never came: at start and at intervals, it compares what GitHub
//! lists with what is stored, and leaves a hint wherever they differ.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::cleanup::KEEP_PUSHES;
use super::dossier::SubjectState;
use super::inbox::{Reason, WorkItem};
use super::observe::{self, ConfigSource};
use super::scheduler::backoff;
use super::{Engine, RepoRecord, keys};
use crate::config::Config;
use crate::github::types::{Pull, Repository};
use crate::github::{self, App, Repo};
use crate::model::{RepoId, Sha, Subject};
use crate::plan;
use crate::store::Batch;

const EXPIRE_EVERY: Duration = Duration::from_secs(6 * 3600);

impl Engine {
    pub(super) async fn sweep_forever(&self, app: &App) {
        let mut failures = 0;
        let mut expired = None::<Instant>;
        let mut urgent = true;
        loop {
            let wait = match self.sweep_in_turn(app, urgent || failures > 0).await {
                Ok(()) => {
                    failures = 0;
                    self.metrics.sweeps.inc();
                    self.settings.sweep_interval
                }
                Err(error) => {
                    tracing::warn!("the sweep was not completed: {error:#}");
                    failures += 1;
                    let pause = if let Some(github::Error::Paused(wait)) = error.downcast_ref() {
                        *wait
                    } else {
                        Duration::ZERO
                    };
                    // Other repositories were swept, so one that keeps failing must not multiply
                    // their cost.
                    let retry = if failures <= 5 {
                        backoff(failures)
                    } else {
                        self.settings.sweep_interval
                    };
                    retry.max(pause).min(self.settings.sweep_interval)
                }
            };

            if expired.is_none_or(|at| at.elapsed() > EXPIRE_EVERY) {
                expired = self
                    .expire()
                    .await
                    .inspect_err(|error| tracing::warn!("old records stay for now: {error:#}"))
                    .ok()
                    .map(|()| Instant::now());
            }

            urgent = tokio::time::timeout(wait, self.sweep_now.notified())
                .await
                .is_ok();
        }
    }

    /// Of several servers, whichever comes first makes the regular sweep.
    async fn sweep_in_turn(&self, app: &App, urgent: bool) -> anyhow::Result<()> {
        let last = self.store.get::<Timestamp>(keys::SWEPT).await?;
        let now = Timestamp::now();
        let mut batch = Batch::default();
        let due = last.as_ref().is_none_or(|last| {
            now.duration_since(last.value).unsigned_abs()
                >= self.settings.sweep_interval.mul_f64(0.9)
        });
        batch
            .check(keys::SWEPT, last.map(|last| last.version))
            .put(keys::SWEPT, &now);

        if !((due && self.store.try_commit(batch).await?) || urgent) {
            return Ok(());
        }

        // Commands first, so that they meet the commit that they were meant for.
        let recovered = self.recover_deliveries(app).await;
        self.give_up_stranded()
            .await
            .and(self.remind_nights().await)
            .and(self.sweep(app).await)
            .and(recovered)
    }

    /// Goes on past whatever fails, and returns the last such error.
    async fn sweep(&self, app: &App) -> anyhow::Result<()> {
        let mut settled = BTreeSet::new();
        let mut result = Ok(());
        for installation in app.installations().await? {
            let owner = installation.account.unwrap_or_default().login;
            if installation.suspended_at.is_some() || !self.serves(app, &owner).await? {
                continue;
            }

            self.load_rate_limit(app, installation.id).await?;
            let repositories = app
                .repositories(installation.id)
                .await
                .unwrap_or_else(|error| {
                    result = Err(error.into());
                    Vec::new()
                });

            for repository in repositories
                .iter()
                .filter(|repository| !repository.archived)
            {
                match self.sweep_repo(app, installation.id, repository).await {
                    Ok(seen) => settled.extend(seen),
                    Err(error) => result = Err(error.context(repository.full_name.clone())),
                }
            }

            self.save_rate_limit(app, installation.id).await?;
        }

        self.sweep_stored(&settled).await.and(result)
    }

    /// Returns the open pull requests that it has dealt with.
    async fn sweep_repo(
        &self,
        app: &App,
        installation: u64,
        repository: &Repository,
    ) -> anyhow::Result<Vec<Subject>> {
        let repo = self.remember(repository, installation).await?;
        let api = app.repo(installation, &repo.name);
        let pulls = api.open_pulls().await?;
        let now = Timestamp::now();
        let active = || {
            pulls
                .iter()
                .filter(|pull| !plan::is_idle(pull.updated_at, now))
        };

        let mut configs = BTreeMap::new();
        for branch in active()
            .map(|pull| &pull.base.branch)
            .chain([&repo.default_branch])
            .collect::<BTreeSet<_>>()
        {
            configs.insert(branch, observe::config_on(&api, branch).await?);
        }

        let mut hints = Vec::new();
        for pull in &pulls {
            let subject = Subject::pull(repo.id, pull.number);
            let config = configs
                .get(&pull.base.branch)
                .and_then(Option::as_ref)
                .map(|(_, written)| written);
            let idle = plan::is_idle(pull.updated_at, now);
            let wanted = match self
                .store
                .value::<SubjectState>(&keys::dossier(&subject))
                .await?
            {
                Some(dossier) if idle => dossier.pipeline.active_runs().next().is_some(),
                Some(dossier) => !is_up_to_date(&dossier, pull, config),
                None => config.is_some() && !idle,
            };
            hints.extend(wanted.then(|| WorkItem::new(&subject, None, Reason::Sweep)));
        }

        self.hint(hints).await?;
        if let Some(Some((tip, (text, _)))) = configs.get(&repo.default_branch)
            && let Ok(config) = Config::parse(text)
        {
            self.note_schedule(repo.id, &config).await?;
            self.sweep_branches(&api, &repo, &config, tip).await?;
        }

        self.remind_to_save(&repo).await?;
        Ok(pulls
            .iter()
            .map(|pull| Subject::pull(repo.id, pull.number))
            .collect())
    }

    /// A tip that has moved since the last sweep was pushed. One that is seen for the first time
    /// was there before, and is measured when a pull request needs it.
    async fn sweep_branches(
        &self,
        api: &Repo,
        repo: &RepoRecord,
        config: &Config,
        default_tip: &Sha,
    ) -> anyhow::Result<()> {
        let known: BTreeMap<String, Sha> = self
            .store
            .value(&keys::tips(repo.id))
            .await?
            .unwrap_or_default();
        let tips = observe::tracked_tips(api, repo, config, default_tip).await?;
        let moved = tips
            .iter()
            .filter(|(branch, tip)| known.get(*branch).is_some_and(|known| known != *tip));

        let hint = |(branch, tip): (&String, &Sha)| {
            WorkItem::new(
                &Subject::push(repo.id, tip.clone(), branch),
                None,
                Reason::Push(branch.clone()),
            )
        };
        self.hint(moved.map(hint).collect()).await?;

        if tips == known {
            Ok(())
        } else {
            self.store.put(keys::tips(repo.id), &tips).await
        }
    }

    /// Whatever has data but was not listed as open: a pull request that has been closed, or a
    /// push.
    async fn sweep_stored(&self, settled: &BTreeSet<Subject>) -> anyhow::Result<()> {
        let mut hints = Vec::new();
        for key in self.store.keys(keys::DOSSIERS).await? {
            let Some(subject) = Subject::try_from(key[keys::DOSSIERS.len()..].to_owned())
                .ok()
                .filter(|subject| !settled.contains(subject))
            else {
                continue;
            };

            if subject.number().is_none()
                && let Some(dossier) = self.store.get::<SubjectState>(&key).await?
            {
                if Timestamp::now().duration_since(dossier.value.opened_at) > KEEP_PUSHES {
                    self.forget(&self.stop(dossier, plan::Hold::Closed).await?, None)
                        .await?;
                    continue;
                } else if dossier.value.pipeline.gate().is_final() {
                    continue;
                }
            }

            hints.push(WorkItem::new(&subject, None, Reason::Sweep));
        }

        self.hint(hints).await
    }
}

fn is_up_to_date(dossier: &SubjectState, pull: &Pull, config: Option<&ConfigSource>) -> bool {
    let pipeline = &dossier.pipeline;
    let facts = &dossier.pipeline.facts;
    let Some((text, _)) = config else {
        return pipeline.active_runs().next().is_none();
    };

    let source = pull.head.repo.map(|repo| RepoId(repo.id));
    // Access may be granted, and a missing baseline file added, without a trace in the pull
    // request.
    let may_change_unseen =
        (!facts.trusted && source == Some(facts.subject.repo)) || facts.config_fault.is_some();

    (
        dossier.updated_at,
        &facts.head.sha,
        &facts.base_branch,
        &facts.labels,
        facts.draft,
        &facts.config_text,
    ) == (
        Some(pull.updated_at),
        &pull.head.sha,
        &pull.base.branch,
        &pull.labels(),
        pull.draft,
        text,
    ) && pipeline.active_runs().next().is_none()
        && !(pipeline.is_stopped()
            || dossier.sent.refused
            || dossier.gone_since.is_some()
            || may_change_unseen)
}
