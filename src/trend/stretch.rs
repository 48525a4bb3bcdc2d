//! Splits a series by environment. Each is analysed by itself, so that machines which alternate
//! make no steps.

use indexmap::IndexMap;

use super::changes::{self, NEARBY_RUNS};
use super::{Cause, Series, Shift, Track};
use crate::model::stats::{self, median};
use crate::model::unit;

/// With fewer runs than this, the noise cannot be estimated.
pub const MIN_NOISE_RUNS: usize = 5;
/// The noise is that of this many of the newest runs.
const MAX_NOISE_RUNS: usize = 200;
/// Zero has no logarithm. It is given one that lies this far below that of any other value.
const ZERO_DEPTH: f64 = 20.0;

/// The runs of one series in one environment.
#[derive(Default)]
pub struct Stretch {
    /// These are indices of the track's runs, oldest first.
    pub runs: Vec<usize>,
    /// This has the logarithm of each run's value.
    pub logs: Vec<f64>,
    /// Any logarithm below this stands for zero.
    least_log: f64,
}

/// Beside negative values, zero is a value like any other. A time of zero is a broken benchmark,
/// which is worth a finding while it lasts, but is no level to measure from afterwards.
fn is_zero_a_level(series: &Series) -> bool {
    let mut values = series.values.iter().flatten();
    let is_signed = values.clone().any(|value| *value < 0.0);
    let has_recovered = values.next_back() != Some(&0.0);
    let is_mended_time = has_recovered && unit::family(&series.label.unit) == "time";
    !is_signed && !is_mended_time
}

impl Stretch {
    /// Returns a series' stretches in the order of their first runs. Negative values are left out,
    /// since no relative change describes them.
    pub fn all_of(track: &Track, series: &Series) -> Vec<Self> {
        let values = || series.values.iter().flatten().copied();
        let is_zero_a_level = is_zero_a_level(series);
        let positive = values().filter(|value| *value > 0.0);
        let least_log = positive.reduce(f64::min).map_or(0.0, f64::ln);

        let mut stretches: IndexMap<usize, Self> = IndexMap::new();
        for (run, value) in series.values.iter().enumerate() {
            let log = match *value {
                Some(value) if value > 0.0 => value.ln(),
                Some(0.0) if is_zero_a_level => least_log - ZERO_DEPTH,
                _ => continue,
            };
            let stretch = stretches.entry(track.settings[run]).or_default();
            stretch.runs.push(run);
            stretch.logs.push(log);
            stretch.least_log = least_log;
        }
        stretches.into_values().collect()
    }

    /// Turns a logarithm back into a value.
    pub fn value(&self, log: f64) -> f64 {
        if self.is_zero(log) { 0.0 } else { log.exp() }
    }

    /// Only a median with a zero in it can be this far below the least value.
    fn is_zero(&self, log: f64) -> bool {
        log < self.least_log - ZERO_DEPTH / 4.0
    }

    /// Returns how many of its runs come before the track's run with this index.
    pub fn count_before(&self, run: usize) -> usize {
        self.runs.partition_point(|own| *own < run)
    }

    pub fn shifts(&self) -> Vec<Shift> {
        let shift = |change: changes::Change| Shift {
            cause: if change.gradual {
                Cause::Drift
            } else {
                Cause::Step
            },
            from: self.runs[change.from],
            to: self.runs[change.to],
            before: self.value(change.before),
            after: self.value(change.after),
        };
        changes::find(&self.logs).into_iter().map(shift).collect()
    }

    /// Returns the value that the last of these runs lie around. They are counted in the stretch.
    pub fn level(&self, runs: std::ops::Range<usize>) -> f64 {
        let logs = &self.logs[runs];
        self.value(median(&logs[logs.len().saturating_sub(NEARBY_RUNS)..]))
    }

    /// Returns the noise of the last of these runs, or of the stretch if they are few.
    pub fn noise(&self, runs: std::ops::Range<usize>) -> Option<f64> {
        let logs = if runs.len() > 2 * MIN_NOISE_RUNS {
            &self.logs[runs]
        } else {
            &self.logs
        };

        let newest = logs.iter().rev().take(MAX_NOISE_RUNS).copied();
        let measured: Vec<f64> = newest.filter(|log| !self.is_zero(*log)).collect();
        (measured.len() >= MIN_NOISE_RUNS).then(|| stats::noise(&measured))
    }
}
