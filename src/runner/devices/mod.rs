//! Finds the machine's GPUs, decides which job has each, and watches them during a measurement.

mod lock;
mod vendor;

use std::collections::BTreeMap;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::config::runner::{Exclusive, RunnerSettings};
use crate::model::Telemetry;
use crate::tool::ToolError;
use lock::Locks;
pub use vendor::{Gpu, VendorTool};

/// A device is busy from this utilization on. A desktop or a monitoring agent stays under it.
const BUSY_PERCENT: f64 = 10.0;
/// Asking a device costs it a little, so it is not asked often.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

pub struct Devices {
    /// This is `None` if no vendor's tool works. Then there are only the devices that the settings
    /// name.
    pub tool: Option<VendorTool>,
    pub gpus: Vec<Gpu>,
    locks: Locks,
    exclusive: Exclusive,
    wait_for_idle: Duration,
}

/// Devices that one job has to itself, until this is dropped.
pub struct HeldDevices {
    pub gpus: Vec<Gpu>,
    /// If another program was still using the devices when the wait ran out, this says so.
    pub busy: Option<String>,
    _locks: Vec<File>,
}

impl Gpu {
    fn is(&self, name: &str) -> bool {
        self.index == name
            || self
                .uuid
                .as_ref()
                .is_some_and(|uuid| name.starts_with("GPU-") && uuid.starts_with(name))
    }

    /// Returns the name of the device's lock. It is the UUID where the vendor's tool gives one,
    /// because an index means another device inside each Slurm job. Partitions of one card share a
    /// serial.
    fn lock_name(&self, tool: Option<VendorTool>) -> String {
        match (&self.uuid, tool) {
            (Some(uuid), Some(_)) => uuid.clone(),
            _ => format!("device-{}", self.index),
        }
    }
}

/// Returns the first vendor's tool that lists any devices, together with those devices.
async fn detect() -> (Option<VendorTool>, Vec<Gpu>) {
    for tool in VendorTool::ALL {
        match tool.read().await {
            Ok(gpus) if !gpus.is_empty() => return (Some(tool), gpus),
            // Most machines lack most of the tools, which is no cause for a warning.
            Ok(_) | Err(ToolError::NotRun(_)) => {}
            Err(ToolError::Failed(error)) => tracing::warn!("{error:#}"),
        }
    }

    (None, Vec::new())
}

