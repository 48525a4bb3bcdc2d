//! Asks a scheduler to start `benchwarden runner --once` for one job. A launch is known by its name
//! alone, so it can be found again after an answer was lost, and by any server.
//!
//! A scheduler is one file here that implements [`Launcher`], and one `if` in [`of`]. Its table of
//! settings is a field of [`LauncherSettings`], and one entry in that type's `check`.

mod actions;
mod slurm;

use async_trait::async_trait;

use crate::config::launcher::LauncherSettings;
use crate::config::settings::Settings;
use crate::github::App;
use crate::model::RunId;
use crate::protocol::Requirements;

pub struct Request<'a> {
    pub name: &'a str,
    pub run: &'a RunId,
    pub requirements: &'a Requirements,
    /// The address at which the runner finds the server.
    pub server: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Waiting,
    Running,
    /// The launch is over. The text says how it ended, in the scheduler's words.
    Ended(String),
    /// The scheduler does not know the launch yet, or no longer knows it.
    Unknown,
}

#[async_trait]
pub trait Launcher: Send + Sync {
    /// Returns the scheduler's name, as messages show it.
    fn scheduler(&self) -> &'static str;
    /// Names where launches go. Launchers with the same destination can find each other's launches.
    fn destination(&self) -> String;
    /// Tries whether a launch would be taken, without making one, and says what it has found.
    async fn check(&self) -> anyhow::Result<String>;
    /// Asks for a runner. The launch must be findable by `request.name` afterwards.
    async fn start(&self, request: &Request) -> anyhow::Result<()>;
    async fn progress(&self, name: &str) -> anyhow::Result<Progress>;
    async fn cancel(&self, name: &str) -> anyhow::Result<()>;
}

/// Returns the launcher that a `[[launcher]]` table describes. It returns `None` only for a table
/// that the settings' own checks would have refused.
pub fn of<'a>(
    launcher: &'a LauncherSettings,
    settings: &'a Settings,
    app: &'a App,
) -> Option<Box<dyn Launcher + 'a>> {
    if let Some(slurm) = &launcher.slurm {
        let token = settings.runner_token.as_ref()?;
        return Some(Box::new(slurm::Slurm {
            slurm,
            launcher,
            token,
        }));
    }
    if let Some(actions) = &launcher.actions {
        return Some(Box::new(actions::Actions { actions, app }));
    }

    None
}
