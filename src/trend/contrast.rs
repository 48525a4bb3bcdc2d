//! Compares two runs of the history row by row, and says what their noise can explain.

use std::f64::consts::SQRT_2;

use indexmap::IndexMap;
use serde::Serialize;

use super::changes::MIN_STEP;
use super::stretch::MIN_NOISE_RUNS;
use super::suite::Measure;
use super::{Series, Track, shift, suite};
use crate::model::point::Label;
use crate::model::stats;
use crate::model::unit;

/// A side's noise is learnt from this many runs, which end with its own.
pub const NOISE_RUNS: usize = 30;
/// A row has changed if its difference is this many standard deviations large.
const MIN_DEVIATIONS: f64 = 3.0;

/// What became of a row between the base and the head. The variants are ordered worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Worse,
    Better,
    /// The values differ, but too few runs show the noise, one is negative, or a time is zero.
    Unknown,
    WithinNoise,
    OnlyBase,
    OnlyHead,
}

#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub label: Label,
    /// Both values are in the label's unit.
    pub base: Option<f64>,
    pub head: Option<f64>,
    pub diff: Option<f64>,
    /// This is the standard deviation of one run, on the noisier side.
    pub noise: Option<f64>,
    pub verdict: Verdict,
}

impl Row {
    pub fn harm(&self) -> f64 {
        shift::harm(self.diff.unwrap_or_default(), self.label.better)
    }
}

/// The geometric mean of the rows that both sides have.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Mean {
    pub rows: usize,
    /// The head is worse than the base by this fraction.
    pub change: f64,
    /// Noise alone keeps the change within this fraction 19 times in 20.
    pub noise: Option<f64>,
    pub measure: Measure,
}

impl Mean {
    /// Joins the means of several stages. They share their machines, so their noise adds up.
    pub fn of_all(means: &[Self]) -> Option<Self> {
        let is_size = |mean: &Self| mean.measure == Measure::Size;
        let has_only_sizes = means.iter().all(is_size);
        let counted = || means.iter().filter(|mean| is_size(mean) == has_only_sizes);
        let rows: usize = counted().map(|mean| mean.rows).sum();
        let weight = |mean: &Self| mean.rows as f64 / rows as f64;

        let costs = counted().map(|mean| weight(mean) * mean.change.ln_1p());
        let noises = counted().map(|mean| Some(weight(mean) * mean.noise?));
        (rows > 0).then(|| Self {
            rows,
            change: costs.sum::<f64>().exp_m1(),
            noise: noises.sum(),
            measure: Measure::of_all(counted().map(|mean| mean.measure)),
        })
    }
}

pub struct Contrast {
    /// The worst row comes first.
    pub rows: Vec<Row>,
    pub mean: Option<Mean>,
}

impl Contrast {
    /// Each track ends with the run that is to be compared.
    pub fn of(base: &Track, head: &Track) -> Self {
        let key = |series: &Series| (series.label.id.clone(), series.label.metric.clone());
        let mut old: IndexMap<_, Sample> = (Sample::all_of(base))
            .map(|sample| (key(sample.series), sample))
            .collect();

        let mut rows = Vec::new();
        let mut pairs = Vec::new();
        for new in Sample::all_of(head) {
            let unit = &new.series.label.unit;
            let key = key(new.series);
            let factor = old.get(&key).and_then(|old| old.factor_to(unit));
            match factor.and_then(|factor| Some((factor, old.swap_remove(&key)?))) {
                Some((factor, old)) => {
                    rows.push(compared(&old, factor, &new));
                    pairs.push(Pair { old, factor, new });
                }
                None => rows.push(new.alone(Verdict::OnlyHead)),
            }
        }
        rows.extend(old.values().map(|old| old.alone(Verdict::OnlyBase)));

        rows.sort_by(|a, b| {
            let by_size = b.harm().abs().total_cmp(&a.harm().abs());
            let by_name = || a.label.id.natural_cmp(&b.label.id);
            a.verdict.cmp(&b.verdict).then(by_size).then_with(by_name)
        });
        Self {
            rows,
            mean: mean(base, head, pairs),
        }
    }
}

/// What one side knows of a series.
struct Sample<'a> {
    series: &'a Series,
    /// This is the median of the runs of the side's commit.
    value: f64,
    noise: Option<f64>,
}

