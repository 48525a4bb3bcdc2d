//! Who runs which job, under what lease, and what happens when a runner fails or goes silent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::completion::end_job;
use super::{JobState, Transaction};
use crate::config::settings::Settings;
use crate::error::Result;
use crate::model::text;
use crate::plan::{Ending, Run};
use crate::protocol::{Capabilities, Claim, Job, JobApiError};
use crate::state::inbox::Reason;
use crate::state::queue::{self, PRESENCE_INTERVAL, Presence, QueueReader, QueuedJob};
use crate::state::{Stored, runs};

/// How long a job waits after each fault of a machine. After one more fault it is given up.
const RETRY_WAITS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(30),
    Duration::from_secs(180),
];
/// The longest time that runners get to renew their leases after this server or its store was down.
const MAX_GRACE: Duration = Duration::from_secs(5);
const MAX_FAULT_CHARS: usize = 300;

pub struct Dispatcher {
    state: JobState,
    queue: Arc<QueueReader>,
    settings: Arc<Settings>,
    started: Instant,
}

impl Dispatcher {
    pub fn new(state: JobState, queue: Arc<QueueReader>, settings: Arc<Settings>) -> Self {
        Self {
            started: state.clock().instant(),
            state,
            queue,
            settings,
        }
    }

    /// Notes that a runner is there, so that a job that it could take does not say otherwise.
    pub async fn register_runner(&self, runner: &Capabilities) -> Result<()> {
        let key = queue::runner(&runner.runner);
        let presence = Presence {
            capabilities: without_checkouts(runner),
            at: self.state.clock().now(),
        };

        if let Some(known) = self.state.value(&key).await?
            && known.capabilities == presence.capabilities
            && presence.at.duration_since(known.at) < PRESENCE_INTERVAL
        {
            return Ok(());
        }
        self.state.put(key, &presence).await
    }

    /// Ends the jobs that have waited too long while no runner that could take them was there.
    pub async fn give_up_stranded(&self) -> Result<()> {
        let clock = self.state.clock();
        let now = clock.now();
        let fleet = self.queue.fleet().await?;

        for stored in self.state.list(&queue::jobs()).await? {
            let job = &stored.value;
            let mut timeout = self.settings.queue_timeout;
            if job.nightly {
                timeout = timeout.min(self.settings.nightly_wait);
            }

            // Runners have had no chance to come while this server was down.
            let has_listened = clock.elapsed(self.started) > timeout.min(self.settings.lease);
            if !has_listened || now <= job.until + timeout || fleet.can_take(job) {
                continue;
            }

            let waited = text::duration(timeout.as_secs_f64());
            let why = format!("no runner that could take it came within {waited}");
            let mut tx = self.state.begin();
            end_job(tx.unchanged(&stored), job, &Ending::lost(why));
            tx.try_commit().await?;
        }
        Ok(())
    }

    /// Whether a lease that has run out counts against its runner. No lease could be renewed while
    /// this server or its store was down, so the runners first get a moment to do that.
    pub(super) fn enforces_leases(&self) -> bool {
        let up_since = self
            .state
            .failed_at()
            .map_or(self.started, |failed| failed.max(self.started));
        self.state.clock().elapsed(up_since) > (self.settings.lease / 2).min(MAX_GRACE)
    }

