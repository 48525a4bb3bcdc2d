//! Follows the geometric mean of a track's rows from run to run.

use std::collections::HashMap;

use super::{Series, Track};
use crate::model::point::Label;
use crate::model::{Better, unit};

/// Returns whether a label is an amount of bytes, which grows and does not slow down.
pub fn is_size(label: &Label) -> bool {
    unit::family(&label.unit) == "size" && label.better == Better::Lower
}

/// Returns the items whose labels count towards a mean: the rows' headline metrics, and sizes only
/// if there is nothing else.
pub fn counted<T>(items: impl IntoIterator<Item = T>, label: impl Fn(&T) -> &Label) -> Vec<T> {
    let headlines = items.into_iter().filter(|item| !label(item).secondary);
    let (sizes, speeds): (Vec<T>, Vec<T>) = headlines.partition(|item| is_size(label(item)));
    if speeds.is_empty() { sizes } else { speeds }
}

/// Returns, for each run, the logarithm of how much worse the mean is than in the first.
///
/// It adds up the mean of the rows' changes since their last values, as a chained price index does.
/// A row that comes or goes therefore makes no step, and neither does another environment.
pub fn mean_over_time(track: &Track, series: &[&Series]) -> Vec<f64> {
    let mut sums = vec![(0.0, 0_u32); track.runs.len()];
    for series in series {
        let mut offsets: HashMap<usize, f64> = HashMap::new();
        let mut last_cost = None;

        for (run, value) in series.values.iter().enumerate() {
            let Some(value) = value.filter(|value| *value > 0.0) else {
                continue;
            };

            // A row's first value in an environment goes on from its last in the one before.
            let measured = series.label.better.sign() * value.ln();
            let offset = offsets.entry(track.settings[run]);
            let cost = measured - *offset.or_insert(measured - last_cost.unwrap_or_default());

            if let Some(last) = last_cost.replace(cost) {
                sums[run].0 += cost - last;
                sums[run].1 += 1;
            }
        }
    }

    let chain = |total: &mut f64, (sum, count): (f64, u32)| {
        *total += sum / f64::from(count.max(1));
        Some(*total)
    };
    sums.into_iter().scan(0.0, chain).collect()
}
