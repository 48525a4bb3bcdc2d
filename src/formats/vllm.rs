//! Reads the JSON and the console output of vLLM's serving, throughput and latency benchmarks.

use serde_json::{Value, json};

use super::identity::{self, Candidate};
use super::{Format, Sink, json, number, regex};
use crate::model::{Better, Metric, Params, RowId, Status};

pub const JSON: Format = Format::new(
    "vllm",
    &[
        "\"output_throughput\"",
        "\"requests_per_second\"",
        "\"avg_latency\"",
    ],
    detect_json,
    read_json,
);
pub const CONSOLE: Format = Format::new(
    "vllm",
    &["serving benchmark result", "requests/s", "avg latency"],
    detect_console,
    read_console,
);

/// The keys that are read as metrics, with their units. The first that a result has is its
/// headline.
const FIGURES: [(&str, &str); 10] = [
    ("output_throughput", "tok/s"),
    ("tokens_per_second", "tok/s"),
    ("latencies", "s"),
    ("latency", "s"),
    ("avg_latency", "s"),
    ("total_token_throughput", "tok/s"),
    ("request_throughput", "req/s"),
    ("requests_per_second", "req/s"),
    ("elapsed_time", "s"),
    ("failed", ""),
];
/// How many of the first [`FIGURES`] can be a headline. An object with none of them is no result.
const HEADLINES: usize = 5;
/// These settings are always part of a serving run's id.
const LOAD: [&str; 2] = ["request_rate", "max_concurrency"];
/// These settings are part of a run's id only if they differ between the runs of one name.
const WORKLOAD: [&str; 13] = [
    "batch_size",
    "dataset_name",
    "num_prompts",
    "dtype",
    "quantization",
    "label",
    "backend",
    "burstiness",
    "input_len",
    "output_len",
    "random_input_len",
    "random_output_len",
    "tensor_parallel_size",
];

