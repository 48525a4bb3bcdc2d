//! What the rules learn from a branch's runs, and what a pull request's re-runs teach it in return.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Reader, tracks};
use crate::engine::{Engine, RepoRecord, keys};
use crate::model::point::{self, Point, Provenance, RunMeta};
use crate::model::{Environment, Measurement, Metric};
use crate::plan::Run;
use crate::trend::Packed;
use crate::verdict::History;

/// Runs in other environments are passed over, but no more than this many for each that is wanted.
const PASSED_OVER: usize = 10;

impl Engine {
    /// A night measures the tip, so it follows every run that began before it, also after a reset
    /// or where an import knows no commit's date. As in git's commit graph, its date is raised for
    /// that.
    pub(in crate::engine) async fn meta(
        &self,
        run: &Run,
        environment: &Environment,
        at: Timestamp,
    ) -> anyhow::Result<Option<RunMeta>> {
        let Some(mut own) = run.meta(environment, at) else {
            return Ok(None);
        };

        let mut reader = Reader::backwards(&self.store, run.spec.subject.repo, &own.track(), "");
        while own.origin == Provenance::Nightly
            && let Some(Packed { meta: other, .. }) = reader.next().await?
            && other.commit.date > own.commit.date
        {
            if other.run < own.run {
                own.commit.date = other.commit.date;
            }
        }

        Ok(Some(own))
    }

    /// The merge base's point in the history, with the values that its re-runs have settled on.
    pub(in crate::engine) async fn corrected_point(
        &self,
        run: &Run,
        environment: &Environment,
        settled: &[&Measurement],
    ) -> anyhow::Result<Option<Point>> {
        let spec = &run.spec;
        let repo = run.spec.subject.repo;
        let Some(base) = spec
            .base
            .as_ref()
            .filter(|_| spec.trusted && !settled.is_empty())
        else {
            return Ok(None);
        };

        let track = point::track(&spec.base_branch, &spec.recipe.stage, spec.testbed.as_ref());
        let prefix = keys::history(repo, &track) + &point::position_at(base.date.as_second());
        let mut reader = Reader::under(&self.store, repo, &prefix);
        while let Some(packed) = reader.next().await? {
            let RunMeta {
                commit,
                environment: place,
                method,
                ..
            } = &packed.meta;
            if (&commit.sha, place, method) != (&base.sha, environment, &spec.lineage()) {
                continue;
            }

            let rows: HashMap<_, _> = settled
                .iter()
                .flat_map(|one| &one.rows)
                .map(|row| (&row.id, row))
                .collect();

            let mut point = packed.point();
            for old in &mut point.rows {
                let metric = Metric::new(
                    &old.label.metric,
                    old.value,
                    &old.label.unit,
                    old.label.better,
                );
                old.value = rows
                    .get(&old.label.id)
                    .and_then(|row| row.value_of(&metric))
                    .unwrap_or(old.value);
            }

            return Ok(Some(point));
        }

        Ok(None)
    }

    /// The base branch's runs before the merge base, in this environment and by this method. What
    /// the branch did later is not the pull request's doing. A branch that is not tracked borrows
    /// the default branch's.
    pub(in crate::engine) async fn history(
        &self,
        run: &Run,
        environment: &Environment,
    ) -> anyhow::Result<History> {
        let spec = &run.spec;
        let wanted = run.policy.history;
        let repo = run.spec.subject.repo;
        let Some(base) = spec.base.as_ref().filter(|_| spec.recipe.gives_results()) else {
            return Ok(History::new([], &run.reference));
        };

        let default_branch = self
            .store
            .value::<RepoRecord>(&keys::repo(repo))
            .await?
            .map(|repo| repo.default_branch);
        let method = spec.lineage();
        let latest = point::position_at(base.date.as_second());

        let mut runs = Vec::new();
        for branch in [&spec.base_branch].into_iter().chain(
            default_branch
                .iter()
                .filter(|own| **own != spec.base_branch),
        ) {
            let track = point::track(branch, &spec.recipe.stage, spec.testbed.as_ref());
            let mut reader = Reader::backwards(&self.store, repo, &track, &latest);
            for _ in 0..wanted * PASSED_OVER {
                let Some(packed) = reader
                    .next()
                    .await?
                    .filter(|_| runs.len() < wanted + PASSED_OVER)
                else {
                    break;
                };
                let fits = packed.meta.environment == *environment && packed.meta.method == method;
                runs.extend(fits.then_some(packed));
            }
            if !runs.is_empty() {
                break;
            }
        }

        // The merge base's newest run is the baseline, and commits of the same second may follow
        // it.
        let own = runs
            .iter()
            .position(|packed| packed.meta.commit.sha == base.sha);
        let before: Vec<_> = runs
            .iter()
            .skip(own.map_or(0, |own| own + 1))
            .take(wanted - 1)
            .collect();

        let mut history = History::new(
            before.iter().rev().map(|packed| packed.point().rows),
            &run.reference,
        );
        if before.len() < wanted - 1 {
            self.add_imported(run, &mut history).await?;
        }

        Ok(history)
    }

    /// Another tool has its own names for stages, so all that was imported for this testbed is
    /// offered.
    async fn add_imported(&self, run: &Run, history: &mut History) -> anyhow::Result<()> {
        let spec = &run.spec;
        let most = run.policy.history - 1;
        let repo = run.spec.subject.repo;
        let mut tracks = tracks(&self.store, repo).await?;
        tracks.retain(|track| track.testbed.is_none() || track.testbed == spec.testbed);
        tracks
            .retain(|track| track.origin == Provenance::Import || track.stage == spec.recipe.stage);
        tracks.sort_by_key(|track| {
            (
                track.stage != spec.recipe.stage,
                track.testbed.is_none(),
                track.branch != spec.base_branch,
            )
        });

        for track in tracks {
            let mut runs = Reader::backwards(&self.store, repo, &track.track(), "")
                .take(2 * most)
                .await?;
            runs.retain(|packed| packed.meta.origin == Provenance::Import);
            history.import(
                runs.iter()
                    .take(most)
                    .rev()
                    .map(|packed| packed.point().rows),
                most,
            );
        }

        Ok(())
    }
}
