//! Opens nights, when their schedule is due or when somebody asks for one.

use std::sync::Arc;
use std::time::Duration;

use super::NightState;
use crate::config::settings::Settings;
use crate::error::Result;
use crate::installations::Installations;
use crate::model::RepoName;

const MAX_TICK: Duration = Duration::from_secs(10);

pub struct NightSchedule {
    state: NightState,
    installations: Arc<Installations>,
    settings: Arc<Settings>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Started {
    Now,
    /// A night is under way, and another beside it would only waste its devices' time.
    Before,
    NoSuchRepository,
}

impl NightSchedule {
    pub fn new(
        state: NightState,
        installations: Arc<Installations>,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            state,
            installations,
            settings,
        }
    }

    /// Keeps an eye on the schedules, for ever.
    pub async fn run(&self) {
        loop {
            if let Err(error) = self.state.open_due_nights().await {
                error.log("nights were not seen to");
            }
            tokio::time::sleep((self.settings.lease / 4).min(MAX_TICK)).await;
        }
    }

    /// Opens a night outside the schedule.
    pub async fn start(&self, name: &RepoName) -> Result<Started> {
        let Some(repo) = self.installations.find_installed(name).await? else {
            return Ok(Started::NoSuchRepository);
        };
        let opened = self.state.open_night(repo.id).await?;
        Ok(if opened {
            Started::Now
        } else {
            Started::Before
        })
    }
}
