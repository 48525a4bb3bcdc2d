//! Compares two commits, tags or dates of a repository, or two of its testbeds.
//!
//! `revision` and `refs` turn what was typed into points of the history, `pairing` picks a run of
//! each stage for them, and `trend::contrast` compares those runs.

mod comparison;
mod pairing;
mod refs;
mod revision;

use std::sync::Arc;

use jiff::Timestamp;
use tokio::task::block_in_place;

use super::{HistoryTurns, QueryState, Repository};
use crate::error::Result;
use crate::installations::Installations;
use crate::model::RepoId;
use crate::state::repos::RepoRecord;
use crate::trend::contrast::{Contrast, Mean, NOISE_RUNS};
use crate::trend::{Track, apply_renames};
pub use comparison::{ComparedRun, Comparison, Question, Refusal, StageComparison};
use pairing::{Pairing, Pick, Side};
use refs::Refs;
use revision::{Point, Revision, TrackIndex};

pub struct Comparisons {
    state: QueryState,
    turns: Arc<HistoryTurns>,
    refs: Refs,
}

/// The runs of the branches that a comparison has needed so far.
struct Index<'a> {
    repo: &'a RepoRecord,
    about: &'a Repository,
    /// This is the branch that dates refer to, and that commits are first looked for on.
    branch: &'a str,
    tracks: Vec<TrackIndex>,
}

impl Comparisons {
    pub fn new(
        state: QueryState,
        turns: Arc<HistoryTurns>,
        installations: Arc<Installations>,
    ) -> Self {
        Self {
            refs: Refs::new(installations, state.clock().clone()),
            state,
            turns,
        }
    }

    pub async fn compare(
        &self,
        repo: &RepoRecord,
        about: &Repository,
        question: &Question,
        is_admin: bool,
    ) -> Result<Comparison, Refusal> {
        let has_two_testbeds = question.has_two_testbeds();
        let [base_text, head_text] = question.revisions();
        if base_text.is_empty() && !has_two_testbeds {
            return Err(Refusal::NoBase);
        }

        let mut index = Index {
            repo,
            about,
            branch: about.branch_or_usual(question.branch.as_deref()),
            tracks: Vec::new(),
        };
        let base = self.resolve(&mut index, base_text, is_admin).await?;
        let head = if head_text == base_text {
            base.clone()
        } else {
            self.resolve(&mut index, head_text, is_admin).await?
        };

        let [base_testbed, head_testbed] = question.testbeds();
        let base = index.side(&base, &question.stage, base_testbed)?;
        let head = index.side(&head, &question.stage, head_testbed)?;
        let Pairing { pairs, left_out } = Pairing::of(&base, &head, has_two_testbeds);

        let mut stages = Vec::new();
        for [old, new] in pairs {
            let sides = [(old, base.revision), (new, head.revision)];
            stages.extend(self.compare_stage(repo.id, sides).await?);
        }
        if stages.is_empty() {
            return Err(Refusal::Nothing(if left_out.is_empty() {
                "The two sides have no row in common.".to_owned()
            } else {
                left_out.join(" ")
            }));
        }

        let means: Vec<Mean> = stages.iter().filter_map(|stage| stage.mean).collect();
        Ok(Comparison {
            mean: Mean::of_all(&means),
            stages,
            left_out,
        })
    }

    /// GitHub is asked only for what the history itself cannot tell.
    async fn resolve(
        &self,
        index: &mut Index<'_>,
        text: &str,
        is_admin: bool,
    ) -> Result<Revision, Refusal> {
        let about = index.about;
        let named = about.branches.iter().find(|branch| *branch == text);
        let time = match named {
            None if !text.is_empty() => revision::parse_time(text),
            _ => Some(Timestamp::MAX),
        };
        if let Some(time) = time {
            let branch = named.map_or(index.branch, String::as_str);
            self.load(index, branch).await?;
            return Ok(Revision {
                branch: branch.to_owned(),
                point: Point::Time(time),
            });
        }

        if revision::may_be_commit(text)
            && let Some(found) = self.find_commit(index, text).await?
        {
            return Ok(found);
        }

        let lineage = self.refs.lineage(index.repo, text, is_admin).await?;
        if lineage.is_empty() {
            return Err(Refusal::Unknown(text.to_owned()));
        }
        for branch in index.branches() {
            self.load(index, branch).await?;
        }
        let Some(branch) = revision::nearest_branch(&lineage, &index.tracks) else {
            return Err(Refusal::Unmeasured(text.to_owned()));
        };
        Ok(Revision {
            branch: branch.to_owned(),
            point: Point::Lineage(lineage),
        })
    }

