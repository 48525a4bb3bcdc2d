//! Finds the configs that a sweep needs, and spends no quota where there is none.
//!
//! GitHub counts every 404 and 409, and every conditional request whose ETag is from an earlier
//! token. A sweep therefore remembers where it has found no config, and asks again only after a
//! change.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{ReconcileState, observe};
use crate::error::Result;
use crate::github::Repo;
use crate::github::types::Repository;
use crate::model::{Digest, Sha};
use crate::plan::ConfigSource;
use crate::state::sweeps::{self, Unconfigured};

/// GitHub is asked again after this long, in case its answer was wrong.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(24);

/// The tip and the config of each branch that has one.
pub type Configs = BTreeMap<String, (Sha, ConfigSource)>;

pub struct ConfigSearch<'a> {
    state: &'a ReconcileState,
    api: &'a Repo,
    repository: &'a Repository,
    /// What an earlier sweep has found, unless that is too old.
    known: Option<Unconfigured>,
}

impl<'a> ConfigSearch<'a> {
    pub async fn new(
        state: &'a ReconcileState,
        api: &'a Repo,
        repository: &'a Repository,
    ) -> Result<Self> {
        let (_, known) = state
            .get_replaceable(&sweeps::unconfigured(repository.id))
            .await?;
        Ok(Self {
            state,
            api,
            repository,
            known: known.filter(|known| state.clock().age(known.at).abs() < MAX_AGE),
        })
    }

    /// Whether the repository can be passed by: it had no config, and the installation's list says
    /// that nothing has happened in it since. That list may lag, so the repository itself is asked
    /// as long as that is free.
    pub async fn is_needless(&self) -> Result<bool> {
        let Some(activity) = self
            .known
            .as_ref()
            .and_then(|known| known.activity.as_ref())
        else {
            return Ok(false);
        };
        if Some(activity) != activity_of(self.repository).as_ref() {
            return Ok(false);
        }

        let has_pulls = !self
            .state
            .pull_numbers(self.repository.id)
            .await?
            .is_empty();
        Ok(!has_pulls && !self.api.can_revalidate_pulls().await?)
    }

    pub async fn find(self, branches: BTreeSet<&String>) -> Result<Configs> {
        let mut configs = Configs::new();
        let mut tips = BTreeMap::new();
        for branch in branches {
            let before = self.known.as_ref().and_then(|known| known.tips.get(branch));
            let tip = self.tip(branch, before == Some(&None)).await?;

            if before != Some(&tip)
                && let Some(tip) = &tip
                && let Some(source) = observe::config_at(self.api, tip).await?
            {
                configs.insert(branch.clone(), (tip.clone(), source));
            } else {
                tips.insert(branch.clone(), tip);
            }
        }

        let mut found = Unconfigured {
            at: self
                .known
                .as_ref()
                .map_or(self.state.clock().now(), |known| known.at),
            tips,
            activity: None,
        };
        if configs.is_empty() {
            found.activity = activity_of(self.repository);
        }
        if self.known.as_ref() != Some(&found) {
            self.state
                .put(sweeps::unconfigured(self.repository.id), &found)
                .await?;
        }
        Ok(configs)
    }

    /// A branch that is missing is watched for in the list of branches, which has an ETag.
    async fn tip(&self, branch: &str, was_missing: bool) -> Result<Option<Sha>> {
        if !was_missing && let Some(tip) = self.api.tip(branch).await? {
            return Ok(Some(tip));
        }
        let mut branches = self.api.branches().await?.into_iter();
        Ok(branches
            .find(|(name, _)| name == branch)
            .map(|(_, tip)| tip))
    }
}

/// Returns a digest that changes with each push and each pull request that is opened.
fn activity_of(repository: &Repository) -> Option<Digest> {
    let pushed_at = repository.pushed_at.as_ref()?;
    Some(Digest::of(&(
        pushed_at,
        repository.open_issues_count,
        &repository.default_branch,
    )))
}
