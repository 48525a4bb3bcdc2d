//! Calls the vendors' tools: `nvidia-smi`, `amd-smi`, and the older `rocm-smi`.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;

use super::gpu::{Gpu, Reading};
use super::{amd, kfd, nvidia};
use crate::runner::host;
use crate::tool::{self, ToolError};

/// The first call can be slow, because it may have to load the driver on every card.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The metrics to ask `amd-smi` for, of which the first set that it takes is used. It knows
/// `--throttle` since ROCm 6.3, and has neither clocks nor temperatures in some virtual machines.
/// Asked for everything, it spends a second on each card's PCIe traffic.
const AMD_METRICS: [&[&str]; 3] = [
    &[
        "--usage",
        "--mem-usage",
        "--clock",
        "--temperature",
        "--throttle",
    ],
    &["--usage", "--mem-usage", "--clock", "--temperature"],
    &["--usage", "--mem-usage"],
];
const ROCM_QUERY: [&str; 10] = [
    "--showproductname",
    "--showdriverversion",
    "--showuniqueid",
    "--showbus",
    "--showtemp",
    "--showclocks",
    "--showuse",
    "--showmeminfo",
    "vram",
    "--json",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

#[derive(Clone, Copy, Debug)]
pub enum VendorTool {
    Nvidia,
    /// This holds the metrics that the installed release knows.
    Amd(&'static [&'static str]),
    Rocm,
}

/// Returns the first tool that lists any devices, together with those devices, or `None` if no tool
/// is installed. One that is installed and lists none stands for a GPU or a driver that has failed,
/// which is an error.
pub async fn detect() -> anyhow::Result<Option<(VendorTool, Vec<Gpu>)>> {
    let mut failure = None;
    for mut tool in [VendorTool::Nvidia, VendorTool::Amd(&[]), VendorTool::Rocm] {
        let error = match tool.list().await {
            Ok(gpus) if !gpus.is_empty() => return Ok(Some((tool, gpus))),
            Ok(_) => anyhow!("{} lists no GPU that works", tool.program()),
            Err(ToolError::NotInstalled(_)) => continue,
            Err(error) => error.into(),
        };
        failure.get_or_insert(error);
    }

    failure.map_or(Ok(None), Err)
}

/// Returns whether the kernel has a driver for a GPU, whether or not its tool is installed.
pub fn has_driver() -> bool {
    Path::new("/dev/nvidiactl").exists() || !kfd::nodes(Path::new("/")).is_empty()
}

impl VendorTool {
    pub fn program(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia-smi",
            Self::Amd(_) => "amd-smi",
            Self::Rocm => "rocm-smi",
        }
    }

    pub fn vendor(self) -> Vendor {
        match self {
            Self::Nvidia => Vendor::Nvidia,
            Self::Amd(_) | Self::Rocm => Vendor::Amd,
        }
    }

    async fn call(self, arguments: &[&str], timeout: Duration) -> Result<String, ToolError> {
        let mut command = tool::command(self.program());
        command.args(arguments).env("PATH", host::search_path());
        tool::run(&mut command, "", timeout).await
    }

    /// Lists the devices that work. `amd-smi` also learns here which metrics it can be asked for.
    async fn list(&mut self) -> Result<Vec<Gpu>, ToolError> {
        let cards = match self {
            Self::Nvidia => {
                let table = self.call(&nvidia::QUERY, LIST_TIMEOUT).await?;
                let working = nvidia::cards(&table)
                    .into_iter()
                    .filter(|(_, reading)| reading.error.is_none())
                    .map(|(gpu, _)| gpu);
                let listing = self.call(&["-L"], LIST_TIMEOUT).await?;
                return Ok(nvidia::with_slices(working.collect(), &listing));
            }
            Self::Amd(_) => {
                let about = ["static", "--asic", "--driver", "--json"];
                let about = self.call(&about, LIST_TIMEOUT).await?;
                let list = match self.call(&["list", "-e", "--json"], LIST_TIMEOUT).await {
                    Err(ToolError::Failed(_)) => self.call(&["list", "--json"], LIST_TIMEOUT).await,
                    list => list,
                };
                *self = Self::with_known_metrics().await?;
                amd::amd_smi_cards(&about, &list?)
            }
            Self::Rocm => {
                let cards = amd::rocm_smi_cards(&self.call(&ROCM_QUERY, LIST_TIMEOUT).await?);
                cards.into_iter().map(|(card, _)| card).collect()
            }
        };

        Ok(kfd::identify(cards, &kfd::nodes(Path::new("/"))))
    }

    async fn with_known_metrics() -> Result<Self, ToolError> {
        let [newer @ .., oldest] = AMD_METRICS.map(Self::Amd);
        for tool in newer {
            match tool.read().await {
                Ok(readings) if !readings.is_empty() => return Ok(tool),
                Ok(_) | Err(ToolError::Failed(_)) => {}
                Err(error) => return Err(error),
            }
        }

        oldest.read().await?;
        Ok(oldest)
    }

    /// Reads every card as it is now.
    pub async fn read(self) -> Result<Vec<Reading>, ToolError> {
        Ok(match self {
            Self::Nvidia => {
                let cards = nvidia::cards(&self.call(&nvidia::QUERY, READ_TIMEOUT).await?);
                cards.into_iter().map(|(_, reading)| reading).collect()
            }
            Self::Amd(metrics) => {
                let arguments = [&["metric"], metrics, &["--json"]].concat();
                amd::amd_smi_readings(&self.call(&arguments, READ_TIMEOUT).await?)
            }
            Self::Rocm => {
                let cards = amd::rocm_smi_cards(&self.call(&ROCM_QUERY, READ_TIMEOUT).await?);
                cards.into_iter().map(|(_, reading)| reading).collect()
            }
        })
    }

    /// Returns the UUIDs of the cards on which some process computes. Only NVIDIA's tool is asked.
    pub async fn occupied(self) -> Result<Vec<String>, ToolError> {
        if self.vendor() != Vendor::Nvidia {
            return Ok(Vec::new());
        }

        let arguments = ["--query-compute-apps=gpu_uuid", "--format=csv,noheader"];
        let listed = self.call(&arguments, READ_TIMEOUT).await?;
        Ok(listed.lines().map(|line| line.trim().to_owned()).collect())
    }
}
