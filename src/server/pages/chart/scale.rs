//! Maps values to positions, and chooses the values to mark on an axis.

use crate::model::stats::median;

/// The scale is logarithmic if its largest value is this many times its smallest.
const MIN_LOG_RATIO: f64 = 20.0;
/// A running median of this many runs leaves a series' levels, and drops its spikes.
const SMOOTHED_RUNS: usize = 5;
/// A value is a spike if it lies further beyond the levels than this many times their spread.
const MAX_REACH: f64 = 1.5;
/// A value within this fraction of the levels is never a spike.
const MIN_REACH: f64 = 0.1;
const MAX_TICKS: usize = 9;

/// Returns the values without the spikes that would flatten a chart of all the others.
pub fn without_spikes(values: &[f64]) -> Vec<f64> {
    let levels: Vec<f64> = values.windows(SMOOTHED_RUNS).map(median).collect();
    if levels.is_empty() {
        return values.to_vec();
    }

    let (low, high) = extremes(levels);
    let reach = (MAX_REACH * (high - low)).max(MIN_REACH * high.abs());
    let usual = low - reach..=high + reach;
    let values = values.iter().copied();
    values.filter(|value| usual.contains(value)).collect()
}

fn extremes(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
    values.into_iter().fold((f64::MAX, f64::MIN), widen)
}

/// A scale maps a value to its distance from the low end, in per cent.
pub struct Scale {
    /// On a logarithmic scale, both ends are logarithms to the base 10.
    low: f64,
    high: f64,
    pub is_logarithmic: bool,
}

impl Scale {
    /// Fits a scale to these values. It spans at least the fraction `min_span` of their size, so
    /// that noise does not look like a mountain.
    pub fn of(values: impl IntoIterator<Item = f64>, min_span: f64) -> Self {
        let (mut low, mut high) = extremes(values);
        let is_logarithmic = low > 0.0 && high / low >= MIN_LOG_RATIO;
        if is_logarithmic {
            low = low.log10();
            high = high.log10();
        }

        let middle = low.midpoint(high);
        let half = ((high / 2.0 - low / 2.0) * 1.15).max(middle.abs() * min_span / 2.0);
        let half = if half > 0.0 { half } else { 1.0 };
        Self {
            low: middle - half,
            high: middle + half,
            is_logarithmic,
        }
    }

    /// This is below 0 or above 100 for a value that is off the scale.
    pub fn share(&self, value: f64) -> f64 {
        let position = if self.is_logarithmic {
            value.max(f64::MIN_POSITIVE).log10()
        } else {
            value
        };
        100.0 * (position - self.low) / (self.high - self.low)
    }

    /// Returns the distance from the top. A value that is off the scale is at its edge.
    pub fn y(&self, value: f64) -> f64 {
        (100.0 - self.share(value)).clamp(0.0, 100.0)
    }

    /// Returns the round values to mark on the axis, each with its text.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        if self.is_logarithmic {
            return self.logarithmic_ticks();
        }

        let rough = (self.high - self.low) / (MAX_TICKS - 1) as f64;
        let power = 10_f64.powf(rough.log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0].map(|times| times * power);
        let step = steps.into_iter().find(|step| *step >= rough);
        let step = step.unwrap_or(rough);

        // Adding zero turns -0 into 0.
        let value = |at: usize| ((self.low / step).ceil() + at as f64) * step + 0.0;
        let values = (0..MAX_TICKS)
            .map(value)
            .filter(|value| *value <= self.high);
        values.map(|value| (value, label(value, step))).collect()
    }

    fn logarithmic_ticks(&self) -> Vec<(f64, String)> {
        let decades = self.high - self.low;
        let multiples: &[f64] = if decades < 3.0 {
            &[1.0, 2.0, 5.0]
        } else {
            &[1.0]
        };
        let stride = (decades / MAX_TICKS as f64).ceil() as usize;

        let powers = (self.low.floor() as i32..=self.high.ceil() as i32).step_by(stride.max(1));
        let values =
            powers.flat_map(|power| multiples.iter().map(move |by| by * 10_f64.powi(power)));
        let shown = values.filter(|value| (0.0..=100.0).contains(&self.share(*value)));
        shown.map(|value| (value, label(value, value))).collect()
    }
}

/// Writes a value with the decimals that tell it from one that is `step` away. Only a value that no
/// unit has brought within reach gets an exponent, since its digits would not fit.
fn label(value: f64, step: f64) -> String {
    if value != 0.0 && !(1e-6..1e7).contains(&value.abs()) {
        return format!("{value:.2e}");
    }

    let decimals = (-(step * 1.001).log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(values: &[f64]) -> Vec<String> {
        let ticks = Scale::of(without_spikes(values), 0.02).ticks();
        ticks.into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn a_spike_is_left_off_the_scale_and_a_level_is_not() {
        let spiked = [10.0, 10.1, 9.9, 900.0, 10.0, 10.1, 10.0];
        assert_eq!(labels(&spiked), ["9.90", "9.95", "10.00", "10.05", "10.10"]);

        let stepped = [10.0, 10.1, 9.9, 10.0, 900.0, 900.0, 900.0];
        assert_eq!(
            labels(&stepped),
            ["10", "20", "50", "100", "200", "500", "1000"]
        );
    }
}
