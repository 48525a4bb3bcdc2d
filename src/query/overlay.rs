//! Lays a benchmark's testbeds, or the values of one of its parameters, over each other.

use jiff::Timestamp;
use serde::Serialize;

use crate::model::point::{self, Label, RunMeta};
use crate::model::{Sha, unit};
use crate::trend::{Survey, Track};

/// This asks for the testbeds. Any other word is the name of a parameter.
pub const TESTBEDS: &str = "testbeds";
/// More lines than this cannot be told apart.
const MAX_LINES: usize = 8;

#[derive(Serialize)]
pub struct Overlay {
    pub by: String,
    /// Their values are all in the trend's unit.
    pub lines: Vec<Line>,
    /// This many more lines would not fit.
    pub left_out: usize,
}

#[derive(Serialize)]
pub struct Line {
    /// This is the testbed, or the parameter's value.
    pub name: String,
    /// This is the id of the line's own trend.
    pub id: String,
    /// The oldest run comes first.
    pub runs: Vec<Value>,
}

#[derive(Serialize)]
pub struct Value {
    pub commit: Sha,
    pub measured_at: Timestamp,
    pub value: f64,
}

impl Line {
    /// Returns `None` if the track has no such series in a unit that converts to this one.
    pub(super) fn of(name: &str, track: &Track, label: &Label, unit: &str) -> Option<Self> {
        let series = track.find(label)?;
        let factor = unit::factor(&series.label.unit, unit)?;
        let value = |(run, value): (&RunMeta, &Option<f64>)| {
            Some(Value {
                commit: run.commit.sha.clone(),
                measured_at: run.measured_at,
                value: (*value)? * factor,
            })
        };
        let runs = track.runs.iter().zip(&series.values);

        Some(Self {
            name: name.to_owned(),
            id: point::benchmark_id(&track.runs.last()?.track(), &label.id, &label.metric),
            runs: runs.filter_map(value).collect(),
        })
    }
}

/// Returns the labels that differ from this one at most in one parameter's value, in the order of
/// that value. The label itself is among them.
pub(super) fn variants<'a>(survey: &'a Survey, label: &Label, parameter: &str) -> Vec<&'a Label> {
    let params = &label.id.params;
    let is_variant = |other: &&Label| {
        let mut pairs = other.id.params.iter().zip(params);
        other.id.name == label.id.name
            && other.metric == label.metric
            && other.id.params.len() == params.len()
            && pairs.all(|(own, other)| own == other || (own.0 == parameter && own.0 == other.0))
    };

    let labels = survey.series.iter().map(|series| &series.label);
    let mut found: Vec<&Label> = labels.filter(is_variant).collect();
    found.sort_by(|a, b| a.id.natural_cmp(&b.id));
    found
}

/// Keeps as many items as a chart can show, from around the one that `is_own` picks. Returns how
/// many it has left out.
pub(super) fn keep_nearest<T>(items: &mut Vec<T>, is_own: impl Fn(&T) -> bool) -> usize {
    let left_out = items.len().saturating_sub(MAX_LINES);
    let own = items.iter().position(is_own).unwrap_or_default();

    items.drain(..own.saturating_sub(MAX_LINES / 2).min(left_out));
    items.truncate(MAX_LINES);
    left_out
}
