//! Leads a runner through a job: takes in each measurement, says what to measure next, and
//! finishes the run when the verdict is clear.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::baselines::MeasurementKey;
use super::{Engine, history, keys, usage};

use crate::model::point::Point;
use crate::model::{Digest, Environment, Measurement, Pair, Side};
use crate::plan::{Ending, Run};
use crate::protocol::{Claim, JobApiError, Step};
use crate::store::Batch;
use crate::verdict::session::{self, Next, Session};
use crate::verdict::{Comparison, DeviceTime};

#[derive(Clone, Serialize, Deserialize)]
struct StepResult {
    step: Step,
    measurement: Measurement,
    /// From an earlier run. It is copied here, so that it cannot change between rounds.
    reused: bool,
}

impl Engine {
    pub(super) async fn record_step(
        &self,
        claim: &Claim,
        environment: &Environment,
        step: Step,
        measurement: &Measurement,
    ) -> Result<(), JobApiError> {
        let run = self.run_of(&self.held(claim).await?.value).await?;
        let identity = MeasurementKey::of(&run, environment, step.case, step.side)
            .ok_or(JobApiError::Revoked)?;
        let key = keys::run(&run.spec.subject, &run.id).step(&Digest::of(environment), step);

        // Kept at once, so that a run which is cancelled has not measured its baseline in vain.
        let is_first = step.round == 0 && !self.store.contains(&key).await?;
        let old = self.kept(&identity).await?;
        let taken = StepResult {
            step,
            measurement: measurement.clone(),
            reused: false,
        };

        let write = |_: &_, batch: &mut Batch| {
            batch.put(&key, &taken);
            if is_first {
                identity.keep(measurement, old.as_ref(), batch);
            }
        };
        self.commit_for(claim, write).await
    }

    pub(super) async fn next_steps(
        &self,
        claim: &Claim,
        environment: &Environment,
    ) -> Result<Vec<Step>, JobApiError> {
        let run = self.run_of(&self.held(claim).await?.value).await?;
        let keys = keys::run(&run.spec.subject, &run.id);
        let place = Digest::of(environment);
        loop {
            let taken: Vec<StepResult> = self
                .store
                .list(&keys.steps_in(&place))
                .await?
                .into_iter()
                .map(|stored| stored.value)
                .collect();
            let mut session = Session::new(
                &run.spec.recipe,
                &run.policy,
                &run.spec.cases,
                run.baseline(),
            );

            session.record(
                taken
                    .iter()
                    .map(|taken| (taken.step, taken.measurement.clone())),
            );

            let missing = session.missing();
            if missing.is_empty() {
                let history = self.history(&run, environment).await?;
                return match tokio::task::block_in_place(|| session.next(&history)) {
                    Next::Measure(steps) => Ok(steps),
                    Next::Done(comparison) => self
                        .finish(claim, &run, environment, session, comparison, &taken)
                        .await
                        .map(|()| Vec::new()),
                };
            }

            let found = self
                .stored_steps(&run, environment, &missing, &taken)
                .await?;
            if found.is_empty() {
                return Ok(missing);
            }

            let copy = |_: &_, batch: &mut Batch| {
                for taken in &found {
                    batch.put(keys.step(&place, taken.step), taken);
                }
            };
            self.commit_for(claim, copy).await?;
        }
    }

    /// The missing steps that were measured before, with the re-runs of cases that are wholly
    /// known.
    async fn stored_steps(
        &self,
        run: &Run,
        environment: &Environment,
        missing: &[Step],
        taken: &[StepResult],
    ) -> anyhow::Result<Vec<StepResult>> {
        let mut found = Vec::new();
        for &step in missing {
            let Some(identity) = MeasurementKey::of(run, environment, step.case, step.side) else {
                continue;
            };
            let Some(measurement) = self.reuse(&identity).await? else {
                continue;
            };

            found.push(StepResult {
                step,
                measurement,
                reused: true,
            });

            let head_is_reused = taken.iter().any(|taken| {
                taken.reused
                    && taken.step
                        == Step {
                            side: Side::Head,
                            ..step
                        }
            });
            let Some(key) = pairs_key(run, environment, step.case).filter(|_| head_is_reused)
            else {
                continue;
            };

            for (round, Pair { base, head }) in (1..).zip(
                self.store
                    .value::<Vec<Pair>>(&key)
                    .await?
                    .unwrap_or_default(),
            ) {
                found.extend([(Side::Base, base), (Side::Head, head)].map(
                    |(side, measurement)| StepResult {
                        step: Step {
                            round,
                            side,
                            ..step
                        },
                        measurement,
                        reused: true,
                    },
                ));
            }
        }

        Ok(found)
    }

