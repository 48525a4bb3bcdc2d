//! Writes the rows of a large run as JSON lines. A line has one row with its values in all of its
//! case's measurements, so that its name is written once and not for each re-run.

use indexmap::IndexMap;
use serde::Serialize;

use crate::model::{
    Better, CaseEvidence, Form, Kind, MetricRef, RowId, RowRef, Rows, Status, is_default,
};

#[derive(Serialize)]
struct Line<'a> {
    case: usize,
    #[serde(flatten)]
    id: &'a RowId,
    status: Status,
    #[serde(skip_serializing_if = "is_default")]
    note: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    kind: Option<Kind>,
    #[serde(skip_serializing_if = "is_default")]
    file: Option<&'a str>,
    /// A row without metrics lists the indices of the measurements that had it.
    #[serde(skip_serializing_if = "is_default")]
    seen_in: Vec<usize>,
    metrics: Vec<Series<'a>>,
}

/// Each list has an entry for each measurement, which is `None` where that lacks the row.
#[derive(Serialize)]
struct Series<'a> {
    name: &'a str,
    unit: &'a str,
    better: Better,
    #[serde(skip_serializing_if = "is_default")]
    guessed: bool,
    #[serde(skip_serializing_if = "is_default")]
    coequal: bool,
    values: Vec<Option<f64>>,
    /// This is left out if each value is its own only sample.
    #[serde(skip_serializing_if = "is_default")]
    samples: Vec<Option<&'a [f64]>>,
    #[serde(skip_serializing_if = "is_default")]
    sigmas: Vec<Option<f64>>,
}

/// Returns the contents of files that have whole lines, and up to `max_bytes` each.
pub fn files(cases: &[CaseEvidence], max_bytes: usize) -> Vec<String> {
    let mut files: Vec<String> = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        let lists: Vec<&Rows> = case.all().map(|(.., one)| &one.rows).collect();

        for ((id, form), positions) in positions(&lists) {
            let rows: Vec<Option<RowRef>> = (lists.iter().zip(positions))
                .map(|(rows, position)| Some(rows.at(position? as usize)))
                .collect();
            let line = Line::of(index, id, form, &rows);
            let text = serde_json::to_string(&line).expect("a row has string keys") + "\n";

            match files.last_mut() {
                Some(file) if file.len() + text.len() <= max_bytes => file.push_str(&text),
                _ => files.push(text),
            }
        }
    }
    files
}

/// Returns the position of each row in each list. A row whose form changes, as when it fails once,
/// has an entry for each form.
fn positions<'a>(lists: &[&'a Rows]) -> IndexMap<(&'a RowId, &'a Form), Vec<Option<u32>>> {
    let mut positions = IndexMap::new();
    for (index, rows) in lists.iter().enumerate() {
        for (position, row) in (0..).zip(rows.iter()) {
            let entry = positions.entry((row.id, row.form));
            entry.or_insert_with(|| vec![None; lists.len()])[index] = Some(position);
        }
    }
    positions
}

impl<'a> Line<'a> {
    fn of(case: usize, id: &'a RowId, form: &'a Form, rows: &[Option<RowRef<'a>>]) -> Self {
        let series = |index: usize| {
            let metric = |row: &Option<RowRef<'a>>| (*row)?.metrics().nth(index);
            Series::of(&Vec::from_iter(rows.iter().map(metric)))
        };
        let metrics: Vec<Series> = (0..).map_while(series).collect();

        let mut seen_in = Vec::new();
        if metrics.is_empty() {
            seen_in.extend((0..rows.len()).filter(|index| rows[*index].is_some()));
        }

        Self {
            case,
            id,
            status: form.status,
            note: form.note.as_deref(),
            kind: form.kind,
            file: form.file.as_deref(),
            seen_in,
            metrics,
        }
    }
}

impl<'a> Series<'a> {
    /// Returns `None` if no measurement has the metric.
    fn of(metrics: &[Option<MetricRef<'a>>]) -> Option<Self> {
        let first = metrics.iter().find_map(|metric| *metric)?;
        let mut series = Self {
            name: first.name,
            unit: first.unit,
            better: first.better,
            guessed: first.guessed,
            coequal: first.coequal,
            values: Vec::new(),
            samples: Vec::new(),
            sigmas: Vec::new(),
        };

        let has_samples = first.samples != [first.value];
        for metric in metrics {
            series.values.push(metric.map(|metric| metric.value));
            if has_samples {
                series.samples.push(metric.map(|metric| metric.samples));
            }
            if first.sigma.is_some() {
                series.sigmas.push(metric.and_then(|metric| metric.sigma));
            }
        }
        Some(series)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Measurement, Metric, Row, Side};

    #[test]
    fn a_line_has_a_row_in_all_measurements_and_a_file_has_whole_lines() {
        let timed = |name: &str, samples: &[f64]| {
            let metric = Metric::sampled("time", samples.to_vec(), "ms", Better::Lower);
            Row::measured(RowId::named(name), Vec::from_iter(metric))
        };
        let of = |rows: Vec<Row>| {
            Measurement {
                rows,
                ..Measurement::default()
            }
            .into()
        };
        let failed = Row::unmeasured(RowId::named("b"), Status::Fail, "no");

        let mut case = CaseEvidence::default();
        case.set_first(Side::Head, of(vec![timed("a", &[1.0]), failed]));
        case.set_first(
            Side::Base,
            of(vec![timed("b", &[2.0, 4.0]), timed("a", &[1.5])]),
        );

        let start = |name| format!(r#"{{"case":0,"name":"{name}","params":{{}},"status""#);
        let metric = r#""ok","metrics":[{"name":"time","unit":"ms","better":"lower","values""#;
        let a = format!("{}:{metric}:[1.0,1.5]}}]}}\n", start("a"));
        let failed = r#":"fail","note":"no","seen_in":[0],"metrics":[]}"#;
        let samples = r#"[null,3.0],"samples":[null,[2.0,4.0]]}]}"#;
        assert_eq!(
            files(&[case], 220),
            [
                format!("{a}{}{failed}\n", start("b")),
                format!("{}:{metric}:{samples}\n", start("b")),
            ]
        );
    }
}
