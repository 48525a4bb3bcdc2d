//! Decides which of the machine's GPUs a runner may use, and how a command is shown its own.

use super::gpu::Gpu;
use super::vendor::Vendor;

/// The variables in which a scheduler says which devices this process was given.
#[derive(Default)]
pub struct Visible {
    pub cuda: Option<Vec<String>>,
    pub rocr: Option<Vec<String>>,
    pub hip: Option<Vec<String>>,
}

impl Visible {
    pub fn from_env() -> Self {
        let names = |variable: &str| {
            let value = std::env::var(variable).ok()?;
            let names = value.split(',').map(str::trim);
            let names = names.filter(|name| !["", "-1", "NoDevFiles"].contains(name));
            Some(names.map(str::to_owned).collect())
        };
        Self {
            cuda: names("CUDA_VISIBLE_DEVICES"),
            rocr: names("ROCR_VISIBLE_DEVICES"),
            hip: names("HIP_VISIBLE_DEVICES"),
        }
    }

    /// Returns the devices that the first of the variables names, whoever made them.
    pub fn any(&self) -> Option<&[String]> {
        let given = self.rocr.as_ref().or(self.hip.as_ref());
        given.or(self.cuda.as_ref()).map(Vec::as_slice)
    }

    /// Returns whether the process is to see no GPU of any vendor.
    pub fn hides_all(&self) -> bool {
        let mut given = [&self.cuda, &self.rocr, &self.hip].into_iter().flatten();
        self.any().is_some() && given.all(Vec::is_empty)
    }

    /// Returns those of the machine's devices that the vendor's runtime would let through.
    pub fn filter(&self, vendor: Vendor, gpus: Vec<Gpu>) -> Result<Vec<Gpu>, FindError> {
        if vendor == Vendor::Nvidia {
            return match &self.cuda {
                Some(names) => named(&gpus, names, Gpu::is),
                None => Ok(gpus),
            };
        }

        let Some(names) = self.any() else {
            return Ok(gpus);
        };
        let through_rocr = named(&gpus, names, Gpu::is_for_rocm)?;

        // HIP numbers what the runtime below it lets through. A scheduler that gives both
        // variables the same value means the same devices by it.
        let (Some(rocr), Some(hip)) = (&self.rocr, &self.hip) else {
            return Ok(through_rocr);
        };
        if rocr == hip {
            return Ok(through_rocr);
        }
        let chosen = through_rocr.into_iter().enumerate().filter(|(at, gpu)| {
            let is_meant = |name: &String| match name.parse::<usize>() {
                Ok(number) => number == *at,
                Err(_) => gpu.is(name),
            };
            hip.iter().any(is_meant)
        });
        Ok(chosen.map(|(_, gpu)| gpu).collect())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    /// The settings or a scheduler name a device that the vendor's tool does not list.
    #[error("there is no device {name}; the machine has {count}")]
    NoSuchDevice { name: String, count: usize },
    /// The GPUs or their driver have failed.
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

/// Returns the devices that the names mean, in the order of the names and each only once.
pub fn named(
    gpus: &[Gpu],
    names: &[String],
    is: fn(&Gpu, &str) -> bool,
) -> Result<Vec<Gpu>, FindError> {
    let mut chosen = Vec::new();
    for name in names {
        if !gpus.iter().any(|gpu| is(gpu, name)) {
            return Err(FindError::NoSuchDevice {
                name: name.clone(),
                count: gpus.len(),
            });
        }
        for gpu in gpus {
            if is(gpu, name) && !chosen.contains(gpu) {
                chosen.push(gpu.clone());
            }
        }
    }
    Ok(chosen)
}

/// Returns the variables that show a command these devices and no others. A container that has
/// been given only its NVIDIA devices numbers them from zero.
pub fn variables(
    vendor: Option<Vendor>,
    gpus: &[Gpu],
    in_container: bool,
) -> Vec<(&'static str, String)> {
    let join = |names: Vec<String>| names.join(",");
    let names = join(gpus.iter().map(|gpu| gpu.name.clone()).collect());
    let from_zero = join((0..gpus.len()).map(|at| at.to_string()).collect());

    let mut variables = match vendor {
        None => vec![
            ("CUDA_VISIBLE_DEVICES", names.clone()),
            ("HIP_VISIBLE_DEVICES", names.clone()),
        ],
        Some(Vendor::Nvidia) => {
            let visible = if in_container { &from_zero } else { &names };
            vec![
                ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned()),
                ("CUDA_VISIBLE_DEVICES", visible.clone()),
            ]
        }
        Some(Vendor::Amd) => vec![
            (
                "ROCR_VISIBLE_DEVICES",
                join(gpus.iter().map(Gpu::rocm_name).collect()),
            ),
            ("HIP_VISIBLE_DEVICES", from_zero),
        ],
    };

    variables.push(("BENCHWARDEN_DEVICES", names));
    variables
}

#[cfg(test)]
mod tests {
    use super::super::gpu::RocmId;
    use super::*;

    /// Three AMD cards, which ROCm numbers in the opposite order from the vendor's tool.
    fn cards() -> Vec<Gpu> {
        let card = |index: usize| Gpu {
            rocm: Some(RocmId {
                index: 2 - index,
                uuid: Some(format!("GPU-{index}{index}")),
            }),
            ..Gpu::card(&index.to_string(), "MI300X".to_owned())
        };
        (0..3).map(card).collect()
    }

    fn list(names: &str) -> Option<Vec<String>> {
        (!names.is_empty()).then(|| names.split(',').map(str::to_owned).collect())
    }

    #[test]
    fn rocms_variables_count_in_rocms_order_and_hips_on_top_of_rocrs() {
        for (rocr, hip, cuda, expected) in [
            ("", "", "", "0,1,2"),
            ("0", "", "0", "2"),
            ("", "0,1", "", "2,1"),
            ("", "", "2", "0"),
            ("GPU-11", "", "", "1"),
            ("1,2", "1", "", "0"),
            ("2", "2", "2", "0"),
        ] {
            let visible = Visible {
                rocr: list(rocr),
                hip: list(hip),
                cuda: list(cuda),
            };
            let gpus = visible.filter(Vendor::Amd, cards()).unwrap();
            let names: Vec<_> = gpus.into_iter().map(|gpu| gpu.name).collect();
            assert_eq!(names.join(","), expected, "{rocr} {hip} {cuda}");
        }
    }

    #[test]
    fn a_job_gets_rocms_id_and_a_hook_the_tools_index() {
        assert_eq!(
            variables(Some(Vendor::Amd), &cards()[1..], false),
            [
                ("ROCR_VISIBLE_DEVICES", "GPU-11,GPU-22".to_owned()),
                ("HIP_VISIBLE_DEVICES", "0,1".to_owned()),
                ("BENCHWARDEN_DEVICES", "1,2".to_owned()),
            ]
        );
    }
}
