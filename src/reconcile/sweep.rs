//! Makes up for webhooks that never came. At the start and at intervals, a sweep compares what
//! GitHub lists with what is stored, and leaves a work item wherever they differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::configs::ConfigSearch;
use super::intake::Intake;
use super::orphans::{self, Orphans};
use super::{ReconcileState, close, observe, recovery};
use crate::config::Config;
use crate::config::settings::Settings;
use crate::error::{Error, Result};
use crate::github::Repo;
use crate::github::types::{Pull, Repository};
use crate::installations::Installations;
use crate::links::Links;
use crate::model::{RepoId, Sha, Subject, TaskId};
use crate::plan::{self, ConfigSource, Hold};
use crate::state::history;
use crate::state::inbox::Reason;
use crate::state::repos::RepoRecord;
use crate::state::subjects::{self, SubjectState};
use crate::state::sweeps::{self, BranchTips, LastSweep};
use crate::worker::backoff;

/// How long a pushed commit's logs and page are kept. Its values stay in the history.
const MAX_PUSH_AGE: SignedDuration = SignedDuration::from_hours(14 * 24);
/// How often a failed sweep is repeated early. A repository that keeps failing must not multiply
/// the cost of sweeping all the others.
const SWEEP_RETRIES: u32 = 5;

pub struct Sweeper {
    state: ReconcileState,
    installations: Arc<Installations>,
    intake: Arc<Intake>,
    links: Arc<Links>,
    settings: Arc<Settings>,
}

