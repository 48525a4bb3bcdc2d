//! Runs one job from its claim to its end. It measures round by round, and sends heartbeats and
//! logs alongside.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::devices::{Gpu, HeldDevices};
use super::log::Log;
use super::workspace::Build;
use super::{Runner, host, retry_while_unavailable};
use crate::model::{Environment, Measurement, Side};
use crate::protocol::{Claim, Job, JobApi, JobApiError, StepRequest};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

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
}

/// Runs a job to its end. If the runner is stopping or cannot run the job, the job is handed back
/// to the server. A heartbeat that is refused cancels the job.
pub async fn run(runner: &Runner, job: &Job, stop: &CancellationToken) {
    let api = &*runner.api;
    let claim = &job.claim;
    let cancel = &stop.child_token();
    let log = &Log::new(host::secrets(&runner.settings));
    tracing::info!(commit = job.spec.head.sha.short(), "started");

    let heartbeats = async {
        while retry_while_unavailable(|| api.heartbeat(claim))
            .await
            .is_ok()
        {}
        cancel.cancel();
        std::future::pending().await
    };

    let logs = async {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            drop(log.flush(api, claim).await);
        }
    };

    let mut context = JobContext {
        runner,
        job,
        log,
        cancel,
        image: None,
        sides: BTreeMap::new(),
        candidates: Vec::new(),
        held: None,
        filter_works: BTreeMap::new(),
    };
    let whole = async {
        let ended = context.drive().await;
        context.release_devices().await;
        ended
    };
    let ended = tokio::select! {
        ended = whole => ended,
        never = heartbeats => never,
        never = logs => never,
    };

    match ended {
        Ok(()) => {}
        Err(Halt::Cancelled) if stop.is_cancelled() => hand_back(api, claim, log, None).await,
        Err(Halt::Cancelled) => tracing::info!("cancelled"),
        Err(Halt::Fault(error)) => {
            tracing::warn!("handing the job back: {error:#}");
            log.note(&format!("the runner gave up: {error:#}"));
            hand_back(api, claim, log, Some(&format!("{error:#}"))).await;
        }
    }

    if let Err(error) = runner.workspace.prune().await {
        tracing::warn!("old builds stay for now: {error:#}");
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
            unsent.push_back((request.step, self.run_step(request).await?));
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
