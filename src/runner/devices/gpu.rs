//! Describes a GPU, and its state at one moment, in the same terms for every vendor.

use crate::model::Telemetry;

/// A device that a job can be given, which is a card or a part of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    /// The name by which people and hooks know the device. It is the index that the vendor's tool
    /// gives it or, for a MIG slice, its UUID.
    pub name: String,
    /// The index under which the vendor's tool reports on the device.
    pub index: String,
    /// NVIDIA's UUID of the device, or one that is made of an AMD card's serial number.
    pub uuid: Option<String>,
    pub model: String,
    pub driver: Option<String>,
    /// The device's number among the MIG slices of its card, if it is one.
    pub slice: Option<u32>,
    /// How ROCm knows an AMD device, if that could be found out.
    pub rocm: Option<RocmId>,
}

/// ROCm has an order and ids of its own, and neither need be those of AMD's tools.
#[derive(Clone, Debug, PartialEq)]
pub struct RocmId {
    pub index: usize,
    /// This is `None` if the device has no id, or shares it with another partition.
    pub uuid: Option<String>,
}

impl Gpu {
    /// A card that the vendor's tool lists under this index.
    pub fn card(index: &str, model: String) -> Self {
        Self {
            name: index.to_owned(),
            index: index.to_owned(),
            model,
            ..Self::default()
        }
    }

    /// Returns whether a name from the settings or from CUDA's variable means this device. A card's
    /// index means all of its slices, and `0:1` means one of them.
    pub fn is(&self, name: &str) -> bool {
        let is_slice = self
            .slice
            .is_some_and(|slice| name == format!("{}:{slice}", self.index));
        self.index == name || is_slice || self.has_uuid(name)
    }

    /// Returns whether a name from one of ROCm's variables means this device.
    pub fn is_for_rocm(&self, name: &str) -> bool {
        match &self.rocm {
            Some(rocm) => rocm.index.to_string() == name || self.has_uuid(name),
            None => self.is(name),
        }
    }

    /// The start of a UUID is enough, as it is for CUDA and ROCm.
    fn has_uuid(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        if !name.starts_with("gpu-") && !name.starts_with("mig-") {
            return false;
        }

        let rocm = self.rocm.as_ref().and_then(|rocm| rocm.uuid.as_ref());
        let mut uuids = self.uuid.iter().chain(rocm);
        uuids.any(|uuid| uuid.to_lowercase().starts_with(&name))
    }

    /// Returns the device's entry in `ROCR_VISIBLE_DEVICES`.
    pub fn rocm_name(&self) -> String {
        match &self.rocm {
            Some(rocm) => rocm.uuid.clone().unwrap_or_else(|| rocm.index.to_string()),
            None => self.index.clone(),
        }
    }

    /// Returns the name of the device's lock. It is the UUID where there is one, because an index
    /// means another device inside each Slurm job. Partitions of one AMD card share a serial.
    pub fn lock_name(&self) -> String {
        let rocm = self.rocm.as_ref().and_then(|rocm| rocm.uuid.as_ref());
        match self.uuid.as_ref().or(rocm) {
            Some(uuid) => uuid.clone(),
            None => format!("device-{}", self.name),
        }
    }
}

/// What the vendor's tool says of one card at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// Its `device` is the card's index.
    pub telemetry: Telemetry,
    /// The card's UUID, if the tool prints it together with the rest.
    pub uuid: Option<String>,
    /// How busy the card is, in per cent.
    pub utilization: Option<f64>,
    /// How much of its memory is in use, in per cent.
    pub memory: Option<f64>,
    /// What the tool prints in place of figures for a card that has failed.
    pub error: Option<String>,
}

impl Reading {
    /// When a card drops out, the next one takes its index, so the UUID must fit too.
    pub fn is_of(&self, gpu: &Gpu) -> bool {
        let has_same_uuid = self.uuid.is_none() || gpu.slice.is_some() || self.uuid == gpu.uuid;
        self.telemetry.device == gpu.index && has_same_uuid
    }
}

pub fn percent(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(100.0 * part? / whole.filter(|whole| *whole > 0.0)?)
}
