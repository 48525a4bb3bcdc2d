//! What Rust's `#[bench]` prints, and Criterion with `--output-format bencher`.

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
        name = started.as_ref().map(|found| found[1].to_owned()).or(name);
        let rest = text[started.map_or(0, |found| found.get_match().end())..].trim();
        let figures = regex!(r"(?i)bench: +(\S+) (\S+/iter)(?:.*= ([0-9,]+) MB/s)?").captures(rest);
        let ends = ["failed", "ignored", "ok"].iter().any(|word| {
            rest.split(',')
                .next()
                .is_some_and(|own| own.eq_ignore_ascii_case(word))
        });

        let Some(id) = name
            .take_if(|_| ends || figures.is_some() || rest.starts_with("bench:"))
            .map(RowId::named)
        else {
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
                    [Metric::new(
                        "time",
                        time,
                        &found[2].to_lowercase(),
                        Better::Lower,
                    )]
                    .into_iter()
                    .chain(rate)
                    .collect()
                };
                sink.measured_namesake(line, id, read(&found[1]).map(metrics));
            }
            None if rest.eq_ignore_ascii_case("failed") => {
                sink.unmeasured(line, id, Status::Fail, "")
            }
            None if !ends => sink.problem(line, format!("{id}: the line is cut off")),
            None => {}
        }
    }
}
