//! Takes jobs, one at a time, and measures what it is told to. It knows neither the store nor the
//! App's key: all it has is a [`Link`].

mod collect;
pub mod git;
mod host;
mod job;
mod log;
mod process;
mod tree;
mod workspace;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::config::settings::RunnerSettings;
use crate::protocol::{Assignment, Job, Link, LinkError, Offer};
pub use collect::read_file;
pub use log::NOTE;
use workspace::Workspace;
pub use workspace::occupy;

const CLAIM_WAIT: Duration = Duration::from_secs(25);

pub struct Runner {
    settings: RunnerSettings,
    link: Arc<dyn Link>,
    workspace: Workspace,
}

impl Runner {
    /// Ends the jobs that an earlier runner in this folder left behind.
    pub fn open(work_dir: &Path, settings: RunnerSettings, link: Arc<dyn Link>) -> anyhow::Result<Self> {
        let workspace = Workspace::open(work_dir, settings.keep_builds)?;
        tree::kill_left_by(workspace.id());
        Ok(Self { settings, link, workspace })
    }

    pub fn offer(&self) -> Offer {
        Offer {
            runner: self.workspace.id().to_owned(),
            labels: self.settings.labels.clone(),
            forks: self.settings.forks,
            holding: self.workspace.holding(),
        }
    }

    /// On `stop`, the job at hand is ended and handed back.
    pub async fn serve(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        loop {
            let offer = self.offer();
            match stop.run_until_cancelled(patiently(|| self.link.claim(&offer, CLAIM_WAIT))).await.transpose()? {
                None => return Ok(()),
                Some(Assignment::Run(job)) => self.run(&job, stop).await,
                Some(Assignment::Discard(subjects)) => {
                    if let Err(error) = self.workspace.discard(&subjects).await {
                        tracing::warn!("{error:#}");
                        tokio::time::sleep(Duration::from_secs(5)).await;
                    }
                }
                Some(Assignment::Nothing) => {}
            }
        }
    }

    pub async fn run(&self, job: &Job, stop: &CancellationToken) {
        let span = tracing::info_span!("job", subject = %job.spec.subject, stage = job.spec.recipe.stage, attempt = job.claim.attempt);
        job::run(self, job, stop).instrument(span).await;
    }
}

/// Calls until the other side answers, however long it is away.
async fn patiently<T, F: Future<Output = Result<T, LinkError>>>(call: impl Fn() -> F) -> Result<T, LinkError> {
    let mut failures = 0_u32;
    loop {
        match call().await {
            Err(LinkError::Unavailable(error)) => {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::warn!("waiting for the server: {error:#}");
                }
                tokio::time::sleep(Duration::from_millis(250) * failures.min(8)).await;
            }
            answer => return answer,
        }
    }
}
