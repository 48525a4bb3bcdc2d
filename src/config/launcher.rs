//! The server's `[[launcher]]` tables: schedulers that start a runner for each waiting job.

use anyhow::ensure;
use serde::Deserialize;

use super::Span;
use super::paths::RepoPattern;
use super::runner::Forks;
use crate::model::{RepoName, Testbed};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LauncherSettings {
    /// These four say which jobs it is for, as they do for a runner.
    #[serde(default)]
    pub labels: Vec<Testbed>,
    #[serde(default)]
    pub forks: Forks,
    #[serde(default)]
    pub repos: Vec<RepoPattern>,
    /// Whether its machines have a container engine.
    #[serde(default)]
    pub containers: bool,
    /// How long the scheduler may keep a launch waiting.
    #[serde(default = "default_start_timeout")]
    pub start_timeout: Span,
    /// The most launches at one time.
    #[serde(default = "default_most")]
    pub most: usize,
    pub slurm: Option<SlurmSettings>,
    pub actions: Option<ActionsSettings>,
}

impl LauncherSettings {
    /// Checks that the table names exactly one scheduler.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let schedulers = [
            ("[launcher.slurm]", self.slurm.is_some()),
            ("[launcher.actions]", self.actions.is_some()),
        ];

        let chosen = schedulers.iter().filter(|(_, is_set)| *is_set).count();
        let tables = schedulers.map(|(table, _)| table).join(" and ");
        ensure!(chosen == 1, "a [[launcher]] needs one of {tables}");
        Ok(())
    }
}

fn default_start_timeout() -> Span {
    Span::seconds(6 * 3600)
}

fn default_most() -> usize {
    16
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SlurmSettings {
    pub partition: Option<String>,
    /// Without a count, as in `gpu:a100`, the job's `devices` gives it.
    pub gres: Option<String>,
    pub time: Option<Span>,
    /// Further options for `sbatch`.
    pub args: Vec<String>,
    /// The runner's command on a node, with options such as `--config`.
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ActionsSettings {
    pub repo: RepoName,
    /// Its file's name.
    pub workflow: String,
    /// The default branch if None.
    #[serde(rename = "ref")]
    pub branch: Option<String>,
}
