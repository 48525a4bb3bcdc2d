//! The queue: who runs which job, under what lease, and what happens when a runner goes silent.
//!
//! A job is its ticket. Whatever a runner writes is committed only if the ticket still names its
//! attempt, so deleting the ticket cancels the job, and nothing late can come after.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::inbox::{Reason, WorkItem};
use super::{Engine, keys};

use crate::model::{Environment, Measurement, RepoName, RunId, Subject, text};
use crate::plan::{Ending, Pipeline, Run};
use crate::protocol::{
    Assignment, Capabilities, Claim, Job, JobApi, JobApiError, MAX_LOG_BYTES, Requirements, Source,
    Step,
};
use crate::report::status::{self, Delays};
use crate::store::{Batch, Stored};

/// How long a job waits after each fault of a machine. After the last one it is given up.
const RETRIES: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(30),
    Duration::from_secs(180),
];
/// Leases end, and retries fall due, without anybody's saying so.
const POLL: Duration = Duration::from_secs(1);
/// How often a waiting runner's presence is written down. It counts for three times as long.
const PRESENCE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuedJob {
    pub run: RunId,
    pub subject: Subject,
    #[serde(rename = "demand")]
    pub requirements: Requirements,
    /// The earliest goes first. Less urgent work has a later one, so it waits but never starves.
    pub rank: Timestamp,
    /// Raised by each claim.
    pub attempt: u32,
    faults: usize,
    /// What the last of them was.
    #[serde(default)]
    fault: Option<String>,
    /// It is a night's, whose report must not wait for a runner that is not there.
    #[serde(default)]
    pub nightly: bool,
    /// The runner that has it.
    pub holder: Option<Capabilities>,
    /// The end of the lease or, with no holder, of the wait for a retry.
    pub until: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Presence {
    #[serde(rename = "offer")]
    capabilities: Capabilities,
    at: Timestamp,
}

type QueuedJobs = Arc<Vec<Stored<QueuedJob>>>;

/// One reading of the queue serves every runner that waits.
#[derive(Default)]
pub struct Snapshot(tokio::sync::Mutex<Option<(u64, Instant, QueuedJobs)>>);

impl QueuedJob {
    pub fn live_holder(&self, now: Timestamp) -> Option<&Capabilities> {
        self.holder.as_ref().filter(|_| self.until >= now)
    }
}

impl Engine {
    pub(super) fn enqueue(&self, run: &Run, repo: &RepoName, batch: &mut Batch) {
        let now = Timestamp::now();
        let spec = &run.spec;

        let ticket = QueuedJob {
            run: run.id.clone(),
            subject: spec.subject.clone(),
            requirements: Requirements {
                repo: repo.clone(),
                testbed: spec.testbed.clone(),
                trusted: spec.trusted,
                image: spec.recipe.has_image(),
                devices: spec.recipe.devices,
            },
            // The id carries the time, and its order is the config's.
            rank: run.id.made_at() + run.purpose().queue_delay(run.forced),
            attempt: 0,
            faults: 0,
            fault: None,
            nightly: run.purpose().is_part_of_night(),
            holder: None,
            until: now,
        };
        batch
            .put(keys::run(&spec.subject, &run.id).spec(), run)
            .put(keys::ticket(&run.id), &ticket);
    }

    pub(super) async fn tickets(&self) -> anyhow::Result<QueuedJobs> {
        let mut snapshot = self.queue.0.lock().await;
        let changes = *self.queue_changed.borrow();
        if let Some((_, _, tickets)) = snapshot
            .as_ref()
            .filter(|(seen, at, _)| *seen == changes && at.elapsed() < POLL)
        {
            return Ok(tickets.clone());
        }

        let mut tickets = self.store.list::<QueuedJob>(keys::QUEUE).await?;
        tickets.sort_by_key(|ticket| ticket.value.rank);
        Ok(snapshot
            .insert((changes, Instant::now(), Arc::new(tickets)))
            .2
            .clone())
    }

    async fn tickets_of(&self, pipeline: &Pipeline) -> anyhow::Result<Vec<QueuedJob>> {
        let mut tickets = Vec::new();
        for run in pipeline.active_runs() {
            tickets.extend(self.store.value::<QueuedJob>(&keys::ticket(run)).await?);
        }
        Ok(tickets)
    }

    pub(super) async fn begun(&self, pipeline: &Pipeline) -> anyhow::Result<BTreeSet<RunId>> {
        Ok(self
            .tickets_of(pipeline)
            .await?
            .into_iter()
            .filter(|ticket| ticket.holder.is_some())
            .map(|ticket| ticket.run)
            .collect())
    }

    /// The runners that are waiting or working. One that works may be there twice.
    pub(super) async fn runners(&self) -> anyhow::Result<Vec<Capabilities>> {
        let present = self
            .store
            .list::<Presence>(keys::RUNNERS)
            .await?
            .into_iter()
            .map(|stored| stored.value);
        let now = Timestamp::now();
        let mut all_capabilities: Vec<Capabilities> = present
            .filter(|runner| now.duration_since(runner.at) < PRESENCE * 3)
            .map(|runner| runner.capabilities)
            .collect();

        all_capabilities.extend(
            self.tickets()
                .await?
                .iter()
                .filter_map(|ticket| ticket.value.live_holder(now).cloned()),
        );
        Ok(all_capabilities)
    }

    /// What the runners can take, and the launchers.
    pub(super) async fn all_capabilities(&self) -> anyhow::Result<Vec<Capabilities>> {
        Ok(self
            .runners()
            .await?
            .into_iter()
            .chain(
                self.settings
                    .launchers
                    .iter()
                    .map(super::launching::capabilities),
            )
            .collect())
    }

    /// Names the jobs that no known runner can take, and those that wait after a fault.
    pub(super) async fn delays(&self, pipeline: &Pipeline) -> anyhow::Result<Delays> {
        let now = Timestamp::now();
        let mut waiting = self.tickets_of(pipeline).await?;
        waiting.retain(|ticket| ticket.live_holder(now).is_none());
        if waiting.is_empty() {
            return Ok(Delays::new());
        }

        let all_capabilities = self.all_capabilities().await?;
        let delay = |ticket: QueuedJob| {
            let takers = all_capabilities
                .iter()
                .any(|capabilities| capabilities.meets(&ticket.requirements));
            Some((
                ticket.run,
                if takers {
                    status::retrying(&ticket.fault?)
                } else {
                    status::stranded(&ticket.requirements)
                },
            ))
        };

        Ok(waiting.into_iter().filter_map(delay).collect())
    }

    /// The ticket, if the claim on it still holds.
    pub(super) async fn held(&self, claim: &Claim) -> Result<Stored<QueuedJob>, JobApiError> {
        let ticket = self
            .store
            .get::<QueuedJob>(&keys::ticket(&claim.run))
            .await?;
        ticket
            .filter(|ticket| ticket.value.attempt == claim.attempt && ticket.value.holder.is_some())
            .ok_or(JobApiError::Revoked)
    }

    /// Commits what `write` adds, as long as the claim holds. A heartbeat in between does no harm.
    pub(super) async fn commit_for(
        &self,
        claim: &Claim,
        write: impl Fn(&QueuedJob, &mut Batch),
    ) -> Result<(), JobApiError> {
        loop {
            let ticket = self.held(claim).await?;
            let mut batch = Batch::default();
            write(&ticket.value, batch.unchanged(&ticket));
            if self.store.try_commit(batch).await? {
                return Ok(());
            }
        }
    }

    /// Ending a run and asking for it to be published are one commit.
    pub(super) fn end(ticket: &QueuedJob, ending: &Ending, batch: &mut Batch) {
        batch
            .delete(keys::ticket(&ticket.run))
            .put(keys::run(&ticket.subject, &ticket.run).ending(), ending);
        WorkItem::new(&ticket.subject, None, Reason::Progress).add_to(batch);
    }

    /// Puts a job back in the queue or, after too many faults, gives it up.
    pub(super) fn hand_back(ticket: &QueuedJob, fault: Option<&str>, batch: &mut Batch) {
        let fault = fault.map(|fault| text::shorten(fault, 300).into_owned());
        let wait = match (&fault, RETRIES.get(ticket.faults)) {
            (Some(fault), None) => return Self::end(ticket, &Ending::lost(fault.clone()), batch),
            (Some(_), Some(wait)) => *wait,
            (None, _) => Duration::ZERO,
        };
        let faults = ticket.faults + usize::from(fault.is_some());
        batch.put(
            keys::ticket(&ticket.run),
            &QueuedJob {
                holder: None,
                faults,
                fault,
                until: Timestamp::now() + wait,
                ..ticket.clone()
            },
        );

        WorkItem::new(&ticket.subject, None, Reason::Progress).add_to(batch);
    }

    pub(super) fn announce_progress(&self) {
        self.touch_queue();
        self.hinted.notify_one();
    }

    pub(super) async fn run_of(&self, ticket: &QueuedJob) -> Result<Run, JobApiError> {
        self.store
            .value(&keys::run(&ticket.subject, &ticket.run).spec())
            .await?
            .ok_or(JobApiError::Revoked)
    }

    async fn take(&self, capabilities: &Capabilities) -> anyhow::Result<Option<Job>> {
        let now = Timestamp::now();
        let settled = self.leases_count();
        let is_free = |ticket: &QueuedJob| match &ticket.holder {
            // A runner that asks for work has none, whatever the ticket says.
            Some(holder) => holder.runner == capabilities.runner || (settled && ticket.until < now),
            None => ticket.until <= now || capabilities.only.is_some(),
        };

        for stored in self.tickets().await?.iter().filter(|stored| {
            capabilities
                .only
                .as_ref()
                .is_none_or(|only| *only == stored.value.run)
                && capabilities.meets(&stored.value.requirements)
                && is_free(&stored.value)
        }) {
            let faults = stored.value.faults + usize::from(stored.value.holder.is_some());
            let holder = Some(Capabilities {
                holding: Vec::new(),
                ..capabilities.clone()
            });
            let ticket = QueuedJob {
                attempt: stored.value.attempt + 1,
                faults,
                holder,
                until: now + self.settings.lease,
                ..stored.value.clone()
            };

            let mut batch = Batch::default();
            batch.unchanged(stored).put(&stored.key, &ticket);

            // Its status may say that it waits for a runner.
            WorkItem::new(&ticket.subject, None, Reason::Progress).add_to(&mut batch);
            if faults > RETRIES.len() {
                Self::end(
                    &ticket,
                    &Ending::lost(format!("its runner went silent {faults} times")),
                    &mut batch,
                );
            }

            if !self.store.try_commit(batch).await? {
                continue;
            }

            self.announce_progress();
            if faults <= RETRIES.len()
                && let Ok(run) = self.run_of(&ticket).await
            {
                return Ok(Some(Job {
                    claim: Claim {
                        run: ticket.run,
                        attempt: ticket.attempt,
                    },
                    spec: run.spec,
                }));
            }
        }

        Ok(None)
    }

    /// Notes that a runner is there, so that a job that it could take does not say otherwise.
    pub async fn register_runner(&self, capabilities: &Capabilities) -> anyhow::Result<()> {
        let key = keys::runner(&capabilities.runner);
        let now = Timestamp::now();
        let capabilities = Capabilities {
            holding: Vec::new(),
            ..capabilities.clone()
        };
        let known = self.store.value::<Presence>(&key).await?;
        if known.is_some_and(|known| {
            known.capabilities == capabilities && now.duration_since(known.at) < PRESENCE
        }) {
            return Ok(());
        }

        self.store
            .put(
                key,
                &Presence {
                    capabilities,
                    at: now,
                },
            )
            .await
    }

    /// Runners could renew no lease while this server or its store was down. They get a moment.
    pub(super) fn leases_count(&self) -> bool {
        let since = self
            .store
            .failed_at()
            .map_or(self.started, |failed| failed.max(self.started));
        since.elapsed() > (self.settings.lease / 2).min(Duration::from_secs(5))
    }

    async fn closed(&self, subjects: &[Subject]) -> anyhow::Result<Vec<Subject>> {
        let mut closed = Vec::new();
        for subject in subjects {
            if !self.store.contains(&keys::dossier(subject)).await? {
                closed.push(subject.clone());
            }
        }
        Ok(closed)
    }
}

#[async_trait]
impl JobApi for Engine {
    async fn claim(
        &self,
        capabilities: &Capabilities,
        wait: Duration,
    ) -> Result<Assignment, JobApiError> {
        let deadline = Instant::now() + wait;
        let mut changes = self.queue_changed.subscribe();
        let mut changed = true;
        self.register_runner(capabilities).await?;

        loop {
            if changed
                && let closed @ [_, ..] = self.closed(&capabilities.holding).await?.as_slice()
            {
                return Ok(Assignment::Discard(closed.to_vec()));
            }
            if let Some(job) = self.take(capabilities).await? {
                return Ok(Assignment::Run(Box::new(job)));
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(Assignment::Nothing);
            };
            // Another server's changes make no sound here.
            changed = tokio::time::timeout(left.min(POLL), changes.changed())
                .await
                .is_ok()
                || (self.store.is_shared() && left.as_secs() % 5 == 0);
        }
    }

    async fn heartbeat(&self, claim: &Claim) -> Result<(), JobApiError> {
        let lease = self.settings.lease;
        let mut changes = self.queue_changed.subscribe();
        let again = Instant::now() + (lease / 4).min(Duration::from_secs(15));
        let renew = |ticket: &QueuedJob, batch: &mut Batch| {
            batch.put(
                keys::ticket(&ticket.run),
                &QueuedJob {
                    until: Timestamp::now() + lease,
                    ..ticket.clone()
                },
            );
        };

        self.commit_for(claim, renew).await?;
        while let Some(left) = again.checked_duration_since(Instant::now()) {
            drop(tokio::time::timeout(left.min(POLL), changes.changed()).await);
            self.held(claim).await?;
        }

        Ok(())
    }

    async fn source(&self, claim: &Claim, renew: bool) -> Result<Source, JobApiError> {
        self.source_for(
            &self.run_of(&self.held(claim).await?.value).await?.spec,
            renew,
        )
        .await
    }

    async fn log(&self, claim: &Claim, offset: u64, text: &str) -> Result<(), JobApiError> {
        // The runner stops at the limit by itself, and then says so.
        if offset.saturating_add(text.len() as u64) > MAX_LOG_BYTES + 1024 {
            return Ok(());
        }

        let append = |ticket: &QueuedJob, batch: &mut Batch| {
            batch.put(
                keys::run(&ticket.subject, &ticket.run).log_chunk(claim.attempt, offset),
                &text,
            );
        };
        self.commit_for(claim, append).await
    }

    async fn record(
        &self,
        claim: &Claim,
        environment: &Environment,
        step: Step,
        measurement: &Measurement,
    ) -> Result<(), JobApiError> {
        self.record_step(claim, environment, step, measurement)
            .await
    }

    async fn next(
        &self,
        claim: &Claim,
        environment: &Environment,
    ) -> Result<Vec<Step>, JobApiError> {
        self.next_steps(claim, environment).await
    }

    async fn release(&self, claim: &Claim, fault: Option<&str>) -> Result<(), JobApiError> {
        self.commit_for(claim, |ticket, batch| Self::hand_back(ticket, fault, batch))
            .await?;
        self.announce_progress();
        Ok(())
    }
}
