//! Reads Bencher Metric Format, which lists the measures of each benchmark. Each measure becomes a
//! row.

use super::names::Name;
use super::{Format, Sink, json, regex};
use crate::model::{Better, Metric, RowId};

pub const FORMAT: Format = Format::new("bmf", &["\"value\""], detect, read);

fn detect(text: &str) -> bool {
    regex!(concat!(
        r#"(?m)^[ \t]*\{\s*"([^"\\\n]|\\.)+"\s*:\s*\{\s*("status"\s*:\s*"\w*"\s*,\s*)?"#,
        r#""[^"\n]+"\s*:\s*\{[^{}]*"value"\s*:"#
    ))
    .is_match(text)
}

fn read(text: &str, sink: &mut Sink) {
    json::entries(text, sink, |line, name, measures, sink| {
        for (measure, figures) in json::fields(measures) {
            if sink.is_refused() {
                return;
            }
            if measure == "status" && figures.is_string() {
                continue;
            }

            // The file has no units. These are those of Bencher's own measures.
            let (unit, better) = match measure.to_lowercase().replace([' ', '_'], "-").as_str() {
                "latency" => ("ns", Some(Better::Lower)),
                "throughput" => ("ops/s", Some(Better::Higher)),
                "build-time" => ("s", Some(Better::Lower)),
                "file-size" => ("B", Some(Better::Lower)),
                _ => ("", None),
            };

            let names = [measure, name].map(Name::Figure);
            let to_metric = |value| match better {
                Some(better) => Metric::new(measure, value, unit, better),
                None => Metric {
                    name: measure.clone(),
                    ..sink.infer_metric(value, unit, &names, Better::Lower)
                },
            };
            let metric = json::number(&figures["value"]).map(to_metric);
            let status = json::status(figures).or_else(|| json::status(measures));

            let id = RowId::new(name, [("measure".to_owned(), measure.clone())].into());
            sink.reported(line, id, status, metric);
        }
    });
}
