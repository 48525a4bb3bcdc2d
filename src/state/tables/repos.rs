//! The repositories that the store knows, from GitHub or so far only from an import, and GitHub's
//! rate limits.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history;
use crate::error::Result;
use crate::exchange::Home;
use crate::github::pacing::Write;
use crate::model::{RepoId, RepoName, RunId};
use crate::state::database::{Changes, Database};
use crate::state::handle::State;
use crate::state::key::{Key, Prefix};
use crate::state::service::{Owns, Reads};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepoRecord {
    pub id: RepoId,
    pub name: RepoName,
    /// This is 0 until GitHub has told of the repository.
    pub installation: u64,
    pub private: bool,
    pub default_branch: String,
}

impl RepoRecord {
    pub fn is_installed(&self) -> bool {
        self.installation != 0
    }

    /// How exports and backups name the repository.
    pub fn home(&self) -> Home {
        Home {
            name: self.name.clone(),
            id: self.id.is_real().then_some(self.id),
            default_branch: Some(self.default_branch.clone()),
        }
    }
}

/// Until when GitHub wants no request from an installation.
#[derive(Serialize, Deserialize)]
pub struct RateLimit(pub Timestamp);

/// The writes that one server has sent for an installation in the last hour.
#[derive(Serialize, Deserialize)]
pub struct RecentWrites {
    pub server: RunId,
    pub at: Timestamp,
    pub writes: Vec<Write>,
}

pub(in crate::state) fn prefix() -> Prefix<RepoRecord> {
    Prefix::new("repo/")
}

pub fn key(id: RepoId) -> Key<RepoRecord> {
    prefix().key(id)
}

fn name_key(name: &RepoName) -> Key<RepoId> {
    Key::new(format!("repo-named/{}", name.as_str().to_lowercase()))
}

/// Holds the repository to which a stand-in's history is being handed over. While this is there,
/// nothing is added to the stand-in.
fn heir_key(stand_in: RepoId) -> Key<RepoRecord> {
    Key::new(format!("repo-heir/{stand_in}"))
}

pub fn rate_limit(installation: u64) -> Key<RateLimit> {
    Key::new(format!("pause/{installation}"))
}

pub fn all_writes() -> Prefix<RecentWrites> {
    Prefix::new("writes/")
}

pub fn writes(installation: u64) -> Prefix<RecentWrites> {
    Prefix::new(format!("{}{installation}/", all_writes().text))
}

pub fn writes_of(installation: u64, server: &RunId) -> Key<RecentWrites> {
    writes(installation).key(server)
}

impl<S: Reads<RepoRecord>> State<S> {
    /// Returns all repositories, sorted by name.
    pub async fn repos(&self) -> Result<Vec<RepoRecord>> {
        let mut all = self.values(&prefix()).await?;
        sort_by_name(&mut all);
        Ok(all)
    }

    /// Finds a repository by its name, or by an earlier name that no other has taken since.
    pub async fn repo_named(&self, name: &RepoName) -> Result<Option<RepoRecord>> {
        named(&self.database, name).await
    }
}

impl<S: Owns<RepoRecord>> State<S> {
    /// Stores a repository. It takes over the history that was imported under its name alone.
    pub async fn save_repo(&self, repo: &RepoRecord) -> Result<()> {
        save(&self.database, repo).await
    }
}

pub(in crate::state) fn sort_by_name(repos: &mut [RepoRecord]) {
    repos.sort_by_key(|repo| repo.name.as_str().to_lowercase());
}

pub(in crate::state) async fn named(
    database: &Database,
    name: &RepoName,
) -> Result<Option<RepoRecord>> {
    match database.value(&name_key(name)).await? {
        Some(id) => database.value(&key(id)).await,
        None => Ok(None),
    }
}

/// Stores a repository that has its real id. If an import makes a stand-in for it meanwhile, this
/// starts again.
pub(in crate::state) async fn save(database: &Database, repo: &RepoRecord) -> Result<()> {
    let stand_in = RepoId::stand_in(&repo.name);
    loop {
        let mut changes = database.begin();
        if database.contains(&key(stand_in)).await? {
            let mut fence = database.begin();
            fence.put(heir_key(stand_in), repo);
            fence.commit().await?;

            history::move_all(database, stand_in, repo.id).await?;
            changes.delete(key(stand_in)).delete(heir_key(stand_in));
        } else {
            changes.check(&key(stand_in), None);
        }

        changes.put(key(repo.id), repo);
        changes.put(name_key(&repo.name), &repo.id);
        if changes.try_commit().await? {
            return Ok(());
        }
    }
}

/// Stores a stand-in for a repository that is known only by name, unless the name is now taken.
pub(in crate::state) async fn add_stand_in(database: &Database, repo: &RepoRecord) -> Result<()> {
    let name = name_key(&repo.name);
    let version = database.get(&name).await?.map(|stored| stored.version);
    if named(database, &repo.name).await?.is_some() {
        return Ok(());
    }

    let mut changes = database.begin();
    changes.check(&name, version);
    changes.put(key(repo.id), repo).put(name, &repo.id);
    changes.try_commit().await.map(drop)
}

/// Begins a transaction that adds to a repository's history. For a stand-in it fails once a
/// handover has begun, which would leave the addition behind.
///
/// If one has begun already, this completes it, since its server may have died. It then returns
/// `None`, and the caller has to look the repository up again.
pub(in crate::state) async fn begin_adding(
    database: &Database,
    id: RepoId,
) -> Result<Option<Changes>> {
    let mut changes = database.begin();
    if id.is_real() {
        return Ok(Some(changes));
    }

    let Some(stand_in) = database.get(&key(id)).await? else {
        return Ok(None);
    };
    if let Some(heir) = database.value(&heir_key(id)).await? {
        save(database, &heir).await?;
        return Ok(None);
    }

    changes.unchanged(&stand_in).check(&heir_key(id), None);
    Ok(Some(changes))
}
