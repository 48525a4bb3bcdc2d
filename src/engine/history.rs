//! The runs of tracked branches, from which rules learn.

use std::collections::HashMap;

use anyhow::Context;

use super::{Engine, RepoRecord, keys};
use crate::model::{Environment, Measurement, Metric, RepoName};
use crate::plan::Run;
use crate::store::{Batch, Scan, Store, Stored};
use crate::verdict::{History, Point};

/// Each series oldest first.
pub async fn of_repository(store: &Store, name: &RepoName) -> anyhow::Result<Vec<Point>> {
    let id =
        store.value(&keys::repo_named(name)).await?.with_context(|| format!("the store knows no repository {name}"))?;
    Ok(store.list(&keys::histories(id)).await?.into_iter().map(|stored| stored.value).collect())
}

impl Engine {
    pub(super) fn add_point(run: &Run, point: &Point, batch: &mut Batch) {
        let series = keys::history(run.spec.subject.repo, &point.branch, &point.stage, point.testbed.as_ref());
        batch.put(format!("{series}{:012}-{}", point.commit.date.as_second(), run.id), point);
    }

    /// The merge base's points in the history, with the values that its re-runs have settled on.
    pub(super) async fn corrected_points(
        &self,
        run: &Run,
        environment: &Environment,
        settled: &[&Measurement],
    ) -> anyhow::Result<Vec<Stored<Point>>> {
        let spec = &run.spec;
        let Some(base) = spec.base.as_ref().filter(|_| spec.trusted && !settled.is_empty()) else {
            return Ok(Vec::new());
        };
        let series = keys::history(spec.subject.repo, &spec.base_branch, &spec.recipe.stage, spec.testbed.as_ref());
        let mut points = self.store.list::<Point>(&format!("{series}{:012}", base.date.as_second())).await?;
        points.retain(|point| {
            (&point.value.commit.sha, &point.value.environment, &point.value.method)
                == (&base.sha, environment, &spec.lineage())
        });
        points.truncate(1);
        let rows: HashMap<_, _> =
            settled.iter().flat_map(|measurement| &measurement.rows).map(|row| (&row.id, row)).collect();
        for old in points.iter_mut().flat_map(|point| &mut point.value.rows) {
            let metric = Metric::new(&old.metric, old.value, &old.unit, old.better);
            old.value = rows.get(&old.id).and_then(|row| row.value_of(&metric)).unwrap_or(old.value);
        }
        Ok(points)
    }

    /// The base branch's runs before the merge base, in this environment and by this method. What
    /// the branch did later is not the pull request's doing. A branch that is not tracked borrows
    /// the default branch's.
    pub(super) async fn history(&self, run: &Run, environment: &Environment) -> anyhow::Result<History> {
        let (spec, wanted) = (&run.spec, run.policy.history);
        let Some(base) = spec.base.as_ref().filter(|_| spec.recipe.gives_results()) else {
            return Ok(History::new([], &run.reference));
        };
        let default_branch =
            self.store.value::<RepoRecord>(&keys::repo(spec.subject.repo)).await?.map(|repo| repo.default_branch);
        let (method, mut points) = (spec.lineage(), Vec::<Point>::new());
        for branch in [Some(&spec.base_branch), default_branch.as_ref().filter(|default| **default != spec.base_branch)]
            .into_iter()
            .flatten()
        {
            let series = keys::history(spec.subject.repo, branch, &spec.recipe.stage, spec.testbed.as_ref());
            let to = format!("{series}{:012}", base.date.as_second() + 1);
            let mut scan = Scan { to, backwards: true, limit: 10, ..Scan::prefix(&series) };
            // Runs in other environments are passed over, but not without end.
            for _ in 0..wanted {
                let page = self.store.scan::<Point>(scan.clone()).await?;
                let Some(last) = page.last().filter(|_| points.len() < wanted) else { break };
                scan.advance(&last.key);
                points.extend(
                    page.into_iter()
                        .map(|stored| stored.value)
                        .filter(|point| point.environment == *environment && point.method == method),
                );
            }
            if !points.is_empty() {
                break;
            }
        }
        // The merge base's own run is the baseline, and commits of the same second may follow it.
        let own = points.iter().position(|point| point.commit.sha == base.sha);
        let before = points.into_iter().skip(own.map_or(0, |own| own + 1)).take(wanted - 1);
        Ok(History::new(before.map(|point| point.rows).collect::<Vec<_>>().into_iter().rev(), &run.reference))
    }
}
