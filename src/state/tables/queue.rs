//! The queue of jobs, the runners that are there for them, and what schedulers were asked for.
//!
//! Whatever a runner writes is committed only if the queued job still names its attempt. Deleting
//! the queued job therefore cancels it, and nothing late can come after.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::runs;
use crate::config::launcher::LauncherSettings;
use crate::error::Result;
use crate::model::{Digest, RepoName, RunId, Subject};
use crate::plan::{Pipeline, Run};
use crate::protocol::{Capabilities, Requirements};
use crate::state::database::Database;
use crate::state::handle::{State, Transaction};
use crate::state::key::{Key, Prefix, Stored};
use crate::state::service::{Owns, Reads, Submits};
use crate::state::signals::QUEUE;

/// How often a waiting runner's presence is written down. It counts for three times as long.
pub const PRESENCE_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// Leases end, retries fall due and other servers commit without a signal, so the queue is read
/// again after this long.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuedJob {
    pub run: RunId,
    pub subject: Subject,
    #[serde(rename = "demand")]
    pub requirements: Requirements,
    /// The job with the earliest rank goes first. See `Purpose::queue_delay`.
    pub rank: Timestamp,
    /// Each claim raises this number, which shuts out the runner of the attempt before.
    pub attempt: u32,
    /// The number of attempts that a fault of a machine has ended.
    pub faults: usize,
    /// What the last of those faults was.
    #[serde(default)]
    pub fault: Option<String>,
    /// It is part of a night, whose report must not wait long for a runner that is not there.
    #[serde(default)]
    pub nightly: bool,
    /// The runner that has claimed it.
    pub holder: Option<Capabilities>,
    /// When the last attempt began.
    #[serde(default)]
    pub claimed_at: Option<Timestamp>,
    /// The end of the lease or, if there is no holder, of the wait before a retry.
    pub until: Timestamp,
}

impl QueuedJob {
    /// The runner that has claimed it, unless its lease has run out.
    pub fn live_holder(&self, now: Timestamp) -> Option<&Capabilities> {
        if self.until < now {
            return None;
        }
        self.holder.as_ref()
    }
}

/// When a runner last asked for work.
#[derive(Serialize, Deserialize)]
pub struct Presence {
    #[serde(rename = "offer")]
    pub capabilities: Capabilities,
    pub at: Timestamp,
}

/// A request to a scheduler, such as Slurm, for a runner for one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The name that the scheduler knows it by.
    pub name: String,
    pub run: RunId,
    pub subject: Subject,
    /// The launcher's index among the `[[launcher]]` tables.
    pub launcher: usize,
    /// The job's attempt at the time of the launch.
    pub attempt: u32,
    pub at: Timestamp,
    /// When to ask the scheduler about it next.
    pub due: Timestamp,
}

pub fn jobs() -> Prefix<QueuedJob> {
    Prefix::new(QUEUE)
}

pub fn job(run: &RunId) -> Key<QueuedJob> {
    jobs().key(run)
}

pub fn runners() -> Prefix<Presence> {
    Prefix::new("runner/")
}

pub fn runner(name: &str) -> Key<Presence> {
    runners().key(Digest::of(&name))
}

pub fn launches() -> Prefix<Launch> {
    Prefix::new("launch/")
}

pub fn launch(run: &RunId) -> Key<Launch> {
    launches().key(run)
}

impl<S: Submits<QueuedJob>> Transaction<S> {
    /// Stores a run, and puts its job in the queue.
    pub fn enqueue(&mut self, run: &Run, repo: &RepoName) {
        let spec = &run.spec;
        let queued = QueuedJob {
            run: run.id.clone(),
            subject: spec.subject.clone(),
            requirements: Requirements {
                repo: repo.clone(),
                testbed: spec.testbed.clone(),
                trusted: spec.trusted,
                image: spec.recipe.has_image(),
                devices: spec.recipe.devices,
            },
            // The id carries the time, and ids of the same time are in the config's order.
            rank: run.id.made_at() + run.purpose().queue_delay(run.forced),
            attempt: 0,
            faults: 0,
            fault: None,
            nightly: run.purpose().is_part_of_night(),
            holder: None,
            claimed_at: None,
            until: self.clock().now(),
        };

        self.changes
            .put(runs::keys(&spec.subject, &run.id).spec(), run);
        self.changes.put(job(&run.id), &queued);
    }

