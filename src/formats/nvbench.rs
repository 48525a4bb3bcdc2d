//! Reads NVBench's JSON, in its current layout or that of 2021, its CSV, and the log that it
//! prints. Each state of a benchmark is a row.

use serde_json::Value;

use super::table::{self, Shape};
use super::{Format, Sink, json, number, regex};
use crate::model::{Better, Metric, Params, RowId, Status};

pub const JSON: Format = Format::new(
    "nvbench",
    &["\"states\""],
    |text| regex!(r#""is_skipped"\s*:|"summaries"\s*:"#).is_match(text),
    read_json,
);
pub const CSV: Format = Format::new(
    "nvbench",
    &["device name"],
    |text| SHAPE.find(text).is_some(),
    read_csv,
);
pub const CONSOLE: Format = Format::new(
    "nvbench",
    &["run:  "],
    |text| regex!(r"(?mi)^Run: +(\[[0-9]+/[0-9]+\] .*|.* \[Device=.*)\]\s*$").is_match(text),
    read_console,
);

/// Each entry holds a metric's name, its unit, its tag in the JSON, and its name in the JSON of
/// 2021. The first that a state has is its headline.
const FIGURES: [(&str, &str, &str, &str); 8] = [
    (
        "gpu_time",
        "s",
        "nv/cold/time/gpu/mean",
        "Average GPU Time (Cold)",
    ),
    ("cpu_time", "s", "nv/cpu_only/time/cpu/mean", ""),
    (
        "batch_gpu_time",
        "s",
        "nv/batch/time/gpu/mean",
        "Average GPU Time (Batch)",
    ),
    (
        "cpu_time",
        "s",
        "nv/cold/time/cpu/mean",
        "Average CPU Time (Cold)",
    ),
    ("gpu_time_median", "s", "nv/cold/time/gpu/median", ""),
    ("gpu_time_min", "s", "nv/cold/time/gpu/min", ""),
    (
        "bandwidth",
        "B/s",
        "nv/cold/bw/global/bytes_per_second",
        "Average Global Memory Throughput",
    ),
    (
        "item_rate",
        "items/s",
        "nv/cold/bw/item_rate",
        "Element Throughput",
    ),
];
/// How many of the first [`FIGURES`] can be a headline.
const HEADLINES: usize = 3;
const SHAPE: Shape = Shape {
    keyword: "device name",
    fits: |columns| table::has_all(columns, &["benchmark", "device_name", "skipped"]),
    wanted: "the columns Benchmark, Device Name and Skipped",
};

/// Parses a state's name, such as `Device=0 Array Size=2^22`, into parameters. Names and values may
/// contain spaces.
fn axes(state: &str) -> Params {
    let mut pairs: Vec<(String, String)> = Vec::new();
    let mut words: Vec<&str> = Vec::new();
    for word in state.split_whitespace() {
        match word.split_once('=') {
            Some((key, value)) => {
                let key_words: Vec<&str> = words.drain(..).chain([key]).collect();
                pairs.push((key_words.join(" "), value.to_owned()));
            }
            None => words.push(word),
        }
    }

    if let Some((_, value)) = pairs.last_mut() {
        value.extend(words.iter().flat_map(|word| [" ", word]));
    } else if !words.is_empty() {
        pairs.push(("state".to_owned(), words.join(" ")));
    }

    pairs.into_iter().collect()
}

fn read_json(text: &str, sink: &mut Sink) {
    let opener = regex!(r#""benchmarks"\s*:\s*\["#);
    json::listed_objects(text, opener, sink, |line, benchmark, sink| {
        let listed = json::items(&benchmark["states"])
            .iter()
            .map(|state| (json::text(&state["name"]), state));
        let keyed = json::fields(&benchmark["states"]).map(|(name, state)| (name.clone(), state));

        for (name, state) in listed.chain(keyed) {
            if sink.is_refused() {
                return;
            }
            let id = RowId::new(json::text(&benchmark["name"]), axes(&name));
            let why = json::text(&state["skip_reason"]);
            if state["is_skipped"] == true {
                sink.unmeasured(line, id, skip_or_failure(&why), &why);
            } else {
                sink.measured(line, id, metrics(&state["summaries"]));
            }
        }
    });
}

/// Tells a skip from a failure by its reason, because NVBench records a state that throws as
/// skipped too.
fn skip_or_failure(why: &str) -> Status {
    if why.starts_with("Unexpected error") {
        Status::Fail
    } else {
        Status::Skip
    }
}

fn metrics(summaries: &Value) -> Result<Vec<Metric>, String> {
    let find = |tag: &str, old: &str| {
        let tagged = json::items(summaries)
            .iter()
            .find(|summary| summary["tag"] == tag);
        let entry = tagged.and_then(|summary| {
            json::items(&summary["data"])
                .iter()
                .find(|entry| entry["name"] == "value")
        });
        entry
            .or(summaries.get(old).map(|summary| &summary["value"]))
            .map(|entry| json::number(&entry["value"]))
    };

    let headline = FIGURES[..HEADLINES]
        .iter()
        .find_map(|(_, _, tag, old)| find(tag, old));
    let Some(headline) = headline else {
        return Err("it has no time".to_owned());
    };
    // An unreadable headline fails the row, while other unreadable figures are left out.
    headline?;

    let metric = |(name, unit, tag, old): &(&str, &str, &str, &str)| {
        let value = find(tag, old)?.ok()?;
        let better = if *unit == "s" {
            Better::Lower
        } else {
            Better::Higher
        };
        Some(Metric::new(name, value, unit, better))
    };

    let mut metrics: Vec<Metric> = FIGURES.iter().filter_map(metric).collect();

    let noise = find(
        "nv/cold/time/gpu/stdev/relative",
        "GPU Relative Standard Deviation (Cold)",
    );
    let samples = find("nv/cold/sample_size", "Number of Samples (Cold)");
    if let Some(Ok(noise)) = noise
        && let Some(Ok(samples)) = samples
    {
        metrics[0].sigma = Some(noise * metrics[0].value / samples.sqrt());
    }

    Ok(metrics)
}

/// Reads the CSV. The axes stand before the column `Skipped` and the figures after it, where some
/// headings come twice.
fn read_csv(text: &str, sink: &mut Sink) {
    let Some(table) = SHAPE.find(text) else {
        return;
    };

    let records = table.tool_records(sink);
    let [name, device, skipped] =
        ["benchmark", "device_name", "skipped"].map(|name| table.column(&[name]));
    let times = [
        ("gpu_time", "gpu_time_(sec)"),
        ("batch_gpu_time", "batch_gpu_(sec)"),
        ("cpu_time", "cpu_time_(sec)"),
    ]
    .map(|(metric, heading)| (metric, table.column(&[heading])));

    let notation = table.notation(&records, &times.map(|(_, column)| column));
    for record in &records {
        let axes = (0..skipped.unwrap_or(0))
            .map(Some)
            .filter(|at| ![name, device].contains(at) && !record.get(*at).is_empty());
        let params = axes
            .filter_map(|at| Some((table.headings[at?].clone(), record.get(at).to_owned())))
            .collect();
        let id = RowId::new(record.get(name), params);
        if record.get(skipped).eq_ignore_ascii_case("yes") {
            sink.unmeasured(record.line, id, Status::Skip, "");
            continue;
        }

        let filled = times.iter().filter(|(_, at)| !record.get(*at).is_empty());
        let metrics: Result<Vec<Metric>, String> = filled
            .map(|(metric, at)| {
                let time = notation.read(record.get(*at))?;
                Ok(Metric::new(metric, time, "s", Better::Lower))
            })
            .collect();

        match metrics {
            Ok(metrics) if metrics.is_empty() => {
                sink.problem(record.line, format!("{id}: it has no time"))
            }
            metrics => sink.measured(record.line, id, metrics),
        }
    }
}

fn read_console(text: &str, sink: &mut Sink) {
    let mut state: Option<(usize, RowId, Vec<Metric>)> = None;
    let finish = |state: Option<(usize, RowId, Vec<Metric>)>, sink: &mut Sink| {
        let Some((line, id, metrics)) = state else {
            return;
        };
        if metrics.is_empty() {
            sink.measured(line, id, Err("it has no result".to_owned()));
        } else {
            sink.measured(line, id, Ok(metrics));
        }
    };

    for (line, text) in sink.short_lines(text) {
        let Some((label, rest)) = text.trim().split_once(':') else {
            continue;
        };
        if label.len() > 4 {
            continue;
        }

        match label.to_lowercase().as_str() {
            "run" => {
                let Some(found) =
                    regex!(r"^ +(?:\[[0-9]+/[0-9]+\] )?(.*?) \[((?i:Device=).*|[^\[]*)\]$")
                        .captures(rest)
                else {
                    continue;
                };
                let id = RowId::new(&found[1], axes(&found[2]));
                let previous = state.replace((line, id, Vec::new()));
                finish(previous, sink);
            }
            "pass" => {
                let Some((line, id, metrics)) = &mut state else {
                    continue;
                };
                let batch = rest.trim_start().to_lowercase().starts_with("batch");
                for found in regex!(r"(?i)([^\s:]+)ms (?:mean )?(GPU|CPU)").captures_iter(rest) {
                    let prefix = if batch { "batch_" } else { "" };
                    let name = format!("{prefix}{}_time", found[2].to_lowercase());
                    match number::printed(&found[1]) {
                        Ok(time) => metrics.push(Metric::new(&name, time, "ms", Better::Lower)),
                        Err(why) => sink.problem(*line, format!("{id}: {why}")),
                    }
                }
            }
            label @ ("skip" | "fail") => {
                let Some((_, id, _)) = state.take() else {
                    continue;
                };
                let status = if label == "skip" {
                    skip_or_failure(rest.trim())
                } else {
                    Status::Fail
                };
                sink.unmeasured(line, id, status, rest);
            }
            _ => {}
        }
    }

    finish(state, sink);
}
