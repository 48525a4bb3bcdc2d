//! Gives a job devices that no other runner has, and that no other program uses if there are such.

use std::fs::File;
use std::time::{Duration, Instant};

use super::gpu::{Gpu, Reading};
use super::lock::{self, Locks};
use super::watch::{Monitor, Trouble};
use crate::config::runner::{Exclusive, RunnerSettings};
use crate::runner::log::Log;

/// A device is busy from this utilization on. A desktop or a monitoring agent stays under it.
const BUSY_PERCENT: f64 = 10.0;
/// A device's memory counts as held from this share on. A desktop stays under this too.
const HELD_MEMORY_PERCENT: f64 = 25.0;
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct DeviceLocks {
    locks: Locks,
    exclusive: Exclusive,
    wait_for_idle: Duration,
}

/// Devices that one job has to itself, until this is dropped.
pub struct HeldDevices {
    pub gpus: Vec<Gpu>,
    /// If another program was still computing on the devices when the wait ran out, this says so.
    pub busy: Option<String>,
    _locks: Vec<File>,
}

/// What another program does on a device. The variant that disturbs a measurement less sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Usage {
    Idle,
    Resident,
    /// It holds this share of the memory, in per cent.
    Holding(u8),
    Working,
}

impl Usage {
    /// What is reported of a card with MIG slices says nothing of any one of them.
    fn of(gpu: &Gpu, reading: &Reading, occupied: &[String]) -> Self {
        if gpu.slice.is_some() {
            Self::Idle
        } else if reading.utilization >= Some(BUSY_PERCENT) {
            Self::Working
        } else if let Some(percent) = held_memory(gpu, reading) {
            Self::Holding(percent)
        } else if gpu.uuid.as_ref().is_some_and(|own| occupied.contains(own)) {
            Self::Resident
        } else {
            Self::Idle
        }
    }

    fn describe(self, gpu: &Gpu) -> Option<String> {
        let name = &gpu.name;
        match self {
            Self::Idle => None,
            Self::Resident => Some(format!("another program had device {name} open")),
            Self::Holding(percent) => Some(format!(
                "another program held {percent} % of the memory of device {name}"
            )),
            Self::Working => Some(format!("another program was using device {name}")),
        }
    }
}

fn held_memory(gpu: &Gpu, reading: &Reading) -> Option<u8> {
    let percent = reading.memory?;
    (gpu.slice.is_none() && percent >= HELD_MEMORY_PERCENT).then_some(percent.round() as u8)
}

/// A device that no other runner has.
struct Free {
    gpu: Gpu,
    usage: Usage,
    lock: File,
}

impl DeviceLocks {
    pub fn open(settings: &RunnerSettings) -> anyhow::Result<Self> {
        Ok(Self {
            locks: Locks::open(&settings.lock_dir)?,
            exclusive: settings.exclusive,
            wait_for_idle: settings.wait_for_idle,
        })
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
        monitor: &Monitor,
        candidates: &[Gpu],
        count: usize,
        timed: bool,
        log: &Log,
    ) -> anyhow::Result<HeldDevices> {
        let mut busy_since = None::<Instant>;
        let mut is_announced = false;
        loop {
            let alone = timed && self.exclusive == Exclusive::Machine;
            let machine = self.locks.machine(alone).await?;
            let free = self.lock_best(monitor, candidates, count).await?;

            let mut pause = lock::POLL_INTERVAL;
            if free.len() == count {
                let worst = free.last();
                let in_use = worst.and_then(|worst| worst.usage.describe(&worst.gpu));
                let Some(in_use) = in_use else {
                    return Ok(held(free, machine));
                };
                if busy_since.get_or_insert_with(Instant::now).elapsed() >= self.wait_for_idle {
                    log.warn(&format!(
                        "the wait for an idle device is over, and {in_use}"
                    ));
                    return Ok(held(free, machine));
                }
                pause = IDLE_POLL_INTERVAL;
            }

            drop(free);
            drop(machine);
            if !is_announced {
                is_announced = true;
                log.note("waiting for a device that is in use");
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// Locks up to `count` of the candidates, those that are least in use first.
    async fn lock_best(
        &self,
        monitor: &Monitor,
        candidates: &[Gpu],
        count: usize,
    ) -> anyhow::Result<Vec<Free>> {
        let mut free = Vec::new();
        for gpu in candidates {
            if let Some(lock) = self.locks.try_acquire(&gpu.lock_name(), false)? {
                free.push(Free {
                    gpu: gpu.clone(),
                    usage: Usage::Idle,
                    lock,
                });
            }
        }

        if count > 0 && free.len() >= count && !self.wait_for_idle.is_zero() {
            let gpus: Vec<Gpu> = free.iter().map(|free| free.gpu.clone()).collect();
            let readings = match monitor.read(&gpus).await {
                Err(Trouble::Hung(_)) => Vec::new(),
                readings => readings?,
            };
            let occupied = monitor.occupied().await;
            for (free, reading) in free.iter_mut().zip(&readings) {
                free.usage = Usage::of(&free.gpu, reading, &occupied);
            }
        }

        free.sort_by_key(|free| free.usage);
        free.truncate(count);
        Ok(free)
    }

    /// Says whether another program holds the memory of a job's devices, while none of the job's
    /// own commands runs. A driver frees a command's memory a moment after its end, so memory
    /// counts as held only if it still is after a pause.
    pub async fn memory_held_by_others(&self, monitor: &Monitor, gpus: &[Gpu]) -> Option<String> {
        if self.wait_for_idle.is_zero() {
            return None;
        }

        let held = async || {
            let readings = monitor.read(gpus).await.ok()?;
            gpus.iter()
                .zip(&readings)
                .find_map(|(gpu, reading)| Usage::Holding(held_memory(gpu, reading)?).describe(gpu))
        };
        held().await?;
        tokio::time::sleep(IDLE_POLL_INTERVAL * 2).await;
        held().await
    }
}

fn held(free: Vec<Free>, machine: File) -> HeldDevices {
    let working = free.iter().find(|free| free.usage == Usage::Working);
    HeldDevices {
        busy: working.and_then(|free| free.usage.describe(&free.gpu)),
        gpus: free.iter().map(|free| free.gpu.clone()).collect(),
        _locks: free
            .into_iter()
            .map(|free| free.lock)
            .chain([machine])
            .collect(),
    }
}
