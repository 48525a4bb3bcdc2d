//! Decides whether a runner's machine is fit for work. A runner whose machine is not stands down,
//! so that it does not spend the attempts of the jobs that wait.

use anyhow::anyhow;

use super::devices::{Devices, FindError};
use super::{Runner, git};
use crate::protocol::StandDown;

impl Runner {
    /// Checks the machine, updates the runner's capabilities, and returns the devices that work.
    pub(super) async fn check_health(&self) -> Devices {
        self.update_health(Devices::find(&self.settings).await)
            .await
    }

    pub(super) async fn update_health(&self, found: Result<Devices, FindError>) -> Devices {
        let mut found = found.map_err(anyhow::Error::from);

        // An upgrade of the driver takes the vendor's tool away for a while. The machine must not
        // pass for one without GPUs meanwhile.
        let had_gpus = self.capabilities.borrow().devices > 0;
        if had_gpus && found.as_ref().is_ok_and(|found| found.gpus.is_empty()) {
            found = Err(anyhow!("the GPUs that it had are gone"));
        }

        let stand_down = |error: &anyhow::Error, gpus_only: bool| StandDown {
            reason: format!("{error:#}"),
            gpus_only,
        };
        let stood_down = match self.check_basics().await {
            Err(error) => Some(stand_down(&error, false)),
            Ok(()) => found.as_ref().err().map(|error| stand_down(error, true)),
        };

        self.capabilities.send_modify(|capabilities| {
            log_change(capabilities.stood_down.as_ref(), stood_down.as_ref());
            capabilities.stood_down = stood_down;
            if let Ok(devices) = &found {
                capabilities.devices = devices.max_per_job();
                capabilities.device = devices.gpus.first().map(|gpu| gpu.model.clone());
            }
        });
        found.unwrap_or_default()
    }

    /// Checks what every job needs.
    async fn check_basics(&self) -> anyhow::Result<()> {
        git::version().await?;
        self.workspace.check_disk().await
    }
}

fn log_change(before: Option<&StandDown>, now: Option<&StandDown>) {
    match now {
        _ if before == now => {}
        None => tracing::info!("the machine is well again, and the runner takes jobs"),
        Some(StandDown { reason, gpus_only }) => {
            let jobs = if *gpus_only { "GPU job" } else { "job" };
            tracing::warn!("the runner stands down, and takes no {jobs}: {reason}");
        }
    }
}