    /// Leases the most urgent job that the runner can take, if there is one.
    pub(super) async fn take(&self, runner: &Capabilities) -> Result<Option<Job>> {
        let now = self.state.clock().now();
        let enforces_leases = self.enforces_leases();

        for stored in self.queue.jobs().await?.iter() {
            if may_take(runner, &stored.value, now, enforces_leases)
                && let Some(job) = self.lease_to(runner, stored).await?
            {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    /// Returns `None` if another runner was quicker, or if the job has had too many faults. Taking
    /// a job over from a silent runner counts as one.
    async fn lease_to(
        &self,
        runner: &Capabilities,
        stored: &Stored<QueuedJob>,
    ) -> Result<Option<Job>> {
        let old = &stored.value;
        let faults = old.faults + usize::from(old.holder.is_some());

        let mut tx = self.state.begin();
        if faults > RETRY_WAITS.len() {
            let why = format!("its runner went silent {faults} times");
            end_job(tx.unchanged(stored), old, &Ending::lost(why));
            tx.try_commit().await?;
            return Ok(None);
        }

        let claim = Claim {
            run: old.run.clone(),
            attempt: old.attempt + 1,
        };
        let leased = QueuedJob {
            attempt: claim.attempt,
            faults,
            holder: Some(without_checkouts(runner)),
            claimed_at: Some(self.state.clock().now()),
            until: self.state.clock().now() + self.settings.lease,
            ..old.clone()
        };
        tx.update(stored, leased);
        // The stage's status may still say that it waits for a runner.
        tx.request(&old.subject, Reason::Progress);
        if !tx.try_commit().await? {
            return Ok(None);
        }

        let run = self.run_of(old).await.ok();
        Ok(run.map(|run| Job {
            claim,
            spec: run.spec,
        }))
    }

    /// Returns the queued job, if the claim on it still holds.
    pub(super) async fn held(&self, claim: &Claim) -> Result<Stored<QueuedJob>, JobApiError> {
        let job = self.state.get(&queue::job(&claim.run)).await?;
        job.filter(|job| job.value.attempt == claim.attempt && job.value.holder.is_some())
            .ok_or(JobApiError::Revoked)
    }

    /// Returns what is to be run, if the claim still holds.
    pub(super) async fn claimed_run(&self, claim: &Claim) -> Result<Run, JobApiError> {
        self.run_of(&self.held(claim).await?.value).await
    }

    async fn run_of(&self, job: &QueuedJob) -> Result<Run, JobApiError> {
        let key = runs::keys(&job.subject, &job.run).spec();
        self.state.value(&key).await?.ok_or(JobApiError::Revoked)
    }

    /// Commits what `write` adds, as long as the claim holds. A heartbeat in between changes the
    /// job's record, and then `write` is called again.
    pub(super) async fn commit_for(
        &self,
        claim: &Claim,
        write: impl Fn(&mut Transaction, &QueuedJob),
    ) -> Result<(), JobApiError> {
        loop {
            let job = self.held(claim).await?;
            let mut tx = self.state.begin();
            write(tx.unchanged(&job), &job.value);
            if tx.try_commit().await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn renew(&self, claim: &Claim) -> Result<(), JobApiError> {
        loop {
            let job = self.held(claim).await?;
            let until = self.state.clock().now() + self.settings.lease;
            if self.state.extend_lease(&job, until).await? {
                return Ok(());
            }
        }
    }
}

/// Puts a job back in the queue or, after too many faults, gives it up. Without a fault the
/// attempt does not count.
pub(super) fn hand_back(tx: &mut Transaction, job: &QueuedJob, fault: Option<&str>) {
    let mut waiting = QueuedJob {
        holder: None,
        fault: None,
        until: tx.clock().now(),
        ..job.clone()
    };

    if let Some(fault) = fault {
        let fault = text::shorten(fault, MAX_FAULT_CHARS).into_owned();
        let Some(wait) = RETRY_WAITS.get(job.faults) else {
            return end_job(tx, job, &Ending::lost(fault));
        };
        waiting.faults += 1;
        waiting.fault = Some(fault);
        waiting.until += *wait;
    }

    tx.put(queue::job(&job.run), &waiting);
    tx.request(&job.subject, Reason::Progress);
}

fn may_take(runner: &Capabilities, job: &QueuedJob, now: Timestamp, enforces_leases: bool) -> bool {
    if runner.only.as_ref().is_some_and(|only| *only != job.run) || !runner.meets(&job.requirements)
    {
        return false;
    }
    match &job.holder {
        // A runner that asks for work has none, whatever the record says.
        Some(holder) => holder.runner == runner.runner || (enforces_leases && job.until < now),
        // A runner that was launched for this very job need not wait out the pause after a fault.
        None => job.until <= now || runner.only.is_some(),
    }
}

/// A runner's list of checkouts changes often and says nothing of what it can take.
fn without_checkouts(runner: &Capabilities) -> Capabilities {
    Capabilities {
        holding: Vec::new(),
        ..runner.clone()
    }
}
