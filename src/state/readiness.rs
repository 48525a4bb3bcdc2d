//! Finds out whether the store takes writes. A full disk, a read-only replica and a Redis that is
//! out of memory all still answer reads, so only a write can tell.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::clock::Clock;
use crate::error::Result;
use crate::store::{Batch, Store};

pub const PROBE_KEY: &str = "probe";

/// Anybody may ask, so an answer serves all who ask within this time.
const MAX_AGE: Duration = Duration::from_secs(1);
/// A store that is all but full still takes a few bytes. After a failure it must take this many,
/// which is more than a delivery needs.
const RECOVERY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Readiness(Mutex<Option<Probe>>);

#[derive(Clone, Copy)]
struct Probe {
    ended: Instant,
    passed: bool,
    /// The number of commits that had failed when it began.
    failed_commits: u64,
}

impl Readiness {
    pub async fn check(&self, store: &Store, clock: &Clock) -> bool {
        let mut last = self.0.lock().await;
        let failed_commits = store.failed_commits();
        let has_failed_since = failed_commits > last.map_or(0, |last| last.failed_commits);

        if let Some(last) = *last
            && clock.elapsed(last.ended) < MAX_AGE
        {
            return last.passed && !has_failed_since;
        }

        let passed = probe(store, has_failed_since).await.is_ok();
        *last = Some(Probe {
            ended: clock.instant(),
            passed,
            failed_commits,
        });
        passed
    }
}

async fn probe(store: &Store, after_failure: bool) -> Result<()> {
    if after_failure {
        write(store, RECOVERY_BYTES).await?;
    }
    write(store, 0).await
}

async fn write(store: &Store, bytes: usize) -> Result<()> {
    let mut batch = Batch::default();
    batch.put(PROBE_KEY, &" ".repeat(bytes));
    store.commit(batch).await.map(drop)
}
