//! Says whether a pull request may fail only because its base branch has moved on.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Ending, Facts};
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

    /// Returns whether a rebase could mend a failed run. A slower row is measured against the merge
    /// base, so changes elsewhere on the base branch are not to blame for it.
    pub fn may_explain(self, ending: &Ending) -> bool {
        let has_broken_rows = ending.tally.worst() < Some(Finding::Slower);
        self.shares_files || (self.changes_setup && has_broken_rows) || ending.failure.is_some()
    }
}
