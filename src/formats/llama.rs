//! Reads the Markdown table, JSON, JSON lines and CSV of llama.cpp's `llama-bench`. A row is a
//! model and a test, with the settings that differ between that model's rows.

use serde_json::Value;

use super::identity::{self, Candidate};
use super::table::{self, Shape};
use super::{Format, Sink, json, number, regex};
use crate::model::{Better, Metric, Params, RowId};

const ID: &str = "llama-bench";
pub const JSON: Format = Format::new(
    ID,
    &["\"avg_ts\""],
    |text| regex!(r#""avg_ts"\s*:"#).is_match(text),
    read_json,
);
pub const CSV: Format = Format::new(ID, &["avg_ts"], |text| SHAPE.find(text).is_some(), read_csv);
pub const MARKDOWN: Format = Format::new(
    ID,
    &["t/s"],
    |text| regex!(r"(?i)\| *test *\| *t/s *\|").is_match(text),
    read_markdown,
);

const UNIT: &str = "t/s";
const SHAPE: Shape = Shape {
    keyword: "avg_ts",
    fits: |columns| table::has(columns, &["avg_ts"]),
    wanted: "the column avg_ts",
};
/// A field whose name starts with one of these is not a setting.
const NOT_SETTINGS: [&str; 11] = [
    "build_",
    "cpu_info",
    "gpu_info",
    "test_time",
    "avg_",
    "stddev_",
    "samples_",
    "n_prompt",
    "n_gen",
    "n_depth",
    "model_",
];

type Test = Candidate<Result<Vec<Metric>, String>>;

fn finish(tests: Vec<Test>, sink: &mut Sink) {
    for (line, id, metrics) in identity::distinguish(tests) {
        sink.measured(line, id, metrics);
    }
}

fn id(model: &str, test: String) -> RowId {
    RowId::new(model, [("test".to_owned(), test)].into())
}

/// Builds a test from the fields of a JSON object or a CSV record.
fn test(line: usize, mut fields: Params, metrics: Result<Vec<Metric>, String>) -> Test {
    let part = |mark: &str, key: &str| {
        number::printed(fields.get(key)?)
            .ok()
            .filter(|count| *count > 0.0)
            .map(|count| format!("{mark}{count}"))
    };
    let sizes = [part("pp", "n_prompt"), part("tg", "n_gen")]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("+");

    let file = fields
        .get("model_filename")
        .map(|path| identity::model_name(path));
    let model = fields
        .get("model_type")
        .or(file.as_ref())
        .map_or("", String::as_str);
    let id = id(model, sizes + &part(" @ d", "n_depth").unwrap_or_default());

    fields.retain(|key, _| !NOT_SETTINGS.iter().any(|start| key.starts_with(start)));
    if let Some(file) = file {
        fields.insert("model_file".to_owned(), file);
    }

    Candidate {
        line,
        id,
        settings: fields,
        result: metrics,
    }
}

fn read_json(text: &str, sink: &mut Sink) {
    let mut tests = Vec::new();
    json::objects(text, sink, |line, entry: &Value, _| {
        if entry.get("avg_ts").is_none() {
            return;
        }

        let metric = |name, mean: &str, samples: &str, unit, better| {
            let samples = json::numbers(&entry[samples]);
            match Metric::sampled(name, samples, unit, better) {
                Some(sampled) => Ok(sampled),
                None => {
                    json::number(&entry[mean]).map(|mean| Metric::new(name, mean, unit, better))
                }
            }
        };
        let time = metric("time", "avg_ns", "samples_ns", "ns", Better::Lower).ok();
        let metrics = metric("rate", "avg_ts", "samples_ts", UNIT, Better::Higher)
            .map(|rate| [rate].into_iter().chain(time).collect());
        tests.push(test(line, json::params(entry), metrics));
    });

    finish(tests, sink);
}

fn read_csv(text: &str, sink: &mut Sink) {
    let Some(table) = SHAPE.require(text, sink) else {
        return;
    };

    let records = table.tool_records(sink);
    let [mean, sigma] = ["avg_ts", "stddev_ts"].map(|name| table.column(&[name]));
    let notation = table.notation(&records, &[mean, sigma]);
    let read = |record: &table::TableRecord| {
        let metric = |rate| {
            vec![Metric {
                sigma: notation.read(record.get(sigma)).ok(),
                ..Metric::new("rate", rate, UNIT, Better::Higher)
            }]
        };
        test(
            record.line,
            table.params(record, |_| false),
            notation.read(record.get(mean)).map(metric),
        )
    };

    finish(records.iter().map(read).collect(), sink);
}

/// Reads the Markdown tables. Each call of the tool prints one of its own, with columns that depend
/// on its options.
fn read_markdown(text: &str, sink: &mut Sink) {
    let mut headings = Vec::new();
    let mut tests = Vec::new();
    for (line, text) in sink.short_lines(text) {
        let Some(inner) = text.trim().strip_prefix('|') else {
            continue;
        };

        let cells: Vec<&str> = inner
            .trim_end_matches('|')
            .split('|')
            .map(str::trim)
            .collect();
        let [model, settings @ .., test, rate] = &cells[..] else {
            continue;
        };

        if rate.eq_ignore_ascii_case(UNIT) {
            headings = settings
                .iter()
                .map(|heading| heading.to_lowercase())
                .collect();
        } else if regex!(r"(?i)^(pp|tg) ?[0-9]").is_match(test) {
            let (mean, sigma) = rate.split_once('±').unwrap_or((rate, ""));
            let metric = |rate| {
                vec![Metric {
                    sigma: number::printed(sigma).ok(),
                    ..Metric::new("rate", rate, UNIT, Better::Higher)
                }]
            };
            let result = if settings.len() == headings.len() && inner.ends_with('|') {
                number::printed(mean).map(metric)
            } else {
                Err("the line does not fit its table's heading".to_owned())
            };

            let settings = headings
                .iter()
                .cloned()
                .zip(settings.iter().map(ToString::to_string))
                .collect();
            let test = test
                .to_lowercase()
                .replace("pp ", "pp")
                .replace("tg ", "tg");

            tests.push(Candidate {
                line,
                id: id(model, test),
                settings,
                result,
            });
        }
    }

    finish(tests, sink);
}
