//! Runs commands in containers, with docker or podman.
//!
//! Killing the engine's client does not end a container, so each has a name to be removed by, and
//! a label by which a runner finds those that it left behind.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio::process::Command;

use super::devices::{Gpu, Vendor};
use super::{host, shell};
use crate::config::Shell;
use crate::config::runner::{Executor, RunnerSettings};
use crate::tool;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const PULL_TIMEOUT: Duration = Duration::from_secs(2 * 3600);
/// This exit status means that the container engine itself failed, and the command never started.
pub const ENGINE_FAILED: i32 = 125;
/// The wrapper makes this file in the output folder. An engine reports a container that could not
/// start with the statuses that a shell has for a missing command, so only this tells them apart.
pub const STARTED_FILE: &str = ".benchwarden-started";
/// The engines' own 64 MB are too little for PyTorch's data loaders and for NCCL. Shared memory
/// takes room only when it is used.
const SHARED_MEMORY: &str = "16g";
/// Podman's own limit of 2,048 counts threads too, and a parallel build exceeds it.
const MAX_PROCESSES: u32 = 32_768;
/// This file is on every Jetson, whose GPU reaches a container only through NVIDIA's runtime.
const JETSON_FILE: &str = "/etc/nv_tegra_release";

/// A container sees its folders at these paths. They are the same for base and head, and so are the
/// paths that end up inside builds.
pub const CHECKOUT: &str = "/benchwarden/checkout";
pub const OUT: &str = "/benchwarden/out";
pub const CACHE: &str = "/benchwarden/cache";

#[derive(Clone)]
pub struct ContainerEngine {
    pub program: String,
    pub is_podman: bool,
    /// If this is set, root in a container is the runner's user outside it.
    is_rootless: bool,
    /// The label that this runner's containers carry, as `KEY=VALUE`.
    label: String,
}

/// One command's container.
pub struct Container<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub shell: Shell,
    /// The paths on the host of the checkout, the output folder and the cache.
    pub folders: [&'a Path; 3],
    pub env: &'a BTreeMap<OsString, OsString>,
    /// The names of the runner's own variables that the container gets. Their values stay out of
    /// the command line.
    pub passed: &'a [String],
    pub gpus: &'a [Gpu],
    pub vendor: Option<Vendor>,
    pub trusted: bool,
    /// Standard error joins standard output inside the container, since the engine would not keep
    /// their order.
    pub merges_streams: bool,
}

impl ContainerEngine {
    /// Finds a container engine that works, or returns `None`. Finding none is an error if the
    /// settings count on one.
    pub async fn find(settings: &RunnerSettings, runner: &str) -> anyhow::Result<Option<Self>> {
        if settings.executor == Some(Executor::Process) {
            return Ok(None);
        }

        let programs = match settings.container_command.as_deref() {
            Some(named) => vec![named],
            None => vec!["docker", "podman"],
        };
        let mut failure = None;
        for program in programs {
            match Self::probe(program, runner).await {
                Ok(engine) => return Ok(Some(engine)),
                Err(error) => failure = Some(error),
            }
        }

        let is_required =
            settings.container_command.is_some() || settings.executor == Some(Executor::Container);
        if is_required && let Some(error) = failure {
            return Err(error.context("the settings ask for a container engine, and none works"));
        }

        Ok(None)
    }

    /// Asks a program what it is, since `docker` may be podman under that name, or a client without
    /// an engine. It also removes the containers that this runner left behind.
    async fn probe(program: &str, runner: &str) -> anyhow::Result<Self> {
        let version = tool::output(program, &["--version"], COMMAND_TIMEOUT).await?;
        let is_podman = version.to_lowercase().contains("podman");
        let is_rootless = if is_podman {
            true
        } else {
            let arguments = ["info", "--format", "{{.SecurityOptions}}"];
            let options = tool::output(program, &arguments, COMMAND_TIMEOUT).await?;
            options.contains("rootless")
        };

        let engine = Self {
            program: program.to_owned(),
            is_podman,
            is_rootless,
            label: format!("benchwarden.runner={runner}"),
        };
        engine.remove_leftovers().await?;
        Ok(engine)
    }

    async fn remove_leftovers(&self) -> anyhow::Result<()> {
        let filter = format!("label={}", self.label);
        let ids = tool::output(
            &self.program,
            &["ps", "-aq", "--filter", &filter],
            COMMAND_TIMEOUT,
        )
        .await?;
        for id in ids.lines() {
            self.remove(id).await;
        }

        Ok(())
    }

    /// Returns the command line that ends a container at once.
    pub fn removal(&self, name: &str) -> Vec<String> {
        let at_once: &[&str] = if self.is_podman {
            &["--time", "0"]
        } else {
            &[]
        };
        [&[self.program.as_str(), "rm", "--force"], at_once, &[name]]
            .concat()
            .into_iter()
            .map(str::to_owned)
            .collect()
    }