impl Sweeper {
    pub fn new(
        state: ReconcileState,
        installations: Arc<Installations>,
        intake: Arc<Intake>,
        links: Arc<Links>,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            state,
            installations,
            intake,
            links,
            settings,
        }
    }

    /// Sweeps now, then at intervals, and whenever the App's installations change.
    pub async fn run(&self) {
        let mut failures = 0;
        let mut is_urgent = true;
        loop {
            let wait = match self.sweep_if_due(is_urgent || failures > 0).await {
                Ok(()) => {
                    failures = 0;
                    self.state.metrics().sweeps.inc();
                    self.settings.sweep_interval
                }
                Err(error) => {
                    error.log("the sweep was not completed");
                    failures += 1;
                    self.wait_after(&error, failures)
                }
            };

            is_urgent = tokio::time::timeout(wait, self.intake.installations_changed())
                .await
                .is_ok();
        }
    }

    fn wait_after(&self, error: &Error, failures: u32) -> Duration {
        let interval = self.settings.sweep_interval;
        if failures > SWEEP_RETRIES {
            return interval;
        }
        backoff(failures)
            .max(error.rate_limit().unwrap_or_default())
            .min(interval)
    }

    /// Every part is tried, whichever fails, and the first error is returned.
    async fn sweep_if_due(&self, is_urgent: bool) -> Result<()> {
        // Any server may be the only one that still has the key.
        self.links.restore_secret().await?;

        if !self.claim_regular_sweep().await? && !is_urgent {
            return Ok(());
        }

        // Commands come first, so that they meet the commit that they were meant for.
        let app = self.installations.app().await;
        let recovered = recovery::recover_deliveries(&self.state, &self.intake, app).await;
        let reminded = self.remind_nights().await;
        let swept = self.sweep_installations().await;
        reminded.and(swept).and(recovered)
    }

    /// Of several servers, whichever comes first makes the regular sweep.
    async fn claim_regular_sweep(&self) -> Result<bool> {
        let clock = self.state.clock();
        let last = self.state.get(&sweeps::last_sweep()).await?;
        if let Some(last) = &last
            && clock.age(last.value.0).unsigned_abs() < self.settings.sweep_interval.mul_f64(0.9)
        {
            return Ok(false);
        }

        let mut tx = self.state.begin();
        tx.swap(
            sweeps::last_sweep(),
            last.map(|last| last.version),
            LastSweep(clock.now()),
        );
        tx.try_commit().await
    }

    /// A branch's run that was stopped from outside does not tell its night.
    async fn remind_nights(&self) -> Result<()> {
        let mut tx = self.state.begin();
        for repo in self.state.repos_with_a_night().await? {
            tx.request_task(repo, TaskId::Night);
        }
        tx.commit().await
    }

    /// Goes on past a repository that fails, and returns the last such error.
    async fn sweep_installations(&self) -> Result<()> {
        let app = self.installations.app().await;
        let mut open = BTreeSet::new();
        let mut result = Ok(());

        for installation in app.installations().await? {
            let owner = installation.account.unwrap_or_default().login;
            if installation.suspended_at.is_some() || !self.installations.serves(&owner).await? {
                continue;
            }

            self.installations.load_rate_limit(installation.id).await?;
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
                match self.sweep_repo(installation.id, repository).await {
                    Ok(subjects) => open.extend(subjects),
                    Err(error) => result = Err(error.context(&repository.full_name)),
                }
            }
            self.installations.save_rate_limit(installation.id).await?;
        }

        sweep_stored(&self.state, &open).await.and(result)
    }

    /// Returns the repository's open pull requests, which have then been dealt with.
    async fn sweep_repo(&self, installation: u64, repository: &Repository) -> Result<Vec<Subject>> {
        let repo = self
            .installations
            .remember(repository, installation)
            .await?;
        let api = self.installations.api(&repo).await;
        let search = ConfigSearch::new(&self.state, &api, repository).await?;
        if search.is_needless().await? {
            self.remind_history_tasks(&repo).await?;
            return Ok(Vec::new());
        }

        let pulls = api.open_pulls().await?;
        let now = self.state.clock().now();

        let active = pulls
            .iter()
            .filter(|pull| !plan::is_idle(pull.updated_at, now));
        let branches: BTreeSet<&String> = active
            .map(|pull| &pull.base.branch)
            .chain([&repo.default_branch])
            .collect();
        let configs = search.find(branches).await?;

        let mut tx = self.state.begin();
        let mut open = Vec::new();
        for pull in &pulls {
            let subject = Subject::pull(repo.id, pull.number);
            let config = configs.get(&pull.base.branch).map(|(_, source)| source);
            let is_idle = plan::is_idle(pull.updated_at, now);
            let needs_work = match self.state.value(&subjects::key(&subject)).await? {
                Some(stored) if is_idle => has_active_runs(&stored),
                Some(stored) => !is_up_to_date(&stored, pull, config, now),
                None => config.is_some() && !is_idle,
            };
            if needs_work {
                tx.request(&subject, Reason::Sweep);
            }
            open.push(subject);
        }
        tx.commit().await?;

        if let Some((tip, source)) = configs.get(&repo.default_branch)
            && let Ok(config) = Config::parse(&source.text)
        {
            self.state
                .update_schedule(repo.id, config.nightly.as_ref())
                .await?;
            self.sweep_branches(&api, &repo, &config, tip).await?;
        }

        self.remind_history_tasks(&repo).await?;
        Ok(open)
    }

    /// A tip that has moved since the last sweep was pushed. One that is seen for the first time
    /// was there before, and is measured when a pull request needs it.
    async fn sweep_branches(
        &self,
        api: &Repo,
        repo: &RepoRecord,
        config: &Config,
        default_tip: &Sha,
    ) -> Result<()> {
        let stored = self.state.get(&sweeps::tips(repo.id)).await?;
        let version = stored.as_ref().map(|stored| stored.version);
        let BranchTips(known) = stored.map(|stored| stored.value).unwrap_or_default();
        let tips = observe::tracked_tips(api, repo, config, default_tip).await?;
        self.follow_branches(repo, &tips).await?;
        if version.is_some() && tips == known {
            return Ok(());
        }

        let orphans = Orphans {
            state: &self.state,
            app: self.installations.app().await,
            api,
            repo: repo.id,
        };
        if version.is_none() {
            orphans::unless_refused(orphans.in_merge_queues().await)?;
        }

        let mut tx = self.state.begin();
        for (branch, tip) in &tips {
            let seen = known.get(branch);
            if seen == Some(tip) {
                continue;
            }

            // Either of these can mean that the store has lost its data, or the newest of it.
            let subject = Subject::push(repo.id, tip.clone(), branch);
            if seen.is_none() || !self.state.contains(&subjects::key(&subject)).await? {
                orphans::unless_refused(orphans.on_branch(branch, tip, seen).await)?;
            }
            if seen.is_some() {
                tx.request(&subject, Reason::Push(branch.clone()));
            }
        }
        tx.swap(sweeps::tips(repo.id), version, BranchTips(tips));
        tx.try_commit().await?;
        Ok(())
    }

    /// A branch that was pushed to and then reset has the tip that the last sweep saw.
    async fn follow_branches(&self, repo: &RepoRecord, tips: &BTreeMap<String, Sha>) -> Result<()> {
        for (branch, tip) in tips {
            let ancestry = self
                .state
                .value(&history::ancestry(repo.id, branch))
                .await?;
            if ancestry.is_some_and(|ancestry| ancestry.tip() != Some(tip)) {
                self.installations.try_follow_branch(repo, branch).await;
            }
        }
        Ok(())
    }

    /// An import cannot wake a server, and neither can an upgrade or a new backup repository.
    async fn remind_history_tasks(&self, repo: &RepoRecord) -> Result<()> {
        let has_backup_repo = self.settings.backup_repo(&repo.name).is_some();
        let has_unsaved = has_backup_repo && !self.state.unsaved(repo.id, 1).await?.is_empty();

        let mut tx = self.state.begin();
        if has_unsaved || !self.state.contains(&history::repacked(repo.id)).await? {
            tx.request_task(repo.id, TaskId::HistoryBackup);
        }
        if !self.state.contains(&history::ordered(repo.id)).await? {
            tx.request_task(repo.id, TaskId::HistoryOrder);
        }
        if self.state.lacks_surveys(repo.id).await? {
            tx.request_task(repo.id, TaskId::HistorySurvey);
        }
        tx.commit().await
    }
}

