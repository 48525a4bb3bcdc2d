//! PyTorch's `perf_test_numbers.json`: a mean and a sigma, in seconds, for each test.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Format, Sink, number, regex};
use crate::model::{Better, Kind, Metric, Row, RowId};

pub const FORMAT: Format = Format { id: "pytorch", kind: Kind::Performance, detect, read };

fn detect(text: &str) -> bool {
    regex!(r#"(?i)\{\s*"(mean"\s*:[^{}]*"sigma|sigma"\s*:[^{}]*"mean)"\s*:"#).is_match(text)
}

fn read(text: &str, sink: &mut Sink) {
    // Python writes NaN and Infinity bare, which JSON does not allow.
    let text: Cow<str> = regex!(r#"(":\s*)(NaN|-?Infinity)\b"#).replace_all(text, r#"$1"$2""#);
    let Some(start) = regex!(r#"(?m)^\s*\{\s*""#).find(&text).map(|found| found.start()) else { return };
    let mut line = 1 + text[..start].matches('\n').count();
    let tests =
        match serde_json::Deserializer::from_str(&text[start..]).into_iter::<IndexMap<String, &RawValue>>().next() {
            Some(Ok(tests)) => tests,
            Some(Err(error)) => return sink.problem(line - 1 + error.line(), format!("the JSON is broken: {error}")),
            None => return,
        };
    let mut counted = start;
    for (name, raw) in tests {
        let offset = (raw.get().as_ptr().addr() - text.as_ptr().addr()).max(counted);
        line += text[counted..offset].matches('\n').count();
        counted = offset;
        let Ok(Value::Object(test)) = serde_json::from_str(raw.get()) else { continue };
        let field = |wanted: &str| {
            test.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).and_then(|(_, value)| figure(value))
        };
        match field("mean") {
            Some(Ok(mean)) => {
                let sigma = field("sigma").and_then(Result::ok).filter(|sigma| sigma.is_finite());
                let metric = Metric { sigma, ..Metric::new("time", mean, "s", Better::Lower) };
                sink.row(line, Row::measured(RowId::named(name), vec![metric]));
            }
            Some(Err(message)) => sink.problem(line, format!("{name}: {message}")),
            None => {}
        }
    }
}

/// Numbers may be strings, and an empty one is a placeholder.
fn figure(value: &Value) -> Option<Result<f64, String>> {
    match value {
        Value::Null => None,
        Value::String(text) => (!text.trim().is_empty()).then(|| number::plain(text)),
        other => Some(number::plain(&other.to_string())),
    }
}
