//! What one sweep leaves for the next, on whichever server that runs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Digest, RepoId, Sha};
use crate::state::key::Key;

/// When a server last began a sweep.
#[derive(Serialize, Deserialize)]
pub struct LastSweep(pub Timestamp);

/// When failed deliveries were last looked for.
#[derive(Serialize, Deserialize)]
pub struct LastRecovery(pub Timestamp);

/// The tips of the tracked branches, as the last sweep saw them.
#[derive(Default, Serialize, Deserialize)]
pub struct BranchTips(pub BTreeMap<String, Sha>);

/// Where sweeps have found no config in a repository.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Unconfigured {
    /// When all of this was last asked of GitHub.
    pub at: Timestamp,
    /// The tip of each such branch, which is `None` for a branch that does not exist.
    pub tips: BTreeMap<String, Option<Sha>>,
    /// The digest of the repository's last activity, if no branch had a config.
    pub activity: Option<Digest>,
}

pub fn last_sweep() -> Key<LastSweep> {
    Key::new("swept")
}

pub fn last_recovery() -> Key<LastRecovery> {
    Key::new("recovered")
}

pub fn tips(repo: RepoId) -> Key<BranchTips> {
    Key::new(format!("tips/{repo}"))
}

pub fn unconfigured(repo: RepoId) -> Key<Unconfigured> {
    Key::new(format!("unconfigured/{repo}"))
}
