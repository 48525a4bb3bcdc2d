//! Lines up the runs of one stage on one testbed and branch, with each benchmark's values side by
//! side.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::shift::Timeline;
use crate::model::point::{Label, Point, PointRow, RunMeta};
use crate::model::{RowId, unit};
use crate::verdict::PastRun;

/// Runs with the same rows share one list, and lists that differ share the labels that they have in
/// common.
pub(super) type Labels = Arc<[Arc<Label>]>;

/// No more values than this are read of a track at once, which takes about 100 MB. That is 60 runs
/// of the most rows that a case may have.
const MAX_VALUES: usize = 3_000_000;
/// This many runs are read however large they are, since fewer tell nothing of the noise.
const MIN_RUNS: usize = 10;

/// Returns how many runs of this many series may be held in memory together.
pub(super) fn max_runs(series: usize) -> usize {
    (MAX_VALUES / series.max(1)).max(MIN_RUNS)
}

/// A point as it is stored. Runs share their labels, and a value is parsed only if it is wanted.
#[derive(Clone, Debug)]
pub struct Packed {
    pub meta: RunMeta,
    pub labels: Labels,
    /// There is one value for each label, and spaces separate them.
    pub values: String,
}

impl Packed {
    /// Packs a point. The rows are sorted, so that a tool which prints its rows in any order has
    /// the same labels each time.
    pub fn of(Point { meta, mut rows }: Point) -> Self {
        rows.sort_by(|a, b| a.label.id.cmp(&b.label.id));
        let values = rows
            .iter()
            .map(|row| format!("{:?}", row.value))
            .collect::<Vec<_>>()
            .join(" ");
        Self {
            meta,
            values,
            labels: rows.into_iter().map(|row| row.label.into()).collect(),
        }
    }

    /// Returns how many runs of this size may be held in memory together.
    pub fn max_runs(&self) -> usize {
        max_runs(self.labels.len())
    }

    /// Returns whether the run has a row. Its labels must be sorted, as they are in the store.
    pub(super) fn has(&self, row: &RowId) -> bool {
        let found = self.labels.binary_search_by(|label| label.id.cmp(row));
        found.is_ok()
    }

    pub(super) fn has_labels_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.labels, &other.labels) || self.labels == other.labels
    }

    /// Returns the values as the rules learn from them. One that cannot be read is NaN.
    pub fn past_run(&self) -> PastRun<'_> {
        let values = self.values.split(' ');
        PastRun {
            labels: &self.labels,
            values: values
                .map(|value| value.parse().unwrap_or(f64::NAN))
                .collect(),
        }
    }

    pub fn point(&self) -> Point {
        let row = |(label, value): (&Arc<Label>, &str)| {
            Some(PointRow {
                label: Label::clone(label),
                value: value.parse().ok()?,
            })
        };
        let rows = self
            .labels
            .iter()
            .zip(self.values.split(' '))
            .filter_map(row)
            .collect();

        Point {
            meta: self.meta.clone(),
            rows,
        }
    }
}

#[derive(Debug)]
pub struct Series {
    /// This is the label that the series had in its newest run.
    pub label: Label,
    /// There is one value for each of the track's runs, in the label's unit.
    pub values: Vec<Option<f64>>,
}

#[derive(Debug, Default)]
pub struct Track {
    /// The oldest run comes first.
    pub runs: Vec<RunMeta>,
    /// Each run has a number here, which it shares with the runs that it can be compared with.
    pub settings: Vec<usize>,
    pub series: Vec<Series>,
}

/// A label's index in its run, the index of its series, and the factor to that series' unit.
type LabelMapping = (usize, usize, f64);

impl Track {
    /// Takes the runs newest first, and keeps the series that are wanted. Runs mostly share their
    /// list of labels, which is then mapped to the series only once.
    pub fn of(packed: &[Packed], wanted: impl Fn(&Label) -> bool) -> Self {
        let mut series: IndexMap<(&RowId, &str), Series> = IndexMap::new();
        let mut mapped: &[Arc<Label>] = &[];
        let mut mappings: Vec<LabelMapping> = Vec::new();
        for (run, one) in packed.iter().rev().enumerate().rev() {
            if !std::ptr::eq(mapped, &*one.labels) {
                mapped = &one.labels;
                mappings.clear();

                for (at, label) in mapped.iter().enumerate() {
                    let key = (&label.id, label.metric.as_str());
                    if !series.contains_key(&key) && wanted(label) {
                        let label = Label::clone(label);
                        let values = vec![None; packed.len()];
                        series.insert(key, Series { label, values });
                    }
                    if let Some((index, _, known)) = series.get_full(&key)
                        && let Some(factor) = unit::factor(&label.unit, &known.label.unit)
                    {
                        mappings.push((at, index, factor));
                    }
                }
            }

            let mut values = one.values.as_bytes().split(|byte| *byte == b' ');
            let mut next = 0;
            for &(at, index, factor) in &mappings {
                let value = values
                    .nth(at - next)
                    .and_then(|text| str::from_utf8(text).ok()?.parse::<f64>().ok());
                let converted = value.map(|value| value * factor);
                series[index].values[run] = converted.filter(|value| value.is_finite());
                next = at + 1;
            }
        }

        let runs: Vec<RunMeta> = packed.iter().rev().map(|one| one.meta.clone()).collect();
        Self {
            settings: settings(&runs),
            runs,
            series: series.into_values().collect(),
        }
    }

    /// Returns the series of this label's row and metric.
    pub fn find(&self, label: &Label) -> Option<&Series> {
        let mut all = self.series.iter();
        all.find(|series| series.label.id == label.id && series.label.metric == label.metric)
    }
}

impl Timeline for Track {
    fn run_count(&self) -> usize {
        self.runs.len()
    }

    fn run(&self, index: usize) -> &RunMeta {
        &self.runs[index]
    }
}

/// Numbers the runs so that those with the same environment and method share a number.
///
/// An image that is built from the commit is a new one every time. It then counts as part of the
/// code, or no two runs could be compared.
fn settings(runs: &[RunMeta]) -> Vec<usize> {
    let images: IndexSet<_> = runs.iter().map(|run| &run.environment.image).collect();
    let per_commit = images.len() > 2 && images.len() * 3 > runs.len();

    let mut known = IndexSet::new();
    let mut numbers = Vec::new();
    for run in runs {
        let environment = &run.environment;
        let image = if per_commit {
            None
        } else {
            environment.image.as_ref()
        };
        let setting = (
            &environment.device,
            &environment.driver,
            &environment.label,
            image,
            &run.method,
        );
        let (number, _) = known.insert_full(setting);
        numbers.push(number);
    }

    numbers
}
