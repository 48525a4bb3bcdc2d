//! Finds, pulls or builds the images that a job's commands run in.
//!
//! One image serves both sides, unless trusted code changes what a Dockerfile builds. Each side
//! then runs in its own. The base's is named at once, so that the server can look for its baseline,
//! and is built only if the base has to run.

use anyhow::{Context, anyhow};

use super::container::ContainerEngine;
use super::job::{Halt, JobContext};
use super::process::Script;
use super::workspace::Build;
use super::{blame, dockerfile};
use crate::model::{Environment, Measurement, Side};
use crate::protocol::Extras;

const NO_ENGINE: &str = "the stage has an image, and neither docker nor podman works here";

pub struct Image {
    /// The id by which the engine runs it.
    pub id: String,
    /// What stands for it in the job's environment.
    pub name: String,
}

impl JobContext<'_> {
    /// Makes the job's image ready, if it runs in containers, and returns an environment that has
    /// only the images. If the image fails to build, that failure becomes the result of both sides.
    pub async fn prepare_image(&mut self) -> Result<Environment, Halt> {
        let runner = self.runner;
        let spec = &self.job.spec;
        let mut environment = Environment::default();
        let has_image = spec.recipe.has_image();
        if !runner
            .capabilities()
            .uses_container(has_image, spec.trusted)
        {
            return Ok(environment);
        }

        // The engine's build cache is shared by all, so untrusted code has no say in an image.
        let side = if spec.trusted { Side::Head } else { Side::Base };
        let found = match (&runner.engine, &spec.recipe.dockerfile) {
            (None, _) if has_image => return Err(anyhow!(NO_ENGINE).into()),
            (None, _) => return Ok(environment),
            (Some(engine), None) => Ok(self.named_image(engine).await?),
            (Some(_), Some(_)) => self.dockerfile_image(side).await?,
        };
        match found {
            Ok(image) => {
                self.image = Some(image.id);
                environment.image = Some(image.name);
            }
            Err(failed) => {
                self.sides.insert(Side::Head, Err(failed.clone()));
                self.sides.insert(Side::Base, Err(failed));
            }
        }

        if !spec.trusted {
            environment.image_edit_ignored = self.is_image_edited().await?;
        } else if let Some(head_image) = &environment.image {
            environment.base_image = self.other_base_image(head_image).await?;
        }
        Ok(environment)
    }

    /// Returns whether the head would have another image than the base.
    async fn is_image_edited(&self) -> Result<bool, Halt> {
        let base = self.dockerfile_image_name(Side::Base).await?;
        let head = self.dockerfile_image_name(Side::Head).await?;
        if head == base {
            return Ok(false);
        }

        self.log
            .note("the change to the image is not tried, since the code is not trusted");
        Ok(true)
    }

    /// Returns the name of the base's image, if the base may run and needs another than the head's.
    /// A base from before the Dockerfile was added runs in the head's.
    async fn other_base_image(&self, head_image: &str) -> Result<Option<String>, Halt> {
        if !self.job.spec.recipe.gives_results() {
            return Ok(None);
        }

        let name = self.dockerfile_image_name(Side::Base).await?;
        Ok(name.filter(|name| name != head_image))
    }

    /// Names a side's image without building it. Returns `None` if the side has no Dockerfile, or
    /// is a base that is gone.
    async fn dockerfile_image_name(&self, side: Side) -> Result<Option<String>, Halt> {
        let spec = &self.job.spec;
        let workspace = &self.runner.workspace;
        let Some(dockerfile) = &spec.recipe.dockerfile else {
            return Ok(None);
        };
        let Some((build, _)) = workspace.image(spec, side) else {
            return Ok(None);
        };

        let known = workspace.remembered_image_name(&build);
        if let Some(name) = known.or_else(|| workspace.image_name(&build)) {
            return Ok(Some(name));
        }

        let name = self.check_out_and_name(side, &build, dockerfile).await;
        workspace.remove(&build).await?;
        name
    }

    async fn check_out_and_name(
        &self,
        side: Side,
        build: &Build,
        dockerfile: &str,
    ) -> Result<Option<String>, Halt> {
        // Submodules and large files take long to fetch, and the Dockerfile is seldom among them.
        let mut tries = vec![Extras::default(), self.job.spec.extras.clone()];
        tries.dedup();

        for extras in &tries {
            match self.unless_cancelled(self.check_out(build, extras)).await? {
                Ok(()) => {}
                Err(error) if side == Side::Base && self.is_gone_for_good(&error) => break,
                Err(error) => return Err(error.into()),
            }
            if dockerfile::is_in(&build.checkout(), dockerfile) {
                return Ok(Some(self.name_of_checkout(build, dockerfile).await?));
            }
        }
        Ok(None)
    }

    /// Names the image that a filled checkout would give.
    async fn name_of_checkout(&self, build: &Build, dockerfile: &str) -> anyhow::Result<String> {
        let arguments = &self.job.spec.recipe.build_args;
        let digest = dockerfile::digest(&build.checkout(), dockerfile, arguments).await?;

        let name = format!("dockerfile:{digest}");
        self.runner.workspace.remember_image_name(build, &name);
        Ok(name)
    }

    /// Finds or builds the image of one side's Dockerfile. If that fails to build, the inner error
    /// is the measurement to report.
    pub async fn dockerfile_image(
        &mut self,
        side: Side,
    ) -> Result<Result<Image, Measurement>, Halt> {
        let runner = self.runner;
        let workspace = &runner.workspace;
        let spec = &self.job.spec;
        let engine = runner.engine.as_ref().context(NO_ENGINE)?;
        let dockerfile = spec.recipe.dockerfile.as_ref();
        let dockerfile = dockerfile.context("the stage has no dockerfile")?;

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

        self.release_devices().await;
        let commit = build.commit.short();
        self.log
            .note(&format!("building the image from {dockerfile} at {commit}"));
        if let Some(failed) = self.check_out_side(side, &build).await? {
            workspace.remove(&build).await?;
            return Ok(Err(failed));
        }
        let name = self.name_of_checkout(&build, dockerfile).await?;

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
        // A pull request may be the very one that moves away from a registry which is gone.
        let is_only_for_base = spec.trusted && side == Side::Base;
        if is_only_for_base && self.has_waited_for_base() {
            return Ok(Some(failed));
        }

        let is_machines = |line: &&str| blame::mentions_outage(line) || line.contains("short-name");
        match failed.tail.lines().rfind(is_machines) {
            Some(line) => Err(anyhow!("the image could not be built: {line}").into()),
            None => Ok(Some(failed)),
        }
    }
}
