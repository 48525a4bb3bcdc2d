//! Reads what Catch2's console reporter prints for benchmarks. Each benchmark has three lines of
//! figures, of which the second starts with the mean. Its name may be wrapped over the left of any
//! of them.

use super::{Format, Sink, number, regex};
use crate::model::{Better, Metric, Params, RowId, Status};

pub const FORMAT: Format = Format::new(
    "catch2",
    &["benchmark name"],
    |text| table_heading().is_match(text),
    read,
);

fn table_heading() -> &'static ::regex::Regex {
    regex!(r"(?mi)^benchmark name +samples +iterations +(\w+)")
}

#[derive(Default)]
struct Benchmark<'a> {
    line: usize,
    name: Vec<&'a str>,
    /// The number of samples, which is `None` until the first line of figures is read.
    samples: Option<f64>,
    /// This holds the mean, and then the standard deviation.
    times: Vec<Result<Metric, String>>,
}

fn time(value: &str, unit: &str) -> Result<Metric, String> {
    let value = number::printed(value)?;
    let unit = if unit == "m" { "min" } else { unit };
    Ok(Metric::new("mean", value, unit, Better::Lower))
}

/// Reads the output line by line. It collects the parts of one benchmark's name and figures, and
/// adds the row when a rule, a blank line or the next benchmark ends it.
fn read(text: &str, sink: &mut Sink) {
    let first = regex!(r"(?i)^(?:(.*?) +)?([0-9]+) +[0-9]+ +(\S+) (ns|[uµμ]s|ms|s|m)$");
    let further =
        regex!(r"(?i)^(?:(.*?) +)?(\S+) (ns|[uµμ]s|ms|s|m)(?: +\S+ (?:ns|[uµμ]s|ms|s|m)){2}$");

    // A test case's name and sections stand between two rules, and another rule ends the table's
    // heading.
    let mut between = None::<Vec<&str>>;
    let mut case = String::new();
    let mut in_heading = false;
    let mut in_table = false;
    let mut analysed = true;
    let mut open = Benchmark::default();

    // Catch2 pads its table's lines, which tells them from a benchmark's own, unless an editor has
    // trimmed them.
    let padded = regex!(r"[0-9] (ns|us|ms|s) +\n").is_match(text);
    for (line, whole) in sink.short_lines(text) {
        let text = whole.trim_end();
        let is_rule = text.len() > 40 && text.bytes().all(|byte| matches!(byte, b'-' | b'='));
        if is_rule {
            std::mem::take(&mut open).finish(&case, sink);
            match between.take() {
                Some(names) if !names.is_empty() => case = names.join(" "),
                _ if in_heading => {}
                _ => between = text.starts_with('-').then(Vec::new),
            }
            in_table = in_heading;
            in_heading = false;
        } else if let Some(found) = table_heading().captures(text) {
            std::mem::take(&mut open).finish(&case, sink);
            between = None;
            in_heading = true;
            in_table = false;
            analysed = !found[1].eq_ignore_ascii_case("mean");
        } else if let Some(names) = &mut between {
            let name = text.trim();
            if !name.is_empty() && names.len() < 20 {
                names.push(name);
            }
        } else if !in_table {
            continue;
        } else if let Some((before, why)) = text.split_once("Benchmark failed (") {
            if !open.times.is_empty() {
                std::mem::take(&mut open).finish(&case, sink);
            }
            open.name
                .push(before.split("  ").next().unwrap_or_default());
            let id = std::mem::take(&mut open).id(&case);
            sink.unmeasured(line, id, Status::Fail, why.trim_end_matches(')'));
        } else if open.samples.is_some()
            && open.times.len() < 2
            && let Some(found) = further.captures(text)
        {
            open.name.extend(found.get(1).map(|name| name.as_str()));
            open.times.push(time(&found[2], &found[3]));
        } else if let Some(found) = first.captures(text) {
            if open.samples.is_some() {
                std::mem::take(&mut open).finish(&case, sink);
            }
            open.name.extend(found.get(1).map(|name| name.as_str()));
            open.line = line;
            open.samples = number::plain(&found[2]).ok();
            // Without analysis there is one line, and it ends with the mean and not with an
            // estimate of the run.
            if !analysed {
                open.times.push(time(&found[3], &found[4]));
            }
        } else if text.is_empty() {
            std::mem::take(&mut open).finish(&case, sink);
        } else if padded && !whole.ends_with(' ') {
            // The benchmark printed this line itself.
            continue;
        } else if open.samples.is_none() || (analysed && open.times.len() == 2) {
            open.name.push(text);
        } else if !analysed {
            std::mem::take(&mut open).finish(&case, sink);
            open.name.push(text);
        }
    }

    open.finish(&case, sink);
}

impl Benchmark<'_> {
    fn id(&self, case: &str) -> RowId {
        let mut params = Params::new();
        if !case.is_empty() {
            params.insert("test_case".to_owned(), case.to_owned());
        }

        let parts: Vec<&str> = self
            .name
            .iter()
            .map(|part| part.trim())
            .filter(|part| !part.is_empty())
            .collect();

        RowId::new(parts.join(" "), params)
    }

    fn finish(self, case: &str, sink: &mut Sink) {
        let Some(samples) = self.samples else { return };

        let id = self.id(case);
        let mut times = self.times.into_iter();
        let mean = times
            .next()
            .unwrap_or(Err("it ends before its mean".to_owned()));
        let with_sigma = |mean: Metric| {
            let deviation = times
                .next()
                .and_then(Result::ok)
                .and_then(|own| Some(own.value * mean.scale_of(&own)?));
            vec![Metric {
                sigma: deviation.map(|deviation| deviation / samples.sqrt()),
                ..mean
            }]
        };

        sink.measured(self.line, id, mean.map(with_sigma));
    }
}
