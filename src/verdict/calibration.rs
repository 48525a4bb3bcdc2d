//! Turns repeated runs of one commit into each row's noise, the change that it can show, and the
//! price of `detect`.

use indexmap::IndexMap;

use super::Figures;
use super::Outcome;
use super::rules::{MIN_PAIRS, noise};
use super::sensitivity::{Price, Simulator};
use super::values::figures;
use crate::config::{Policy, Rule};
use crate::model::{CaseEvidence, Metric, RowId, StageKey, Status, stats};

/// `detect` is priced for these sizes, as fractions, and for the config's own.
const SIZES: [f64; 5] = [0.01, 0.02, 0.03, 0.05, 0.1];
/// A row that can afford none of those may be given one of these.
const COARSE_SIZES: [f64; 2] = [0.2, 0.5];
/// A row can afford a size if that costs it no more re-runs than this on average.
const AFFORDABLE_RERUNS: f64 = 4.0;
/// A size is proposed for a stage if this share of its rows can afford it.
const MOST: f64 = 0.75;
/// With fewer values than this, a row has no noise to speak of.
const MIN_VALUES: usize = 3;

pub struct Calibration {
    pub stage: StageKey,
    /// Each case was measured this often, unless it crashed.
    pub runs: usize,
    /// One measurement of every case takes this long.
    pub seconds: f64,
    /// The noisiest row comes first.
    pub rows: Vec<CalibratedRow>,
    /// The smallest size comes first. Each row's `prices` are in the same order.
    pub offers: Vec<Offer>,
    /// This is the size that is proposed for `detect`.
    pub proposal: f64,
    /// This is the budget that the figures assume, if the stage's own could confirm nothing.
    pub reruns: Option<u32>,
    /// This is false if the stage has another rule than the one that takes `detect`.
    pub is_adaptive: bool,
    /// These cases crashed, or ran on a disturbed device, so some of their runs do not count.
    pub troubles: Vec<String>,
}

pub struct CalibratedRow {
    pub id: RowId,
    /// Of these, `new` is the median of the runs.
    pub figures: Figures,
    pub noise: f64,
    /// This is the smallest slowdown that shows without `detect`, if a doubling does.
    pub shows: Option<f64>,
    pub prices: Vec<Price>,
    /// This is the size to give the row in an override, if it cannot afford the stage's.
    pub own_size: Option<f64>,
    case: usize,
}

/// What one size of `detect` costs a pull request that changes nothing.
pub struct Offer {
    pub size: f64,
    /// The budget is enough for this many rows.
    pub rows_met: usize,
    /// This is the time of the re-runs if the command obeys the filter, and if it does not.
    pub filtered_seconds: f64,
    pub whole_seconds: f64,
}

impl Calibration {
    pub fn of(outcome: &Outcome, policy: &Policy) -> Self {
        let needs_reruns = (policy.reruns as usize) < MIN_PAIRS;
        let reruns = needs_reruns.then_some(Policy::default().reruns);
        let policy = &Policy {
            reruns: reruns.unwrap_or(policy.reruns),
            ..policy.clone()
        };

        let mut rows: Vec<CalibratedRow> = outcome
            .cases
            .iter()
            .enumerate()
            .flat_map(|(index, case)| measured_rows(index, case, policy))
            .collect();
        rows.sort_by(|a, b| b.noise.total_cmp(&a.noise));

        let mut sizes = Vec::from(SIZES);
        sizes.extend(policy.general().detect);
        let min_change = policy.general().min_change;
        sizes
            .iter_mut()
            .for_each(|size| *size = size.max(min_change));
        sizes.sort_by(f64::total_cmp);
        sizes.dedup();

        let mut simulator = Simulator::new(rows.len(), policy);
        for row in &mut rows {
            let min_change = policy.rules(&row.id, &row.figures.metric).min_change;
            row.shows = simulator.shows(row.noise, min_change);
            row.prices = sizes
                .iter()
                .map(|size| simulator.price(row.noise, *size))
                .collect();
        }

        let proposal = propose(&rows, &sizes);
        for row in &mut rows {
            let larger = sizes
                .iter()
                .chain(&COARSE_SIZES)
                .filter(|size| **size >= proposal);
            let mut affordable =
                larger.filter(|size| is_affordable(&simulator.price(row.noise, **size)));
            row.own_size = affordable.next().copied().filter(|size| *size > proposal);
        }

        let seconds: Vec<f64> = outcome.cases.iter().map(typical_seconds).collect();
        let offer = |(at, size): (usize, &f64)| offer(&rows, &seconds, at, *size);
        Self {
            stage: outcome.stage_key(),
            runs: outcome
                .cases
                .iter()
                .map(|case| case.all().count())
                .max()
                .unwrap_or(0),
            seconds: seconds.iter().sum(),
            offers: sizes.iter().enumerate().map(offer).collect(),
            proposal,
            reruns,
            is_adaptive: policy.general().rule == Rule::Adaptive,
            troubles: outcome
                .cases
                .iter()
                .filter_map(|case| trouble(outcome, case))
                .collect(),
            rows,
        }
    }
}

