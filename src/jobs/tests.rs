//! The queue and the cache, across their time limits.

use std::sync::Arc;

use super::cache::MeasurementKey;
use super::completion::{Completion, Evidence};
use super::dispatch::{Dispatcher, hand_back};
use super::*;
use crate::model::{Better, Environment, Failure, Measurement, Metric, Params, Row, RowId, Side};
use crate::plan::{Ending, Purpose, Run};
use crate::protocol::{Capabilities, Claim, JobApiError};
use crate::state::queue::{self, QueueReader};
use crate::state::runs::{self};
use crate::state::service;
use crate::testing::Fixture;
use crate::verdict::History;
use crate::verdict::session::{Next, Origin, Session};

fn dispatcher(fixture: &Fixture) -> Dispatcher {
    let queue = Arc::new(QueueReader::new(&fixture.database, &[]));
    Dispatcher::new(fixture.state(), queue, fixture.settings.clone())
}

fn runner(name: &str) -> Capabilities {
    Capabilities {
        runner: name.to_owned(),
        processes: true,
        ..Capabilities::default()
    }
}

async fn take(dispatcher: &Dispatcher, name: &str) -> Option<Claim> {
    dispatcher
        .take(&runner(name))
        .await
        .unwrap()
        .map(|job| job.claim)
}

async fn ending(fixture: &Fixture, run: &Run) -> Option<Ending> {
    let key = runs::keys(&run.spec.subject, &run.id).ending();
    fixture.state::<service::Jobs>().value(&key).await.unwrap()
}

fn measured() -> Measurement {
    let metric = Metric::new("time", 5.0, "ms", Better::Lower);
    let row = Row::measured(RowId::new("gemm", Params::default()), vec![metric]);
    Measurement {
        rows: vec![row],
        seconds: 2.0,
        ..Measurement::default()
    }
}

#[tokio::test]
async fn a_silent_runner_loses_its_job_when_the_lease_ends() {
    let fixture = Fixture::new().await;
    let dispatcher = dispatcher(&fixture);
    fixture.queue(Purpose::PullRequest, 1).await;
    let first = take(&dispatcher, "a").await.unwrap();

    fixture.time.advance("50 seconds");
    dispatcher.renew(&first).await.unwrap();
    fixture.time.advance("59 seconds");
    assert_eq!(take(&dispatcher, "b").await, None);

    fixture.time.advance("2 seconds");
    assert_eq!(take(&dispatcher, "b").await.unwrap().attempt, 2);
    assert!(matches!(
        dispatcher.renew(&first).await,
        Err(JobApiError::Revoked)
    ));
}

#[tokio::test]
async fn runners_get_a_moment_to_renew_their_leases_after_a_restart() {
    let fixture = Fixture::new().await;
    fixture.queue(Purpose::PullRequest, 1).await;
    take(&dispatcher(&fixture), "a").await.unwrap();

    fixture.time.advance("1 hour");
    let restarted = dispatcher(&fixture);
    assert_eq!(take(&restarted, "b").await, None);

    fixture.time.advance("6 seconds");
    assert!(take(&restarted, "b").await.is_some());
}

#[tokio::test]
async fn a_job_waits_longer_after_each_fault_and_is_given_up_at_the_fifth() {
    let fixture = Fixture::new().await;
    let dispatcher = dispatcher(&fixture);
    let run = fixture.queue(Purpose::PullRequest, 1).await;
    let fail = async || {
        let claim = take(&dispatcher, "a").await.unwrap();
        let commit = dispatcher.commit_for(&claim, |tx, job| hand_back(tx, job, Some("no disk")));
        commit.await.unwrap();
    };

    for almost in ["999ms", "4999ms", "29999ms", "179999ms"] {
        fail().await;
        fixture.time.advance(almost);
        assert_eq!(take(&dispatcher, "a").await, None, "{almost}");
        fixture.time.advance("1ms");
    }
    assert_eq!(ending(&fixture, &run).await, None);

    fail().await;
    assert_eq!(
        ending(&fixture, &run).await,
        Some(Ending::lost("no disk".to_owned()))
    );
}

#[tokio::test]
async fn without_a_runner_a_night_is_given_up_after_minutes_and_a_pull_request_after_a_day() {
    let fixture = Fixture::new().await;
    let dispatcher = dispatcher(&fixture);
    let pull = fixture.queue(Purpose::PullRequest, 1).await;
    let night = fixture.queue(Purpose::Night, 2).await;
    let ended_after = async |span| {
        fixture.time.advance(span);
        dispatcher.give_up_stranded().await.unwrap();
        (
            ending(&fixture, &night).await.is_some(),
            ending(&fixture, &pull).await.is_some(),
        )
    };

    assert_eq!(ended_after("5 minutes").await, (false, false));
    assert_eq!(ended_after("1 second").await, (true, false));
    assert_eq!(ended_after("23 hours 54 minutes").await, (true, false));
    assert_eq!(ended_after("1 minute").await, (true, true));
}