    async fn finish(
        &self,
        claim: &Claim,
        run: &Run,
        environment: &Environment,
        session: Session<'_>,
        comparison: Comparison,
        taken: &[StepResult],
    ) -> Result<(), JobApiError> {
        let spec = &run.spec;
        let keys = keys::run(&spec.subject, &run.id);
        let now = Timestamp::now();
        let mut time = DeviceTime::default();
        taken
            .iter()
            .for_each(|taken| time.count(taken.step, &taken.measurement, taken.reused));

        let mut corrections = Vec::new();
        for (index, case) in session.cases.iter().enumerate() {
            let was_rerun = taken
                .iter()
                .any(|taken| taken.step.case == index && taken.step.round > 0 && !taken.reused);
            for side in [Side::Base, Side::Head].into_iter().filter(|_| was_rerun) {
                if let (Some(settled), Some(identity)) = (
                    session::settled(case, side),
                    MeasurementKey::of(run, environment, index, side),
                ) {
                    corrections.push((self.kept(&identity).await?, identity, settled));
                }
            }
        }

        let of_base = corrections
            .iter()
            .filter(|(_, identity, _)| identity.side == Side::Base);
        let corrected = self
            .corrected_point(
                run,
                environment,
                &of_base.map(|(.., settled)| settled).collect::<Vec<_>>(),
            )
            .await?;

        let rows = session.point_rows();
        let meta = self.meta(run, environment, now).await?;
        let point = meta
            .filter(|_| !rows.is_empty())
            .map(|meta| Point { meta, rows });
        let outcome = spec.outcome(environment, now, time, comparison, session.cases);
        let ending = Ending::of(&outcome);
        let steps = self.store.keys(&keys.steps()).await?;

        let cost: f64 = outcome
            .cases
            .iter()
            .filter_map(|case| case.head.as_ref())
            .map(|head| head.seconds)
            .sum();
        let write = |ticket: &_, batch: &mut Batch| {
            Self::end(ticket, &ending, batch);
            batch.put(keys.outcome(), &outcome);
            for step in &steps {
                batch.delete(step);
            }

            corrections
                .iter()
                .for_each(|(old, identity, settled)| identity.keep(settled, old.as_ref(), batch));
            for (index, case) in outcome.cases.iter().enumerate() {
                let Some(key) = pairs_key(run, environment, index) else {
                    continue;
                };
                if !case.pairs.is_empty() && outcome.comparison.complete {
                    batch.put(key, &case.pairs);
                } else if run.forced {
                    batch.delete(key);
                }
            }

            for point in corrected.iter().chain(&point) {
                history::add(spec.subject.repo, point.clone(), batch);
                history::ask_to_save(spec.subject.repo, batch);
            }

            usage::count(&run.id, time, batch);
            if ending.passed && spec.trusted {
                batch.put(keys::cost(spec.subject.repo, &outcome.stage_key()), &cost);
            }
        };

        self.commit_for(claim, write).await?;
        self.metrics.count(time);
        tracing::info!(subject = %spec.subject, stage = %outcome.stage_key(), passed = ending.passed, "finished");
        self.announce_progress();
        Ok(())
    }
}

fn pairs_key(run: &Run, environment: &Environment, case: usize) -> Option<String> {
    let digest =
        |side| MeasurementKey::of(run, environment, case, side).map(|identity| identity.digest);
    Some(keys::pairs(
        &run.spec.subject,
        &digest(Side::Head)?,
        &digest(Side::Base)?,
    ))
}
