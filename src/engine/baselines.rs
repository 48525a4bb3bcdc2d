//! Measurements that outlive their run, keyed by all that can change them, and the history.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::cleanup::KEEP_MEASUREMENTS;
use super::{Engine, RepoRecord, keys};
use crate::config::Trigger;
use crate::model::{Digest, Environment, Failure, Measurement, Metric, Sha, Side, Subject};
use crate::plan::Run;
use crate::store::{Batch, Scan, Stored};
use crate::verdict::{History, Point};

/// A base that crashes twice is taken to be broken, and is left alone for this long.
const BELIEVE_CRASH: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub measurement: Measurement,
    pub at: Timestamp,
    /// The pull request whose head this is. It goes with that, unless another has come to rely on it.
    owner: Option<Subject>,
    /// How many runs have seen it crash.
    crashes: u32,
}

/// One case on one tree in one environment.
pub struct Identity<'a> {
    run: &'a Run,
    pub side: Side,
    tree: &'a Sha,
    pub digest: Digest,
}

impl<'a> Identity<'a> {
    pub fn of(run: &'a Run, environment: &Environment, case: usize, side: Side) -> Option<Self> {
        let (tree, params) = (&run.spec.commit(side)?.tree, &run.spec.cases.get(case)?.params);
        Some(Self { run, side, tree, digest: Digest::of(&(tree, run.spec.method(), environment, params)) })
    }

    fn key(&self, shared: bool) -> String {
        keys::measured(&self.run.spec.subject, shared, &self.digest)
    }

    fn owner(&self) -> Option<Subject> {
        (self.side == Side::Head && self.run.trigger == Trigger::PullRequest).then(|| self.run.spec.subject.clone())
    }

    fn is_usable(&self, kept: &Kept) -> bool {
        let age = Timestamp::now().duration_since(kept.at);
        match kept.measurement.crash() {
            _ if self.run.forced && (self.side == Side::Head || !kept.measurement.is_clean()) => false,
            None => age < KEEP_MEASUREMENTS,
            Some(Failure::Timeout(seconds)) if *seconds < self.run.spec.limits.timeout.0.as_secs_f64() => false,
            Some(_) => self.side == Side::Base && kept.crashes >= 2 && age < BELIEVE_CRASH,
        }
    }

    /// What to store, given what is stored. Untrusted code could have tampered with either side,
    /// so nothing that its job measured is shared.
    pub fn keep(&self, measurement: &Measurement, old: Option<&Kept>, batch: &mut Batch) {
        let crashes = match (measurement.crash(), old) {
            (None, _) => 0,
            (Some(failure), _) if failure.before_the_case() || self.side == Side::Head => return,
            (Some(_), Some(old)) if old.measurement.crash().is_none() && self.is_usable(old) => return,
            (Some(_), old) => old.map_or(0, |old| old.crashes) + 1,
        };
        let owner = self.owner().filter(|_| old.is_none_or(|old| old.owner.is_some()));
        if let Some(owner) = owner.as_ref().filter(|_| self.run.spec.trusted) {
            batch.put(format!("{}{}", keys::owned(owner), self.digest), self.tree);
        }
        batch.put(
            self.key(self.run.spec.trusted),
            &Kept { measurement: measurement.clone(), at: Timestamp::now(), owner, crashes },
        );
    }
}

impl Engine {
    /// What [`Identity::keep`] would replace.
    pub(super) async fn kept(&self, identity: &Identity<'_>) -> anyhow::Result<Option<Kept>> {
        self.store.value(&identity.key(identity.run.spec.trusted)).await
    }

    /// A stored measurement that makes this one needless.
    pub(super) async fn reuse(&self, identity: &Identity<'_>) -> anyhow::Result<Option<Measurement>> {
        let spec = &identity.run.spec;
        if !spec.trusted
            && let Some(own) = self.kept(identity).await?.filter(|own| identity.is_usable(own))
        {
            return Ok(Some(own.measurement));
        }
        let Some(shared) =
            self.store.get::<Kept>(&identity.key(true)).await?.filter(|shared| identity.is_usable(&shared.value))
        else {
            return Ok(None);
        };
        if shared.value.owner.is_some() && identity.owner().is_none() && spec.trusted {
            let mut batch = Batch::default();
            batch.unchanged(&shared).put(&shared.key, &Kept { owner: None, ..shared.value.clone() });
            self.store.try_commit(batch).await?;
        }
        Ok(Some(shared.value.measurement))
    }

    /// Deletes the shared measurements that only this subject has a use for, except those of one tree.
    pub(super) async fn disown(
        &self,
        subject: &Subject,
        except: Option<&Sha>,
        batch: &mut Batch,
    ) -> anyhow::Result<()> {
        let prefix = keys::owned(subject);
        for owned in self.store.list::<Sha>(&prefix).await? {
            let digest: Digest = owned.key[prefix.len()..].parse().map_err(anyhow::Error::msg)?;
            let kept = self.store.get::<Kept>(&keys::measured(subject, true, &digest)).await?;
            let Some(kept) = kept.filter(|kept| kept.value.owner.as_ref() == Some(subject)) else { continue };
            batch.unchanged(&kept);
            if Some(&owned.value) == except {
                batch.put(&kept.key, &Kept { owner: None, ..kept.value.clone() });
            } else {
                batch.delete(&kept.key);
            }
        }
        Ok(())
    }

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
                == (&base.sha, environment, &spec.method())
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
        let (method, mut points) = (spec.method(), Vec::<Point>::new());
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
