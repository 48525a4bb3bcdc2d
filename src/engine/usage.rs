//! The device time that was spent and saved lately, on all servers together.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Engine, keys};
use crate::model::RunId;
use crate::plan::{Pipeline, StageRun};
use crate::store::Batch;
use crate::verdict::DeviceTime;

const DAY: SignedDuration = SignedDuration::from_hours(24);
pub const KEPT: SignedDuration = DAY.saturating_mul(7);

#[derive(Serialize, Deserialize)]
struct Entry {
    at: Timestamp,
    time: DeviceTime,
}

/// In seconds.
#[derive(Debug, Default, Serialize)]
pub struct Usage {
    pub last_day: DeviceTime,
    pub last_week: DeviceTime,
}

pub fn count(id: &RunId, time: DeviceTime, batch: &mut Batch) {
    if time != DeviceTime::default() {
        batch.put(
            keys::usage(id),
            &Entry {
                at: Timestamp::now(),
                time,
            },
        );
    }
}

impl Engine {
    /// A stage that is newly skipped saves what it took when it last ran.
    pub(super) async fn count_skips(
        &self,
        old: Option<&Pipeline>,
        new: &Pipeline,
        batch: &mut Batch,
    ) -> anyhow::Result<()> {
        let old = old
            .filter(|old| old.facts.head == new.facts.head)
            .map_or(&[][..], |old| &old.stage_runs);
        let was_skipped = |stage_run: &StageRun| {
            old.iter()
                .any(|old| old.state.is_skip() && old.stage_key() == stage_run.stage_key())
        };

        let mut time = DeviceTime::default();
        for stage_run in new
            .stage_runs
            .iter()
            .filter(|stage_run| stage_run.state.is_skip() && !was_skipped(stage_run))
        {
            time.saved += self
                .store
                .value(&keys::cost(new.facts.subject.repo, &stage_run.stage_key()))
                .await?
                .unwrap_or(0.0);
        }

        count(
            &RunId::new(Timestamp::now(), fastrand::u32(..)),
            time,
            batch,
        );
        Ok(())
    }

    pub(super) async fn usage(&self) -> anyhow::Result<Usage> {
        let mut usage = Usage::default();
        let now = Timestamp::now();
        for Entry { at, time } in self
            .store
            .list(keys::USAGE)
            .await?
            .into_iter()
            .map(|stored| stored.value)
        {
            for (sum, span) in [(&mut usage.last_day, DAY), (&mut usage.last_week, KEPT)] {
                if now.duration_since(at) <= span {
                    sum.add(time);
                }
            }
        }

        Ok(usage)
    }
}
