//! Prepares what a job's cases run in: its environment, and each side's checkout and build.

use std::time::Duration;

use anyhow::{Context, anyhow};

use super::checkout::{self, CheckoutError};
use super::devices::Gpu;
use super::execute::Invocation;
use super::job::{Halt, JobContext};
use super::process::Exit;
use super::retry::retry_unless_permanent;
use super::workspace::Build;
use super::{blame, host, mirror};
use crate::model::{Environment, Failure, Measurement, Params, Side};

/// The pauses between tries to check out a commit.
const CHECKOUT_RETRY_DELAYS: [Duration; 2] =
    [Duration::from_millis(500), Duration::from_millis(1500)];
const MAX_BASE_ATTEMPTS: u32 = 3;

impl JobContext<'_> {
    /// Finds the job's image and the devices that it may use, and describes the environment that
    /// they make. If the image fails to build, that failure becomes the result of both sides.
    pub async fn environment(&mut self) -> Result<Environment, Halt> {
        let runner = self.runner;
        let spec = &self.job.spec;
        let mut image_name = None;
        if let Some(engine) = &runner.engine
            && runner
                .capabilities()
                .uses_container(spec.recipe.has_image(), spec.trusted)
        {
            match self.find_image(engine).await? {
                Ok(image) => {
                    self.image = Some(image.id);
                    image_name = Some(image.name);
                }
                Err(failed) => self
                    .sides
                    .extend([Side::Head, Side::Base].map(|side| (side, Err(failed.clone())))),
            }
        } else if spec.recipe.has_image() {
            return Err(anyhow::anyhow!(
                "the stage has an image, and neither docker nor podman works here"
            )
            .into());
        }

        self.candidates = self.devices.candidates(self.device_count());
        let gpu = self.candidates.first();
        let device = gpu.map_or_else(host::processor, |gpu| match self.device_count() {
            1 => gpu.model.clone(),
            count => format!("{count} x {}", gpu.model),
        });

        Ok(Environment {
            device,
            driver: gpu.and_then(|gpu| gpu.driver.clone()),
            image: image_name,
            label: runner.settings.environment.clone(),
            ..Environment::default()
        })
    }

    pub fn device_count(&self) -> usize {
        self.job
            .spec
            .recipe
            .devices
            .unwrap_or(1)
            .min(self.devices.max_per_job())
    }

    /// Returns the devices that a build sees. A stage without devices may share its build with one
    /// that has them, so its build sees one too.
    fn build_devices(&self) -> Vec<Gpu> {
        let count = self.device_count().max(1);
        let mut gpus = self.devices.candidates(count);
        gpus.truncate(count);
        gpus
    }

    /// Checks out and builds one side, unless that build exists already. The inner error is the
    /// measurement to report for a side that cannot be built.
    pub async fn prepare(&mut self, side: Side) -> Result<Result<Build, Measurement>, Halt> {
        let spec = &self.job.spec;
        let workspace = &self.runner.workspace;
        let gpus = self.build_devices();
        let model = gpus.first().map(|gpu| gpu.model.as_str());
        let build = workspace
            .build(spec, side, self.image.as_deref(), model)
            .context("the server asked for a base that the job lacks")?;
        if let Some(failed) = workspace.failure_of(&build) {
            return Ok(Err(failed));
        }
        if workspace.reuse(&build)? {
            return Ok(Ok(build));
        }

        self.release_devices().await;
        workspace.make_room_for(spec, &self.builds()).await?;
        let made = self.check_out_and_build(side, &build).await;
        match &made {
            Ok(None) => workspace.keep(&build)?,
            _ => workspace.remove(&build).await?,
        }

        if let Some(failed) = made? {
            workspace.record_failure(&build, &failed);
            return Ok(Err(failed));
        }

        Ok(Ok(build))
    }

    /// Returns `None` if the side is ready, and a failed measurement if what went wrong is a result
    /// to report. A fault of this machine is an error.
    async fn check_out_and_build(
        &self,
        side: Side,
        build: &Build,
    ) -> Result<Option<Measurement>, Halt> {
        let spec = &self.job.spec;
        let _machine = self
            .unless_cancelled(self.runner.locks.share_machine())
            .await??;
        self.log.note(&format!(
            "{}: checking out {}",
            side.as_str(),
            build.commit.short()
        ));

        match self.unless_cancelled(self.check_out(build)).await? {
            Ok(()) => {}
            Err(error) if side == Side::Base && self.is_gone_for_good(&error) => {
                self.log.note(&format!("{error:#}"));
                return Ok(Some(Measurement::failed(
                    Failure::Checkout(format!("{error:#}")),
                    String::new(),
                )));
            }
            Err(error) => {
                return Err(anyhow!("the commit could not be checked out: {error}").into());
            }
        }

        let Some(text) = &spec.recipe.build else {
            return Ok(None);
        };

        self.log.note(&format!("{}: building", side.as_str()));
        let out = self.runner.workspace.scratch()?;
        let invocation = Invocation {
            text,
            side,
            build,
            case: &Params::new(),
            out: out.path(),
            filter: None,
            gpus: &self.build_devices(),
            timeout: spec.limits.build_timeout.0,
            keep_output: false,
        };

        let exit = self.execute(&invocation).await?.ok_or(Halt::Cancelled)?;
        let failed = self.judge_build(side, exit)?;

        // A build that finds no GPU may fail, or may be made for the processor alone.
        let read = self.monitor.read(invocation.gpus).await;
        read.map_err(anyhow::Error::from)?;
        Ok(failed)
    }

    /// Returns the measurement to report for a build that has failed, unless the machine is to
    /// blame.
    pub fn judge_build(&self, side: Side, exit: Exit) -> Result<Option<Measurement>, Halt> {
        let is_disk_full = self.runner.workspace.is_disk_full();
        let blames_disk = exit.failure.is_some() && exit.mentions_full_disk;
        if is_disk_full || blames_disk {
            return Err(Halt::DiskFull);
        }

        let Some(failure) = exit.failure else {
            return Ok(None);
        };
        let failed = Measurement::failed(Failure::Build(Box::new(failure)), exit.tail);
        // The other jobs of a parallel build go on printing after one has been killed.
        let was_killed = exit.mentions_kill || blame::was_killed(&failed);
        if was_killed && blame::is_kill_a_fault(side, self.job.claim.attempt, false) {
            let side = side.as_str();
            return Err(
                anyhow!("the build of the {side} was killed, perhaps for lack of memory").into(),
            );
        }
        Ok(Some(failed))
    }

    /// Returns whether a base that could not be checked out is no baseline. That is so if the
    /// server says that it lacks a commit, or if something that the commit refers to stays away
    /// through several attempts. Any other failure is the network's or the machine's.
    fn is_gone_for_good(&self, error: &CheckoutError) -> bool {
        let words = error.to_string();
        let is_machines = blame::mentions_outage(&words) || blame::mentions_full_disk(&words);
        let has_waited = self.job.claim.attempt > MAX_BASE_ATTEMPTS;
        error.is_missing() || (has_waited && error.is_in_extras && !is_machines)
    }

    /// Fills a build's checkout, and asks for a renewed source before each retry.
    pub async fn check_out(&self, build: &Build) -> Result<(), CheckoutError> {
        let mut pauses = CHECKOUT_RETRY_DELAYS.iter();
        loop {
            let renew = pauses.len() < CHECKOUT_RETRY_DELAYS.len();
            let source = retry_unless_permanent(|| self.runner.api.source(&self.job.claim, renew))
                .await
                .map_err(anyhow::Error::from)?;
            self.runner.workspace.clear(build).await?;
            let Err(error) = checkout::fill(&source, build, &self.job.spec).await else {
                return Ok(());
            };
            // Damage to the mirror shows in many ways, and fetching one commit again costs little.
            tokio::task::block_in_place(|| mirror::reset(&build.mirror()))?;
            let Some(pause) = pauses.next() else {
                return Err(error);
            };
            tokio::time::sleep(*pause).await;
        }
    }
}
