//! Replays a history as if each run had been the first measurement of a pull request that changed
//! nothing, against the run before it.
//!
//! The history serves as a tape: each re-run, of whichever side, takes the row's next value. A
//! lasting change therefore reaches both sides, as a change of the machine would.

use std::collections::BTreeMap;

use super::replay::{self, Replayed};
use super::rules::{Budget, MIN_PAIRS, Ruling, Sides, noise};
use super::sensitivity::Simulator;
use crate::config::{Policy, Rule, Rules};
use crate::model::{Better, Side, stats};

/// This many runs at the start only serve as history, and are not judged.
pub const WARM_UP: usize = 10;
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
struct Tape {
    better: Better,
    runs: Vec<usize>,
    values: Vec<f64>,
}

/// One row of a pull request. `at` is the position of its first measurement on its tape.
#[derive(Clone, Copy)]
struct Position {
    row: usize,
    at: usize,
}

impl Tape {
    fn new(series: &Series) -> Self {
        let (runs, values) = series
            .values
            .iter()
            .enumerate()
            .filter_map(|(run, value)| Some((run, value.filter(|value| *value > 0.0)?)))
            .unzip();

        Self {
            better: series.better,
            runs,
            values,
        }
    }

    /// Returns the value at `at` as a side would measure it, if the head is worse by `planted`.
    fn measure(&self, at: usize, side: Side, planted: f64) -> Option<f64> {
        let value = self.values.get(at)?;
        Some(match side {
            Side::Base => *value,
            Side::Head => value * (1.0 + planted).powf(self.better.sign()),
        })
    }

    /// Returns the row as it is after its first measurement, which is the value at `at`.
    fn begin(&self, at: usize, planted: f64, trial: &Trial) -> Replayed<'_> {
        Replayed {
            rules: trial.rules,
            better: self.better,
            history: &self.values[at.saturating_sub(trial.history)..at - 1],
            base: vec![self.values[at - 1]],
            head: Vec::from_iter(self.measure(at, Side::Head, planted)),
            budget: trial.budget,
        }
    }

    /// Returns whether the runs from `at` on kept at least half of that run's step from those
    /// before.
    fn lasted(&self, at: usize) -> bool {
        let before = stats::median(&self.values[at.saturating_sub(LASTING_RUNS)..at]);
        let after = stats::median(&self.values[at..self.values.len().min(at + LASTING_RUNS)]);
        let worse = |value: f64| self.better.sign() * (value / before).ln();
        worse(after) > (worse(self.values[at]) / 2.0).max(0.005)
    }
}

/// One rule with one budget.
struct Trial {
    rules: Rules,
    budget: Budget,
    history: usize,
}

/// What a trial has counted so far.
#[derive(Default)]
struct Counts {
    judged: usize,
    reruns: usize,
    alarms: usize,
    passing_alarms: usize,
    alarms_by_row: BTreeMap<usize, usize>,
    planted: usize,
    found: [usize; 2],
}

impl Trial {
    /// Judges one pull request as it is, and then with each of its rows made worse in turn.
    fn play(&self, tapes: &[Tape], pull: &[Position], counts: &mut Counts) {
        let mut rows: Vec<Replayed> = pull
            .iter()
            .map(|&Position { row, at }| tapes[row].begin(at, 0.0, self))
            .collect();
        let suite = replay::suite(&rows);
        let outputs = replay::together(&mut rows, |index, replayed, suite| {
            let Position { row, at } = pull[index];
            replayed.settle(suite, |taken, side| {
                tapes[row].measure(at + 1 + taken, side, 0.0)
            })
        });

        let alarms: Vec<&Position> = pull
            .iter()
            .zip(outputs)
            .filter(|(_, output)| output.ruling == Ruling::Slower)
            .map(|(position, _)| position)
            .collect();
        counts.judged += rows.len();
        counts.reruns += rows.iter().map(Replayed::rerun_count).sum::<usize>();
        counts.alarms += usize::from(!alarms.is_empty());
        counts.passing_alarms += usize::from(
            alarms
                .iter()
                .any(|alarm| !tapes[alarm.row].lasted(alarm.at)),
        );
        for alarm in alarms {
            *counts.alarms_by_row.entry(alarm.row).or_default() += 1;
        }

        for &Position { row, at } in pull {
            // Near the end of the tape, no rule has the re-runs to confirm anything.
            let tape = &tapes[row];
            if at + 2 * MIN_PAIRS >= tape.values.len() {
                continue;
            }

            counts.planted += 1;
            for (found, planted) in counts.found.iter_mut().zip(PLANTED) {
                let measure = |taken: usize, side| tape.measure(at + 1 + taken, side, planted);
                let output = tape.begin(at, planted, self).settle(suite, measure);
                *found += usize::from(output.ruling == Ruling::Slower);
            }
        }
    }
}

