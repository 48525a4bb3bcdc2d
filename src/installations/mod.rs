//! The GitHub App, the accounts that it serves, and what GitHub has said of their repositories.

mod branches;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;

use crate::config::settings::Settings;
use crate::error::{Error, Result};
use crate::github::types::Repository;
use crate::github::{self, App, Repo};
use crate::model::{RepoId, RepoName, RunId};
use crate::state::repos::{self, RateLimit, RecentWrites, RepoRecord};
use crate::state::{State, service};

pub struct Installations {
    state: State<service::Installations>,
    settings: Arc<Settings>,
    /// This is set at the start, or later by the set-up page.
    app: SetOnce<App>,
    /// This names the process in the record of its writes.
    server: RunId,
}

impl Installations {
    pub fn new(state: State<service::Installations>, settings: Arc<Settings>) -> Self {
        Self {
            server: state.clock().new_id(),
            state,
            settings,
            app: SetOnce::new(),
        }
    }

    /// Returns the App, unless it has yet to be registered.
    pub fn try_app(&self) -> Option<&App> {
        self.app.get()
    }

    /// Returns the App, and waits for it if it has yet to be registered.
    pub async fn app(&self) -> &App {
        self.app.wait().await
    }

    /// The first App stays, if there is one already.
    pub fn set_app(&self, app: App) {
        self.app.set(app.paced(self.settings.write_limits)).ok();
    }

    /// Returns a client for a repository's routes on GitHub.
    pub async fn api(&self, repo: &RepoRecord) -> Repo {
        self.app().await.repo(repo.installation, &repo.name)
    }

    /// Whether this server works for an account. Anyone can install a public App, and must not get
    /// their code run by doing so.
    pub async fn serves(&self, owner: &str) -> Result<bool> {
        let allowed = &self.settings.allowed_owners;
        if !allowed.is_empty() {
            return Ok(allowed
                .iter()
                .any(|allowed| allowed.eq_ignore_ascii_case(owner)));
        }

        let app_owner = &self.app().await.info().await?.owner;
        Ok(app_owner
            .as_ref()
            .is_some_and(|own| own.login.eq_ignore_ascii_case(owner)))
    }

    pub async fn repo(&self, id: RepoId) -> Result<Option<RepoRecord>> {
        self.state.value(&repos::key(id)).await
    }

    /// Finds a repository that the App serves. GitHub is asked if no sweep has come to it yet.
    pub async fn find_installed(&self, name: &RepoName) -> Result<Option<RepoRecord>> {
        if let Some(known) = self.state.repo_named(name).await?
            && known.is_installed()
        {
            return Ok(Some(known));
        }

        let Some(app) = self.try_app() else {
            return Ok(None);
        };
        if !self.serves(name.owner()).await? {
            return Ok(None);
        }
        let Some(installation) = github::optional(app.installation_of(name).await)? else {
            return Ok(None);
        };
        let Some(repository) = github::optional(app.repo(installation, name).info().await)? else {
            return Ok(None);
        };

        self.remember(&repository, installation).await.map(Some)
    }

    /// Stores what GitHub has just said about a repository, if that differs from what is stored.
    pub async fn remember(&self, repository: &Repository, installation: u64) -> Result<RepoRecord> {
        let repo = RepoRecord {
            id: repository.id,
            name: repository.full_name.clone(),
            installation,
            private: repository.private,
            default_branch: repository.default_branch.clone(),
        };

        if self.repo(repo.id).await?.as_ref() != Some(&repo) {
            self.state.save_repo(&repo).await?;
        }
        Ok(repo)
    }

    /// Commits files to a repository, which may belong to any installation. It is safe to repeat.
    pub async fn commit_to(
        &self,
        name: &RepoName,
        files: &BTreeMap<String, Vec<u8>>,
        message: &str,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }

        let commit = async {
            let app = self.app().await;
            let installation = app.installation_of(name).await?;
            let repo = app.repo(installation, name);
            let work = async { Ok(repo.commit_files(files, message).await?) };
            self.rate_limited(installation, work).await
        };
        commit
            .await
            .map_err(|error: Error| error.context(format!("cannot commit to {name}")))?;

        tracing::info!(to = %name, files = files.len(), "committed");
        Ok(())
    }

    /// Does work for an installation within GitHub's rate limits, which all servers share.
    pub async fn rate_limited(
        &self,
        installation: u64,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.load_rate_limit(installation).await?;
        self.load_writes(installation).await?;

        let result = work.await;
        if result.is_err() {
            self.save_rate_limit(installation).await?;
        }
        // The work must not be repeated only because its writes could not be noted.
        if let Err(error) = self.save_writes(installation).await {
            error.log("other servers do not learn of the last writes");
        }
        result
    }

    async fn load_writes(&self, installation: u64) -> Result<()> {
        let all = self.state.values(&repos::writes(installation)).await?;
        let others = all
            .into_iter()
            .filter(|recent| recent.server != self.server);
        let writes = others.flat_map(|recent| recent.writes).collect();

        self.app()
            .await
            .installation(installation)
            .pacer()
            .set_others(writes);
        Ok(())
    }

    async fn save_writes(&self, installation: u64) -> Result<()> {
        let client = self.app().await.installation(installation);
        let Some(writes) = client.pacer().take_unshared() else {
            return Ok(());
        };

        let recent = RecentWrites {
            server: self.server.clone(),
            at: self.state.clock().now(),
            writes,
        };
        self.state
            .put(repos::writes_of(installation, &self.server), &recent)
            .await
    }

    /// Takes on a pause that GitHub asked of another server, or of this one before a restart.
    pub async fn load_rate_limit(&self, installation: u64) -> Result<()> {
        if let Some(wait) = self.stored_pause(installation).await? {
            self.app().await.installation(installation).pause_for(wait);
        }
        Ok(())
    }

    /// Stores a pause that GitHub has asked of this server, unless it is stored already.
    pub async fn save_rate_limit(&self, installation: u64) -> Result<()> {
        let Some(wait) = self.app().await.installation(installation).pause() else {
            return Ok(());
        };
        if let Some(known) = self.stored_pause(installation).await?
            && wait < known + Duration::from_secs(1)
        {
            return Ok(());
        }

        let until = self.state.clock().now() + wait;
        self.state
            .put(repos::rate_limit(installation), &RateLimit(until))
            .await
    }

    async fn stored_pause(&self, installation: u64) -> Result<Option<Duration>> {
        let stored = self.state.value(&repos::rate_limit(installation)).await?;
        Ok(stored.and_then(|RateLimit(until)| self.state.clock().until(until, github::MAX_PAUSE)))
    }
}
