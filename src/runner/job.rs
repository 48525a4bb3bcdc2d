//! Runs one job from its claim to its end. It measures round by round, and sends heartbeats and
//! logs alongside.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::blame::{self, DiskFull};
use super::devices::{Devices, Gpu, HeldDevices, Monitor};
use super::log::Log;
use super::workspace::Build;
use super::{Runner, host, retry_while_unavailable};
use crate::model::{Environment, Measurement, Side, text};
use crate::protocol::{Capabilities, Claim, Job, JobApi, JobApiError, StepRequest};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const LOG_INTERVAL: Duration = Duration::from_millis(500);

/// The reason that a job stops before its end.
pub enum Halt {
    /// The job was revoked, or the runner is stopping.
    Cancelled,
    /// This machine cannot run the job, through no fault of the code that is being measured.
    Fault(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(error)
    }
}

impl From<JobApiError> for Halt {
    fn from(error: JobApiError) -> Self {
        match error {
            JobApiError::Revoked => Self::Cancelled,
            other => Self::Fault(other.into()),
        }
    }
}

/// The state of a job that is under way. The module `prepare` makes what it runs in, `measure` runs
/// its cases, and `execute` starts each command.
pub struct JobContext<'a> {
    pub runner: &'a Runner,
    pub job: &'a Job,
    pub log: &'a Log,
    pub cancel: &'a CancellationToken,
    /// The machine's devices, as they were found when the job began.
    pub devices: Devices,
    pub monitor: Monitor,
    /// The id of the image that its commands run in, if they run in containers.
    pub image: Option<String>,
    /// Each side's build. If a side could not be built, this holds the failed measurement that each
    /// of its cases gives.
    pub sides: BTreeMap<Side, Result<Build, Measurement>>,
    /// The devices that the job may use. Once it has held some, it keeps to those.
    pub candidates: Vec<Gpu>,
    pub held: Option<HeldDevices>,
    /// For each case that has been given a filter, this says whether the wanted rows came.
    pub filter_works: BTreeMap<usize, bool>,
    /// The sides on which a case has failed.
    pub failed_sides: BTreeSet<Side>,
}

/// Runs a job to its end. If the runner is stopping or cannot run the job, the job is handed back
/// to the server.
pub async fn run(runner: &Runner, job: &Job, stop: &CancellationToken) {
    let api = &*runner.api;
    let claim = &job.claim;
    let cancel = stop.child_token();
    let log = Arc::new(Log::new(host::secrets(&runner.settings)));
    tracing::info!(commit = job.spec.head.sha.short(), "started");

    // Each has a task of its own, so that neither waits while the job reads a large result.
    let heartbeats = send_heartbeats(runner.api.clone(), claim.clone(), cancel.clone());
    let logs = send_logs(runner.api.clone(), claim.clone(), log.clone());
    let background = [
        AbortOnDropHandle::new(tokio::spawn(heartbeats.in_current_span())),
        AbortOnDropHandle::new(tokio::spawn(logs.in_current_span())),
    ];

    let offered = runner.capabilities();
    let Some(devices) = cancel.run_until_cancelled(runner.check_health()).await else {
        return hand_back(api, claim, &log, None).await;
    };
    let capabilities = runner.capabilities();
    if let Some(reason) = unfit(&capabilities, job.spec.recipe.devices) {
        // A machine that has failed while its runner was waiting costs the job no attempt.
        let is_news = unfit(&offered, job.spec.recipe.devices).is_none();
        let is_counted = !is_news || capabilities.only.is_some();
        log.note(&format!("the runner cannot take the job: {reason}"));
        return hand_back(api, claim, &log, is_counted.then_some(&reason)).await;
    }

    let mut context = JobContext {
        runner,
        job,
        log: &log,
        cancel: &cancel,
        monitor: Monitor::new(&devices, log.clone()),
        devices,
        image: None,
        sides: BTreeMap::new(),
        candidates: Vec::new(),
        held: None,
        filter_works: BTreeMap::new(),
        failed_sides: BTreeSet::new(),
    };
    let ended = context.drive().await;
    context.release_devices().await;

    match &ended {
        Ok(()) => {}
        Err(Halt::Cancelled) if stop.is_cancelled() => hand_back(api, claim, &log, None).await,
        Err(Halt::Cancelled) => tracing::info!("cancelled"),
        Err(Halt::Fault(error)) => {
            tracing::warn!("handing the job back: {error:#}");
            log.note(&format!("the runner gave up: {error:#}"));
            hand_back(api, claim, &log, Some(&format!("{error:#}"))).await;
        }
    }
    drop(background);

    if let Err(error) = context.tidy_up(&ended).await {
        tracing::warn!("the work folder could not be tidied: {error:#}");
    }
    if matches!(ended, Err(Halt::Fault(_))) {
        stop.run_until_cancelled(runner.check_health()).await;
    }
}