impl Devices {
    /// Finds the devices that this runner may use. They are those that the settings name, or else
    /// those that a scheduler gave this process, or else all that the vendor's tool lists.
    pub async fn find(settings: &RunnerSettings) -> anyhow::Result<Self> {
        let wants_none = settings.devices.as_ref().is_some_and(Vec::is_empty);
        let (tool, mut gpus) = if wants_none {
            (None, Vec::new())
        } else {
            detect().await
        };

        // A scheduler says in these variables which devices this process was given.
        let given = ["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
            .iter()
            .find_map(|name| std::env::var(name).ok());
        let given = given.map(|given| {
            given
                .split(',')
                .map(|name| name.trim().to_owned())
                .filter(|name| !["", "-1", "NoDevFiles"].contains(&name.as_str()))
                .collect()
        });
        let named: Option<Vec<String>> = settings
            .devices
            .as_ref()
            .map(|named| named.iter().map(|name| name.0.clone()).collect());

        if let Some(named) = named.or(given) {
            let find = |name: &String| match gpus.iter().find(|gpu| gpu.is(name)) {
                Some(gpu) => Ok(gpu.clone()),
                None if tool.is_none() => Ok(Gpu {
                    index: name.clone(),
                    model: "an unknown GPU".to_owned(),
                    ..Gpu::default()
                }),
                // This names a slice of a card, which the tool does not list.
                None if name.starts_with("MIG-") => Ok(Gpu {
                    index: name.clone(),
                    uuid: None,
                    model: format!("{} MIG", gpus[0].model),
                    ..gpus[0].clone()
                }),
                None => anyhow::bail!("there is no device {name}; the machine has {}", gpus.len()),
            };
            gpus = named.iter().map(find).collect::<anyhow::Result<_>>()?;
        }

        Ok(Self {
            tool,
            gpus,
            locks: Locks::open(&settings.lock_dir)?,
            exclusive: settings.exclusive,
            wait_for_idle: settings.wait_for_idle,
        })
    }

    fn same_model<'a>(&'a self, like: &'a Gpu) -> impl Iterator<Item = &'a Gpu> {
        self.gpus.iter().filter(|gpu| gpu.model == like.model)
    }

    /// Returns how many devices one job can have at most, given that they must all be of one model.
    pub fn max_per_job(&self) -> usize {
        self.gpus
            .iter()
            .map(|gpu| self.same_model(gpu).count())
            .max()
            .unwrap_or(0)
    }

    /// Returns the devices that a job chooses from. They are always of the same model, so that
    /// baselines fit.
    pub fn candidates(&self, count: usize) -> Vec<Gpu> {
        let first = self
            .gpus
            .iter()
            .find(|gpu| count > 0 && self.same_model(gpu).count() >= count);
        first
            .into_iter()
            .flat_map(|first| self.same_model(first))
            .cloned()
            .collect()
    }

    /// Takes the machine's lock for a build. A build holds no device, but it must not run beside a
    /// measurement that wants the machine alone.
    pub async fn share_machine(&self) -> anyhow::Result<File> {
        self.locks.machine(false).await
    }

    /// Locks `count` of the candidates for one job, and prefers those that no other program uses.
    ///
    /// It waits for other runners without limit, and for other programs as long as the settings
    /// say. It holds no lock between tries, so two jobs cannot each keep a part of what both need.
    pub async fn hold(
        &self,
        candidates: &[Gpu],
        count: usize,
        timed: bool,
        note: impl Fn(&str),
    ) -> anyhow::Result<HeldDevices> {
        let mut busy_since = None::<Instant>;
        let mut announced = false;
        loop {
            let machine = self
                .locks
                .machine(timed && self.exclusive == Exclusive::Machine)
                .await?;

            let mut free = Vec::new();
            for gpu in candidates {
                if let Some(lock) = self.locks.try_acquire(&gpu.lock_name(self.tool), false)? {
                    free.push((gpu.clone(), lock));
                }
            }

            let mut pause = lock::POLL_INTERVAL;
            if free.len() >= count {
                let uses = if count == 0 || self.wait_for_idle.is_zero() {
                    BTreeMap::new()
                } else {
                    self.usage_by_others().await
                };
                free.sort_by_key(|(gpu, _)| uses.get(&gpu.index).copied());
                free.truncate(count);

                let in_use = free.iter().any(|(gpu, _)| uses.contains_key(&gpu.index));
                if !in_use
                    || busy_since.get_or_insert_with(Instant::now).elapsed() >= self.wait_for_idle
                {
                    let working = free
                        .iter()
                        .find(|(gpu, _)| uses.get(&gpu.index) == Some(&Usage::Working));
                    let busy = working
                        .map(|(gpu, _)| format!("another program was using device {}", gpu.index));
                    let (gpus, locks): (Vec<Gpu>, Vec<File>) = free.into_iter().unzip();
                    return Ok(HeldDevices {
                        gpus,
                        busy,
                        _locks: locks.into_iter().chain([machine]).collect(),
                    });
                }

                pause = Duration::from_millis(500);
            }

            drop(free);
            drop(machine);
            if !announced {
                announced = true;
                note("waiting for a device that is in use");
            }

            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// Returns how other programs use each device, keyed by the device's index.
    async fn usage_by_others(&self) -> BTreeMap<String, Usage> {
        let Some(tool) = self.tool else {
            return BTreeMap::new();
        };

        let (now, occupied) = tokio::join!(tool.read(), tool.occupied());
        let used = |gpu: Gpu| match gpu.utilization {
            Some(percent) if percent >= BUSY_PERCENT => Some((gpu.index, Usage::Working)),
            _ => gpu
                .uuid
                .is_some_and(|uuid| occupied.contains(&uuid))
                .then_some((gpu.index, Usage::Resident)),
        };

        now.unwrap_or_default()
            .into_iter()
            .filter_map(used)
            .collect()
    }

    /// Reads these devices as they are now. The driver may have been updated since the runner
    /// started.
    pub async fn read(&self, gpus: &[Gpu]) -> anyhow::Result<Vec<Gpu>> {
        let Some(tool) = self.tool else {
            return Ok(Vec::new());
        };
        if gpus.is_empty() {
            return Ok(Vec::new());
        }
        let now = tool.read().await.context("the devices do not answer")?;
        Ok(now
            .into_iter()
            .filter(|now| gpus.iter().any(|gpu| gpu.index == now.index))
            .collect())
    }

    /// Awaits `work`, and returns its result together with the devices' telemetry from during it
    /// and at its end.
    pub async fn watch<T>(
        &self,
        gpus: &[Gpu],
        work: impl Future<Output = T>,
    ) -> (T, Vec<Telemetry>) {
        let mut seen: BTreeMap<String, Telemetry> = BTreeMap::new();
        let mut note = |now: anyhow::Result<Vec<Gpu>>, working: bool| {
            for Gpu {
                index, telemetry, ..
            } in now.unwrap_or_default()
            {
                seen.entry(index)
                    .and_modify(|seen| seen.add(&telemetry, working))
                    .or_insert(telemetry);
            }
        };

        let watching = async {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                note(self.read(gpus).await, true);
            }
        };
        let done = tokio::select! {
            done = work => done,
            never = watching => never,
        };

        note(self.read(gpus).await, false);
        (done, seen.into_values().collect())
    }

    /// Returns the variables that show a command these devices and no others. A container that has
    /// been given only them numbers them from zero.
    pub fn variables(&self, gpus: &[Gpu], in_container: bool) -> Vec<(&'static str, String)> {
        let list = |name: &dyn Fn(usize, &Gpu) -> String| {
            gpus.iter()
                .enumerate()
                .map(|(at, gpu)| name(at, gpu))
                .collect::<Vec<_>>()
                .join(",")
        };
        let indices = list(&|_, gpu| gpu.index.clone());
        let from_zero = list(&|at, _| at.to_string());

        let unique = |gpu: &Gpu| {
            let sharing = self.gpus.iter().filter(|other| other.uuid == gpu.uuid);
            if sharing.count() == 1 {
                gpu.uuid.clone()
            } else {
                None
            }
        };

        let mut variables = match self.tool {
            None if self.gpus.is_empty() => return Vec::new(),
            None => vec![
                ("CUDA_VISIBLE_DEVICES", indices.clone()),
                ("HIP_VISIBLE_DEVICES", indices.clone()),
            ],
            Some(VendorTool::Nvidia) => vec![
                ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned()),
                (
                    "CUDA_VISIBLE_DEVICES",
                    if in_container {
                        from_zero
                    } else {
                        indices.clone()
                    },
                ),
            ],
            // HIP numbers what the runtime below it lets through.
            Some(VendorTool::Amd | VendorTool::Rocm) => {
                vec![
                    (
                        "ROCR_VISIBLE_DEVICES",
                        list(&|_, gpu| unique(gpu).unwrap_or_else(|| gpu.index.clone())),
                    ),
                    ("HIP_VISIBLE_DEVICES", from_zero),
                ]
            }
        };

        variables.push(("BENCHWARDEN_DEVICES", indices));
        variables
    }
}

/// What another program does on a device. The variant that disturbs a measurement less sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Usage {
    Resident,
    Working,
}
