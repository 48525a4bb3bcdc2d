//! The log of TensorRT's `trtexec`. A run is a row, named by its model and the options that make
//! another benchmark of it.

use super::identity::model_name;
use super::{Format, Sink, number, regex};
use crate::model::{Better, Metric, Params, Row, RowId, Status};

pub const FORMAT: Format = Format::new("trtexec", &["trtexec", "gpu compute"], detect, read);

const MODELS: [&str; 5] = ["onnx", "loadEngine", "uff", "deploy", "model"];
const VARIANTS: [&str; 17] = [
    "fp16",
    "bf16",
    "fp8",
    "int8",
    "int4",
    "best",
    "noTF32",
    "stronglyTyped",
    "sparsity",
    "batch",
    "shapes",
    "optShapes",
    "streams",
    "infStreams",
    "useCudaGraph",
    "useDLACore",
    "noDataTransfers",
];

fn detect(text: &str) -> bool {
    regex!(r"(?i)&&&& (RUNNING|PASSED|FAILED) TensorRT\.trtexec|\[I\] +GPU Compute( Time: min|\s*\n)").is_match(text)
}

#[derive(Default)]
struct Run {
    model: Option<String>,
    params: Params,
    /// With its line.
    gpu_time: Option<(usize, Result<f64, String>)>,
    others: Vec<Metric>,
    /// Up to TensorRT 7, a figure's `median:` is on a line below its name.
    section: Option<&'static str>,
    /// Of `&&&& RUNNING`.
    started: Option<usize>,
}

fn metric_of(label: &str) -> Option<&'static str> {
    Some(match label {
        "gpu compute" | "gpu compute time" => "gpu_time",
        "latency" | "host latency" => "latency",
        "enqueue time" => "enqueue_time",
        "h2d latency" => "h2d_latency",
        "d2h latency" => "d2h_latency",
        _ => return None,
    })
}

fn read(text: &str, sink: &mut Sink) {
    let mut run = Run::default();
    for (line, text) in sink.lines(text) {
        if let Some((_, rest)) = text.split_once("&&&& ") {
            let Some((word, rest)) = rest.split_once(' ') else { continue };
            let command = rest.split_once(" # ").map_or("", |(_, command)| command);
            if word.eq_ignore_ascii_case("running") {
                std::mem::take(&mut run).finish(line, None, sink);
                run.command(command);
                run.started = Some(line);
            } else {
                run.command(command);
                std::mem::take(&mut run).finish(line, Some(word.eq_ignore_ascii_case("passed")), sink);
            }
            continue;
        }
        let Some((_, said)) = text.split_once("[I] ").or_else(|| text.split_once("[i] ")) else { continue };
        let (label, rest) = said.split_once(':').unwrap_or((said, ""));
        if label.len() > 25 {
            continue;
        }
        let (label, rest) = (label.trim().to_lowercase(), rest.trim());
        let begins = matches!(label.as_str(), "=== model options ===" | "=== performance summary ===");
        if begins && run.gpu_time.is_some() {
            std::mem::take(&mut run).finish(line, None, sink);
        }
        let first = |text: &str| number::printed(text.split_whitespace().next().unwrap_or_default());
        match (label.as_str(), metric_of(&label)) {
            ("model", _) if !rest.is_empty() => drop(run.model.get_or_insert_with(|| model_name(rest))),
            ("throughput", _) => {
                // TensorRT 7 prints zero for a model with an explicit batch.
                let rate = first(rest).ok().filter(|rate| *rate > 0.0);
                run.others.extend(rate.map(|rate| Metric::new("throughput", rate, "qps", Better::Higher)));
            }
            ("median", _) => run.section.take().into_iter().for_each(|name| run.add(line, name, first(rest))),
            (_, Some(name)) if rest.is_empty() => run.section = Some(name),
            (_, Some(name)) => {
                let median = regex!(r"(?i)median = (\S+) ms").captures(rest).ok_or("it has no median".to_owned());
                run.add(line, name, median.and_then(|found| number::printed(&found[1])));
            }
            _ => {}
        }
    }
    run.finish(0, None, sink);
}

impl Run {
    fn add(&mut self, line: usize, name: &str, median: Result<f64, String>) {
        if name == "gpu_time" {
            self.gpu_time = Some((line, median));
        } else {
            self.others.extend(median.map(|median| Metric::new(name, median, "ms", Better::Lower)));
        }
    }

    fn command(&mut self, command: &str) {
        for option in command.split_whitespace().filter_map(|word| word.strip_prefix("--")) {
            let (name, value) =
                option.split_once('=').map_or((option, "on"), |(name, value)| (name, value.trim_matches(['"', '\''])));
            if MODELS.contains(&name) {
                self.model.get_or_insert_with(|| model_name(value));
            } else if VARIANTS.contains(&name) {
                self.params.insert(name.to_owned(), value.to_owned());
            }
        }
    }

    /// `passed` is None where the log does not say.
    fn finish(self, line: usize, passed: Option<bool>, sink: &mut Sink) {
        if self.gpu_time.is_none() && passed.is_none() && self.started.is_none() {
            return;
        }
        let id = RowId::new(self.model.unwrap_or_else(|| sink.by_position().name), self.params);
        match (self.gpu_time, passed) {
            (_, Some(false)) => sink.unmeasured(line, id, Status::Fail, "trtexec failed"),
            (Some((line, time)), _) => {
                let metrics = |time| {
                    [Metric::new("gpu_time", time, "ms", Better::Lower)].into_iter().chain(self.others).collect()
                };
                sink.measured(line, id, time.map(metrics));
            }
            // With `--skipInference`, building the engine is all that is asked.
            (None, Some(true)) => sink.row(line, Row::unmeasured(id, Status::Pass, "")),
            (None, None) => {
                sink.unmeasured(self.started.unwrap_or(line), id, Status::Fail, "its log ends before its figures")
            }
        }
    }
}
