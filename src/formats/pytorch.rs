//! Reads PyTorch's `perf_test_numbers.json`, which has a mean and a sigma in seconds for each test.

use super::{Format, Sink, json, regex};
use crate::model::{Better, Metric, RowId};

pub const FORMAT: Format = Format::new("pytorch", &["\"sigma\""], detect, read);

fn detect(text: &str) -> bool {
    regex!(r#"(?i)\{\s*"(mean"\s*:[^{}]*"sigma|sigma"\s*:[^{}]*"mean)"\s*:"#).is_match(text)
}

fn read(text: &str, sink: &mut Sink) {
    json::entries(text, sink, |line, name, test, sink| {
        // An empty string is a placeholder.
        let field = |wanted: &str| {
            let found = json::fields(test).find(|(key, _)| key.eq_ignore_ascii_case(wanted));
            found
                .filter(|(_, value)| !json::text(value).trim().is_empty())
                .map(|(_, value)| json::number(value))
        };

        let Some(mean) = field("mean") else { return };
        let metric = |mean| {
            vec![Metric {
                sigma: field("sigma").and_then(Result::ok),
                ..Metric::new("time", mean, "s", Better::Lower)
            }]
        };
        sink.measured(line, RowId::named(name), mean.map(metric));
    });
}
