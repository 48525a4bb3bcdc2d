//! A branch's benchmarks: searched, sorted, and a page at a time.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{Change, Repository, benchmark_id};
use crate::model::StageKey;

use crate::engine::history::Reader;
use crate::engine::{Engine, RepoRecord};
use crate::model::Testbed;
use crate::model::point::{Label, RunMeta};
use crate::trend::{Analysis, Cause, Series, Track};

/// The runs that a sparkline shows, and that its lasting changes are looked for in.
const RUNS: usize = 60;
const PAGE: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    /// By the newest lasting change.
    #[default]
    Change,
    Name,
    Stage,
    Value,
    /// By the difference from the run before.
    Diff,
    Noise,
}

/// The usual one is by the alphabet, or has the worst or greatest first.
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
    /// Words that must all be in the stage, name or parameters.
    pub q: String,
    pub sort: Sort,
    pub order: Order,
    pub page: usize,
}

#[derive(Serialize)]
pub struct Branch {
    pub branch: String,
    /// Of those that match.
    pub total: usize,
    pub page: usize,
    pub pages: usize,
    pub benchmarks: Vec<Benchmark>,
}

#[derive(Serialize)]
pub struct Benchmark {
    pub id: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    #[serde(flatten)]
    pub label: Label,
    /// The newest, which may not be from the newest run.
    pub value: Option<f64>,
    /// From the value before it, if that is from the same environment.
    pub diff: Option<f64>,
    pub noise: Option<f64>,
    /// The newest step or drift or, without any, change of environment.
    pub change: Option<Change>,
    /// Oldest first.
    pub values: Vec<Option<f64>>,
}

impl Benchmark {
    fn of(head: &RunMeta, track: &Track, series: Series, source: &str) -> Self {
        let analysis = Analysis::of(track, &series);
        let shift = analysis
            .shifts
            .iter()
            .max_by_key(|shift| (shift.cause != Cause::Environment, shift.to));
        let mut newest = series
            .values
            .iter()
            .zip(&track.settings)
            .rev()
            .filter_map(|(value, setting)| Some(((*value)?, setting)));

        let last = newest.next();
        let before = newest.next();
        let diff = last
            .zip(before)
            .filter(|(last, before)| last.1 == before.1)
            .map(|(last, before)| last.0 / before.0 - 1.0);

        Self {
            id: String::new(),
            stage: head.stage.clone(),
            testbed: head.testbed.clone(),
            value: last.map(|(value, _)| value),
            diff: diff.filter(|diff| diff.is_finite()),
            noise: analysis.noise(&series),
            change: shift.map(|shift| Change::of(track, &series.label, shift, source)),
            label: series.label,
            values: series.values,
        }
    }

    pub fn stage_key(&self) -> StageKey {
        StageKey::new(&self.stage, self.testbed.as_ref())
    }

    /// Greater comes first, and what has none comes last in either order.
    fn rank(&self, sort: Sort) -> Option<f64> {
        let harm = |diff: f64| self.label.better.sign() * diff.ln_1p();
        match sort {
            Sort::Change => self
                .change
                .as_ref()
                .filter(|change| change.kind != Cause::Environment)
                .map(|change| harm(change.diff)),
            Sort::Value => self.value,
            Sort::Diff => self.diff.map(harm),
            Sort::Noise => self.noise,
            Sort::Name | Sort::Stage => None,
        }
    }

    fn compare(&self, other: &Self, Selection { sort, order, .. }: &Selection) -> Ordering {
        let own = self.rank(*sort);
        let others = other.rank(*sort);
        let by_stage = || (&self.stage, &self.testbed).cmp(&(&other.stage, &other.testbed));
        let by_name = || self.label.id.cmp(&other.label.id);
        let chosen = match sort {
            Sort::Name => by_name(),
            Sort::Stage => by_stage(),
            _ => others
                .unwrap_or_default()
                .total_cmp(&own.unwrap_or_default()),
        };

        let chosen = if *order == Order::Reversed {
            chosen.reverse()
        } else {
            chosen
        };
        own.is_none()
            .cmp(&others.is_none())
            .then(chosen)
            .then_with(by_name)
            .then_with(by_stage)
    }
}

impl Engine {
    pub async fn branch(
        &self,
        repo: &RepoRecord,
        about: &Repository,
        selection: &Selection,
    ) -> anyhow::Result<Branch> {
        let usual = about
            .branches
            .iter()
            .find(|branch| **branch == repo.default_branch)
            .or(about.branches.first());
        let branch = selection
            .branch
            .as_ref()
            .or(usual)
            .unwrap_or(&repo.default_branch)
            .clone();

        let query = selection.q.to_lowercase();
        let source = self.source_url(repo);
        let mut all = Vec::new();
        let _turn = self.readers.acquire().await?;

        for head in about.tracks.iter().filter(|track| track.branch == branch) {
            let runs = Reader::backwards(&self.store, repo.id, &head.track(), "")
                .take(RUNS)
                .await?;
            let title = StageKey::new(&head.stage, head.testbed.as_ref());
            let wanted = |label: &Label| {
                let text = || format!("{title} {}", label.id).to_lowercase();
                !label.secondary && query.split_whitespace().all(|word| text().contains(word))
            };
            tokio::task::block_in_place(|| {
                let mut track = Track::of(&runs, wanted);
                let series = std::mem::take(&mut track.series);
                all.extend(
                    series
                        .into_iter()
                        .map(|series| Benchmark::of(head, &track, series, &source)),
                );
            });
        }

        all.sort_by(|a, b| a.compare(b, selection));
        let total = all.len();
        let pages = all.len().div_ceil(PAGE).max(1);
        let page = selection.page.clamp(1, pages);
        let named = |one: Benchmark| Benchmark {
            id: benchmark_id(
                &branch,
                &one.stage,
                one.testbed.as_ref(),
                &one.label.id,
                &one.label.metric,
            ),
            ..one
        };

        let benchmarks = all
            .into_iter()
            .skip((page - 1) * PAGE)
            .take(PAGE)
            .map(named)
            .collect();

        Ok(Branch {
            branch,
            total,
            page,
            pages,
            benchmarks,
        })
    }
}
