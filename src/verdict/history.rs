//! What earlier runs measured, and the means and sigmas of a `baseline` file.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Better, Commit, Digest, Environment, Metric, Row, RowId, Testbed, unit};

/// One run of one stage on a tracked branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub branch: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    pub commit: Commit,
    pub measured_at: Timestamp,
    pub environment: Environment,
    /// The digest of the recipe and harness. Values under another digest measure something else.
    pub method: Digest,
    pub rows: Vec<PointRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PointRow {
    #[serde(flatten)]
    pub id: RowId,
    pub metric: String,
    pub value: f64,
    pub unit: String,
    pub better: Better,
}

#[derive(Debug)]
struct Series {
    metric: String,
    unit: String,
    values: Vec<f64>,
}

#[derive(Debug, Default)]
pub struct History {
    series: HashMap<RowId, Vec<Series>>,
    reference: HashMap<RowId, Row>,
}

impl History {
    /// Takes the runs oldest first.
    pub fn new(runs: impl IntoIterator<Item = Vec<PointRow>>, reference: &[Row]) -> Self {
        let mut series: HashMap<RowId, Vec<Series>> = HashMap::new();
        for row in runs.into_iter().flatten().filter(|row| row.value > 0.0) {
            let known = series.entry(row.id).or_default();
            let same = known.iter_mut().filter(|series| series.metric == row.metric);
            match same.filter_map(|series| Some((unit::factor(&row.unit, &series.unit)?, series))).next() {
                Some((factor, series)) => series.values.push(row.value * factor),
                None => known.push(Series { metric: row.metric, unit: row.unit, values: vec![row.value] }),
            }
        }
        Self { series, reference: reference.iter().map(|row| (row.id.clone(), row.clone())).collect() }
    }

    /// Oldest first, in the metric's unit.
    pub fn values(&self, id: &RowId, metric: &Metric) -> Vec<f64> {
        let same = self.series.get(id).into_iter().flatten().filter(|series| series.metric == metric.name);
        let mut scaled = same.filter_map(|series| Some((unit::factor(&series.unit, &metric.unit)?, series)));
        scaled
            .next()
            .map_or_else(Vec::new, |(factor, series)| series.values.iter().map(|value| value * factor).collect())
    }

    /// The mean and sigma from the baseline file. Such a file knows a row by its name alone or,
    /// where a case only times a script, by the case's one value.
    pub fn reference(&self, id: &RowId, metric: &Metric) -> Option<(f64, f64)> {
        if self.reference.is_empty() {
            return None;
        }
        let only_value = id.params.values().next().filter(|_| id.params.len() == 1);
        let names = [id.to_string(), id.name.clone()].into_iter().chain(only_value.cloned());
        let mut ids = [id.clone()].into_iter().chain(names.map(RowId::named));
        let known = ids.find_map(|id| self.reference.get(&id))?.metrics.first()?;
        let factor = unit::factor(&known.unit, &metric.unit)?;
        Some((known.value * factor, known.sigma? * factor)).filter(|(mean, _)| *mean > 0.0)
    }
}
