//! Launches runners on Slurm, through `sbatch`, `squeue` and `scancel` on the server's machine.

use std::time::Duration;

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use super::{Launcher, Progress, Request};
use crate::config::launcher::{LauncherSettings, SlurmSettings};
use crate::tool;

const TIMEOUT: Duration = Duration::from_secs(30);
const FINAL_STATES: [&str; 9] = [
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "NODE_FAIL",
    "BOOT_FAIL",
    "OUT_OF_MEMORY",
    "DEADLINE",
    "PREEMPTED",
];

pub struct Slurm<'a> {
    pub slurm: &'a SlurmSettings,
    pub launcher: &'a LauncherSettings,
    pub token: &'a SecretString,
}

/// Prepares a Slurm command with a bare environment. A batch job inherits the environment of
/// `sbatch`, so that must hold none of the server's secrets.
fn command(program: &str) -> Command {
    let kept = |name: &str| {
        ["PATH", "HOME", "USER", "LANG"].contains(&name)
            || name.starts_with("SLURM_")
            || name.starts_with("SBATCH_")
    };
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(kept)));
    command
}

impl Slurm<'_> {
    fn options(&self, request: &Request) -> Vec<String> {
        // Slurm need not requeue the job or keep its output: the server hands out a job again by
        // itself, and gets the log.
        let mut options = vec![
            "--no-requeue".to_owned(),
            "--export=ALL".to_owned(),
            "--output=/dev/null".to_owned(),
            format!("--job-name={}", request.name),
        ];
        if let Some(partition) = &self.slurm.partition {
            options.push(format!("--partition={partition}"));
        }

        let devices = request.requirements.devices.unwrap_or(1);
        if let Some(gres) = &self.slurm.gres
            && devices > 0
        {
            let last = gres.rsplit(':').next().unwrap_or_default();
            if last.parse::<u32>().is_ok() {
                options.push(format!("--gres={gres}"));
            } else {
                options.push(format!("--gres={gres}:{devices}"));
            }
        }

        if let Some(time) = self.slurm.time {
            let minutes = time.0.as_secs().div_ceil(60);
            options.push(format!("--time={minutes}"));
        }

        options.extend(self.slurm.args.iter().cloned());
        options
    }

    fn script(&self, request: &Request) -> anyhow::Result<String> {
        let own = self.slurm.command.iter().map(String::as_str);
        let mut words: Vec<&str> = if self.slurm.command.is_empty() {
            vec!["benchwarden", "runner"]
        } else {
            own.collect()
        };
        words.extend([
            "--once",
            "--server",
            request.server,
            "--job",
            request.run.as_str(),
            "--forks",
            self.launcher.forks.as_str(),
        ]);
        words.extend(
            self.launcher
                .labels
                .iter()
                .flat_map(|label| ["--label", label.as_str()]),
        );

        Ok(format!("#!/bin/sh\nexec {}\n", shlex::try_join(words)?))
    }
}

#[async_trait]
impl Launcher for Slurm<'_> {
    fn scheduler(&self) -> &'static str {
        "Slurm"
    }

    async fn start(&self, request: &Request) -> anyhow::Result<()> {
        let mut sbatch = command("sbatch");
        sbatch
            .args(self.options(request))
            .env("BENCHWARDEN_RUNNER_TOKEN", self.token.expose_secret());
        tool::run(&mut sbatch, &self.script(request)?, TIMEOUT).await?;
        Ok(())
    }

    async fn progress(&self, name: &str) -> anyhow::Result<Progress> {
        let mut squeue = command("squeue");
        squeue
            .args(["--noheader", "--states=all", "--format=%T"])
            .arg(format!("--name={name}"));
        let states = tool::run(&mut squeue, "", TIMEOUT).await?;
        Ok(match states.lines().next() {
            None => Progress::Unknown,
            Some(state) if FINAL_STATES.contains(&state) => Progress::Ended(state.to_owned()),
            Some("RUNNING" | "COMPLETING") => Progress::Running,
            Some(_) => Progress::Waiting,
        })
    }

    async fn cancel(&self, name: &str) -> anyhow::Result<()> {
        tool::run(
            command("scancel").arg(format!("--name={name}")),
            "",
            TIMEOUT,
        )
        .await?;
        Ok(())
    }
}