    pub async fn remove(&self, name: &str) {
        let removal = self.removal(name);
        let arguments: Vec<&str> = removal[1..].iter().map(String::as_str).collect();
        if let Err(error) = tool::output(&self.program, &arguments, COMMAND_TIMEOUT).await {
            tracing::debug!("{error:#}");
        }
    }

    /// Returns an image's id, or `None` if the image is not on this machine.
    pub async fn image_id(&self, image: &str) -> Option<String> {
        let id = tool::output(
            &self.program,
            &["image", "inspect", "--format", "{{.Id}}", image],
            COMMAND_TIMEOUT,
        )
        .await
        .ok()?;
        Some(format!("sha256:{}", id.trim_start_matches("sha256:")))
    }

    pub async fn pull(&self, image: &str) -> anyhow::Result<String> {
        let pull = async |name: &str| {
            tool::output(&self.program, &["pull", "--quiet", name], PULL_TIMEOUT).await
        };
        match pull(image).await {
            // To Docker a name without a registry means Docker Hub. Podman may refuse to guess.
            Err(error) if format!("{error:#}").contains("short-name") => {
                pull(&format!("docker.io/{image}")).await?
            }
            pulled => pulled?,
        };

        self.image_id(image)
            .await
            .with_context(|| format!("the image {image} is not there after pulling it"))
    }

    /// Fails if the engine has stopped working, as when its daemon is down.
    pub async fn check(&self) -> anyhow::Result<()> {
        tool::output(&self.program, &["ps", "-q"], COMMAND_TIMEOUT).await?;
        Ok(())
    }

    pub fn build(
        &self,
        context: &Path,
        dockerfile: &str,
        arguments: &BTreeMap<String, String>,
        tag: &str,
    ) -> Command {
        let mut command = tool::command(&self.program);
        // An attestation has the time in it, which would give each cached build a new id.
        command.env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1");
        command.current_dir(context).args([
            "build",
            "--force-rm",
            "--tag",
            tag,
            &format!("--file={dockerfile}"),
        ]);
        command
            .args(
                arguments
                    .iter()
                    .map(|(name, value)| format!("--build-arg={name}={value}")),
            )
            .arg(".");

        command
    }

    /// Removes an image. If the image has other tags or is in use, only the tag is removed.
    pub async fn remove_image(&self, tag: &str) {
        if let Err(error) = tool::output(&self.program, &["rmi", tag], COMMAND_TIMEOUT).await {
            tracing::debug!("{error:#}");
        }
    }

    pub fn run(&self, settings: &RunnerSettings, container: &Container, script: &str) -> Command {
        let mut command = tool::command(&self.program);
        command.args(self.arguments(settings, container)).args([
            "--entrypoint",
            "sh",
            container.image,
            "-c",
            &wrapper(container.shell, container.merges_streams),
            script,
        ]);

        command
    }

    fn arguments(&self, settings: &RunnerSettings, container: &Container) -> Vec<OsString> {
        let mut words = vec![
            "run".to_owned(),
            "--rm".to_owned(),
            format!("--name={}", container.name),
            format!("--label={}", self.label),
        ];
        words.extend([
            format!("--workdir={CHECKOUT}"),
            "--security-opt=no-new-privileges".to_owned(),
            "--env=HOME=/tmp".to_owned(),
            format!("--env=USER={}", host::DEFAULT_USER),
        ]);
        words.extend(self.limits(&settings.container_args));

        // What the container writes must belong to the runner, which has to delete it.
        let (user, group) = if self.is_rootless {
            (0, 0)
        } else {
            (
                rustix::process::getuid().as_raw(),
                rustix::process::getgid().as_raw(),
            )
        };
        words.push(format!("--user={user}:{group}"));

        if !container.trusted {
            words.push("--cap-drop=ALL".to_owned());
        }
        // With `z` the engine labels a folder for SELinux, where that is in use.
        words.extend(
            container
                .folders
                .iter()
                .zip([CHECKOUT, OUT, CACHE])
                .map(|(host, inside)| format!("--volume={}:{inside}:z", host.display())),
        );

        words.extend(
            settings
                .mounts
                .iter()
                .map(|mount| format!("--volume={}:{}:ro", mount.host, mount.container)),
        );
        words.extend(self.device_arguments(container.vendor, container.gpus));
        words.extend(container.passed.iter().map(|name| format!("--env={name}")));

        // A repository's variables are passed as arguments, since in the client's environment they
        // could steer the client.
        let variables = container.env.iter().map(|(name, value)| {
            ["--env=".as_ref(), name.as_os_str(), "=".as_ref(), value]
                .into_iter()
                .collect()
        });

        words
            .into_iter()
            .map(OsString::from)
            .chain(variables)
            .chain(settings.container_args.iter().map(OsString::from))
            .collect()
    }