/// Says why a runner cannot run a stage with this value of `devices`, if it cannot.
fn unfit(runner: &Capabilities, devices: Option<usize>) -> Option<String> {
    if let Some(stand_down) = &runner.stood_down
        && stand_down.rules_out(devices)
    {
        return Some(stand_down.reason.clone());
    }

    let needed = devices.filter(|needed| *needed > runner.devices)?;
    let needed = text::count(needed, "GPU");
    Some(format!(
        "the stage needs {needed}, and this machine has {}",
        runner.devices
    ))
}

/// Renews the job's lease until a heartbeat is refused, which cancels the job.
async fn send_heartbeats(api: Arc<dyn JobApi>, claim: Claim, cancel: CancellationToken) {
    while retry_while_unavailable(|| api.heartbeat(&claim))
        .await
        .is_ok()
    {}
    cancel.cancel();
}

async fn send_logs(api: Arc<dyn JobApi>, claim: Claim, log: Arc<Log>) {
    loop {
        tokio::time::sleep(LOG_INTERVAL).await;
        drop(log.flush(&*api, &claim).await);
    }
}

/// Returns an unfinished job to the server. If the server does not hear of it in time, the job's
/// lease runs out instead.
async fn hand_back(api: &dyn JobApi, claim: &Claim, log: &Log, fault: Option<&str>) {
    let release = async {
        drop(log.flush(api, claim).await);
        retry_while_unavailable(|| api.release(claim, fault)).await
    };
    drop(tokio::time::timeout(RELEASE_TIMEOUT, release).await);
}

impl JobContext<'_> {
    /// Asks the server for rounds of steps, and runs them, until it has no more.
    async fn drive(&mut self) -> Result<(), Halt> {
        let api = &*self.runner.api;
        let claim = &self.job.claim;
        let environment = &self.environment().await?;
        self.log
            .note(&format!("attempt {} on {environment}", claim.attempt));

        loop {
            self.call_server(|| self.log.flush(api, claim)).await?;
            let steps = self.call_server(|| api.next(claim, environment)).await?;
            if steps.is_empty() {
                return Ok(());
            }
            self.round(environment, steps).await?;
        }
    }

    /// Builds the sides that a round needs, runs its steps, and sends each measurement.
    async fn round(
        &mut self,
        environment: &Environment,
        requests: Vec<StepRequest>,
    ) -> Result<(), Halt> {
        let api = &*self.runner.api;
        let claim = &self.job.claim;

        // Both builds come first, so that no build falls between the two halves of a pair.
        for side in [Side::Head, Side::Base] {
            let is_needed = requests
                .iter()
                .any(|request| request.step.side == side || request.step.round > 0);
            if is_needed && !self.sides.contains_key(&side) {
                let prepared = self.prepare(side).await?;
                self.sides.insert(side, prepared);
            }
        }

        // While the server is away the round goes on, and its measurements wait here.
        let mut unsent = VecDeque::new();
        for request in &requests {
            let measurement = self.run_step(request).await?;
            if !measurement.is_clean() {
                self.failed_sides.insert(request.step.side);
            }

            unsent.push_back((request.step, measurement));
            while let Some((step, measurement)) = unsent.front() {
                let record = api.record(claim, environment, *step, measurement);
                match self.unless_cancelled(record).await? {
                    Err(JobApiError::Unavailable(_)) => break,
                    sent => sent?,
                }
                unsent.pop_front();
            }
        }

        if !unsent.is_empty() {
            self.release_devices().await;
        }
        for (step, measurement) in &unsent {
            self.call_server(|| api.record(claim, environment, *step, measurement))
                .await?;
        }

        Ok(())
    }

    /// Returns the builds that the job has ready.
    pub fn builds(&self) -> Vec<&Build> {
        self.sides.values().flatten().collect()
    }

    /// Deletes the builds that are too many, or all idle ones if the disk was full.
    async fn tidy_up(&self, ended: &Result<(), Halt>) -> anyhow::Result<()> {
        let workspace = &self.runner.workspace;
        match ended {
            // A command may delete files of its build. If it has worked, they are no loss.
            Ok(()) => {
                for (side, build) in &self.sides {
                    if let Ok(build) = build
                        && !self.failed_sides.contains(side)
                    {
                        workspace.keep(build)?;
                    }
                }
            }
            Err(Halt::Fault(error))
                if error.is::<DiskFull>() || blame::mentions_full_disk(&format!("{error:#}")) =>
            {
                workspace.make_room(u64::MAX, &self.builds()).await?;
            }
            Err(_) => {}
        }

        workspace.prune().await
    }

    async fn call_server<T, F: Future<Output = Result<T, JobApiError>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Halt> {
        Ok(self
            .unless_cancelled(retry_while_unavailable(call))
            .await??)
    }

    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        self.cancel
            .run_until_cancelled(work)
            .await
            .ok_or(Halt::Cancelled)
    }
}
