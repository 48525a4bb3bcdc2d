//! Reads the custom JSON of github-action-benchmark, which is a list of names, values and units.

use super::names::Name;
use super::{Format, Sink, json, regex};
use crate::model::{Better, RowId};

pub const FORMAT: Format = Format::new("gha", &["\"value\""], detect, read);

/// Looks for a list whose first object has at least two of the three keys, in any order.
fn detect(text: &str) -> bool {
    let first = regex!(r#"(?m)^[ \t]*\[\s*\{(?:"(?:[^"\\\n]|\\.)*"|[^{}\[\]"])*"#);
    first.find_iter(text).any(|found| {
        let keys = ["\"name\"", "\"value\"", "\"unit\""];
        let present = keys.iter().filter(|key| found.as_str().contains(*key));
        present.count() > 1
    })
}

fn read(text: &str, sink: &mut Sink) {
    json::objects(text, sink, |line, entry, sink| {
        if entry.get("name").is_none() && entry.get("value").is_none() {
            return;
        }

        let name = json::text(&entry["name"]);
        let metric = json::number(&entry["value"]).map(|value| {
            let unit = json::text(&entry["unit"]);
            sink.infer_metric(value, &unit, &[Name::Figure(&name)], Better::Lower)
        });
        sink.reported(line, RowId::named(name), json::status(entry), metric);
    });
}
