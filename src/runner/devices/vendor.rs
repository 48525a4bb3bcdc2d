//! Reads the vendors' tools: `nvidia-smi`, `amd-smi`, and the older `rocm-smi`.

use std::time::Duration;

use serde_json::Value;

use crate::model::Telemetry;
use crate::tool::{self, ToolError};

const TIMEOUT: Duration = Duration::from_secs(20);
/// New drivers call the last field `clocks_event_reasons`, but take this name too.
const NVIDIA_FIELDS: &str = "--query-gpu=index,uuid,name,driver_version,clocks.sm,clocks.mem,\
    temperature.gpu,utilization.gpu,clocks_throttle_reasons.active";
/// These bits of NVML's mask lower the clocks. Idling and clocks that were set do not count as
/// throttling.
const NVIDIA_REASONS: [(u64, &str); 5] = [
    (0x4, "power cap"),
    (0x8, "hardware slowdown"),
    (0x20, "software thermal slowdown"),
    (0x40, "hardware thermal slowdown"),
    (0x80, "power brake"),
];
const AMD_REASONS: [(&str, &str); 5] = [
    ("ppt", "power cap"),
    ("prochot", "processor thermal slowdown"),
    ("socket_thermal", "socket thermal slowdown"),
    ("vr_thermal", "regulator thermal slowdown"),
    ("hbm_thermal", "memory thermal slowdown"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VendorTool {
    Nvidia,
    Amd,
    Rocm,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    pub index: String,
    /// The device's UUID, in the form that the vendor's visible-devices variable takes.
    pub uuid: Option<String>,
    pub model: String,
    pub driver: Option<String>,
    /// How busy the device is, in per cent.
    pub utilization: Option<f64>,
    pub telemetry: Telemetry,
}

impl VendorTool {
    pub const ALL: [Self; 3] = [Self::Nvidia, Self::Amd, Self::Rocm];

    /// Reads every device as it is now.
    pub async fn read(self) -> Result<Vec<Gpu>, ToolError> {
        let json = async |program: &str, arguments: &[&str]| {
            let text = tool::output(program, arguments, TIMEOUT).await?;
            // Both of AMD's tools print warnings above their JSON.
            let start = text
                .match_indices(['{', '['])
                .find(|(at, _)| *at == 0 || text[..*at].ends_with('\n'))
                .map_or(0, |(at, _)| at);
            serde_json::from_str::<Value>(&text[start..])
                .map_err(|error| ToolError::Failed(error.into()))
        };

        Ok(match self {
            Self::Nvidia => {
                let arguments = [NVIDIA_FIELDS, "--format=csv,noheader,nounits"];
                nvidia(&tool::output("nvidia-smi", &arguments, TIMEOUT).await?)
            }
            Self::Amd => amd(
                &json("amd-smi", &["static", "--asic", "--driver", "--json"]).await?,
                &json("amd-smi", &["metric", "--json"]).await?,
            ),
            Self::Rocm => {
                let shown = [
                    "--showproductname",
                    "--showdriverversion",
                    "--showuniqueid",
                    "--showtemp",
                    "--showclocks",
                    "--showuse",
                    "--json",
                ];
                rocm(&json("rocm-smi", &shown).await?)
            }
        })
    }

    /// Returns the UUIDs of the devices on which some process computes. Only NVIDIA's tool is
    /// asked.
    pub async fn occupied(self) -> Vec<String> {
        if self != Self::Nvidia {
            return Vec::new();
        }

        let arguments = ["--query-compute-apps=gpu_uuid", "--format=csv,noheader"];
        let listed = tool::output("nvidia-smi", &arguments, TIMEOUT)
            .await
            .unwrap_or_default();
        listed.lines().map(|line| line.trim().to_owned()).collect()
    }
}

fn nvidia(table: &str) -> Vec<Gpu> {
    let gpu = |line: &str| {
        let [
            index,
            uuid,
            model,
            driver,
            core,
            memory,
            temperature,
            utilization,
            reasons,
        ] = line
            .split(',')
            .map(str::trim)
            .collect::<Vec<_>>()
            .try_into()
            .ok()?;
        index.parse::<u32>().ok()?;

        // What a card lacks reads `[N/A]` or `[Not Supported]`.
        let mask = u64::from_str_radix(reasons.trim_start_matches("0x"), 16).unwrap_or(0);
        let throttled = NVIDIA_REASONS
            .iter()
            .filter(|(bit, _)| mask & bit != 0)
            .map(|(_, reason)| (*reason).to_owned())
            .collect();

        Some(Gpu {
            index: index.to_owned(),
            uuid: Some(uuid.to_owned()).filter(|uuid| uuid.starts_with("GPU-")),
            model: model.to_owned(),
            driver: Some(driver.to_owned()),
            utilization: utilization.parse().ok(),
            telemetry: Telemetry {
                device: index.to_owned(),
                core_mhz: core.parse().ok(),
                memory_mhz: memory.parse().ok(),
                celsius: temperature.parse().ok(),
                throttled,
            },
        })
    };

    table.lines().filter_map(gpu).collect()
}

/// Reads a plain number, an object such as `{"value": 38, "unit": "%"}`, or text such as
/// `(800Mhz)`. `N/A` gives `None`.
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Object(_) => number(&value["value"]),
        Value::String(text) => text
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .ok(),
        other => other.as_f64(),
    }
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty() && *text != "N/A")
        .map(str::to_owned)
}

