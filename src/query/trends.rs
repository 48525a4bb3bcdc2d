//! Reads the history for the pages of a branch and of one benchmark.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::QueryState;
use super::branch::{Benchmark, Branch, Selection};
use super::catalog::Repository;
use super::trend::{self, Trend};
use crate::error::{Error, Result};
use crate::links::Links;
use crate::state::repos::RepoRecord;
use crate::trend::SeriesFilter;

/// These pages read a lot of history, and anybody may ask for those of a public repository. With
/// the most rows that a case may have, one takes a quarter of a small server's memory.
const MAX_READERS: usize = 1;
/// The number of runs that a sparkline shows, and that its lasting changes are looked for in.
const SPARKLINE_RUNS: usize = 60;
const MAX_TREND_RUNS: usize = 10_000;

pub struct Trends {
    state: QueryState,
    links: Arc<Links>,
    readers: Semaphore,
}

impl Trends {
    pub fn new(state: QueryState, links: Arc<Links>) -> Self {
        Self {
            state,
            links,
            readers: Semaphore::new(MAX_READERS),
        }
    }

    /// Returns the selected page of a branch's benchmarks. Without a choice of branch, it is the
    /// default branch or, if that has no history, the first that has one.
    pub async fn branch(
        &self,
        repo: &RepoRecord,
        about: &Repository,
        selection: &Selection,
    ) -> Result<Branch> {
        let branch = match (&selection.branch, about.branches.first()) {
            (Some(chosen), _) => chosen,
            (None, Some(first)) if !about.branches.contains(&repo.default_branch) => first,
            (None, _) => &repo.default_branch,
        };
        let source = self.links.to_source(repo);

        let _permit = self.readers.acquire().await.map_err(Error::internal)?;
        let mut benchmarks = Vec::new();
        for newest in about.tracks_on(branch) {
            let mut reader = self.state.points_backwards(repo.id, &newest.track(), "");
            let runs = reader.take(SPARKLINE_RUNS).await?;
            benchmarks.extend(block_in_place(|| {
                Benchmark::all_matching(newest, &runs, selection, &source)
            }));
        }
        Ok(Branch::page(branch, benchmarks, selection))
    }

    /// Returns `None` unless the benchmark is in one of the newest `limit` runs of its track.
    pub async fn trend(&self, repo: &RepoRecord, id: &str, limit: usize) -> Result<Option<Trend>> {
        let Some((track, series)) = trend::parse_benchmark_id(id) else {
            return Ok(None);
        };
        let limit = limit.clamp(1, MAX_TREND_RUNS);

        let _permit = self.readers.acquire().await.map_err(Error::internal)?;
        let mut reader = self.state.points_backwards(repo.id, &track, "");
        let mut filter = SeriesFilter::new(series);
        let mut runs = Vec::new();
        while runs.len() < limit
            && let Some(packed) = reader.next().await?
        {
            runs.push(filter.apply(packed));
        }
        let has_earlier_runs = reader.next().await?.is_some();

        let source = self.links.to_source(repo);
        Ok(block_in_place(|| {
            Trend::of(&runs, &filter.metrics, has_earlier_runs, &source)
        }))
    }
}