/// Returns a row for each judged metric of a case, with its noise but nothing simulated yet.
fn measured_rows(index: usize, case: &CaseEvidence, policy: &Policy) -> Vec<CalibratedRow> {
    let mut series: IndexMap<(&RowId, &str), (Metric, bool, Vec<f64>)> = IndexMap::new();
    let undisturbed = case.all().filter(|(.., one)| one.disturbed.is_none());
    let rows = undisturbed.flat_map(|(.., measurement)| measurement.rows.iter());
    for row in rows.filter(|row| row.status == Status::Ok) {
        for (position, metric) in row.metrics().enumerate() {
            if !policy.judges(row.id, position, &metric.to_metric()) || metric.value <= 0.0 {
                continue;
            }
            let (first, _, values) = series
                .entry((row.id, metric.name))
                .or_insert_with(|| (metric.to_metric(), position > 0, Vec::new()));
            values.extend(row.value_of(first));
        }
    }

    series.retain(|_, (.., values)| values.len() >= MIN_VALUES);
    let row = |((id, _), (metric, secondary, values)): ((&RowId, _), (Metric, bool, Vec<f64>))| {
        CalibratedRow {
            id: id.clone(),
            figures: Figures {
                secondary,
                ..figures(&metric, Some(stats::median(&values)), None)
            },
            noise: noise::of_runs(&values),
            shows: None,
            prices: Vec::new(),
            own_size: None,
            case: index,
        }
    };
    series.into_iter().map(row).collect()
}

fn is_affordable(price: &Price) -> bool {
    price.is_met && price.mean_reruns() <= AFFORDABLE_RERUNS
}

/// Returns the smallest size that most rows can afford, or else the largest.
fn propose(rows: &[CalibratedRow], sizes: &[f64]) -> f64 {
    let suits_most = |at: usize| {
        let affording = rows.iter().filter(|row| is_affordable(&row.prices[at]));
        affording.count() as f64 >= MOST * rows.len() as f64
    };
    let at = (0..sizes.len()).find(|at| suits_most(*at));
    sizes[at.unwrap_or(sizes.len() - 1)]
}

/// Prices the size at position `at`. A row's own time is not known, so a case's rows are taken to
/// last equally long.
fn offer(rows: &[CalibratedRow], seconds: &[f64], at: usize, size: f64) -> Offer {
    let mut by_case: Vec<Vec<&Price>> = vec![Vec::new(); seconds.len()];
    for row in rows {
        by_case[row.case].push(&row.prices[at]);
    }

    let mut offer = Offer {
        size,
        rows_met: rows.iter().filter(|row| row.prices[at].is_met).count(),
        filtered_seconds: 0.0,
        whole_seconds: 0.0,
    };
    for (prices, seconds) in by_case.iter().zip(seconds) {
        let Some(trials) = prices.first().map(|price| price.reruns.len()) else {
            continue;
        };

        // Rows of one noise share their trials, so each row starts at another one.
        for trial in 0..trials {
            let reruns = prices
                .iter()
                .enumerate()
                .map(|(row, price)| price.reruns[(trial + row) % trials]);
            let whole = reruns.clone().max().unwrap_or(0) as f64;
            // Under a filter, both halves of a pair always run.
            let in_pairs: usize = reruns.map(|count| count.next_multiple_of(2)).sum();
            let filtered = whole.min(in_pairs as f64 / prices.len() as f64);

            offer.whole_seconds += seconds * whole / trials as f64;
            offer.filtered_seconds += seconds * filtered / trials as f64;
        }
    }
    offer
}

fn typical_seconds(case: &CaseEvidence) -> f64 {
    let seconds: Vec<f64> = case.all().map(|(.., one)| one.seconds).collect();
    // A skipped case has no time, which is NaN here.
    stats::median(&seconds).max(0.0)
}

fn trouble(outcome: &Outcome, case: &CaseEvidence) -> Option<String> {
    let id = RowId::new(&outcome.stage, case.params.clone());
    case.all()
        .find_map(|(.., one)| match (one.crash(), &one.disturbed) {
            (Some(failure), _) => Some(format!("{id} {failure}")),
            (None, Some(why)) => Some(format!("{id} was disturbed: {why}")),
            (None, None) => None,
        })
}
