//! Turns a side's re-runs into the one measurement that is kept for later runs.

use super::observation::CaseIndex;
use crate::model::{CaseEvidence, PackedMeasurement, RowRef, Rows, Side, stats};

/// Returns the measurement of a side to keep for later runs, or `None` unless it has run again
/// with all its rows, and no such run failed or was disturbed. The median of those runs replaces
/// the first values, so that the next pull request does not pay for the same outlier.
pub fn of(case: &CaseEvidence, side: Side) -> Option<PackedMeasurement> {
    let reruns: Vec<&PackedMeasurement> = case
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

    let last = *reruns.last()?;
    let index = CaseIndex::new(case);
    let settle = |last_row: RowRef| {
        let seen: Vec<RowRef> = index
            .trace(index.id_of(last_row))
            .filter(|(one, _)| one.side == side && one.round > 0 && one.filter.is_none())
            .filter_map(|(_, seen)| seen.row())
            .collect();

        let mut row = last_row.to_row();
        for metric in &mut row.metrics {
            let values: Vec<f64> = seen.iter().filter_map(|row| row.value_of(metric)).collect();
            let median = stats::median(&values);
            let scale = median / metric.value;
            if scale.is_finite() {
                metric.value = median;
                metric
                    .samples
                    .iter_mut()
                    .for_each(|sample| *sample *= scale);
            }
        }
        row
    };

    let mut kept = last.with_rows(last.rows.iter().map(settle).collect::<Rows>());
    kept.rows.share_with(&[&last.rows]);
    kept.asked.clear();
    Some(kept)
}