    /// Takes a job off the queue. A runner that has it stops at its next call.
    pub fn cancel_job(&mut self, run: &RunId) {
        self.changes.delete(job(run));
    }
}

impl<S: Reads<QueuedJob>> State<S> {
    /// Returns the jobs of a pipeline's active runs.
    pub async fn jobs_of(&self, pipeline: &Pipeline) -> Result<Vec<QueuedJob>> {
        let mut jobs = Vec::new();
        for run in pipeline.active_runs() {
            jobs.extend(self.value(&job(run)).await?);
        }
        Ok(jobs)
    }

    /// The receiver is notified whenever this server changes the queue or deletes a subject.
    pub fn watch_queue(&self) -> watch::Receiver<u64> {
        self.database.signals().queue.subscribe()
    }
}

impl<S: Owns<QueuedJob>> State<S> {
    /// Moves the end of a job's lease, and returns false if the job has changed. It wakes nobody,
    /// since each runner's heartbeat would otherwise wake all other runners.
    pub async fn extend_lease(&self, job: &Stored<QueuedJob>, until: Timestamp) -> Result<bool> {
        let mut changes = self.database.begin();
        changes.unchanged(job).put(
            job.key.clone(),
            &QueuedJob {
                until,
                ..job.value.clone()
            },
        );
        changes.try_commit_quietly().await
    }
}

/// A read-only view of the queue and the runners. One reading of the queue serves every runner
/// that waits, and every page.
pub struct QueueReader {
    database: Database,
    launchers: Vec<Capabilities>,
    snapshot: tokio::sync::Mutex<Option<Snapshot>>,
}

struct Snapshot {
    /// The number of changes that the queue had had when it was read.
    changes: u64,
    at: Instant,
    jobs: Arc<Vec<Stored<QueuedJob>>>,
}

impl QueueReader {
    pub fn new(database: &Database, launchers: &[LauncherSettings]) -> Self {
        Self {
            database: database.clone(),
            launchers: launchers.iter().map(Capabilities::from).collect(),
            snapshot: tokio::sync::Mutex::default(),
        }
    }

    /// Returns the jobs in the order in which they are to run. Another server's changes may take
    /// [`POLL_INTERVAL`] to show.
    pub async fn jobs(&self) -> Result<Arc<Vec<Stored<QueuedJob>>>> {
        let clock = self.database.clock();
        let mut snapshot = self.snapshot.lock().await;
        let changes = *self.database.signals().queue.borrow();
        if let Some(snapshot) = &*snapshot
            && snapshot.changes == changes
            && clock.elapsed(snapshot.at) < POLL_INTERVAL
        {
            return Ok(snapshot.jobs.clone());
        }

        let mut queued = self.database.list(&jobs()).await?;
        queued.sort_by_key(|job| job.value.rank);

        let jobs = Arc::new(queued);
        *snapshot = Some(Snapshot {
            changes,
            at: clock.instant(),
            jobs: jobs.clone(),
        });
        Ok(jobs)
    }

    /// Returns the runners that are waiting or working. One that works may be listed twice.
    pub async fn runners(&self) -> Result<Vec<Capabilities>> {
        let seen = self.database.list(&runners()).await?;
        let jobs = self.jobs().await?;
        let now = self.database.clock().now();

        let waiting = seen
            .into_iter()
            .filter(|runner| now.duration_since(runner.value.at) < PRESENCE_INTERVAL * 3)
            .map(|runner| runner.value.capabilities);
        let working = jobs
            .iter()
            .filter_map(|job| job.value.live_holder(now).cloned());
        Ok(waiting.chain(working).collect())
    }

    /// Returns all that could take a job: the runners, and those that a launcher would start.
    pub async fn fleet(&self) -> Result<Fleet> {
        let mut all = self.runners().await?;
        all.extend(self.launchers.iter().cloned());
        Ok(Fleet(all))
    }
}

pub struct Fleet(Vec<Capabilities>);

impl Fleet {
    pub fn can_take(&self, job: &QueuedJob) -> bool {
        self.0.iter().any(|runner| runner.meets(&job.requirements))
    }
}
