//! The repositories that the store knows: from GitHub, or so far only from an import.

use serde::{Deserialize, Serialize};

use super::{Engine, history, keys};
use crate::exchange::Home;
use crate::github::types::Repository;
use crate::model::{RepoId, RepoName};
use crate::store::{Batch, Store};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepoRecord {
    pub id: RepoId,
    pub name: RepoName,
    /// 0 until GitHub has told of it.
    pub installation: u64,
    pub private: bool,
    pub default_branch: String,
}

impl RepoRecord {
    /// By name.
    pub async fn all(store: &Store) -> anyhow::Result<Vec<Self>> {
        let mut all: Vec<Self> = store
            .list(keys::REPOS)
            .await?
            .into_iter()
            .map(|stored| stored.value)
            .collect();
        all.sort_by_key(|repo| repo.name.as_str().to_lowercase());
        Ok(all)
    }

    /// Also by a name that it had earlier, until another repository takes that name.
    pub async fn named(store: &Store, name: &RepoName) -> anyhow::Result<Option<Self>> {
        match store.value(&keys::repo_named(name)).await? {
            Some(id) => store.value(&keys::repo(id)).await,
            None => Ok(None),
        }
    }

    pub fn is_installed(&self) -> bool {
        self.installation != 0
    }

    pub fn home(&self) -> Home {
        let id = Some(self.id).filter(|id| id.is_real());
        let default_branch = Some(self.default_branch.clone());
        Home {
            name: self.name.clone(),
            id,
            default_branch,
        }
    }

    /// It takes over the history that was imported under its name alone.
    pub(super) async fn save(&self, store: &Store) -> anyhow::Result<()> {
        let stand_in = RepoId::stand_in(&self.name);
        if self.id.is_real() && store.contains(&keys::repo(stand_in)).await? {
            history::transfer::adopt(store, stand_in, self.id).await?;
        }
        let mut batch = Batch::default();
        batch
            .put(keys::repo(self.id), self)
            .put(keys::repo_named(&self.name), &self.id);
        store.commit(batch).await
    }
}

impl Engine {
    /// Stores what GitHub has just said about a repository, if that is news.
    pub(super) async fn remember(
        &self,
        repository: &Repository,
        installation: u64,
    ) -> anyhow::Result<RepoRecord> {
        let Repository {
            id,
            full_name: name,
            private,
            default_branch,
            ..
        } = repository.clone();
        let record = RepoRecord {
            id,
            name,
            installation,
            private,
            default_branch,
        };

        if self.store.value(&keys::repo(id)).await?.as_ref() != Some(&record) {
            record.save(&self.store).await?;
        }

        Ok(record)
    }

    pub async fn repo_named(&self, name: &RepoName) -> anyhow::Result<Option<RepoRecord>> {
        RepoRecord::named(&self.store, name).await
    }

    /// Its address on GitHub.
    pub fn source_url(&self, repo: &RepoRecord) -> String {
        format!("{}/{}", self.settings.github.web, repo.name)
    }
}
