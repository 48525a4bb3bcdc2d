//! Takes jobs, one at a time, and measures what it is told to. It knows neither the store nor the
//! App's key: all it has is a [`JobApi`].

mod checkout;
mod collect;
mod container;
mod devices;
mod execute;
mod files;
mod filter;
pub mod git;
mod host;
mod job;
mod log;
mod measure;
mod mirror;
mod prepare;
mod process;
mod remote;
pub mod supervisor;
mod tree;
mod workspace;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::config::runner::{Executor, RunnerSettings};
use crate::model::{RunId, text};
use crate::protocol::{Assignment, Capabilities, Job, JobApi, JobApiError};
pub use collect::read_file;
use devices::Devices;
pub use log::NOTE;
pub use remote::Remote;
use workspace::Workspace;
pub use workspace::{LockedFolder, lock_folder, lock_free_folder, private_folder};

const CLAIM_TIMEOUT: Duration = Duration::from_secs(25);
/// A runner that takes only one job waits this long for any job, or for the job that it was
/// launched for.
const ANY_JOB_TIMEOUT: Duration = Duration::from_secs(60);
const OWN_JOB_TIMEOUT: Duration = Duration::from_secs(6);

pub struct Runner {
    settings: RunnerSettings,
    api: Arc<dyn JobApi>,
    workspace: Workspace,
    devices: Devices,
    engine: Option<container::ContainerEngine>,
}

/// Says how many jobs a runner takes before it returns.
pub enum RunMode {
    Forever,
    /// The runner takes one job, which must be of the given run if there is one.
    Once(Option<RunId>),
}

impl Runner {
    /// Finds the machine's devices and container engine, and ends the jobs that an earlier runner
    /// in this folder left behind.
    pub async fn open(
        work_dir: LockedFolder,
        settings: RunnerSettings,
        api: Arc<dyn JobApi>,
    ) -> anyhow::Result<Self> {
        tree::kill_left_by(&work_dir.id);
        let (engine, devices) = tokio::try_join!(
            container::ContainerEngine::find(&settings, &work_dir.id),
            Devices::find(&settings)
        )?;

        Ok(Self {
            workspace: Workspace::open(work_dir, settings.keep_builds, engine.clone())?,
            settings,
            api,
            devices,
            engine,
        })
    }

    pub fn capabilities(&self) -> Capabilities {
        let settings = &self.settings;
        Capabilities {
            // The host's name is included because machines that were cloned from one disk have the
            // same folder id.
            runner: format!(
                "{}/{}",
                rustix::system::uname().nodename().to_string_lossy(),
                self.workspace.id()
            ),
            labels: settings.labels.clone(),
            forks: settings.forks,
            repos: settings.repos.clone(),
            processes: settings.executor != Some(Executor::Container),
            containers: self.engine.is_some(),
            image: settings.image.is_some(),
            devices: self.devices.max_per_job(),
            device: self.devices.gpus.first().map(|gpu| gpu.model.clone()),
            only: None,
            holding: Vec::new(),
            stood_down: None,
            announces: false,
        }
    }

    /// Describes the devices and the container engine that the runner has found.
    pub fn describe(&self) -> String {
        describe(&self.devices, self.engine.as_ref())
    }

    /// Claims and runs jobs, and deletes the builds that the server says are no longer needed. On
    /// `stop`, the job at hand is ended and handed back.
    pub async fn serve(&self, mode: RunMode, stop: &CancellationToken) -> anyhow::Result<()> {
        let only = match &mode {
            RunMode::Forever => None,
            RunMode::Once(only) => only.clone(),
        };
        let mut remaining = match &mode {
            RunMode::Forever => Duration::MAX,
            RunMode::Once(Some(_)) => OWN_JOB_TIMEOUT,
            RunMode::Once(None) => ANY_JOB_TIMEOUT,
        };

        // Subjects whose builds cannot be deleted are not reported again, so that they do not keep
        // the runner from working.
        let mut stuck = Vec::new();
        while !remaining.is_zero() {
            let holding = self
                .workspace
                .holding()
                .into_iter()
                .filter(|subject| !stuck.contains(subject))
                .collect();
            let capabilities = Capabilities {
                only: only.clone(),
                holding,
                ..self.capabilities()
            };

            let wait = remaining.min(CLAIM_TIMEOUT);
            let asked = Instant::now();
            let claim = retry_while_unavailable(|| self.api.claim(&capabilities, wait));
            match stop.run_until_cancelled(claim).await.transpose()? {
                None => break,
                Some(Assignment::Run(job)) => {
                    self.run(&job, stop).await;
                    if matches!(mode, RunMode::Once(_)) {
                        break;
                    }
                }
                Some(Assignment::Discard(subjects)) => {
                    if let Err(error) = self.workspace.discard(&subjects).await {
                        tracing::warn!("{error:#}");
                        stuck.extend(subjects);
                    }
                }
                // Time in which the server was away does not count.
                Some(Assignment::Nothing) => remaining -= wait.min(asked.elapsed()),
            }
        }

        Ok(())
    }

    pub async fn run(&self, job: &Job, stop: &CancellationToken) {
        let span = tracing::info_span!(
            "job",
            subject = %job.spec.subject,
            stage = job.spec.recipe.stage,
            attempt = job.claim.attempt,
        );
        job::run(self, job, stop).instrument(span).await;
    }
}

/// Describes what a runner with these settings would find on this machine.
pub async fn describe_machine(settings: &RunnerSettings) -> anyhow::Result<String> {
    let (engine, devices) = tokio::try_join!(
        container::ContainerEngine::find(settings, "survey"),
        Devices::find(settings)
    )?;
    Ok(describe(&devices, engine.as_ref()))
}

fn describe(devices: &Devices, engine: Option<&container::ContainerEngine>) -> String {
    let model = devices
        .gpus
        .first()
        .map(|gpu| format!(" ({})", gpu.model))
        .unwrap_or_default();
    format!(
        "the runner has {}{model} and {}",
        text::count(devices.gpus.len(), "GPU"),
        engine.map_or("no container engine", |engine| &engine.program)
    )
}

/// Repeats a call until the server answers, however long it is away.
async fn retry_while_unavailable<T, F: Future<Output = Result<T, JobApiError>>>(
    call: impl Fn() -> F,
) -> Result<T, JobApiError> {
    let mut failures = 0_u32;
    loop {
        match call().await {
            Err(JobApiError::Unavailable(error)) => {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::warn!("waiting for the server: {error:#}");
                }
                tokio::time::sleep(Duration::from_millis(250) * failures.min(4)).await;
            }
            answer => return answer,
        }
    }
}