struct Pair<'a> {
    old: Sample<'a>,
    /// This converts the old value to the unit of the new one.
    factor: f64,
    new: Sample<'a>,
}

impl<'a> Sample<'a> {
    fn all_of(track: &'a Track) -> impl Iterator<Item = Self> {
        let comparable = comparable_runs(track);
        let commit = |run: usize| &track.runs[run].commit.sha;
        let mut own = comparable.clone();
        own.retain(|run| commit(*run) == commit(track.runs.len() - 1));

        track.series.iter().filter_map(move |series| {
            let values: Vec<f64> = own.iter().filter_map(|run| series.values[*run]).collect();
            let earlier = comparable.iter().filter_map(|run| series.values[*run]);
            let logs: Vec<f64> = earlier.filter(|value| *value > 0.0).map(f64::ln).collect();

            (!values.is_empty()).then(|| Self {
                series,
                value: stats::median(&values),
                noise: noise(&logs),
            })
        })
    }

    fn factor_to(&self, unit: &str) -> Option<f64> {
        unit::factor(&self.series.label.unit, unit)
    }

    fn alone(&self, verdict: Verdict) -> Row {
        Row {
            label: self.series.label.clone(),
            base: (verdict == Verdict::OnlyBase).then_some(self.value),
            head: (verdict == Verdict::OnlyHead).then_some(self.value),
            diff: None,
            noise: self.noise,
            verdict,
        }
    }
}

/// Returns the indices of the runs in the environment of a track's last.
fn comparable_runs(track: &Track) -> Vec<usize> {
    let is_comparable = |run: &usize| track.settings.last() == Some(&track.settings[*run]);
    (0..track.runs.len()).filter(is_comparable).collect()
}

fn noise(logs: &[f64]) -> Option<f64> {
    (logs.len() >= MIN_NOISE_RUNS).then(|| stats::noise(logs))
}

fn larger(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(f64::max)
}

fn compared(old: &Sample, factor: f64, new: &Sample) -> Row {
    let label = &new.series.label;
    let base = old.value * factor;
    let is_relative = base >= 0.0 && new.value >= 0.0;
    let diff = is_relative.then(|| shift::diff(base, new.value));
    let noise = larger(old.noise, new.noise);

    let harm = diff.map(|diff| shift::harm(diff, label.better));
    let is_broken = unit::family(&label.unit) == "time" && base.min(new.value) == 0.0;
    let verdict = match (harm, noise) {
        _ if base == new.value => Verdict::WithinNoise,
        _ if is_broken => Verdict::Unknown,
        (None, _) | (_, None) => Verdict::Unknown,
        (Some(harm), Some(noise)) if harm.abs() < MIN_STEP.max(MIN_DEVIATIONS * SQRT_2 * noise) => {
            Verdict::WithinNoise
        }
        (Some(harm), _) if harm > 0.0 => Verdict::Worse,
        (Some(_), _) => Verdict::Better,
    };

    Row {
        label: label.clone(),
        base: Some(base),
        head: Some(new.value),
        diff,
        noise,
        verdict,
    }
}

fn mean(base: &Track, head: &Track, mut pairs: Vec<Pair>) -> Option<Mean> {
    pairs.retain(|pair| pair.old.value > 0.0 && pair.new.value > 0.0);
    let pairs = suite::counted(pairs, |pair| &pair.new.series.label);
    if pairs.is_empty() {
        return None;
    }

    let cost = |Pair { old, factor, new }: &Pair| {
        new.series.label.better.sign() * (new.value / (old.value * factor)).ln()
    };
    let costs: Vec<f64> = pairs.iter().map(cost).collect();

    let noise_of = |track: &Track, series: Vec<&Series>| {
        let means = suite::mean_over_time(track, &series);
        let comparable = comparable_runs(track).into_iter().map(|run| means[run]);
        suite::margin(&comparable.collect::<Vec<_>>())
    };
    let old_noise = noise_of(base, pairs.iter().map(|pair| pair.old.series).collect());
    let new_noise = noise_of(head, pairs.iter().map(|pair| pair.new.series).collect());
    let measures = pairs.iter().map(|pair| Measure::of(&pair.new.series.label));

    Some(Mean {
        rows: pairs.len(),
        change: stats::mean(&costs).exp_m1(),
        noise: larger(old_noise, new_noise),
        measure: Measure::of_all(measures),
    })
}
