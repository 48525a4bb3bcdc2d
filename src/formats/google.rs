//! Reads Google Benchmark's JSON, its CSV, and the table that it prints. Repetitions are samples,
//! and their aggregates count only if the repetitions were left out.

use std::collections::HashSet;

use serde_json::Value;

use super::table::{self, Shape};
use super::{Format, Sink, direction, json, number, regex};
use crate::model::{Better, Metric, RowId, Status};

pub const JSON: Format = Format::new(
    "google",
    &["\"real_time\""],
    |text| regex!(r#""benchmarks"\s*:\s*\["#).is_match(text),
    read_json,
);
pub const CSV: Format = Format::new(
    "google",
    &["real_time"],
    |text| SHAPE.find(text).is_some(),
    read_csv,
);
pub const CONSOLE: Format = Format::new(
    "google",
    &["iterations"],
    |text| regex!(r"(?mi)^Benchmark +Time +CPU +Iterations").is_match(text),
    read_console,
);

const SHAPE: Shape = Shape {
    keyword: "real_time",
    fits: |columns| table::has_all(columns, &["name", "real_time", "cpu_time"]),
    wanted: "the columns name, real_time and cpu_time",
};
/// The fields that are not counters, although they may hold numbers.
const BUILT_IN_FIELDS: [&str; 11] = [
    "name",
    "run_name",
    "real_time",
    "cpu_time",
    "iterations",
    "repetitions",
    "repetition_index",
    "threads",
    "family_index",
    "per_family_instance_index",
    "label",
];

enum Outcome {
    /// The benchmark ran. The error says why its time could not be read.
    Times(Result<Vec<Metric>, String>),
    /// The benchmark failed or was skipped, with this message.
    Stopped(Status, String),
}

struct Entry {
    line: usize,
    name: String,
    /// The row's name and, for an aggregate, which one it is. This is `None` if the file does not
    /// state them.
    run: Option<(String, Option<String>)>,
    iterations: String,
    outcome: Outcome,
}

fn times(
    real: Result<f64, String>,
    cpu: Option<f64>,
    unit: &str,
    counters: impl Iterator<Item = Metric>,
) -> Outcome {
    let unit = if unit.is_empty() { "ns" } else { unit };
    let time = |name, value| Metric::new(name, value, unit, Better::Lower);

    Outcome::Times(real.map(|real| {
        [time("real_time", real)]
            .into_iter()
            .chain(cpu.map(|cpu| time("cpu_time", cpu)))
            .chain(counters)
            .collect()
    }))
}

fn counter(name: &str, value: f64, unit: &str) -> Metric {
    let rates = [("bytes_per_second", "B/s"), ("items_per_second", "items/s")];
    let (name, unit) = rates
        .into_iter()
        .find(|(own, _)| own.eq_ignore_ascii_case(name))
        .unwrap_or((name, unit));
    direction::counter(name, value, unit)
}

fn read_json(text: &str, sink: &mut Sink) {
    let mut entries = Vec::new();
    let opener = regex!(r#""benchmarks"\s*:\s*\["#);
    json::listed_objects(text, opener, sink, |line, entry, _| {
        let text = |key: &str| json::text(&entry[key]);
        let counters =
            json::fields(entry).filter(|(key, _)| !BUILT_IN_FIELDS.contains(&key.as_str()));
        let counters = counters.filter_map(|(key, value): (_, &Value)| {
            Some(counter(key, json::number(value).ok()?, ""))
        });
        let outcome = if entry["error_occurred"] == true {
            Outcome::Stopped(Status::Fail, text("error_message"))
        } else if entry["skipped"] == true {
            Outcome::Stopped(Status::Skip, text("skip_message"))
        } else {
            times(
                json::number(&entry["real_time"]),
                json::number(&entry["cpu_time"]).ok(),
                &text("time_unit"),
                counters,
            )
        };

        let aggregate = Some(text("aggregate_name")).filter(|name| !name.is_empty());
        let is_stated = entry["run_name"].is_string()
            && (aggregate.is_some() || entry["run_type"] == "iteration");
        let run = is_stated.then(|| (text("run_name"), aggregate));

        entries.push(Entry {
            line,
            name: text("name"),
            run,
            iterations: text("iterations"),
            outcome,
        });
    });

    finish(entries, sink);
}

fn read_csv(text: &str, sink: &mut Sink) {
    let Some(table) = SHAPE.require(text, sink) else {
        return;
    };

    let records = table.tool_records(sink);
    let notation = table.notation(
        &records,
        &[table.column(&["real_time"]), table.column(&["cpu_time"])],
    );
    let entry = |record: &table::TableRecord| {
        let cell = |name: &str| record.get(table.column(&[name]));
        let counters = table
            .headings
            .iter()
            .enumerate()
            .filter(|(at, _)| !BUILT_IN_FIELDS.contains(&table.columns[*at].as_str()));
        let counters = counters.filter_map(|(at, name)| {
            Some(counter(name, notation.read(record.get(Some(at))).ok()?, ""))
        });

        let is_cut_off = || {
            table
                .column(&["time_unit"])
                .is_some_and(|unit| record.ends_before(unit))
        };
        let outcome = match cell("error_occurred").to_lowercase().as_str() {
            "true" => Outcome::Stopped(Status::Fail, cell("error_message").to_owned()),
            "false" => Outcome::Stopped(Status::Skip, cell("error_message").to_owned()),
            _ if is_cut_off() => Outcome::Times(Err("the row ends before its unit".to_owned())),
            _ => times(
                notation.read(cell("real_time")),
                notation.read(cell("cpu_time")).ok(),
                cell("time_unit"),
                counters,
            ),
        };

        Entry {
            line: record.line,
            name: cell("name").to_owned(),
            run: None,
            iterations: cell("iterations").to_owned(),
            outcome,
        }
    };

    finish(records.iter().map(entry).collect(), sink);
}

fn read_console(text: &str, sink: &mut Sink) {
    let result =
        regex!(r"(?i)^(\S.*?) +(\S+) (ns|[uµμ]s|ms|s) +(\S+) (?:ns|[uµμ]s|ms|s) +([0-9]+)( .*)?$");
    let mut entries = Vec::new();
    for (line, text) in sink.lines(text) {
        let entry = |name: &str, iterations: &str, outcome| Entry {
            line,
            name: name.to_owned(),
            run: None,
            iterations: iterations.to_owned(),
            outcome,
        };

        if let Some(found) = result.captures(text.trim_end().trim_start_matches('.')) {
            let counters = found
                .get(6)
                .map_or("", |rest| rest.as_str())
                .split_whitespace()
                .filter_map(printed_counter);
            let outcome = times(
                number::printed(&found[2]),
                number::printed(&found[4]).ok(),
                &found[3],
                counters,
            );
            entries.push(entry(&found[1], &found[5], outcome));
        } else if let Some(found) =
            regex!(r"(?i)^(\S.*?) +(ERROR OCCURRED|SKIPPED): '(.*?)'?\s*$").captures(text)
        {
            let status = if found[2].eq_ignore_ascii_case("skipped") {
                Status::Skip
            } else {
                Status::Fail
            };
            let outcome = Outcome::Stopped(status, found[3].to_owned());
            entries.push(entry(&found[1], "", outcome));
        }
    }

    finish(entries, sink);
}

/// Parses a printed counter such as `items_per_second=36.02M/s`.
fn printed_counter(word: &str) -> Option<Metric> {
    let (name, value) = word.split_once('=')?;
    let (value, unit) = value
        .strip_suffix("/s")
        .map_or((value, ""), |value| (value, "/s"));

    // Until version 1.8, bytes were counted in 1024s without saying so.
    let base: f64 = if value.ends_with('i') || name == "bytes_per_second" {
        1024.0
    } else {
        1000.0
    };
    let value = value.trim_end_matches('i');

    let power = [
        ("n", -3),
        ("u", -2),
        ("m", -1),
        ("k", 1),
        ("K", 1),
        ("M", 2),
        ("G", 3),
        ("T", 4),
        ("P", 5),
        ("", 0),
    ];
    let (digits, power) = power
        .into_iter()
        .find_map(|(letter, power)| Some((value.strip_suffix(letter)?, power)))?;
    let value = number::plain(digits).ok()? * base.powi(power);
    Some(counter(name, value, unit))
}

/// Turns the entries into rows. It first works out which entries are aggregates, where the file
/// does not say. For each benchmark it then uses the repetitions, or else the median, or else the
/// mean.
fn finish(mut entries: Vec<Entry>, sink: &mut Sink) {
    // A benchmark may be called `reduce_mean`, so a suffix alone makes no aggregate.
    let names: HashSet<(String, String)> = entries
        .iter()
        .map(|entry| (entry.name.clone(), entry.iterations.clone()))
        .collect();

    for entry in entries.iter_mut().filter(|entry| entry.run.is_none()) {
        let iterations = &entry.iterations;
        let has = |stem: &str, suffix: &str| {
            names.contains(&(format!("{stem}_{suffix}"), iterations.clone()))
        };
        let is_aggregate = |(stem, suffix): &(&str, &str)| {
            ["BigO", "RMS"].contains(suffix)
                || (has(stem, "mean") && has(stem, "stddev"))
                || (*suffix == "stddev" && iterations == "0")
                || (["mean", "median"].contains(suffix)
                    && names.contains(&(format!("{stem}_stddev"), "0".to_owned())))
        };

        entry.run = Some(match entry.name.rsplit_once('_').filter(is_aggregate) {
            Some((stem, suffix)) => (stem.to_owned(), Some(suffix.to_owned())),
            None => (entry.name.clone(), None),
        });
    }

    let runs: HashSet<(String, Option<String>)> = entries
        .iter()
        .filter_map(|entry| entry.run.clone())
        .collect();

    for entry in entries {
        let line = entry.line;
        let Some((name, aggregate)) = entry.run else {
            continue;
        };
        let best = [None, Some("median"), Some("mean")]
            .into_iter()
            .find(|kind| runs.contains(&(name.clone(), kind.map(str::to_owned))));
        if best != Some(aggregate.as_deref()) {
            continue;
        }

        match entry.outcome {
            Outcome::Times(metrics) => sink.measured(line, RowId::named(name), metrics),
            Outcome::Stopped(status, why) => {
                sink.unmeasured(line, RowId::named(name), status, &why)
            }
        }
    }
}
