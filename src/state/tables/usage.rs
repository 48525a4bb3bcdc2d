//! The device time that was spent and saved lately, on all servers together.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::{Digest, RepoId, RunId, StageKey};
use crate::state::handle::{State, Transaction};
use crate::state::key::{Key, Prefix};
use crate::state::service::{Reads, Submits};
use crate::verdict::DeviceTime;

pub const MAX_AGE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Serialize, Deserialize)]
pub struct UsageEntry {
    pub at: Timestamp,
    pub time: DeviceTime,
}

/// The seconds that a stage's head took when it last passed.
#[derive(Serialize, Deserialize)]
pub struct StageCost(pub f64);

pub fn entries() -> Prefix<UsageEntry> {
    Prefix::new("usage/")
}

pub fn cost(repo: RepoId, stage: &StageKey) -> Key<StageCost> {
    Key::new(format!("cost/{repo}/{}", Digest::of(stage)))
}

impl<S: Submits<UsageEntry>> Transaction<S> {
    pub fn count_usage(&mut self, id: &RunId, time: DeviceTime) {
        if time != DeviceTime::default() {
            let at = self.clock().now();
            self.changes
                .put(entries().key(id), &UsageEntry { at, time });
        }
    }
}

impl<S: Reads<StageCost>> State<S> {
    /// The seconds that skipping a stage saves, which are none if it has never passed.
    pub async fn stage_cost(&self, repo: RepoId, stage: &StageKey) -> Result<f64> {
        Ok(self
            .value(&cost(repo, stage))
            .await?
            .map_or(0.0, |cost| cost.0))
    }
}
