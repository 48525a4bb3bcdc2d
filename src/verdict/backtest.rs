//! Replays a history as if each run had been a pull request against the run before it.
//!
//! The runs that follow stand in for re-runs. A change that lasted therefore raises an alarm, as
//! it should, and the alarms that did not last are counted apart.

use super::rules::{self, RuleInput, RuleOutput, Ruling};
use crate::config::{Policy, Rule, Rules};
use crate::model::{Better, stats};

/// This many runs at the start only serve as history, and are not judged.
pub const WARM_UP: usize = 10;
const RERUNS: usize = 3;
/// This many runs on each side of a change tell whether it lasted.
const LASTING_RUNS: usize = 8;
/// Slowdowns of these sizes, as fractions, are planted to see whether a rule finds them.
pub const PLANTED: [f64; 2] = [0.05, 0.1];

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub better: Better,
    /// The values come oldest first. An index means the same run in every series.
    pub values: Vec<Option<f64>>,
}

#[derive(Debug)]
pub struct RuleScore {
    pub rule: Rule,
    pub reruns: bool,
    /// This counts the runs in which some row was called slower.
    pub alarms: usize,
    /// This counts the runs with an alarm in which such a row did not stay slower.
    pub passing_alarms: usize,
    /// For each size in [`PLANTED`], this is the share of planted slowdowns that was found.
    pub found: [f64; 2],
    /// This is the average number of re-runs that a first measurement led to.
    pub extra_runs: f64,
}

#[derive(Debug)]
pub struct RowScore {
    pub name: String,
    pub runs: usize,
    /// This is the noise at the end of the history. It is `None` if the history is too short.
    pub noise: Option<f64>,
    pub detectable: Option<f64>,
    /// This counts the runs in which the adaptive rule called the row slower.
    pub alarms: usize,
}

#[derive(Debug)]
pub struct Backtest {
    /// This counts the runs that were judged.
    pub runs: usize,
    pub rules: Vec<RuleScore>,
    /// The noisiest row comes first.
    pub rows: Vec<RowScore>,
}

/// A series without its gaps. `runs` holds the index that each value had in the whole series.
struct Replay<'a> {
    series: &'a Series,
    runs: Vec<usize>,
    values: Vec<f64>,
    history: usize,
    rows: usize,
}

impl<'a> Replay<'a> {
    fn new(series: &'a Series, history: usize, rows: usize) -> Self {
        let (runs, values) = series
            .values
            .iter()
            .enumerate()
            .filter_map(|(run, value)| Some((run, value.filter(|value| *value > 0.0)?)))
            .unzip();

        Self {
            series,
            runs,
            values,
            history,
            rows,
        }
    }

    /// Judges the value at `at`, made worse by `planted`. Also returns the re-runs that this took.
    fn judge(&self, rules: Rules, at: usize, reruns: usize, planted: f64) -> (RuleOutput, usize) {
        let factor = (1.0 + planted).powf(self.series.better.sign());
        let head: Vec<f64> = self.values[at..]
            .iter()
            .take(1 + reruns)
            .map(|value| value * factor)
            .collect();
        let history = &self.values[at.saturating_sub(self.history)..at - 1];
        let base = &self.values[at - 1..at];

        let mut taken = 1;
        loop {
            let left = (head.len() - taken) as u32;
            let input = RuleInput::unpaired(
                rules,
                self.series.better,
                history,
                base,
                &head[..taken],
                left,
                self.rows,
            );
            let output = rules::judge(&input);
            if output.ruling != Ruling::Rerun {
                return (output, taken - 1);
            }
            taken += 1;
        }
    }

    /// Returns whether the runs from `at` on kept at least half of that run's step from those
    /// before.
    fn lasted(&self, at: usize) -> bool {
        let before = stats::median(&self.values[at.saturating_sub(LASTING_RUNS)..at]);
        let after = stats::median(&self.values[at..self.values.len().min(at + LASTING_RUNS)]);
        let worse = |value: f64| self.series.better.sign() * (value / before).ln();
        worse(after) > (worse(self.values[at]) / 2.0).max(0.005)
    }
}

/// Scores each rule, with re-runs and without, by its alarms on the history as it is and by the
/// planted slowdowns that it finds. Also says how noisy each row is.
pub fn backtest(all: &[Series], policy: &Policy) -> Backtest {
    let replays: Vec<Replay> = all
        .iter()
        .map(|series| Replay::new(series, policy.history, all.len()))
        .collect();
    let judged = || {
        replays.iter().enumerate().flat_map(|(row, replay)| {
            (WARM_UP..replay.values.len()).map(move |at| (row, replay, at))
        })
    };

    let total = judged().count().max(1) as f64;
    let mut row_alarms = vec![0; all.len()];
    let mut scores = Vec::new();
    for (rule, reruns) in [Rule::Adaptive, Rule::Percent, Rule::Best, Rule::ZScore]
        .into_iter()
        .flat_map(|rule| [(rule, RERUNS), (rule, 0)])
    {
        let rules = Rules {
            rule,
            ..policy.general()
        };

        // For each run with an alarm, this records whether any of its alarms did not last.
        let mut alarms = std::collections::BTreeMap::<usize, bool>::new();
        let mut found = [0.0; 2];
        let mut extra = 0;
        for (row, replay, at) in judged() {
            let (output, taken) = replay.judge(rules, at, reruns, 0.0);
            extra += taken;
            if output.ruling == Ruling::Slower {
                *alarms.entry(replay.runs[at]).or_default() |= !replay.lasted(at);
                row_alarms[row] += usize::from(scores.is_empty());
            }

            for (found, planted) in found.iter_mut().zip(PLANTED) {
                let (output, _) = replay.judge(rules, at, reruns, planted);
                *found += f64::from(output.ruling == Ruling::Slower) / total;
            }
        }

        let passing_alarms = alarms.values().filter(|passing| **passing).count();
        scores.push(RuleScore {
            rule,
            reruns: reruns > 0,
            alarms: alarms.len(),
            passing_alarms,
            found,
            extra_runs: extra as f64 / total,
        });
    }

    let row = |(replay, alarms): (&Replay, usize)| {
        // The noise and the detectable change come from judging one more run that is just like the
        // last.
        let recent = &replay.values[replay.values.len().saturating_sub(replay.history)..];
        let (history, last) = recent.split_at(recent.len().saturating_sub(1));

        let rules = Rules {
            rule: Rule::Adaptive,
            ..policy.general()
        };
        let output = (!last.is_empty()).then(|| {
            rules::judge(&RuleInput::unpaired(
                rules,
                replay.series.better,
                history,
                last,
                last,
                0,
                replay.rows,
            ))
        });

        let (noise, detectable) = output
            .and_then(|output| output.noise.zip(output.detectable))
            .unzip();
        RowScore {
            name: replay.series.name.clone(),
            runs: replay.values.len(),
            noise,
            detectable,
            alarms,
        }
    };

    let mut rows: Vec<RowScore> = replays.iter().zip(row_alarms).map(row).collect();
    rows.sort_by(|a, b| b.noise.unwrap_or(-1.0).total_cmp(&a.noise.unwrap_or(-1.0)));

    let runs = judged()
        .map(|(_, replay, at)| replay.runs[at])
        .collect::<std::collections::BTreeSet<_>>()
        .len();
    Backtest {
        runs,
        rules: scores,
        rows,
    }
}