    /// Returns the limits that the operator's own options leave open.
    fn limits(&self, own: &[String]) -> Vec<String> {
        let is_set = |option: &str| own.iter().any(|word| word.starts_with(option));
        let mut limits = Vec::new();
        if !is_set("--shm-size") && !is_set("--ipc") {
            limits.push(format!("--shm-size={SHARED_MEMORY}"));
        }
        if self.is_podman && !is_set("--pids-limit") {
            limits.push(format!("--pids-limit={MAX_PROCESSES}"));
        }
        limits
    }

    fn device_arguments(&self, vendor: Option<Vendor>, gpus: &[Gpu]) -> Vec<String> {
        let names: Vec<&str> = gpus
            .iter()
            .map(|gpu| gpu.uuid.as_deref().unwrap_or(&gpu.name))
            .collect();

        match vendor {
            // CUDA images ask for all devices, and get them where NVIDIA's runtime is the default.
            Some(Vendor::Nvidia) if gpus.is_empty() => {
                vec!["--env=NVIDIA_VISIBLE_DEVICES=void".to_owned()]
            }
            Some(Vendor::Nvidia) if self.is_podman => names
                .iter()
                .map(|name| format!("--device=nvidia.com/gpu={name}"))
                .collect(),
            Some(Vendor::Nvidia) if Path::new(JETSON_FILE).exists() => vec![
                "--runtime=nvidia".to_owned(),
                "--env=NVIDIA_VISIBLE_DEVICES=all".to_owned(),
            ],
            // Docker reads this as CSV, so a list needs quotes of its own.
            Some(Vendor::Nvidia) => vec![format!("--gpus=\"device={}\"", names.join(","))],
            Some(Vendor::Amd) if !gpus.is_empty() => {
                // The groups are given by number, since an image need not know the names `video`
                // and `render`.
                let nodes = std::fs::read_dir("/dev/dri")
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|node| node.path())
                    .chain(["/dev/kfd".into()]);
                let groups: std::collections::BTreeSet<String> =
                    if self.is_podman && !rustix::process::getuid().is_root() {
                        ["keep-groups".to_owned()].into()
                    } else {
                        nodes
                            .filter_map(|node| Some(node.metadata().ok()?.gid()))
                            .filter(|group| *group != 0)
                            .map(|group| group.to_string())
                            .collect()
                    };

                [
                    "--device=/dev/kfd".to_owned(),
                    "--device=/dev/dri".to_owned(),
                ]
                .into_iter()
                .chain(groups.iter().map(|group| format!("--group-add={group}")))
                .collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Returns the script that runs a command in a container. It turns the command's own status 125
/// into 1, so that it is not taken for `ENGINE_FAILED`.
fn wrapper(shell: Shell, merges_streams: bool) -> String {
    let redirection = if merges_streams { " 2>&1" } else { "" };
    let steps = [
        format!("true 2> /dev/null > {OUT}/{STARTED_FILE}"),
        format!("{}{redirection}", shell::in_container(shell)),
        "status=$?".to_owned(),
        format!("exit $((status == {ENGINE_FAILED} ? 1 : status))"),
    ];
    steps.join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_own_limits_replace_the_defaults() {
        let podman = ContainerEngine {
            program: String::new(),
            is_podman: true,
            is_rootless: true,
            label: String::new(),
        };

        assert_eq!(podman.limits(&[]), ["--shm-size=16g", "--pids-limit=32768"]);
        let own = ["--ipc=host".to_owned(), "--pids-limit=100".to_owned()];
        assert!(podman.limits(&own).is_empty());
    }

    #[test]
    fn each_engine_is_asked_for_devices_in_its_own_way() {
        let gpus = ["GPU-a", "GPU-b"].map(|uuid| Gpu {
            uuid: Some(uuid.into()),
            ..Gpu::default()
        });
        let asked = |is_podman, vendor, gpus| {
            ContainerEngine {
                program: String::new(),
                is_podman,
                is_rootless: false,
                label: String::new(),
            }
            .device_arguments(Some(vendor), gpus)
        };

        assert_eq!(
            asked(false, Vendor::Nvidia, &gpus),
            ["--gpus=\"device=GPU-a,GPU-b\""]
        );
        assert_eq!(
            asked(true, Vendor::Nvidia, &gpus),
            [
                "--device=nvidia.com/gpu=GPU-a",
                "--device=nvidia.com/gpu=GPU-b"
            ]
        );

        assert_eq!(
            asked(false, Vendor::Amd, &gpus)[..2],
            ["--device=/dev/kfd", "--device=/dev/dri"]
        );
        assert!(asked(false, Vendor::Amd, &[]).is_empty());
    }
}