fn detect_json(text: &str) -> bool {
    regex!(r#""(output_throughput|tokens_per_second|latencies|avg_latency)"\s*:"#).is_match(text)
}

fn detect_console(text: &str) -> bool {
    regex!(concat!(
        r"(?mi)=+ Serving Benchmark Result =+",
        r"|^Throughput: \S+ requests/s, |^Avg latency: \S+ seconds"
    ))
    .is_match(text)
}

fn read_json(text: &str, sink: &mut Sink) {
    let mut results = Vec::new();
    json::objects(text, sink, |line, result, sink| {
        results.extend(candidate(line, result, sink))
    });
    finish(results, sink);
}

/// The outer error says why the run failed. The inner one says why its headline could not be read.
type Outcome = Result<Result<Vec<Metric>, String>, String>;

fn finish(results: Vec<Candidate<Outcome>>, sink: &mut Sink) {
    for (line, id, outcome) in identity::distinguish(results) {
        match outcome {
            Ok(metrics) => sink.measured_maybe_duplicate(line, id, metrics),
            Err(why) => sink.unmeasured(line, id, Status::Fail, &why),
        }
    }
}

/// Turns one result object into a row with its settings. Returns `None` if the object has no
/// headline figure.
fn candidate(line: usize, result: &Value, sink: &mut Sink) -> Option<Candidate<Outcome>> {
    let figure = |(key, unit): &(&str, &str)| {
        let value = result.get(key)?;
        let better = if unit.len() <= 1 {
            Better::Lower
        } else {
            Better::Higher
        };
        Some(match *key {
            "latencies" => Metric::sampled("latency", json::numbers(value), unit, better)
                .ok_or("it has no latencies".to_owned()),
            _ => json::number(value).map(|value| Metric::new(key, value, unit, better)),
        })
    };

    let has_headline = FIGURES[..HEADLINES]
        .iter()
        .any(|(key, _)| result.get(key).is_some());
    if !has_headline {
        return None;
    }

    let mut figures = FIGURES.iter().filter_map(figure);
    let headline = figures.next()?;

    let times = json::fields(result).filter(|(key, _)| key.ends_with("_ms"));
    let times = times.filter_map(|(key, value)| {
        let time = json::number(value).ok()?;
        Some(Metric::new(key, time, "ms", Better::Lower))
    });

    let metrics = headline.map(|headline| {
        [headline]
            .into_iter()
            .chain(figures.flatten())
            .chain(times)
            .collect()
    });

    let model = json::text(&result["model_id"]);
    let load = pick_params(result, &LOAD);
    let name = match model.trim_end_matches('/') {
        "" if load.is_empty() => sink.next_unnamed_id().name,
        "" => sink.name().to_owned(),
        path if path.starts_with(['/', '.']) => path.rsplit('/').next().unwrap_or(path).to_owned(),
        name => name.to_owned(),
    };

    // A run fails if a tenth of its requests did, because the remaining ones are then served
    // faster.
    let outcome = match ["completed", "failed"].map(|key| json::number(&result[key])) {
        [Ok(0.0), _] => Err("no request succeeded".to_owned()),
        [Ok(good), Ok(bad)] if bad * 9.0 >= good => {
            Err(format!("{bad} of {} requests failed", good + bad))
        }
        _ => Ok(metrics),
    };

    Some(Candidate {
        line,
        id: RowId::new(name, load),
        settings: pick_params(result, &WORKLOAD),
        result: outcome,
    })
}

/// Returns the values that a result has for these keys, with each number in one spelling.
fn pick_params(result: &Value, keys: &[&str]) -> Params {
    let mut params = Params::new();
    for &key in keys {
        let value = match json::number(&result[key]) {
            Ok(number) => number.to_string(),
            Err(_) => json::text(&result[key]),
        };
        if !value.is_empty() {
            params.insert(key.to_owned(), value);
        }
    }

    params
}

/// Copies the model and the workload from the arguments that a benchmark prints as `Namespace(..)`.
fn read_arguments(text: &str, result: &mut Value) {
    for found in regex!(r"[( ](\w+)='?([^',)]*)").captures_iter(text) {
        let name = &found[1];
        let value = &found[2];
        if value == "None" {
            continue;
        }

        if name == "model" {
            result["model_id"] = json!(value);
        } else if WORKLOAD.contains(&name) {
            result[name] = json!(value);
        }
    }
}

/// Returns the key that the JSON has for a printed label.
fn key(label: &str) -> Option<String> {
    Some(match label {
        "successful requests" => "completed".to_owned(),
        "failed requests" => "failed".to_owned(),
        "output token throughput (tok/s)" => "output_throughput".to_owned(),
        "total token throughput (tok/s)" => "total_token_throughput".to_owned(),
        "request throughput (req/s)" => "request_throughput".to_owned(),
        "traffic request rate" | "request rate configured (rps)" => "request_rate".to_owned(),
        "maximum request concurrency" | "max request concurrency" => "max_concurrency".to_owned(),
        _ => format!("{}_ms", label.strip_suffix(" (ms)")?.replace(' ', "_")),
    })
}

/// Reads the console output by building, for each run, the JSON object that it would have saved.
fn read_console(text: &str, sink: &mut Sink) {
    let mut results = Vec::new();
    let mut result = json!({});
    let mut opened = None;
    let mut lines = sink.lines(text);

    while let Some((line, text)) = lines.next() {
        let text = text.trim();
        if text.starts_with("Namespace(") {
            read_arguments(text, &mut result);
        } else if text.starts_with("===") {
            let starts = text.to_lowercase().contains("serving benchmark result");
            if let Some(line) = opened.take() {
                let finished = std::mem::replace(&mut result, json!({}));
                results.extend(candidate(line, &finished, sink));
            }
            opened = starts.then_some(line);
        } else if let Some((label, value)) = text.split_once(':')
            && label.len() < 40
        {
            let label = label.to_lowercase();
            let value = value.trim();
            let figure = |text: &str| {
                number::printed(text)
                    .ok()
                    .filter(|number| number.is_finite())
                    .map_or(json!(text), |number| json!(number))
            };

            let words: Vec<&str> = value.split_whitespace().collect();
            match (label.as_str(), &words[..]) {
                ("throughput", [requests, "requests/s,", tokens, ..]) => {
                    result["requests_per_second"] = figure(requests);
                    result["tokens_per_second"] = figure(tokens);
                }
                ("avg latency", [seconds, "seconds"]) => {
                    result["avg_latency"] = figure(seconds);
                    let mut percentiles = lines.clone().take(3).map(|(_, text)| text.trim());
                    let median = percentiles.find_map(|text| {
                        text.strip_prefix("50% percentile latency: ")?
                            .strip_suffix(" seconds")
                    });
                    if let Some(median) = median {
                        result["latency"] = figure(median);
                    }
                }
                (_, ["None"] | ["not", "set"]) => continue,
                _ => {
                    if let Some(key) = key(&label) {
                        result[key] = figure(value.trim_end_matches(" RPS."));
                    }
                    continue;
                }
            }

            // A throughput or latency line is a whole result.
            let finished = std::mem::replace(&mut result, json!({}));
            results.extend(candidate(line, &finished, sink));
        }
    }

    if let Some(line) = opened {
        results.extend(candidate(line, &result, sink));
    }
    finish(results, sink);
}