/// Makes a UUID of a device's serial. ROCm numbers devices in an order of its own, but knows each
/// by its serial.
fn amd_uuid(serial: &Value) -> Option<String> {
    let serial = u64::from_str_radix(serial.as_str()?.strip_prefix("0x")?, 16)
        .ok()
        .filter(|serial| *serial != 0)?;
    Some(format!("GPU-{serial:016x}"))
}

fn amd(about: &Value, metrics: &Value) -> Vec<Gpu> {
    // ROCm 7 wraps the list.
    let list = |value: &Value| {
        value
            .get("gpu_data")
            .unwrap_or(value)
            .as_array()
            .cloned()
            .unwrap_or_default()
    };
    let metrics = list(metrics);

    let gpu = |about: &Value| {
        let index = about["gpu"].as_u64()?.to_string();
        let now = metrics
            .iter()
            .find(|metrics| metrics["gpu"] == about["gpu"])
            .unwrap_or(&Value::Null);
        let active = |(key, _): &&(&str, &str)| {
            let status = &now["throttle"][format!("{key}_violation_status")];
            status == "ACTIVE" || status == true
        };

        let telemetry = Telemetry {
            device: index.clone(),
            core_mhz: number(&now["clock"]["gfx_0"]["clk"]),
            memory_mhz: number(&now["clock"]["mem_0"]["clk"]),
            celsius: number(&now["temperature"]["hotspot"]).or(number(&now["temperature"]["edge"])),
            throttled: AMD_REASONS
                .iter()
                .filter(active)
                .map(|(_, reason)| (*reason).to_owned())
                .collect(),
        };

        let asic = &about["asic"];
        let utilization = number(&now["usage"]["gfx_activity"]);
        let model = [
            text(&asic["market_name"]),
            text(&asic["target_graphics_version"]),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ");

        Some(Gpu {
            index,
            uuid: amd_uuid(&asic["asic_serial"]),
            model,
            driver: text(&about["driver"]["version"]),
            utilization,
            telemetry,
        })
    };

    list(about).iter().filter_map(gpu).collect()
}

/// Reads the output of `rocm-smi`, which does not say why a device is throttled.
fn rocm(cards: &Value) -> Vec<Gpu> {
    let gpu = |(name, card): (&String, &Value)| {
        let index = name.strip_prefix("card")?.to_owned();
        // The keys' letter case changes between releases.
        let field = |wanted: &str| {
            card.as_object()
                .and_then(|card| {
                    card.iter()
                        .find(|(key, _)| key.eq_ignore_ascii_case(wanted))
                })
                .map_or(&Value::Null, |(_, value)| value)
        };

        let telemetry = Telemetry {
            device: index.clone(),
            core_mhz: number(field("sclk clock speed:")),
            memory_mhz: number(field("mclk clock speed:")),
            celsius: number(field("Temperature (Sensor junction) (C)"))
                .or(number(field("Temperature (Sensor edge) (C)"))),
            throttled: Vec::new(),
        };

        let model = [
            text(field("Card Series")).or(text(field("Card Model"))),
            text(field("GFX Version")),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ");

        let driver = text(&cards["system"]["Driver version"]);
        Some(Gpu {
            index,
            uuid: amd_uuid(field("Unique ID")),
            model,
            driver,
            utilization: number(field("GPU use (%)")),
            telemetry,
        })
    };

    cards
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(gpu)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nvidia_smi_is_read_with_what_a_card_lacks() {
        let gpus = nvidia(
            "0, GPU-aa, NVIDIA H100, 580.1, 1980, 2619, 88, 100, 0x0000000000000045\n\
             1, GPU-bb, Tesla T4, 580.1, [N/A], [N/A], 40, [Not Supported], [N/A]\n\
             No devices were found",
        );
        assert_eq!(
            gpus[0].telemetry.throttled,
            ["power cap", "hardware thermal slowdown"]
        );

        assert_eq!(
            (
                gpus.len(),
                gpus[0].telemetry.core_mhz,
                gpus[1].telemetry.core_mhz,
                gpus[1].utilization
            ),
            (2, Some(1980.0), None, None)
        );
    }

    #[test]
    fn amd_smi_is_read_with_and_without_its_wrapper() {
        let about = json!([{
            "gpu": 3,
            "asic": {
                "market_name": "AMD Instinct MI300X",
                "asic_serial": "0xAB12",
                "target_graphics_version": "gfx942",
            },
            "driver": {"version": "6.16"},
        }]);
        let metrics = json!({"gpu_data": [{
            "gpu": 3,
            "usage": {"gfx_activity": {"value": 38, "unit": "%"}},
            "clock": {"gfx_0": {"clk": {"value": 2100, "unit": "MHz"}}, "mem_0": {"clk": "N/A"}},
            "temperature": {"edge": "N/A", "hotspot": {"value": 67, "unit": "C"}},
            "throttle": {
                "ppt_violation_status": "NOT ACTIVE",
                "hbm_thermal_violation_status": "ACTIVE",
            },
        }]});

        let telemetry = Telemetry {
            device: "3".into(),
            core_mhz: Some(2100.0),
            memory_mhz: None,
            celsius: Some(67.0),
            throttled: vec!["memory thermal slowdown".into()],
        };
        let uuid = Some("GPU-000000000000ab12".into());
        let model = "AMD Instinct MI300X gfx942".into();
        assert_eq!(
            amd(&about, &metrics),
            [Gpu {
                index: "3".into(),
                uuid,
                model,
                driver: Some("6.16".into()),
                utilization: Some(38.0),
                telemetry
            }]
        );
    }

    #[test]
    fn rocm_smi_is_read() {
        let card = json!({
            "Card series": "Instinct MI210",
            "Unique ID": "N/A",
            "sclk clock speed:": "(800Mhz)",
            "GPU use (%)": "7",
            "Temperature (Sensor edge) (C)": "39.0",
        });
        let [gpu] = rocm(&json!({"card1": card, "system": {"Driver version": "6.8.5"}}))
            .try_into()
            .unwrap();
        assert_eq!(
            (gpu.index.as_str(), gpu.model.as_str(), gpu.uuid, gpu.driver),
            ("1", "Instinct MI210", None, Some("6.8.5".into()))
        );

        assert_eq!(
            (
                gpu.telemetry.core_mhz,
                gpu.telemetry.celsius,
                gpu.utilization
            ),
            (Some(800.0), Some(39.0), Some(7.0))
        );
    }
}
