//! Reads the JSON that `amd-smi` and the older `rocm-smi` print, from ROCm 5.7 on.

use serde_json::Value;

use super::gpu::{Gpu, Reading, RocmId, percent};
use super::kfd::{self, Card};
use crate::model::Telemetry;

const REASONS: [(&str, &str); 5] = [
    ("ppt", "power cap"),
    ("prochot", "processor thermal slowdown"),
    ("socket_thermal", "socket thermal slowdown"),
    ("vr_thermal", "regulator thermal slowdown"),
    ("hbm_thermal", "memory thermal slowdown"),
];

/// Finds the JSON documents in a tool's output. Both tools print warnings around them, and
/// `amd-smi` prints one more for the processors if it can read those.
fn documents(output: &str) -> Vec<Value> {
    let mut documents = Vec::new();
    let mut rest = output;
    while !rest.is_empty() {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        if rest.starts_with(['{', '['])
            && let Some(Ok(document)) = values.next()
        {
            documents.push(document);
            rest = &rest[values.byte_offset()..];
        } else {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        }
    }
    documents
}

/// Returns `amd-smi`'s entry for each GPU. ROCm 7 wraps the list, and ROCm 5 prints a single GPU
/// without one.
fn entries(output: &str) -> Vec<Value> {
    let listed = |document: Value| match document.get("gpu_data").unwrap_or(&document) {
        Value::Array(entries) => entries.clone(),
        entry => vec![entry.clone()],
    };
    documents(output)
        .into_iter()
        .flat_map(listed)
        .filter(|entry| entry["gpu"].is_u64())
        .collect()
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

fn model(name: Option<String>, architecture: Option<String>) -> String {
    let parts: Vec<String> = name.into_iter().chain(architecture).collect();
    parts.join(" ")
}

fn serial_uuid(serial: &Value) -> Option<String> {
    let digits = serial.as_str()?.strip_prefix("0x")?;
    kfd::uuid(u64::from_str_radix(digits, 16).ok()?)
}

/// Reads the outputs of `amd-smi static` and `amd-smi list`. Since ROCm 6.4 the list can say how
/// ROCm knows a card, which serves where the kernel's topology cannot be read.
pub fn amd_smi_cards(about: &str, list: &str) -> Vec<Card> {
    let list = entries(list);
    let card = |about: &Value| {
        let listed = list.iter().find(|listed| listed["gpu"] == about["gpu"]);
        let listed = listed.unwrap_or(&Value::Null);
        let asic = &about["asic"];
        let driver = &about["driver"];

        let hip_uuid = &listed["hip_uuid"];
        let is_unique = list
            .iter()
            .filter(|other| other["hip_uuid"] == *hip_uuid)
            .count()
            == 1;
        let rocm = number(&listed["hip_id"]).map(|index| RocmId {
            index: index as usize,
            uuid: if is_unique { text(hip_uuid) } else { None },
        });

        let model = model(
            text(&asic["market_name"]),
            text(&asic["target_graphics_version"]),
        );
        let gpu = Gpu {
            uuid: serial_uuid(&asic["asic_serial"]),
            driver: text(&driver["version"]).or(text(&driver["driver_version"])),
            rocm,
            ..Gpu::card(&about["gpu"].to_string(), model)
        };
        Card {
            gpu,
            address: text(&listed["bdf"]),
        }
    };

    entries(about).iter().map(card).collect()
}

/// Reads the output of `amd-smi metric`.
pub fn amd_smi_readings(metrics: &str) -> Vec<Reading> {
    let reading = |now: &Value| {
        let clock = |name: &str| {
            let clock = &now["clock"][name];
            number(&clock["clk"]).or(number(&clock["cur_clk"]))
        };
        let is_active = |(key, _): &&(&str, &str)| {
            let status = &now["throttle"][format!("{key}_violation_status")];
            status == "ACTIVE" || status == true
        };

        let temperature = &now["temperature"];
        let usage = &now["usage"];
        let memory = &now["mem_usage"];
        Reading {
            telemetry: Telemetry {
                device: now["gpu"].to_string(),
                core_mhz: clock("gfx_0").or(clock("gfx")),
                memory_mhz: clock("mem_0").or(clock("mem")),
                celsius: number(&temperature["hotspot"]).or(number(&temperature["edge"])),
                throttled: REASONS
                    .iter()
                    .filter(is_active)
                    .map(|(_, reason)| (*reason).to_owned())
                    .collect(),
            },
            utilization: number(&usage["gfx_activity"]).or(number(&usage["gfx_usage"])),
            memory: percent(number(&memory["used_vram"]), number(&memory["total_vram"])),
            ..Reading::default()
        }
    };

    entries(metrics).iter().map(reading).collect()
}

/// Reads the output of `rocm-smi`, which does not say why a device is throttled.
pub fn rocm_smi_cards(output: &str) -> Vec<(Card, Reading)> {
    let Some(Value::Object(all)) = documents(output).into_iter().next() else {
        return Vec::new();
    };
    let driver = all
        .get("system")
        .and_then(|system| text(&system["Driver version"]));

    let card = |(name, fields): (&String, &Value)| {
        let index = name.strip_prefix("card")?;
        let fields = fields.as_object()?;
        // The keys' letter case changes between releases.
        let field = |wanted: &str| {
            let mut fields = fields.iter();
            let found = fields.find(|(key, _)| key.eq_ignore_ascii_case(wanted));
            found.map_or(&Value::Null, |(_, value)| value)
        };

        let name = text(field("Card Series")).or(text(field("Card Model")));
        let card = Card {
            gpu: Gpu {
                uuid: serial_uuid(field("Unique ID")),
                driver: driver.clone(),
                ..Gpu::card(index, model(name, text(field("GFX Version"))))
            },
            address: text(field("PCI Bus")),
        };
        let reading = Reading {
            telemetry: Telemetry {
                device: index.to_owned(),
                core_mhz: number(field("sclk clock speed:")),
                memory_mhz: number(field("mclk clock speed:")),
                celsius: number(field("Temperature (Sensor junction) (C)"))
                    .or(number(field("Temperature (Sensor edge) (C)"))),
                throttled: Vec::new(),
            },
            utilization: number(field("GPU use (%)")),
            memory: percent(
                number(field("VRAM Total Used Memory (B)")),
                number(field("VRAM Total Memory (B)")),
            ),
            ..Reading::default()
        };
        Some((card, reading))
    };

    all.iter().filter_map(card).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn amd_smi_lists_a_card_with_its_address_and_with_what_rocm_calls_it() {
        let about = json!([{
            "gpu": 3,
            "asic": {
                "market_name": "AMD Instinct MI300X",
                "asic_serial": "0xAB12",
                "target_graphics_version": "gfx942",
            },
            "driver": {"version": "6.16"},
        }]);
        let list = json!([{"gpu": 3, "bdf": "0000:65:00.0", "hip_id": 1, "hip_uuid": "GPU-77"}]);

        let gpu = Gpu {
            uuid: Some("GPU-000000000000ab12".into()),
            driver: Some("6.16".into()),
            rocm: Some(RocmId {
                index: 1,
                uuid: Some("GPU-77".into()),
            }),
            ..Gpu::card("3", "AMD Instinct MI300X gfx942".into())
        };
        let address = Some("0000:65:00.0".into());
        assert_eq!(
            amd_smi_cards(&about.to_string(), &list.to_string()),
            [Card { gpu, address }]
        );
    }

    #[test]
    fn metrics_are_found_among_warnings_and_the_processors_documents() {
        let metrics = json!({"gpu_data": [{
            "gpu": 3,
            "usage": {"gfx_activity": {"value": 38, "unit": "%"}},
            "clock": {"gfx_0": {"clk": {"value": 2100, "unit": "MHz"}}, "mem_0": {"clk": "N/A"}},
            "temperature": {"edge": "N/A", "hotspot": {"value": 67, "unit": "C"}},
            "mem_usage": {"total_vram": {"value": 200}, "used_vram": {"value": 50}},
            "throttle": {
                "ppt_violation_status": "NOT ACTIVE",
                "hbm_thermal_violation_status": "ACTIVE",
            },
        }]});
        let output = format!(
            "[warning] old driver\n{:#}\n{metrics:#}\n",
            json!([{"cpu": 0}])
        );

        let reading = Reading {
            telemetry: Telemetry {
                device: "3".into(),
                core_mhz: Some(2100.0),
                memory_mhz: None,
                celsius: Some(67.0),
                throttled: vec!["memory thermal slowdown".into()],
            },
            utilization: Some(38.0),
            memory: Some(25.0),
            ..Reading::default()
        };
        assert_eq!(amd_smi_readings(&output), [reading]);
    }

    #[test]
    fn the_names_of_rocm_5_and_6_0_are_read() {
        let about = json!({"gpu": 0, "asic": {}, "driver": {"driver_version": "6.2.4"}});
        let [card] = amd_smi_cards(&about.to_string(), "").try_into().unwrap();
        assert_eq!(card.gpu.driver.unwrap(), "6.2.4");

        let metrics = json!({
            "gpu": 0,
            "usage": {"gfx_usage": 91},
            "clock": {"gfx_0": {"cur_clk": 1700}},
        });
        let [reading] = amd_smi_readings(&metrics.to_string()).try_into().unwrap();
        assert_eq!(reading.utilization, Some(91.0));
        assert_eq!(reading.telemetry.core_mhz, Some(1700.0));
    }

    #[test]
    fn rocm_smi_is_read() {
        let card = json!({
            "Card series": "Instinct MI210",
            "Unique ID": "N/A",
            "PCI Bus": "0000:43:00.0",
            "sclk clock speed:": "(800Mhz)",
            "GPU use (%)": "7",
            "Temperature (Sensor edge) (C)": "39.0",
            "VRAM Total Memory (B)": "1000",
            "VRAM Total Used Memory (B)": "900",
        });
        let output = json!({"card1": card, "system": {"Driver version": "6.8.5"}});
        let [(card, reading)] = rocm_smi_cards(&output.to_string()).try_into().unwrap();

        let gpu = Gpu {
            driver: Some("6.8.5".into()),
            ..Gpu::card("1", "Instinct MI210".into())
        };
        assert_eq!(
            (card.gpu, card.address.unwrap()),
            (gpu, "0000:43:00.0".into())
        );
        assert_eq!(reading.telemetry.core_mhz, Some(800.0));
        assert_eq!(reading.telemetry.celsius, Some(39.0));
        assert_eq!(
            (reading.utilization, reading.memory),
            (Some(7.0), Some(90.0))
        );
    }
}
