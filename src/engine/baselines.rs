//! Measurements that outlive their run, keyed by all that can change them.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::cleanup::KEEP_MEASUREMENTS;
use super::{Engine, keys};

use crate::model::{Digest, Environment, Failure, Measurement, Sha, Side, Subject};
use crate::plan::Run;
use crate::store::Batch;

/// A base that crashes twice is taken to be broken, and is left alone for this long.
const BELIEVE_CRASH: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachedMeasurement {
    pub measurement: Measurement,
    pub at: Timestamp,
    /// The pull request whose head this is. It goes with that, unless another has come to rely on
    /// it.
    owner: Option<Subject>,
    /// How many runs have seen it crash.
    crashes: u32,
}

/// One case on one tree in one environment.
pub struct MeasurementKey<'a> {
    run: &'a Run,
    pub side: Side,
    tree: &'a Sha,
    pub digest: Digest,
}

impl<'a> MeasurementKey<'a> {
    pub fn of(run: &'a Run, environment: &Environment, case: usize, side: Side) -> Option<Self> {
        let tree = &run.spec.commit(side)?.tree;
        let params = &run.spec.cases.get(case)?.params;
        Some(Self {
            run,
            side,
            tree,
            digest: Digest::of(&(tree, run.spec.method(), environment, params)),
        })
    }

    fn key(&self, shared: bool) -> String {
        keys::measured(&self.run.spec.subject, shared, &self.digest)
    }

    fn owner(&self) -> Option<Subject> {
        (self.side == Side::Head && self.run.purpose().owns_measurements())
            .then(|| self.run.spec.subject.clone())
    }

    fn is_usable(&self, kept: &CachedMeasurement) -> bool {
        let age = Timestamp::now().duration_since(kept.at);
        match kept.measurement.crash() {
            _ if self.run.forced && (self.side == Side::Head || !kept.measurement.is_clean()) => {
                false
            }
            None => age < KEEP_MEASUREMENTS,
            Some(Failure::Timeout(seconds))
                if *seconds < self.run.spec.limits.timeout.0.as_secs_f64() =>
            {
                false
            }
            Some(_) => self.side == Side::Base && kept.crashes >= 2 && age < BELIEVE_CRASH,
        }
    }

    /// What to store, given what is stored. Untrusted code could have tampered with either side,
    /// so nothing that its job measured is shared.
    pub fn keep(
        &self,
        measurement: &Measurement,
        old: Option<&CachedMeasurement>,
        batch: &mut Batch,
    ) {
        let crashes = match (measurement.crash(), old) {
            _ if measurement.disturbed.is_some() => return,
            (None, _) => 0,
            (Some(failure), _) if failure.before_the_case() || self.side == Side::Head => return,
            (Some(_), Some(old)) if old.measurement.crash().is_none() && self.is_usable(old) => {
                return;
            }
            (Some(_), old) => old.map_or(0, |old| old.crashes) + 1,
        };

        let owner = self
            .owner()
            .filter(|_| old.is_none_or(|old| old.owner.is_some()));
        if let Some(owner) = owner.as_ref().filter(|_| self.run.spec.trusted) {
            batch.put(format!("{}{}", keys::owned(owner), self.digest), self.tree);
        }

        batch.put(
            self.key(self.run.spec.trusted),
            &CachedMeasurement {
                measurement: measurement.clone(),
                at: Timestamp::now(),
                owner,
                crashes,
            },
        );
    }
}

impl Engine {
    /// What [`MeasurementKey::keep`] would replace.
    pub(super) async fn kept(
        &self,
        identity: &MeasurementKey<'_>,
    ) -> anyhow::Result<Option<CachedMeasurement>> {
        self.store
            .value(&identity.key(identity.run.spec.trusted))
            .await
    }

    /// A stored measurement that makes this one needless.
    pub(super) async fn reuse(
        &self,
        identity: &MeasurementKey<'_>,
    ) -> anyhow::Result<Option<Measurement>> {
        let spec = &identity.run.spec;
        if !spec.trusted
            && let Some(own) = self
                .kept(identity)
                .await?
                .filter(|own| identity.is_usable(own))
        {
            return Ok(Some(own.measurement));
        }
        let Some(shared) = self
            .store
            .get::<CachedMeasurement>(&identity.key(true))
            .await?
            .filter(|shared| identity.is_usable(&shared.value))
        else {
            return Ok(None);
        };

        if shared.value.owner.is_some() && identity.owner().is_none() && spec.trusted {
            let mut batch = Batch::default();
            batch.unchanged(&shared).put(
                &shared.key,
                &CachedMeasurement {
                    owner: None,
                    ..shared.value.clone()
                },
            );
            self.store.try_commit(batch).await?;
        }

        Ok(Some(shared.value.measurement))
    }

    /// Deletes the shared measurements that only this subject has a use for, except those of one
    /// tree.
    pub(super) async fn disown(
        &self,
        subject: &Subject,
        except: Option<&Sha>,
        batch: &mut Batch,
    ) -> anyhow::Result<()> {
        let prefix = keys::owned(subject);
        for owned in self.store.list::<Sha>(&prefix).await? {
            let digest: Digest = owned.key[prefix.len()..]
                .parse()
                .map_err(anyhow::Error::msg)?;
            let kept = self
                .store
                .get::<CachedMeasurement>(&keys::measured(subject, true, &digest))
                .await?;
            let Some(kept) = kept.filter(|kept| kept.value.owner.as_ref() == Some(subject)) else {
                continue;
            };

            batch.unchanged(&kept);
            if Some(&owned.value) == except {
                batch.put(
                    &kept.key,
                    &CachedMeasurement {
                        owner: None,
                        ..kept.value.clone()
                    },
                );
            } else {
                batch.delete(&kept.key);
            }
        }

        Ok(())
    }
}