/// Sweeps whatever has data but is not among the `open` pull requests: a pull request that has been
/// closed, a push or a merge group.
pub(super) async fn sweep_stored(state: &ReconcileState, open: &BTreeSet<Subject>) -> Result<()> {
    let mut tx = state.begin();
    for subject in state.subjects().await? {
        if open.contains(&subject) {
            continue;
        }

        if subject.number().is_none()
            && let Some(stored) = state.get(&subjects::key(&subject)).await?
        {
            if state.clock().age(stored.value.opened_at) > MAX_PUSH_AGE {
                let stopped = close::stop(state, &stored, Hold::Closed).await?;
                close::delete(state, &stopped, false).await?;
                continue;
            }
            if stored.value.pipeline.gate().is_final() {
                continue;
            }
        }
        tx.request(&subject, Reason::Sweep);
    }
    tx.commit().await
}

fn has_active_runs(stored: &SubjectState) -> bool {
    stored.pipeline.active_runs().next().is_some()
}

/// Whether reconciling the pull request could change nothing.
fn is_up_to_date(
    stored: &SubjectState,
    pull: &Pull,
    config: Option<&ConfigSource>,
    now: Timestamp,
) -> bool {
    let mut mutes = stored.pipeline.mutes.0.iter();
    if has_active_runs(stored) || mutes.any(|mute| mute.until <= now) {
        return false;
    }
    let Some(config) = config else {
        return true;
    };

    let facts = stored.facts();
    let is_unchanged = stored.updated_at == Some(pull.updated_at)
        && facts.head.sha == pull.head.sha
        && facts.base_branch == pull.base.branch
        && facts.labels == pull.labels()
        && facts.draft == pull.draft
        && facts.has_base_config(&config.text);
    let is_unfinished =
        stored.pipeline.is_stopped() || stored.sent.refused || stored.gone_since.is_some();

    // Access may be granted, and a missing baseline file added, without a trace in the pull
    // request.
    let head_repo = pull.head.repo.map(|repo| RepoId(repo.id));
    let may_gain_access = !facts.trusted && head_repo == Some(facts.subject.repo);
    let may_change_unseen = may_gain_access || facts.config_fault.is_some();

    is_unchanged && !is_unfinished && !may_change_unseen
}
