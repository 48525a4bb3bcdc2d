//! Says whether a pull request may fail only because its base branch has moved on.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Facts, Pipeline};
use crate::config;
use crate::verdict::Finding;

/// What the base branch has changed since the merge base.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Behind {
    /// It has changed the config or the harness, which the pull request is run with.
    pub changes_setup: bool,
    /// It has changed a file that the pull request changes too. That is so after the branch under a
    /// stacked pull request was rewritten or squashed.
    pub shares_files: bool,
}

impl Behind {
    /// Takes the paths that the base branch has changed, and those that the pull request changes.
    pub fn of(facts: &Facts, moved: &[String], own: &[String]) -> Self {
        let harness = facts.harness.as_ref();
        let is_setup = |path: &String| {
            path == config::PATH || harness.is_some_and(|harness| harness.paths.matches(path))
        };
        let own: HashSet<&String> = own.iter().collect();
        Self {
            changes_setup: moved.iter().any(is_setup),
            shares_files: moved.iter().any(|path| own.contains(path)),
        }
    }
}

impl Pipeline {
    /// Returns whether a rebase could mend the failure. A slower row is measured against the merge
    /// base, so changes elsewhere on the base branch are not to blame for it.
    pub fn may_need_rebase(&self) -> bool {
        let Some(behind) = self.behind else {
            return false;
        };

        let stage_runs = self.stage_runs.iter();
        let failed = stage_runs.filter(|own| self.passed(own) == Some(false));
        failed.filter_map(|own| self.ending(own)).any(|ending| {
            let has_broken_rows = ending.tally.worst() < Some(Finding::Slower);
            let is_blamed = behind.shares_files || (behind.changes_setup && has_broken_rows);
            is_blamed || ending.failure.is_some()
        })
    }
}
