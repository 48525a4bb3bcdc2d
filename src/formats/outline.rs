//! Says what is known of a format's rows before any file has been read.

use super::{COLUMNS, Mapping, PATTERN, TIME, table};

/// A metric that has only a unit is named after the unit's family.
const FAMILIES: [&str; 4] = ["time", "rate", "size", "value"];

/// Returns every name that a metric in this format can have, or `None` if that depends on the file.
pub fn metric_names<'a>(format: &str, mapping: &'a Mapping) -> Option<Vec<&'a str>> {
    let fixed: &[&str] = match format {
        "accuracy" | "junit" => &[],
        "catch2" => &["mean"],
        "ck" => &["tflops", "time", "bandwidth"],
        "criterion" | "libtest" => &["time", "throughput"],
        "pytorch" | TIME => &["time"],
        "csv" | "gha" | "triton" | COLUMNS | PATTERN => &FAMILIES,
        _ => return None,
    };

    let further = mapping.columns.iter().flat_map(|columns| &columns.metrics);
    let mut names = fixed.to_vec();
    names.extend(further.map(String::as_str));
    Some(names)
}

/// Returns whether every row in this format is named after its stage or file.
pub fn leaves_rows_unnamed(format: &str, mapping: &Mapping) -> bool {
    let pattern = mapping.pattern.as_ref();
    format == TIME || pattern.is_some_and(|pattern| !pattern.has_group("name"))
}

/// Returns whether a row may bring a value of its own for one of its case's keys. A tool may, since
/// it spells its settings in its own way. A script that repeats a key is taken to repeat its value.
pub fn may_report(format: &str, mapping: &Mapping, key: &str) -> bool {
    if let Some(pattern) = &mapping.pattern {
        return pattern.has_group(key);
    }
    if let Some(columns) = &mapping.columns {
        let mut params = columns.params.iter().flatten();
        return params.any(|param| table::heading(param) == table::heading(key));
    }
    !["csv", "gha", TIME].contains(&format)
}
