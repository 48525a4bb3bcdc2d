//! The device time that was spent and saved lately, on all servers together.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::{Digest, RepoId, RunId, StageKey};
use crate::protocol::Claim;
use crate::state::database::Database;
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

impl<S: Submits<UsageEntry>> State<S> {
    /// Counts the time of an attempt's executions that gave no measurement.
    pub async fn count_unrecorded(&self, claim: &Claim, seconds: f64) -> Result<()> {
        let key = entries().key(format_args!("{}-{}", claim.run, claim.attempt));
        let time = DeviceTime {
            spent: seconds,
            ..DeviceTime::default()
        };
        count_once(&self.database, key, time).await
    }
}

/// Counts time that belongs to no outcome, unless it has been counted under this key before.
pub(super) async fn count_once(
    database: &Database,
    key: Key<UsageEntry>,
    time: DeviceTime,
) -> Result<()> {
    if time.spent <= 0.0 {
        return Ok(());
    }

    let at = database.clock().now();
    let mut changes = database.begin();
    changes.check(&key, None).put(key, &UsageEntry { at, time });
    if changes.try_commit().await? {
        database.metrics().count_device_time(time);
    }
    Ok(())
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
