//! Asks GitHub which commit a tag names, and which commits came before it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::comparison::Refusal;
use crate::clock::Clock;
use crate::github;
use crate::installations::Installations;
use crate::model::Sha;
use crate::state::repos::RepoRecord;

/// A commit that was not measured is looked past for this many pages of 100 ancestors.
const MAX_PAGES: usize = 3;
/// Anybody may ask for a public repository's comparisons, and must not use up GitHub's quota.
const MAX_LOOKUPS: usize = 120;
const PERIOD: Duration = Duration::from_secs(3600);
const MAX_NAME_BYTES: usize = 255;

pub struct Refs {
    installations: Arc<Installations>,
    clock: Clock,
    /// This has the start of the present period, and the number of look-ups in it.
    lookups: Mutex<(Instant, usize)>,
}

impl Refs {
    pub fn new(installations: Arc<Installations>, clock: Clock) -> Self {
        Self {
            installations,
            lookups: Mutex::new((clock.instant(), 0)),
            clock,
        }
    }

    /// Returns the commit that a name stands for and then its ancestors, the nearest first. The
    /// list is empty if GitHub does not know the name.
    pub async fn lineage(
        &self,
        repo: &RepoRecord,
        name: &str,
        is_admin: bool,
    ) -> Result<Vec<Sha>, Refusal> {
        let Some(app) = self.installations.try_app() else {
            return Ok(Vec::new());
        };
        if !repo.is_installed() || !is_ref_name(name) {
            return Ok(Vec::new());
        }
        if !is_admin && !self.take_lookup() {
            return Err(Refusal::TooManyLookups);
        }

        let api = app.repo(repo.installation, &repo.name);
        read_lineage(&api, name).await.map_err(|error| {
            tracing::warn!("a name in {} cannot be looked up: {error}", repo.name);
            Refusal::NoAnswer(name.to_owned())
        })
    }

    fn take_lookup(&self) -> bool {
        let mut lookups = self.lookups.lock();
        if self.clock.elapsed(lookups.0) >= PERIOD {
            *lookups = (self.clock.instant(), 0);
        }
        lookups.1 += 1;
        lookups.1 <= MAX_LOOKUPS
    }
}

async fn read_lineage(api: &github::Repo, name: &str) -> github::Result<Vec<Sha>> {
    let Some(commit) = api.resolve(name).await? else {
        return Ok(Vec::new());
    };

    let mut ancestors = api.ancestors(&commit);
    for _ in 0..MAX_PAGES {
        ancestors.read_more().await?;
    }
    let oldest_first = ancestors.graph.oldest_first(&commit);
    Ok(oldest_first.into_iter().rev().cloned().collect())
}

/// Returns whether git would take this as a name. Such a name cannot lead to another route.
fn is_ref_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c);
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.');

    name.len() <= MAX_NAME_BYTES
        && !name.contains(is_forbidden)
        && !name.contains("..")
        && name.split('/').all(is_part)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_names_that_git_takes_are_sent_to_github() {
        for name in ["v1.2.0", "rocm-6.4/rc1", "größe"] {
            assert!(super::is_ref_name(name), "{name}");
        }
        for name in [
            "../../other/commits/main",
            "a/./b",
            "a?b",
            "/a",
            "a b",
            "a:b",
        ] {
            assert!(!super::is_ref_name(name), "{name}");
        }
    }
}
