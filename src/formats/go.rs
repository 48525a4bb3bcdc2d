//! Reads what `go test -bench` prints. A row is a benchmark in its package, and `-count` gives
//! samples.

use std::collections::{HashMap, HashSet};

use super::{Format, MAX_HEADING_BYTES, Sink, direction, json, number, numbered, regex};
use crate::model::{Better, Metric, Params, RowId, Status};

pub const JSON: Format = Format::new(
    "go",
    &["ns/op"],
    |text| regex!(r#"(?m)^\{.*"Action":"output".*ns/op"#).is_match(text),
    read_json,
);
pub const CONSOLE: Format = Format::new("go", &["benchmark"], detect, |text, sink| {
    read(numbered(text), sink)
});

fn detect(text: &str) -> bool {
    regex!(r"(?m)^Benchmark\S*[ \t]+[0-9]+[ \t]+\S+ \S+/(op|s)|^goos: \w+\ngoarch: ").is_match(text)
}

struct ResultLine<'a> {
    line: usize,
    package: &'a str,
    name: &'a str,
    /// The outer error says that the benchmark failed or was skipped. The inner one says why its
    /// headline could not be read.
    result: Result<Result<Vec<Metric>, String>, Status>,
}

/// Parses the words after a benchmark's name: the number of iterations, and then pairs of a value
/// and a unit. Returns `None` if the words are not of that form.
fn figures(words: &[&str]) -> Option<Result<Vec<Metric>, String>> {
    let (iterations, pairs) = words.split_first()?;
    if iterations.parse::<u64>().is_err() || pairs.is_empty() {
        return None;
    }

    let metric = |pair: &[&str]| {
        let [value, unit] = pair else {
            return Err("the line is cut off".to_owned());
        };
        let value = number::printed(value)?;
        Ok(match *unit {
            "ns/op" => Metric::new("time", value, unit, Better::Lower),
            "B/op" | "allocs/op" => Metric::new(unit, value, unit, Better::Lower),
            "MB/s" => Metric::new(unit, value, unit, Better::Higher),
            _ => direction::counter(unit, value, unit),
        })
    };

    let mut metrics: Vec<_> = pairs.chunks(2).map(metric).collect();
    metrics.sort_by_key(|metric| !metric.as_ref().is_ok_and(|metric| metric.name == "time"));
    let headline = metrics.remove(0);
    let others = metrics.into_iter().flatten();
    Some(headline.map(|headline| [headline].into_iter().chain(others).collect()))
}

/// Reads the output of `-json`, whose events carry the same text in pieces.
fn read_json(text: &str, sink: &mut Sink) {
    let mut lines: Vec<(usize, String)> = Vec::new();
    json::objects(text, sink, |line, event, _| {
        let piece = event["Output"].as_str().unwrap_or_default();
        match lines.last_mut() {
            Some((_, open)) if !open.ends_with('\n') => *open += piece,
            _ => lines.push((line, piece.to_owned())),
        }
    });

    read(
        lines.iter().map(|(line, text)| (*line, text.trim_end())),
        sink,
    );
}

fn read<'a>(text: impl Iterator<Item = (usize, &'a str)>, sink: &mut Sink) {
    // The name is printed before the benchmark runs, and what that prints comes before its figures.
    let mut package = "";
    let mut running = None;
    let mut lines = Vec::new();
    for (line, text) in text {
        let mut add = |name, result| {
            lines.push(ResultLine {
                line,
                package,
                name,
                result,
            })
        };

        // Dots that show progress have no line of their own.
        let text = text.trim_start_matches('.');
        let words = || {
            text.split_whitespace()
                .skip_while(|word| word.starts_with('.'))
                .collect::<Vec<_>>()
        };

        if let Some(name) = text.strip_prefix("pkg: ")
            && name.len() < MAX_HEADING_BYTES
        {
            package = name.trim();
        } else if text.contains("--- ")
            && let Some(found) = regex!(r"--- (FAIL|SKIP): (Benchmark\S*)").captures(text)
        {
            let name = found.get(2).map_or("", |name| name.as_str());
            let status = if &found[1] == "FAIL" {
                Status::Fail
            } else {
                Status::Skip
            };
            add(name, Err(status));
            running = None;
        } else if text
            .strip_prefix("Benchmark")
            .is_some_and(|rest| !rest.starts_with(char::is_lowercase))
        {
            let words = words();
            let dots = words[1..]
                .iter()
                .take_while(|word| word.starts_with('.'))
                .count();
            let metrics = figures(&words[1 + dots..])
                .filter(|metrics| metrics.is_ok() || text.contains("/op"));

            if let Some(metrics) = metrics {
                add(words[0], Ok(metrics));
                running = None;
            } else if words.len() == 1 || text.contains('\t') || text.contains("  ") {
                running = Some(words[0]);
            }
        } else if let Some(name) = running
            && text.contains("ns/op")
            && let Some(metrics) = figures(&words())
        {
            add(name, Ok(metrics));
            running = None;
        }
    }

    finish(lines, sink);
}

/// Turns the result lines into rows. A suffix such as `-8` is the number of processors. It is left
/// out of a row's name, unless `-cpu` ran the benchmark with several numbers. A failed or skipped
/// benchmark gives no row if one of its sub-benchmarks failed or was skipped too.
fn finish(lines: Vec<ResultLine>, sink: &mut Sink) {
    let split = |name| {
        str::rsplit_once(name, '-').filter(|(_, procs): &(&str, &str)| procs.parse::<u16>().is_ok())
    };
    let measured = || lines.iter().filter(|line| line.result.is_ok());

    // With one processor there is no suffix, and a sub-benchmark's own name may end like one.
    let suffixed = measured().all(|line| split(line.name).is_some());
    let stem = |name| {
        split(name)
            .filter(|(stem, _)| suffixed || !stem.contains('/'))
            .map_or(name, |(stem, _)| stem)
    };

    let mut variants: HashMap<(&str, &str), HashSet<&str>> = HashMap::new();
    for line in measured() {
        variants
            .entry((line.package, stem(line.name)))
            .or_default()
            .insert(line.name);
    }

    let names: HashSet<(&str, &str)> = measured().map(|line| (line.package, line.name)).collect();
    let usual = measured()
        .find_map(|line| split(line.name))
        .map(|(_, procs)| procs);
    let parents: HashSet<(&str, &str)> = lines
        .iter()
        .filter(|line| line.result.is_err())
        .filter_map(|line| Some((line.package, line.name.rsplit_once('/')?.0)))
        .collect();

    for ResultLine {
        line,
        package,
        name,
        result,
    } in lines
    {
        if sink.is_refused() {
            return;
        }

        // A benchmark that fails at once is named without its suffix.
        let has_suffix = result.is_ok()
            || split(name).is_some_and(|(_, procs)| Some(procs) == usual || usual.is_none());
        let is_alone = has_suffix
            && variants
                .get(&(package, stem(name)))
                .is_none_or(|names| names.len() == 1)
            && !names.contains(&(package, stem(name)));

        let mut params = Params::new();
        if !package.is_empty() {
            params.insert("pkg".to_owned(), package.to_owned());
        }
        let id = RowId::new(if is_alone { stem(name) } else { name }, params);
        match result {
            Ok(metrics) => sink.measured(line, id, metrics),
            Err(_) if parents.contains(&(package, name)) => {}
            Err(status) => sink.unmeasured(line, id, status, ""),
        }
    }
}
