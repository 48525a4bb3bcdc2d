//! Reads the history for the pages of a branch and of one benchmark.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use super::QueryState;
use super::branch::{Benchmark, Branch, Selection};
use super::catalog::{OpenPull, Repository};
use super::trend::{self, SeriesRuns, Trend};
use super::waivers::Waivers;
use crate::error::{Error, Result};
use crate::links::Links;
use crate::model::rename::FormerNames;
use crate::model::{Digest, RepoId, point};
use crate::state::repos::RepoRecord;
use crate::trend::{Explainer, Packed, Relabeler, RenameFinder, SeriesFilter, follow_renames};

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
        let merges = self.state.accepted_merges(repo.id).await?;
        let ancestry = self.state.ancestry_of(repo.id, branch).await?;

        let mut benchmarks = Vec::new();
        for newest in about.tracks_on(branch) {
            let mut reader = self.state.points_backwards(repo.id, &newest.track(), "");
            let mut runs = reader.take(SPARKLINE_RUNS).await?;
            benchmarks.extend(block_in_place(|| {
                let former_names = follow_renames(&mut runs);
                let stage = newest.stage_key();
                let explainer = Explainer::new(&merges, &stage, &ancestry, &former_names);
                Benchmark::all_matching(newest, &runs, selection, &source, &explainer)
            }));
        }
        Ok(Branch::page(branch, benchmarks, selection))
    }

    /// Returns the accepted changes and the mutes. `pulls` is `None` for a viewer who may not see
    /// the open pull requests.
    pub async fn waivers(&self, repo: RepoId, pulls: Option<&[OpenPull]>) -> Result<Waivers> {
        let _permit = self.readers.acquire().await.map_err(Error::internal)?;
        let merges = self.state.accepted_merges(repo).await?;
        let mutes = self.state.mutes(repo).await?;
        Ok(Waivers::of(&merges, pulls, mutes))
    }

    /// Returns `None` unless the benchmark is in one of the newest `limit` runs of its track. The
    /// id may be that of a former name.
    pub async fn trend(&self, repo: &RepoRecord, id: &str, limit: usize) -> Result<Option<Trend>> {
        let Some((track, series)) = trend::parse_benchmark_id(id) else {
            return Ok(None);
        };
        let limit = limit.clamp(1, MAX_TREND_RUNS);

        let _permit = self.readers.acquire().await.map_err(Error::internal)?;
        let read = self.read_series(repo.id, &track, series, limit).await?;
        let Some(Packed { meta: newest, .. }) = read.runs.first() else {
            return Ok(None);
        };
        let merges = self.state.accepted_merges(repo.id).await?;
        let ancestry = self.state.ancestry_of(repo.id, &newest.branch).await?;

        let source = self.links.to_source(repo);
        Ok(block_in_place(|| {
            let stage = newest.stage_key();
            let explainer = Explainer::new(&merges, &stage, &ancestry, &read.former_names);
            Trend::of(&read, &source, &explainer)
        }))
    }

    /// Reads a series through its row's renames. These are known only after the values under the
    /// other names have been passed over, so the runs of a renamed row are read twice.
    async fn read_series(
        &self,
        repo: RepoId,
        track: &Digest,
        series: Digest,
        limit: usize,
    ) -> Result<SeriesRuns> {
        let mut filter = SeriesFilter::new(series);
        let mut finder = RenameFinder::new();
        let cut = |run: Packed| {
            let own = filter.apply(&run);
            finder.push(run);
            own
        };
        let (mut runs, mut has_earlier_runs) = self.read_runs(repo, track, limit, cut).await?;
        let renames = finder.finish();

        let mut former_names = FormerNames::default();
        let newest = runs
            .iter()
            .find_map(|run| Some((&run.meta, run.labels.first()?)));
        if let Some((run, label)) = newest
            && renames.involve(&label.id)
        {
            let row = renames.present_name(&label.id, run);
            filter = SeriesFilter::new(point::series(row, &label.metric));

            let mut relabeler = Relabeler::new(renames);
            let cut = |mut run: Packed| {
                relabeler.apply(&mut run);
                filter.apply(&run)
            };
            (runs, has_earlier_runs) = self.read_runs(repo, track, limit, cut).await?;
            former_names = relabeler.former_names;
        }

        Ok(SeriesRuns {
            runs,
            metrics: filter.metrics,
            former_names,
            has_earlier_runs,
        })
    }

    /// Returns what `cut` leaves of each of a track's newest runs, and whether there are more.
    async fn read_runs(
        &self,
        repo: RepoId,
        track: &Digest,
        limit: usize,
        mut cut: impl FnMut(Packed) -> Packed,
    ) -> Result<(Vec<Packed>, bool)> {
        let mut reader = self.state.points_backwards(repo, track, "");
        let mut runs = Vec::new();
        while runs.len() < limit
            && let Some(packed) = reader.next().await?
        {
            runs.push(cut(packed));
        }
        Ok((runs, reader.next().await?.is_some()))
    }
}