#[tokio::test]
async fn a_runner_that_was_seen_keeps_a_job_waiting_for_three_minutes() {
    let fixture = Fixture::new().await;
    let dispatcher = dispatcher(&fixture);
    let run = fixture.queue(Purpose::PullRequest, 1).await;
    fixture.time.advance("2 days");
    dispatcher.register_runner(&runner("a")).await.unwrap();

    fixture.time.advance("179 seconds");
    dispatcher.give_up_stranded().await.unwrap();
    assert_eq!(ending(&fixture, &run).await, None);

    fixture.time.advance("1 second");
    dispatcher.give_up_stranded().await.unwrap();
    assert!(ending(&fixture, &run).await.unwrap().lost.is_some());
}

#[tokio::test]
async fn a_push_that_has_waited_an_hour_goes_before_a_new_pull_request() {
    let fixture = Fixture::new().await;
    let dispatcher = dispatcher(&fixture);
    let push = fixture.queue(Purpose::Push, 1).await;
    fixture.time.advance("59 minutes");
    let early = fixture.queue(Purpose::PullRequest, 2).await;
    fixture.time.advance("2 minutes");
    let late = fixture.queue(Purpose::PullRequest, 3).await;

    for (name, run) in [("a", early), ("b", push), ("c", late)] {
        assert_eq!(take(&dispatcher, name).await.unwrap().run, run.id);
    }
}

async fn save(state: &JobState, key: &MeasurementKey<'_>, measurement: &Measurement) {
    let old = key.load(state).await.unwrap();
    let mut tx = state.begin();
    key.save(&mut tx, measurement, old.as_ref());
    tx.commit().await.unwrap();
}

#[tokio::test]
async fn a_baseline_is_reused_for_thirty_days() {
    let fixture = Fixture::new().await;
    let state = fixture.state();
    let run = fixture.queue(Purpose::PullRequest, 1).await;
    let key = MeasurementKey::of(&run, &Environment::default(), 0, Side::Base).unwrap();
    save(&state, &key, &measured()).await;

    fixture.time.advance("29 days 23 hours");
    assert_eq!(key.reuse(&state).await.unwrap(), Some(measured()));

    fixture.time.advance("1 hour");
    assert_eq!(key.reuse(&state).await.unwrap(), None);
}

#[tokio::test]
async fn a_base_that_crashed_twice_is_left_alone_for_a_day() {
    let fixture = Fixture::new().await;
    let state = fixture.state();
    let run = fixture.queue(Purpose::PullRequest, 1).await;
    let key = MeasurementKey::of(&run, &Environment::default(), 0, Side::Base).unwrap();
    let crash = Measurement::failed(Failure::Signal(11), String::new());

    save(&state, &key, &crash).await;
    assert_eq!(key.reuse(&state).await.unwrap(), None);

    save(&state, &key, &crash).await;
    fixture.time.advance("23 hours");
    assert_eq!(key.reuse(&state).await.unwrap(), Some(crash));

    fixture.time.advance("1 hour");
    assert_eq!(key.reuse(&state).await.unwrap(), None);
}

/// Completes a run with results that no runner has recorded.
async fn completion<'a>(state: &JobState, run: &'a Run) -> Completion<'a> {
    let mut session = Session::new(
        &run.spec.recipe,
        &run.policy,
        &run.spec.cases,
        run.baseline(),
    );
    let history = History::default();
    let comparison = loop {
        match session.next(&history) {
            Next::Measure(requests) => {
                session.record(requests[0].step, measured(), Origin::ThisRun);
            }
            Next::Done(comparison) => break comparison,
        }
    };

    let evidence = Evidence {
        environment: &Environment::default(),
        session,
        history: &history,
        comparison,
    };
    Completion::prepare(state, run, evidence).await.unwrap()
}

#[tokio::test]
async fn a_run_is_completed_without_a_claim_and_only_a_push_joins_the_history() {
    for (purpose, points) in [(Purpose::PullRequest, 0), (Purpose::Push, 1)] {
        let fixture = Fixture::new().await;
        let state: JobState = fixture.state();
        let run = fixture.queue(purpose, 1).await;
        let job = state.get(&queue::job(&run.id)).await.unwrap().unwrap();
        assert_eq!(job.value.holder, None);

        let completion = completion(&state, &run).await;
        assert!(completion.commit(&state, &job).await.unwrap());

        assert!(ending(&fixture, &run).await.unwrap().passed);
        assert_eq!(fixture.count("queue/").await, 0);
        assert_eq!(
            fixture.count(&format!("inbox/{}/", run.spec.subject)).await,
            1
        );
        assert_eq!(fixture.count("history/").await, points);
        assert!(
            !completion.commit(&state, &job).await.unwrap(),
            "it ends once"
        );
    }
}

#[tokio::test]
async fn a_run_that_was_cancelled_meanwhile_is_not_completed() {
    let fixture = Fixture::new().await;
    let state: JobState = fixture.state();
    let run = fixture.queue(Purpose::Push, 1).await;
    let job = state.get(&queue::job(&run.id)).await.unwrap().unwrap();
    let completion = completion(&state, &run).await;

    let mut tx = fixture.state::<service::Reconcile>().begin();
    tx.cancel_job(&run.id);
    tx.commit().await.unwrap();

    assert!(!completion.commit(&state, &job).await.unwrap());
    assert_eq!(ending(&fixture, &run).await, None);
    assert_eq!(fixture.count("history/").await, 0);
}
