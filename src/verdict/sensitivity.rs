//! Works out what the default rule can show of a row with a given noise, and what `detect` would
//! cost, by playing pull requests with simulated noise through the rule itself.

use std::collections::HashMap;
use std::f64::consts::TAU;

use super::replay::Replayed;
use super::rules::{Budget, Ruling, Sides, Suite};
use crate::config::{Policy, Rule, Rules};
use crate::model::{Better, Side, stats};

/// This many pull requests are played for each figure.
const TRIALS: u64 = 40;
/// A change shows if it is found in this many of them, which is nine in ten.
const MIN_FOUND: usize = 36;
/// These are the sizes of change that are tried, in per cent.
const SIZES: [u32; 17] = [1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 75, 100];
/// Noises within about this fraction of each other share one simulation.
const RESOLUTION: f64 = 0.1;

/// What `detect` costs one row of a pull request that changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    /// This has the number of re-runs in each simulated pull request. Each runs one side once.
    pub reruns: Vec<usize>,
    /// The budget is enough to rule out the change in most of them.
    pub is_met: bool,
}

impl Price {
    pub fn mean_reruns(&self) -> f64 {
        self.reruns.iter().sum::<usize>() as f64 / self.reruns.len() as f64
    }
}

/// The noise's class, and the bits of `min_change` or `detect`.
type Key = (i32, u64);

pub struct Simulator {
    suite: Suite,
    rules: Rules,
    budget: Budget,
    history: usize,
    shown: HashMap<Key, Option<f64>>,
    prices: HashMap<Key, Price>,
}

impl Simulator {
    /// Makes a simulator for a stage of this many rows, whose history is full. The policy must
    /// allow re-runs.
    pub fn new(rows: usize, policy: &Policy) -> Self {
        let budget = Budget {
            sides: Sides::Both,
            pairs: policy.reruns,
            is_spent: false,
        };

        Self {
            suite: Suite {
                rows,
                ..Suite::default()
            },
            rules: Rules {
                rule: Rule::Adaptive,
                ..policy.general()
            },
            budget,
            history: policy.history - 1,
            shown: HashMap::new(),
            prices: HashMap::new(),
        }
    }

    /// Returns the smallest slowdown that is found nine times in ten without `detect`, or `None` if
    /// not even a doubling is.
    pub fn shows(&mut self, noise: f64, min_change: f64) -> Option<f64> {
        let key = (class(noise), min_change.to_bits());
        if let Some(known) = self.shown.get(&key) {
            return *known;
        }

        let rules = Rules {
            min_change,
            detect: None,
            ..self.rules
        };
        let is_missed = |percent: &u32| {
            let played = self.play(rules, key.0, f64::from(*percent) / 100.0);
            played
                .filter(|(ruling, _)| *ruling == Ruling::Slower)
                .count()
                < MIN_FOUND
        };
        let smallest = SIZES.get(SIZES.partition_point(is_missed));
        let smallest = smallest.map(|percent| f64::from(*percent) / 100.0);
        *self.shown.entry(key).or_insert(smallest)
    }

    pub fn price(&mut self, noise: f64, detect: f64) -> Price {
        let key = (class(noise), detect.to_bits());
        if let Some(known) = self.prices.get(&key) {
            return known.clone();
        }

        let rules = Rules {
            min_change: self.rules.min_change.min(detect),
            detect: Some(detect),
            ..self.rules
        };
        let (rulings, reruns): (Vec<Ruling>, Vec<usize>) = self.play(rules, key.0, 0.0).unzip();
        let met = rulings
            .iter()
            .filter(|ruling| **ruling == Ruling::Unchanged);
        let price = Price {
            reruns,
            is_met: met.count() >= MIN_FOUND,
        };
        self.prices.entry(key).or_insert(price).clone()
    }

    /// Returns the ruling and the number of re-runs for each pull request whose head is slower by
    /// this fraction. The seeds are fixed, so the same noise always gives the same figures.
    fn play(
        &self,
        rules: Rules,
        class: i32,
        slowdown: f64,
    ) -> impl Iterator<Item = (Ruling, usize)> {
        let noise = (f64::from(class) * RESOLUTION).exp();
        (0..TRIALS).map(move |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut measure = |side: Side| {
                let value = (noise * normal(&mut random)).exp();
                match side {
                    Side::Base => value,
                    Side::Head => value * (1.0 + slowdown),
                }
            };

            let history: Vec<f64> = (0..self.history).map(|_| measure(Side::Base)).collect();
            let mut row = Replayed {
                rules,
                better: Better::Lower,
                history: &history,
                base: vec![measure(Side::Base)],
                head: vec![measure(Side::Head)],
                budget: self.budget,
            };
            let output = row.settle(self.suite, |_, side| Some(measure(side)));
            (output.ruling, row.rerun_count())
        })
    }
}

fn class(noise: f64) -> i32 {
    (noise.max(stats::MIN_NOISE / 2.0).ln() / RESOLUTION).round() as i32
}

/// Draws from the standard normal distribution, by the Box-Muller transform.
pub fn normal(random: &mut fastrand::Rng) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    radius * (TAU * random.f64()).cos()
}