impl Counts {
    fn score(&self, trial: &Trial) -> RuleScore {
        RuleScore {
            rule: trial.rules.rule,
            reruns: trial.budget != Budget::NONE,
            alarms: self.alarms,
            passing_alarms: self.passing_alarms,
            found: self
                .found
                .map(|found| found as f64 / self.planted.max(1) as f64),
            extra_runs: self.reruns as f64 / self.judged.max(1) as f64,
        }
    }
}

/// Scores each rule, with re-runs and without, by its alarms on the history as it is and by the
/// planted slowdowns that it finds. Also says how noisy each row is.
pub fn backtest(all: &[Series], policy: &Policy) -> Backtest {
    let tapes: Vec<Tape> = all.iter().map(Tape::new).collect();
    let mut pulls: BTreeMap<usize, Vec<Position>> = BTreeMap::new();
    for (row, tape) in tapes.iter().enumerate() {
        for (at, run) in tape.runs.iter().enumerate().skip(WARM_UP) {
            pulls.entry(*run).or_default().push(Position { row, at });
        }
    }

    let with_reruns = Budget {
        sides: Sides::Both,
        pairs: policy.reruns,
        is_spent: false,
    };
    let mut scores = Vec::new();
    let mut alarms_by_row = BTreeMap::new();
    for rule in [Rule::Adaptive, Rule::Percent, Rule::Best, Rule::ZScore] {
        for budget in [with_reruns, Budget::NONE] {
            let trial = Trial {
                rules: Rules {
                    rule,
                    ..policy.general()
                },
                budget,
                history: policy.history,
            };

            let mut counts = Counts::default();
            for pull in pulls.values() {
                trial.play(&tapes, pull, &mut counts);
            }
            scores.push(counts.score(&trial));
            if rule == Rule::Adaptive && budget == with_reruns {
                alarms_by_row = counts.alarms_by_row;
            }
        }
    }

    Backtest {
        runs: pulls.len(),
        rules: scores,
        rows: row_scores(all, &tapes, &alarms_by_row, policy),
    }
}

fn row_scores(
    all: &[Series],
    tapes: &[Tape],
    alarms: &BTreeMap<usize, usize>,
    policy: &Policy,
) -> Vec<RowScore> {
    let mut simulator = Simulator::new(all.len(), policy);
    let mut rows = Vec::new();
    for (row, (series, tape)) in all.iter().zip(tapes).enumerate() {
        let recent = &tape.values[tape.values.len().saturating_sub(policy.history)..];
        let noise = (recent.len() > noise::KNOWN_STEPS).then(|| noise::of_runs(recent));
        rows.push(RowScore {
            name: series.name.clone(),
            runs: tape.values.len(),
            noise,
            detectable: noise.and_then(|noise| simulator.shows(noise, policy.general().min_change)),
            alarms: alarms.get(&row).copied().unwrap_or(0),
        });
    }

    rows.sort_by(|a, b| b.noise.unwrap_or(-1.0).total_cmp(&a.noise.unwrap_or(-1.0)));
    rows
}
