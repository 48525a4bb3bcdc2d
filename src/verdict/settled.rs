//! Turns a side's re-runs into the one measurement that is kept for later runs.

use std::collections::HashMap;

use crate::model::{CaseEvidence, Measurement, Side, stats};

/// Returns the measurement of a side to keep for later runs, or `None` unless it has run again
/// with all its rows, and no such run failed or was disturbed. The median of those runs replaces
/// the first values, so that the next pull request does not pay for the same outlier.
pub fn of(case: &CaseEvidence, side: Side) -> Option<Measurement> {
    let reruns: Vec<&Measurement> = case
        .measurements(side)
        .skip(1)
        .filter(|rerun| !rerun.filtered)
        .collect();
    if reruns
        .iter()
        .any(|rerun| rerun.failure.is_some() || rerun.disturbed.is_some())
    {
        return None;
    }

    let mut kept = Measurement {
        asked: Vec::new(),
        ..(*reruns.last()?).clone()
    };
    let indexed: Vec<HashMap<_, _>> = reruns
        .iter()
        .map(|rerun| rerun.rows.iter().map(|row| (&row.id, row)).collect())
        .collect();

    for row in &mut kept.rows {
        for metric in &mut row.metrics {
            let values: Vec<f64> = indexed
                .iter()
                .filter_map(|rows| rows.get(&row.id)?.value_of(metric))
                .collect();
            let scale = stats::median(&values) / metric.value;
            if scale.is_finite() {
                metric.value = stats::median(&values);
                metric
                    .samples
                    .iter_mut()
                    .for_each(|sample| *sample *= scale);
            }
        }
    }

    Some(kept)
}