    async fn find_commit(
        &self,
        index: &mut Index<'_>,
        prefix: &str,
    ) -> Result<Option<Revision>, Refusal> {
        for branch in index.branches() {
            self.load(index, branch).await?;
            let found = revision::commits_like(prefix, &index.tracks);
            if found.len() > 1 {
                return Err(Refusal::Ambiguous(prefix.to_owned()));
            }
            let Some((commit, branch)) = found.into_iter().next() else {
                continue;
            };

            let ancestry = self.state.ancestry_of(index.repo.id, branch).await?;
            return Ok(Some(Revision {
                branch: branch.to_owned(),
                point: Point::Lineage(ancestry.lineage(commit)),
            }));
        }
        Ok(None)
    }

    /// Adds a branch's runs to the index, unless it has them.
    async fn load(&self, index: &mut Index<'_>, branch: &str) -> Result<()> {
        if index.tracks.iter().any(|track| track.branch == branch) {
            return Ok(());
        }

        let _turn = self.turns.take().await;
        for newest in index.about.tracks_on(branch) {
            let track = newest.track();
            let mut reader = self.state.points_backwards(index.repo.id, &track, "");
            let mut runs = Vec::new();
            while let Some(run) = reader.next().await? {
                runs.push(run.meta.into());
            }

            index.tracks.push(TrackIndex {
                branch: branch.to_owned(),
                stage: newest.stage_key(),
                track,
                runs,
            });
        }
        Ok(())
    }

    /// Returns `None` for two stages of different names that have no row in common.
    async fn compare_stage(
        &self,
        repo: RepoId,
        [(old, base), (new, head)]: [(Pick<'_>, &Revision); 2],
    ) -> Result<Option<StageComparison>> {
        let _turn = self.turns.take().await;
        let old_track = self.runs_until(repo, old).await?;
        let new_track = self.runs_until(repo, new).await?;
        let Some((old_run, new_run)) = old_track.runs.last().zip(new_track.runs.last()) else {
            return Ok(None);
        };

        let Contrast { rows, mean } = block_in_place(|| Contrast::of(&old_track, &new_track));
        if old_run.stage != new_run.stage && mean.is_none() {
            return Ok(None);
        }

        Ok(Some(StageComparison {
            base: ComparedRun::of(old_run, base.commit()),
            head: ComparedRun::of(new_run, head.commit()),
            same_environment: old_run.testbed == new_run.testbed
                && old_run.environment == new_run.environment
                && old_run.method == new_run.method,
            mean,
            rows,
        }))
    }

    /// Reads a run and those before it, with their rows under their present names.
    async fn runs_until(&self, repo: RepoId, Pick { track, run }: Pick<'_>) -> Result<Track> {
        let survey = self.state.survey(repo, &track.track).await?;
        let renames = survey.map(|survey| survey.renames);

        let mut reader = self
            .state
            .points_backwards(repo, &track.track, &run.position);
        let mut runs = reader.take(NOISE_RUNS).await?;
        Ok(block_in_place(|| {
            apply_renames(renames.unwrap_or_default(), &mut runs);
            Track::of(&runs, |_| true)
        }))
    }
}

impl<'a> Index<'a> {
    /// Returns the branches that have a history, the chosen one first.
    fn branches(&self) -> Vec<&'a str> {
        let mut all: Vec<&str> = self.about.branches.iter().map(String::as_str).collect();
        all.sort_by_key(|branch| *branch != self.branch);
        all
    }

    fn side<'b>(
        &'b self,
        revision: &'b Revision,
        stage: &str,
        testbed: &str,
    ) -> Result<Side<'b>, Refusal> {
        let is_wanted = |track: &&TrackIndex| {
            track.branch == revision.branch && track.stage.matches(stage, testbed)
        };
        let tracks: Vec<&TrackIndex> = self.tracks.iter().filter(is_wanted).collect();
        if tracks.is_empty() {
            return Err(Refusal::NoTrack(revision.branch.clone()));
        }
        Ok(Side { revision, tracks })
    }
}
