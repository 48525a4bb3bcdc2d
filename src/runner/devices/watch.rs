//! Reads a job's devices while it runs, and notices when one is lost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Devices;
use super::gpu::{Gpu, Reading};
use super::vendor::VendorTool;
use crate::model::Telemetry;
use crate::runner::log::Log;
use crate::tool::ToolError;

/// Asking a device costs it a little, so it is not asked often.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// After this many failed readings in a row, a command is not left to run into its timeout.
const MAX_FAILED_READINGS: usize = 3;

/// Why the devices could not be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0} does not answer")]
    Hung(&'static str),
    #[error("the GPU is lost: {0}")]
    Lost(String),
}

/// Asks the vendor's tool on behalf of one job.
pub struct Monitor {
    tool: Option<VendorTool>,
    log: Arc<Log>,
    /// A tool that has hung is not waited for again, until [`Self::try_again`].
    has_hung: AtomicBool,
}

/// What was seen of the devices during one measurement.
#[derive(Default)]
pub struct Watched {
    pub telemetry: Vec<Telemetry>,
    /// The last trouble that there was, even if the devices have answered since.
    pub trouble: Option<Trouble>,
    /// The devices were lost when the measurement ended.
    pub is_lost: bool,
    /// The vendor's tool did not answer then.
    pub has_hung: bool,
}

impl Monitor {
    pub fn new(devices: &Devices, log: Arc<Log>) -> Self {
        Self {
            tool: devices.tool,
            log,
            has_hung: AtomicBool::new(false),
        }
    }

    async fn ask<T: Default>(
        &self,
        question: impl AsyncFnOnce(VendorTool) -> Result<T, ToolError>,
    ) -> Result<T, Trouble> {
        let Some(tool) = self.tool else {
            return Ok(T::default());
        };
        if self.has_hung.load(Ordering::Relaxed) {
            return Err(Trouble::Hung(tool.program()));
        }

        match question(tool).await {
            Ok(answer) => Ok(answer),
            Err(error @ ToolError::TimedOut(_)) => {
                self.has_hung.store(true, Ordering::Relaxed);
                self.log
                    .warn(&format!("{error}, so the devices are not watched for now"));
                Err(Trouble::Hung(tool.program()))
            }
            Err(error) => Err(Trouble::Lost(format!("{error:#}"))),
        }
    }

    /// Returns a reading for each of these devices, in their order, or none if there is no tool.
    pub async fn read(&self, gpus: &[Gpu]) -> Result<Vec<Reading>, Trouble> {
        if self.tool.is_none() || gpus.is_empty() {
            return Ok(Vec::new());
        }

        let all = self.ask(VendorTool::read).await?;
        let reading = |gpu: &Gpu| {
            let lost = |why: &str| Trouble::Lost(format!("device {}: {why}", gpu.name));
            match all.iter().find(|reading| reading.is_of(gpu)) {
                None => Err(lost("it is no longer listed")),
                Some(Reading {
                    error: Some(error), ..
                }) => Err(lost(error)),
                Some(reading) => Ok(reading.clone()),
            }
        };
        gpus.iter().map(reading).collect()
    }

    /// Asks the tool once more if it has hung, and fails if it still does.
    pub async fn try_again(&self, gpus: &[Gpu]) -> Result<(), Trouble> {
        if self.has_hung.swap(false, Ordering::Relaxed) {
            self.read(gpus).await?;
        }
        Ok(())
    }

    /// Returns the UUIDs of the cards on which some process computes, so far as that is known.
    pub async fn occupied(&self) -> Vec<String> {
        self.ask(VendorTool::occupied).await.unwrap_or_default()
    }

    /// Awaits `work`, and reads the devices during it and at its end. If they stay lost while it
    /// runs, `abort` is cancelled.
    pub async fn watch<T>(
        &self,
        gpus: &[Gpu],
        abort: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> (T, Watched) {
        let mut seen: BTreeMap<String, Telemetry> = BTreeMap::new();
        let mut trouble = None;
        // This notes one reading, and returns whether the devices are lost.
        let mut note = |now: Result<Vec<Reading>, Trouble>, is_working: bool| {
            let is_lost = matches!(now, Err(Trouble::Lost(_)));
            let readings = now.unwrap_or_else(|error| {
                trouble = Some(error);
                Vec::new()
            });
            for Reading { telemetry, .. } in readings {
                seen.entry(telemetry.device.clone())
                    .and_modify(|seen| seen.add(&telemetry, is_working))
                    .or_insert(telemetry);
            }
            is_lost
        };

        let had_hung = self.has_hung.load(Ordering::Relaxed);
        let mut failures = 0;
        let watching = async {
            while failures < MAX_FAILED_READINGS {
                tokio::time::sleep(WATCH_INTERVAL).await;
                let is_lost = note(self.read(gpus).await, true);
                failures = if is_lost { failures + 1 } else { 0 };
            }
            abort.cancel();
            std::future::pending().await
        };
        let done = tokio::select! {
            done = work => done,
            never = watching => never,
        };

        let mut is_lost = failures == MAX_FAILED_READINGS;
        if !abort.is_cancelled() {
            // A tool may be slow only while the device is working.
            self.has_hung.store(had_hung, Ordering::Relaxed);
            is_lost = note(self.read(gpus).await, false);
        }
        let watched = Watched {
            telemetry: seen.into_values().collect(),
            trouble,
            is_lost,
            has_hung: self.has_hung.load(Ordering::Relaxed),
        };
        (done, watched)
    }
}
