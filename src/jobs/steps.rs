//! Leads a runner through its job: it takes in each measurement, and says what to measure next.

use super::JobState;
use super::cache::{self, MeasurementKey};
use super::completion::{Completion, Evidence};
use super::dispatch::Dispatcher;
use super::learning;
use crate::error::Result;
use crate::model::{Environment, Measurement, Pair, Side};
use crate::plan::Run;
use crate::protocol::{Claim, JobApiError, Step, StepRequest};
use crate::state::runs::{self, StepResult};
use crate::verdict::session::{Next, Session};

/// Stores one measurement. A first measurement goes to the cache at once, so that a run which is
/// cancelled later has not measured its baseline in vain.
pub async fn record(
    state: &JobState,
    dispatcher: &Dispatcher,
    claim: &Claim,
    environment: &Environment,
    step: Step,
    measurement: &Measurement,
) -> Result<(), JobApiError> {
    let run = dispatcher.claimed_run(claim).await?;
    let Some(cache_key) = MeasurementKey::of(&run, environment, step.case, step.side) else {
        return Err(JobApiError::Revoked);
    };

    let key = runs::keys(&run.spec.subject, &run.id).step(environment, step);
    let is_first = step.round == 0 && !state.contains(&key).await?;
    let old = cache_key.load(state).await?;

    let result = StepResult {
        step,
        measurement: measurement.clone(),
        reused: false,
    };
    dispatcher
        .commit_for(claim, |tx, _| {
            tx.put(key.clone(), &result);
            if is_first {
                cache_key.save(tx, measurement, old.as_ref());
            }
        })
        .await
}

/// Returns the steps that the runner is to take next, or none once the run has been completed.
///
/// First measurements that are missing are filled in from the cache where that is possible. Each
/// one that is filled in can make another needed, as the head does the base, hence the loop. Once
/// none is missing, the rules either ask for re-runs or give the verdict.
pub async fn next(
    state: &JobState,
    dispatcher: &Dispatcher,
    claim: &Claim,
    environment: &Environment,
) -> Result<Vec<StepRequest>, JobApiError> {
    let run = dispatcher.claimed_run(claim).await?;
    let keys = runs::keys(&run.spec.subject, &run.id);

    let (session, results) = loop {
        let results = state.values(&keys.steps(environment)).await?;
        let mut session = Session::new(
            &run.spec.recipe,
            &run.policy,
            &run.spec.cases,
            run.baseline(),
        );
        session.record(
            results
                .iter()
                .map(|result| (result.step, result.measurement.clone())),
        );

        let missing = session.missing();
        if missing.is_empty() {
            break (session, results);
        }
        let cached = cached_steps(state, &run, environment, &missing, &results).await?;
        if cached.is_empty() {
            return Ok(missing.into_iter().map(Into::into).collect());
        }

        dispatcher
            .commit_for(claim, |tx, _| {
                for result in &cached {
                    tx.put(keys.step(environment, result.step), result);
                }
            })
            .await?;
    };

    let history = learning::history(state, &run, environment).await?;
    let comparison = match tokio::task::block_in_place(|| session.next(&history)) {
        Next::Measure(steps) => return Ok(steps),
        Next::Done(comparison) => comparison,
    };

    let evidence = Evidence {
        environment,
        session,
        comparison,
        results: &results,
    };
    let completion = Completion::prepare(state, &run, evidence).await?;
    // A heartbeat may change the job's record in between, and then the commit is made again.
    while !completion
        .commit(state, &dispatcher.held(claim).await?)
        .await?
    {}
    Ok(Vec::new())
}

/// Returns those of the missing steps that were measured before. A case whose head and base are
/// both reused gets its re-runs back too.
async fn cached_steps(
    state: &JobState,
    run: &Run,
    environment: &Environment,
    missing: &[Step],
    results: &[StepResult],
) -> Result<Vec<StepResult>> {
    let reused = |step, measurement| StepResult {
        step,
        measurement,
        reused: true,
    };

    let mut cached = Vec::new();
    for &step in missing {
        let Some(key) = MeasurementKey::of(run, environment, step.case, step.side) else {
            continue;
        };
        let Some(measurement) = key.reuse(state).await? else {
            continue;
        };
        cached.push(reused(step, measurement));

        let head_step = Step {
            side: Side::Head,
            ..step
        };
        if !results
            .iter()
            .any(|result| result.reused && result.step == head_step)
        {
            continue;
        }
        let Some(pairs_key) = cache::pairs_key(run, environment, step.case) else {
            continue;
        };

        let pairs = state.value(&pairs_key).await?.unwrap_or_default();
        for (round, Pair { base, head }) in (1..).zip(pairs.0) {
            cached.push(reused(
                Step {
                    round,
                    side: Side::Base,
                    ..step
                },
                base,
            ));
            cached.push(reused(
                Step {
                    round,
                    side: Side::Head,
                    ..step
                },
                head,
            ));
        }
    }
    Ok(cached)
}
