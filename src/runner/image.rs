//! Finds, pulls or builds the image that a job's commands run in. One image serves both sides, or
//! they would not be in the same environment.

use anyhow::{Context, anyhow};

use super::container::ContainerEngine;
use super::job::{Halt, JobContext};
use super::process::Script;
use super::workspace::Build;
use super::{blame, dockerfile};
use crate::model::{Measurement, Side};

pub struct Image {
    /// The id by which the engine runs it.
    pub id: String,
    /// What stands for it in the job's environment.
    pub name: String,
}

impl JobContext<'_> {
    /// A Dockerfile that fails to build gives the inner error, which is the measurement to report.
    pub async fn find_image(
        &self,
        engine: &ContainerEngine,
    ) -> Result<Result<Image, Measurement>, Halt> {
        let spec = &self.job.spec;
        let workspace = &self.runner.workspace;
        let Some(dockerfile) = &spec.recipe.dockerfile else {
            return self.named_image(engine).await.map(Ok);
        };

        // The engine's build cache is shared by all, so untrusted code has no say in an image.
        let side = if spec.trusted { Side::Head } else { Side::Base };
        let (build, tag) = workspace
            .image(spec, side)
            .context("untrusted code runs in its merge base's image, and it has no merge base")?;
        if let Some(failed) = workspace.failure_of(&build) {
            return Ok(Err(failed));
        }
        if workspace.reuse(&build)?
            && let Some(name) = workspace.image_name(&build)
            && let Some(id) = engine.image_id(&tag).await
        {
            return Ok(Ok(Image { id, name }));
        }

        let commit = build.commit.short();
        self.log
            .note(&format!("building the image from {dockerfile} at {commit}"));
        self.unless_cancelled(self.check_out(&build))
            .await?
            .context("the commit could not be checked out")?;
        let digest =
            dockerfile::digest(&build.checkout(), dockerfile, &spec.recipe.build_args).await?;
        let name = format!("dockerfile:{digest}");

        let built = self
            .build_image(engine, &build, dockerfile, &tag, side)
            .await;
        // Only the image is needed from here on. The record of it stays, so that it is pruned.
        workspace.clear(&build).await?;
        workspace.keep(&build)?;
        if let Some(failed) = built? {
            workspace.record_failure(&build, &failed);
            return Ok(Err(failed));
        }

        workspace.name_image(&build, &name)?;
        let id = engine.image_id(&tag).await;
        let id = id.context("the image is not there after building it")?;
        Ok(Ok(Image { id, name }))
    }

    /// Finds or pulls the image that the stage names, or else the runner's own.
    async fn named_image(&self, engine: &ContainerEngine) -> Result<Image, Halt> {
        let own = self.runner.settings.image.as_ref();
        let image = self.job.spec.recipe.image.as_ref().or(own);
        let image = image.context("there is no image to run in")?.as_str();

        let id = match engine.image_id(image).await {
            Some(id) => id,
            None => {
                self.log.note(&format!("pulling {image}"));
                self.unless_cancelled(engine.pull(image)).await??
            }
        };
        Ok(Image {
            name: id.clone(),
            id,
        })
    }

    /// Returns the measurement to report if the Dockerfile is at fault.
    async fn build_image(
        &self,
        engine: &ContainerEngine,
        build: &Build,
        dockerfile: &str,
        tag: &str,
        side: Side,
    ) -> Result<Option<Measurement>, Halt> {
        let spec = &self.job.spec;
        let _machine = self
            .unless_cancelled(self.runner.locks.share_machine())
            .await??;

        let script = Script {
            command: engine.build(&build.checkout(), dockerfile, &spec.recipe.build_args, tag),
            container: None,
            timeout: spec.limits.build_timeout.0,
            keep_output: false,
            ends_daemons: false,
        };
        let exit = script.run(&self.mark(), self.log, self.cancel).await?;
        let Some(failed) = self.judge_build(side, exit.ok_or(Halt::Cancelled)?)? else {
            return Ok(None);
        };

        engine.check().await?;
        let is_machines = |line: &&str| blame::mentions_outage(line) || line.contains("short-name");
        match failed.tail.lines().rfind(is_machines) {
            Some(line) => Err(anyhow!("the image could not be built: {line}").into()),
            None => Ok(Some(failed)),
        }
    }
}
