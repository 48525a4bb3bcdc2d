//! What one sweep leaves for the next, on whichever server that runs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{RepoId, Sha};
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

pub fn last_sweep() -> Key<LastSweep> {
    Key::new("swept")
}

pub fn last_recovery() -> Key<LastRecovery> {
    Key::new("recovered")
}

pub fn tips(repo: RepoId) -> Key<BranchTips> {
    Key::new(format!("tips/{repo}"))
}
