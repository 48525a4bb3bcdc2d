//! Finds one series' steps, drifts and changes of environment, and its level and noise between
//! them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Series, Track, changes};
use crate::model::stats::{self, median};

/// With fewer runs than this, the noise cannot be estimated.
const MIN_NOISE_RUNS: usize = 5;
/// This many runs give the level on each side of a change of environment.
const LEVEL_RUNS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Step,
    Drift,
    /// The device, driver, image or stage definition changed. This says nothing about the code.
    Environment,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shift {
    pub cause: Cause,
    /// `from` is the index of the track's last run at the old level, and `to` that of its first at
    /// the new.
    pub from: usize,
    pub to: usize,
    pub before: f64,
    pub after: f64,
}

impl Shift {
    /// Returns the relative change, `after / before - 1`.
    pub fn diff(&self) -> f64 {
        self.after / self.before - 1.0
    }
}

#[derive(Debug, Default)]
pub struct Analysis {
    /// The oldest shift comes first.
    pub shifts: Vec<Shift>,
    /// For each run that has a value, this holds the level there and the noise as a fraction.
    pub bands: Vec<Option<(f64, f64)>>,
}

impl Analysis {
    /// Analyses each environment by itself, so that machines which alternate make no steps. The
    /// first run in a further environment adds a shift with [`Cause::Environment`].
    pub fn of(track: &Track, series: &Series) -> Self {
        let mut analysis = Self {
            shifts: Vec::new(),
            bands: vec![None; track.runs.len()],
        };

        let mut settings: IndexMap<usize, (Vec<usize>, Vec<f64>)> = IndexMap::new();
        let mut previous = None;
        let mut arrivals = Vec::new();
        for (run, value) in series.values.iter().enumerate() {
            let Some(value) = value.filter(|value| *value > 0.0) else {
                continue;
            };
            if !settings.contains_key(&track.settings[run])
                && let Some(previous) = previous
            {
                arrivals.push((previous, run));
            }
            let (runs, logs) = settings.entry(track.settings[run]).or_default();
            runs.push(run);
            logs.push(value.ln());
            previous = Some(run);
        }

        for (runs, logs) in settings.values() {
            analysis.add(runs, logs);
        }

        for (from, to) in arrivals {
            let (runs, old) = &settings[&track.settings[from]];
            let (_, new) = &settings[&track.settings[to]];
            let old = &old[..runs.partition_point(|run| *run <= from)];
            let before = median(&old[old.len().saturating_sub(LEVEL_RUNS)..]).exp();
            let after = median(&new[..new.len().min(LEVEL_RUNS)]).exp();
            analysis.shifts.push(Shift {
                cause: Cause::Environment,
                from,
                to,
                before,
                after,
            });
        }

        analysis.shifts.sort_by_key(|shift| shift.to);
        analysis
    }

    /// Returns the noise at the series' newest run.
    pub fn noise(&self, series: &Series) -> Option<f64> {
        self.bands[series.values.iter().rposition(Option::is_some)?].map(|(_, noise)| noise)
    }

    /// Adds the shifts and bands of one environment, given its runs and the logarithms of their
    /// values. The level is flat between two changes, and follows a straight line across each.
    fn add(&mut self, runs: &[usize], logs: &[f64]) {
        let changes = changes::find(logs);
        self.shifts.extend(changes.iter().map(|change| Shift {
            cause: if change.gradual {
                Cause::Drift
            } else {
                Cause::Step
            },
            from: runs[change.from],
            to: runs[change.to],
            before: change.before.exp(),
            after: change.after.exp(),
        }));

        if logs.len() < MIN_NOISE_RUNS {
            return;
        }

        let starts = [0]
            .into_iter()
            .chain(changes.iter().map(|change| change.to));
        let ends = changes
            .iter()
            .map(|change| change.from)
            .chain([logs.len() - 1]);

        let overall = stats::noise(logs);
        let mut last = None::<(usize, f64)>;
        for (start, end) in starts.zip(ends).map(|(start, end)| (start, end.max(start))) {
            let flat = &logs[start..=end];
            let level = median(flat);
            let noise = if flat.len() > 2 * MIN_NOISE_RUNS {
                stats::noise(flat)
            } else {
                overall
            };
            let first = last.map_or(start, |(end, _)| end + 1);

            for (at, run) in runs[..=end].iter().enumerate().skip(first) {
                let level_here = match last {
                    Some((from, old)) if at < start => {
                        old + (level - old) * (at - from) as f64 / (start - from) as f64
                    }
                    _ => level,
                };
                self.bands[*run] = Some((level_here.exp(), noise));
            }

            last = Some((end, level));
        }
    }
}
