//! Reads what `nvidia-smi` prints.

use std::sync::LazyLock;

use regex::Regex;

use super::gpu::{Gpu, Reading, percent};
use crate::model::Telemetry;

/// New drivers call the throttle reasons `clocks_event_reasons`, but take this name too.
pub const QUERY: [&str; 2] = [
    "--query-gpu=index,uuid,name,driver_version,clocks.sm,clocks.mem,temperature.gpu,\
     utilization.gpu,clocks_throttle_reasons.active,memory.used,memory.total",
    "--format=csv,noheader,nounits",
];
/// These bits of NVML's mask lower the clocks. Idling and clocks that were set do not count as
/// throttling.
const REASONS: [(u64, &str); 5] = [
    (0x4, "power cap"),
    (0x8, "hardware slowdown"),
    (0x20, "software thermal slowdown"),
    (0x40, "hardware thermal slowdown"),
    (0x80, "power brake"),
];
/// A card that has failed can be listed all the same, with one of these in place of its figures.
const ERRORS: [&str; 2] = ["GPU is lost", "GPU requires reset"];

static CARD_LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^GPU (\d+):").unwrap());
static SLICE_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s+MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)").unwrap());

/// Reads the answer to [`QUERY`]. What a card lacks reads `[N/A]` or `[Not Supported]`.
pub fn cards(table: &str) -> Vec<(Gpu, Reading)> {
    table.lines().filter_map(card).collect()
}

fn card(line: &str) -> Option<(Gpu, Reading)> {
    let fields: Vec<&str> = line.split(',').map(str::trim).collect();
    let (&[index, uuid, model, driver], figures) = fields.split_first_chunk()?;
    let (&[core_mhz, memory_mhz, celsius, utilization, mask], memory) =
        figures.split_first_chunk()?;
    index.parse::<u32>().ok()?;

    let mask = u64::from_str_radix(mask.trim_start_matches("0x"), 16).unwrap_or(0);
    let throttled = REASONS
        .iter()
        .filter(|(bit, _)| mask & bit != 0)
        .map(|(_, reason)| (*reason).to_owned())
        .collect();
    let mebibytes = |at: usize| memory.get(at)?.parse().ok();

    let gpu = Gpu {
        uuid: uuid.starts_with("GPU-").then(|| uuid.to_owned()),
        driver: Some(driver.to_owned()),
        ..Gpu::card(index, model.to_owned())
    };
    let reading = Reading {
        telemetry: Telemetry {
            device: index.to_owned(),
            core_mhz: core_mhz.parse().ok(),
            memory_mhz: memory_mhz.parse().ok(),
            celsius: celsius.parse().ok(),
            throttled,
        },
        uuid: gpu.uuid.clone(),
        utilization: utilization.parse().ok(),
        memory: percent(mebibytes(0), mebibytes(1)),
        error: ERRORS
            .into_iter()
            .find(|error| line.contains(error))
            .map(str::to_owned),
    };
    Some((gpu, reading))
}

/// Replaces each card that is split by MIG with its slices, since such a card cannot be used whole.
/// `listing` is the output of `nvidia-smi -L`, which alone names them.
pub fn with_slices(cards: Vec<Gpu>, listing: &str) -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for card in cards {
        let is_its_line = |line: &str| {
            CARD_LINE
                .captures(line)
                .is_some_and(|found| found[1] == card.index)
        };
        let slices: Vec<Gpu> = listing
            .lines()
            .skip_while(|line| !is_its_line(line))
            .skip(1)
            .map_while(|line| SLICE_LINE.captures(line))
            .map(|found| Gpu {
                name: found[3].to_owned(),
                uuid: Some(found[3].to_owned()),
                model: format!("{} MIG {}", card.model, &found[1]),
                slice: found[2].parse().ok(),
                ..card.clone()
            })
            .collect();

        if slices.is_empty() {
            gpus.push(card);
        }
        gpus.extend(slices);
    }
    gpus
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "\
        0, GPU-aa, NVIDIA H100, 580.1, 1980, 2619, 88, 100, 0x0000000000000045, 60000, 80000\n\
        1, GPU-bb, Tesla T4, 580.1, [N/A], [N/A], 40, [Not Supported], [N/A], [N/A], [N/A]\n\
        2, GPU-cc, Tesla T4, 580.1, 300, 405, [GPU requires reset], [N/A], [N/A], 0, 15360\n\
        No devices were found";

    #[test]
    fn the_table_is_read_with_what_a_card_lacks() {
        let [busy, sparse, failed] = cards(TABLE).try_into().unwrap();

        assert_eq!(
            busy.1.telemetry.throttled,
            ["power cap", "hardware thermal slowdown"]
        );
        assert_eq!(busy.1.telemetry.core_mhz, Some(1980.0));
        assert_eq!(busy.1.memory, Some(75.0));

        assert_eq!(sparse.1.telemetry.core_mhz, None);
        assert_eq!(sparse.1.utilization, None);
        assert_eq!((sparse.1.memory, sparse.1.error), (None, None));

        assert_eq!(failed.1.error.unwrap(), "GPU requires reset");
    }

    #[test]
    fn each_size_of_slice_is_a_model_of_its_own_and_its_card_is_not_offered() {
        let listing = "GPU 0: NVIDIA H100 (UUID: GPU-aa)
  MIG 4g.40gb     Device  0: (UUID: MIG-a0)
  MIG 1g.10gb+me  Device  1: (UUID: MIG-a1)
GPU 1: Tesla T4 (UUID: GPU-bb)";
        let whole = cards(TABLE).into_iter().map(|(gpu, _)| gpu).take(2);

        let gpus = with_slices(whole.collect(), listing);
        let found: Vec<_> = gpus.iter().map(|gpu| [&gpu.name, &gpu.model]).collect();
        assert_eq!(
            found,
            [
                ["MIG-a0", "NVIDIA H100 MIG 4g.40gb"],
                ["MIG-a1", "NVIDIA H100 MIG 1g.10gb+me"],
                ["1", "Tesla T4"]
            ]
        );
        assert!(gpus[1].is("0") && gpus[1].is("0:1") && !gpus[0].is("0:1"));
    }
}
