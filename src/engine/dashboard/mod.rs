//! What the dashboard shows. A page and its JSON are made from the same value, and the field names
//! here are those of `/api/v1`. Differences and noise are fractions.

mod branch;
mod queue;
mod trend;

use jiff::Timestamp;
use serde::Serialize;

use super::dossier::SubjectState;
use super::night::LastNight;
use super::{Engine, RepoRecord, history, keys};
use crate::model::point::{Label, RunMeta};
use crate::model::{RepoName, Sha, StageKey};
use crate::plan::Gate;
use crate::report::shifts;
use crate::trend::{Cause, Shift, Track};
pub use branch::{Benchmark, Branch, Order, Selection, Sort};
pub use queue::Queue;
pub use trend::{Run, Trend, benchmark_id};

const MAX_PULLS: usize = 50;

#[derive(Serialize)]
pub struct Repository {
    pub name: RepoName,
    pub private: bool,
    pub default_branch: String,
    /// Those with a history.
    pub branches: Vec<String>,
    pub last_run: Option<Timestamp>,
    pub last_night: Option<LastNight>,
    pub next_night: Option<Timestamp>,
    pub night_under_way: bool,
    #[serde(skip)]
    tracks: Vec<RunMeta>,
}

impl Repository {
    /// The stages that have a history on a branch.
    pub fn stage_keys(&self, branch: &str) -> impl Iterator<Item = StageKey> {
        let own = self
            .tracks
            .iter()
            .filter(move |track| track.branch == branch);
        own.map(|track| StageKey::new(&track.stage, track.testbed.as_ref()))
    }
}

#[derive(Serialize)]
pub struct OpenPull {
    pub number: u64,
    pub branch: String,
    pub head: Sha,
    pub gate: Gate,
}

#[derive(Serialize)]
pub struct Change {
    pub kind: Cause,
    /// The last commit at the old level, and the first at the new.
    pub from: Sha,
    pub to: Sha,
    pub at: Timestamp,
    pub before: f64,
    pub after: f64,
    pub diff: f64,
    pub verdict: String,
    pub compare_url: String,
    #[serde(skip)]
    pub mark: &'static str,
    #[serde(skip)]
    pub commits: String,
    /// Where it is among the runs.
    #[serde(skip)]
    pub runs: (usize, usize),
}

impl Change {
    fn of(track: &Track, label: &Label, shift: &Shift, source: &str) -> Self {
        let from = &track.runs[shift.from];
        let to = &track.runs[shift.to];
        let (mark, verdict) = shifts::verdict(label, shift, from, to);
        let (commits, compare_url) = shifts::range(source, from, to);

        Self {
            kind: shift.cause,
            from: from.commit.sha.clone(),
            to: to.commit.sha.clone(),
            at: to.measured_at,
            before: shift.before,
            after: shift.after,
            diff: shift.diff(),
            verdict,
            compare_url,
            mark,
            commits,
            runs: (shift.from, shift.to),
        }
    }
}

impl Engine {
    /// Those that are visible, and have anything to show.
    pub async fn repositories(
        &self,
        visible: impl Fn(&RepoRecord) -> bool,
    ) -> anyhow::Result<Vec<Repository>> {
        let mut shown = Vec::new();
        for repo in RepoRecord::all(&self.store)
            .await?
            .iter()
            .filter(|repo| visible(repo))
        {
            let own = self.repository(repo).await?;
            let has_nights =
                own.last_night.is_some() || own.next_night.is_some() || own.night_under_way;
            if has_nights || own.last_run.is_some() || !self.pull_numbers(repo).await?.is_empty() {
                shown.push(own);
            }
        }

        Ok(shown)
    }

    pub async fn repository(&self, repo: &RepoRecord) -> anyhow::Result<Repository> {
        let tracks = history::tracks(&self.store, repo.id).await?;
        let mut branches: Vec<String> = tracks.iter().map(|track| track.branch.clone()).collect();
        branches.dedup();
        Ok(Repository {
            name: repo.name.clone(),
            private: repo.private,
            default_branch: repo.default_branch.clone(),
            branches,
            last_run: tracks.iter().map(|track| track.measured_at).max(),
            last_night: self.store.value(&keys::last_night(repo.id)).await?,
            next_night: self.next_night(repo.id).await?,
            night_under_way: self.store.contains(&keys::night(repo.id)).await?,
            tracks,
        })
    }

    /// Newest first.
    async fn pull_numbers(&self, repo: &RepoRecord) -> anyhow::Result<Vec<u64>> {
        let prefix = keys::pull_dossiers(repo.id);
        let mut numbers: Vec<u64> = self
            .store
            .keys(&prefix)
            .await?
            .iter()
            .filter_map(|key| key[prefix.len()..].parse().ok())
            .collect();

        numbers.sort_unstable_by(|a, b| b.cmp(a));
        Ok(numbers)
    }

    /// The newest ones.
    pub async fn open_pulls(&self, repo: &RepoRecord) -> anyhow::Result<Vec<OpenPull>> {
        let mut pulls = Vec::new();
        for number in self.pull_numbers(repo).await?.into_iter().take(MAX_PULLS) {
            let key = keys::dossier(&crate::model::Subject::pull(repo.id, number));
            let Some(SubjectState { pipeline, .. }) = self.store.value(&key).await? else {
                continue;
            };
            pulls.push(OpenPull {
                number,
                gate: pipeline.gate(),
                branch: pipeline.facts.branch,
                head: pipeline.facts.head.sha,
            });
        }

        Ok(pulls)
    }
}
