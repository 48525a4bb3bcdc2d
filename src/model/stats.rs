//! Small summaries of a slice. Each gives NaN where there are too few values.

use statrs::statistics::Statistics;

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Interpolates linearly between the two nearest values, and returns a value itself exactly.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    if values.is_empty() {
        return f64::NAN;
    }
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let position = share * (sorted.len() - 1) as f64;
    let (low, high) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    if low == high { low } else { low * (1.0 - position.fract()) + high * position.fract() }
}

pub fn mean(values: &[f64]) -> f64 {
    values.mean()
}

pub fn deviation(values: &[f64]) -> f64 {
    values.std_dev()
}
