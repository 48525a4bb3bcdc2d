//! Reads what Rust's `#[bench]` prints, which Criterion also prints with `--output-format bencher`.

use super::{Format, Sink, number, regex};
use crate::model::{Better, Metric, RowId, Status};

pub const FORMAT: Format = Format::new(
    "libtest",
    &["bench:"],
    |text| regex!(r"(?i)bench: +[0-9][0-9,.]* \S+/iter").is_match(text),
    read,
);

fn read(text: &str, sink: &mut Sink) {
    // The name is printed before the benchmark runs, and other output may come before its figures.
    let mut name = None;
    for (line, text) in sink.lines(text) {
        let started = regex!(r"(?i)^test (.+?) +\.\.\.( |$)").captures(text);
        let rest = match started {
            Some(found) => {
                name = Some(found[1].to_owned());
                text[found.get_match().end()..].trim()
            }
            None => text.trim(),
        };

        let figures = regex!(r"(?i)bench: +(\S+) (\S+/iter)(?:.*= ([0-9,]+) MB/s)?").captures(rest);
        let outcome = rest.split(',').next().unwrap_or_default();
        let ends = ["failed", "ignored", "ok"]
            .iter()
            .any(|word| outcome.eq_ignore_ascii_case(word));
        if !ends && figures.is_none() && !rest.starts_with("bench:") {
            continue;
        }
        let Some(id) = name.take().map(RowId::named) else {
            continue;
        };

        // A comma always groups thousands here.
        let read = |text: &str| number::plain(&text.replace(',', ""));
        match figures {
            Some(found) => {
                let rate = found
                    .get(3)
                    .and_then(|rate| read(rate.as_str()).ok())
                    .map(|rate| Metric::new("throughput", rate, "MB/s", Better::Higher));
                let metrics = |time| {
                    let unit = found[2].to_lowercase();
                    let time = Metric::new("time", time, &unit, Better::Lower);
                    [time].into_iter().chain(rate).collect()
                };
                sink.measured_maybe_duplicate(line, id, read(&found[1]).map(metrics));
            }
            None if rest.eq_ignore_ascii_case("failed") => {
                sink.unmeasured(line, id, Status::Fail, "")
            }
            None if !ends => sink.problem(line, format!("{id}: the line is cut off")),
            None => {}
        }
    }
}
