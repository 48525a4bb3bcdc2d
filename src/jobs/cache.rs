//! Decides which measurements outlive their run, and when one of them makes a step needless.

use jiff::{SignedDuration, Timestamp};

use super::{JobState, Transaction};
use crate::error::Result;
use crate::model::{Digest, Environment, Failure, Measurement, PackedMeasurement, Side, Subject};
use crate::plan::Run;
use crate::state::Key;
use crate::state::measurements::{self, CachedCase, CachedMeasurement, OwnedMeasurement};

/// A base that has crashed in this many runs is taken to be broken.
const MIN_CRASHES: u32 = 2;
/// How long a broken base is left alone before it is tried again.
const MAX_CRASH_AGE: SignedDuration = SignedDuration::from_hours(24);

/// Names a measurement by all that can change it: the files, the stage's recipe with its name, the
/// harness, the testbed, the environment and the case. If the command is told the changed paths,
/// the trees of both sides are part of the name too.
pub struct MeasurementKey<'a> {
    run: &'a Run,
    pub side: Side,
    source: &'a str,
    digest: Digest,
}

impl<'a> MeasurementKey<'a> {
    /// Returns `None` if the run has no such case or side.
    pub fn of(run: &'a Run, environment: &Environment, case: usize, side: Side) -> Option<Self> {
        let spec = &run.spec;
        let source = run.source(side)?;
        let params = &spec.cases.get(case)?.params;

        let inputs = (source, spec.method_of(side), environment.of(side), params);
        let digest = match spec.changed_paths_base() {
            Some(base) => Digest::of(&(inputs, &base.tree, &spec.head.tree)),
            None => Digest::of(&inputs),
        };
        Some(Self {
            run,
            side,
            source,
            digest,
        })
    }

    /// Returns what [`Self::save`] would replace.
    pub async fn load(&self, state: &JobState) -> Result<Option<CachedMeasurement>> {
        state.value(&self.own_key()).await
    }

    /// Returns a stored measurement that can stand for this one. If it belongs to a pull request
    /// and this run would outlast that, the repository takes it over.
    pub async fn reuse(&self, state: &JobState) -> Result<Option<Measurement>> {
        let now = state.clock().now();
        let is_shared = self.run.spec.shares_measurements();
        if !is_shared
            && let Some(own) = self.load(state).await?
            && self.is_usable(&own, now)
        {
            return Ok(Some(own.measurement.unpack()));
        }

        let Some(shared) = state.get(&self.shared_key()).await? else {
            return Ok(None);
        };
        if !self.is_usable(&shared.value, now) {
            return Ok(None);
        }

        if is_shared && shared.value.owner.is_some() && self.owner().is_none() {
            let mut tx = state.begin();
            tx.update(
                &shared,
                CachedMeasurement {
                    owner: None,
                    ..shared.value.clone()
                },
            );
            tx.try_commit().await?;
        }
        Ok(Some(shared.value.measurement.unpack()))
    }

    /// Stores a measurement in place of `old`, if it is worth reusing.
    pub fn save(
        &self,
        tx: &mut Transaction,
        measurement: impl Into<PackedMeasurement>,
        old: Option<&CachedMeasurement>,
    ) {
        let measurement = measurement.into();
        let now = tx.clock().now();
        if measurement.disturbed.is_some() || measurement.unwatched {
            return;
        }

        let mut crashes = 0;
        if let Some(failure) = measurement.crash() {
            // Only a crash of the base's own case is worth knowing of, and it does not replace a
            // good measurement.
            let has_good = old
                .is_some_and(|old| old.measurement.crash().is_none() && self.is_usable(old, now));
            if self.side == Side::Head || failure.before_the_case() || has_good {
                return;
            }
            crashes = old.map_or(0, |old| old.crashes) + 1;
        }

        // What the repository has taken over stays the repository's.
        let is_taken_over = old.is_some_and(|old| old.owner.is_none());
        let owner = if is_taken_over { None } else { self.owner() };
        if let Some(owner) = owner
            && self.run.spec.shares_measurements()
        {
            tx.put(
                measurements::owned(owner, &self.digest),
                &OwnedMeasurement(self.source.to_owned()),
            );
        }

        let cached = CachedMeasurement {
            measurement,
            at: now,
            owner: owner.cloned(),
            crashes,
        };
        tx.put(self.own_key(), &cached);
    }

    fn shared_key(&self) -> Key<CachedMeasurement> {
        measurements::shared(self.run.spec.subject.repo, &self.digest)
    }

    fn own_key(&self) -> Key<CachedMeasurement> {
        if self.run.spec.shares_measurements() {
            self.shared_key()
        } else {
            measurements::private(&self.run.spec.subject, &self.digest)
        }
    }

    fn owner(&self) -> Option<&Subject> {
        let is_owned = self.side == Side::Head && self.run.purpose().owns_measurements();
        is_owned.then_some(&self.run.spec.subject)
    }

    fn is_usable(&self, cached: &CachedMeasurement, now: Timestamp) -> bool {
        // A forced run measures its head again, and also a base that had any failure.
        if self.run.forced && (self.side == Side::Head || !cached.measurement.is_clean()) {
            return false;
        }

        // One that a wrong clock has dated far ahead must not last all the longer.
        let age = now.duration_since(cached.at).abs();
        let timeout = self.run.spec.limits.timeout.0.as_secs_f64();
        match cached.measurement.crash() {
            None => age < measurements::MAX_AGE,
            // The stage now allows more time than that run had.
            Some(Failure::Timeout(seconds)) if *seconds < timeout => false,
            Some(_) => {
                self.side == Side::Base && cached.crashes >= MIN_CRASHES && age < MAX_CRASH_AGE
            }
        }
    }
}

/// The key of a case that had to run again. Returns `None` for a run without a base.
pub fn case_key(run: &Run, environment: &Environment, case: usize) -> Option<Key<CachedCase>> {
    let head = MeasurementKey::of(run, environment, case, Side::Head)?;
    let base = MeasurementKey::of(run, environment, case, Side::Base)?;
    Some(measurements::case(
        &run.spec.subject,
        &head.digest,
        &base.digest,
    ))
}
