//! A branch's benchmarks: searched, sorted, and a page at a time.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::trend::benchmark_id;
use crate::model::point::{Label, RunMeta};
use crate::model::{StageKey, Testbed};
use crate::trend::{Analysis, Cause, Explainer, Packed, Series, Track};

const PAGE_SIZE: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    /// Sorts by the size of the newest lasting change.
    #[default]
    Change,
    Name,
    Stage,
    Value,
    /// Sorts by the difference from the run before.
    Diff,
    Noise,
}

/// The usual order is alphabetical for text, and has the worst or greatest first for numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Usual,
    Reversed,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub branch: Option<String>,
    /// Each of these words must be in a benchmark's stage, name or parameters.
    pub q: String,
    pub sort: Sort,
    pub order: Order,
    pub page: usize,
}

#[derive(Serialize)]
pub struct Branch {
    pub branch: String,
    /// The number of benchmarks that match, on all pages together.
    pub total: usize,
    pub page: usize,
    pub pages: usize,
    pub benchmarks: Vec<Benchmark>,
}

impl Branch {
    /// Sorts the benchmarks, and keeps those of the selected page.
    pub(super) fn page(branch: &str, mut all: Vec<Benchmark>, selection: &Selection) -> Self {
        all.sort_by(|a, b| a.compare(b, selection));
        let total = all.len();
        let pages = total.div_ceil(PAGE_SIZE).max(1);
        let page = selection.page.clamp(1, pages);

        // An id costs two hashes, so only the benchmarks that are shown get one.
        let mut benchmarks: Vec<Benchmark> = all
            .into_iter()
            .skip((page - 1) * PAGE_SIZE)
            .take(PAGE_SIZE)
            .collect();
        for shown in &mut benchmarks {
            let Label { id, metric, .. } = &shown.label;
            shown.id = benchmark_id(branch, &shown.stage, shown.testbed.as_ref(), id, metric);
        }

        Self {
            branch: branch.to_owned(),
            total,
            page,
            pages,
            benchmarks,
        }
    }
}

#[derive(Serialize)]
pub struct Benchmark {
    pub id: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    #[serde(flatten)]
    pub label: Label,
    /// The newest value, which need not be from the newest run.
    pub value: Option<f64>,
    /// The difference from the value before, if that is from the same environment.
    pub diff: Option<f64>,
    pub noise: Option<f64>,
    /// The newest step or drift or, if there is none, the newest change of environment.
    pub change: Option<Change>,
    /// The oldest value comes first.
    pub values: Vec<Option<f64>>,
}

impl Benchmark {
    /// Returns the benchmarks of one track that the search finds. `newest` is the track's last run.
    pub(super) fn all_matching(
        newest: &RunMeta,
        runs: &[Packed],
        selection: &Selection,
        source: &str,
        explainer: &Explainer,
    ) -> Vec<Self> {
        let query = selection.q.to_lowercase();
        let stage = newest.stage_key();
        let is_wanted = |label: &Label| {
            let text = || format!("{stage} {}", label.id).to_lowercase();
            !label.secondary && query.split_whitespace().all(|word| text().contains(word))
        };

        let mut track = Track::of(runs, is_wanted);
        let all_series = std::mem::take(&mut track.series);
        all_series
            .into_iter()
            .map(|series| Self::of(newest, &track, series, source, explainer))
            .collect()
    }

    fn of(
        newest: &RunMeta,
        track: &Track,
        series: Series,
        source: &str,
        explainer: &Explainer,
    ) -> Self {
        let analysis = Analysis::of(track, &series);
        let shift = analysis
            .shifts
            .iter()
            .max_by_key(|shift| (shift.cause != Cause::Environment, shift.to));

        let with_settings = series.values.iter().zip(&track.settings);
        let mut measured = with_settings
            .rev()
            .filter_map(|(value, setting)| Some(((*value)?, setting)));
        let last = measured.next();
        let mut diff = None;
        if let Some((value, setting)) = last
            && let Some((before, setting_before)) = measured.next()
            && setting == setting_before
        {
            diff = Some(value / before - 1.0).filter(|diff| diff.is_finite());
        }

        Self {
            id: String::new(),
            stage: newest.stage.clone(),
            testbed: newest.testbed.clone(),
            value: last.map(|(value, _)| value),
            diff,
            noise: analysis.noise,
            change: shift.map(|shift| Change::of(track, &series.label, shift, source, explainer)),
            label: series.label,
            values: series.values,
        }
    }

    pub fn stage_key(&self) -> StageKey {
        StageKey::new(&self.stage, self.testbed.as_ref())
    }

    /// The number that it is sorted by, if it has one.
    fn rank(&self, sort: Sort) -> Option<f64> {
        let harm = |diff: f64| self.label.better.sign() * diff.ln_1p();
        match sort {
            Sort::Change => {
                let change = self
                    .change
                    .as_ref()
                    .filter(|change| change.kind != Cause::Environment);
                change.map(|change| harm(change.diff))
            }
            Sort::Value => self.value,
            Sort::Diff => self.diff.map(harm),
            Sort::Noise => self.noise,
            Sort::Name | Sort::Stage => None,
        }
    }

    /// A greater rank comes first, and a benchmark without one comes last in either order.
    fn compare(&self, other: &Self, selection: &Selection) -> Ordering {
        let own_rank = self.rank(selection.sort);
        let other_rank = other.rank(selection.sort);
        let by_name = || self.label.id.cmp(&other.label.id);
        let by_stage = || (&self.stage, &self.testbed).cmp(&(&other.stage, &other.testbed));

        let mut chosen = match selection.sort {
            Sort::Name => by_name(),
            Sort::Stage => by_stage(),
            _ => other_rank
                .unwrap_or_default()
                .total_cmp(&own_rank.unwrap_or_default()),
        };
        if selection.order == Order::Reversed {
            chosen = chosen.reverse();
        }

        let unranked_last = own_rank.is_none().cmp(&other_rank.is_none());
        unranked_last
            .then(chosen)
            .then_with(by_name)
            .then_with(by_stage)
    }
}
