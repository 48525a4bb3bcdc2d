//! Leases and back-offs, across their time limits.

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

use super::*;
use crate::model::{RunId, TaskId};
use crate::testing::{Fixture, REPO};

/// Fails with the errors that it was given, last first, and then succeeds.
#[derive(Default)]
struct Scripted {
    errors: Mutex<Vec<Transient>>,
    /// The number of earlier failures that each call was told of.
    calls: Mutex<Vec<u32>>,
}

#[async_trait]
impl Handler for Scripted {
    async fn handle(&self, attempt: &Attempt) -> Result<()> {
        self.calls.lock().push(attempt.failures);
        let error = self.errors.lock().pop();
        error.map_or(Ok(()), |kind| {
            Err(Error::transient(kind, anyhow!("it failed")))
        })
    }
}

fn failing(errors: &[Transient]) -> Arc<Scripted> {
    Arc::new(Scripted {
        errors: Mutex::new(errors.to_vec()),
        ..Scripted::default()
    })
}

fn worker(fixture: &Fixture, lane: Lane, handler: Arc<dyn Handler>) -> Worker {
    Worker::new(
        fixture.state(),
        lane,
        handler,
        4,
        "here".to_owned(),
        Duration::from_secs(60),
    )
}

fn pull() -> Subject {
    Subject::pull(REPO, 1)
}

async fn request(fixture: &Fixture, subject: &Subject) {
    let mut tx = fixture.state::<service::Reconcile>().begin();
    tx.request(subject, Reason::Event);
    tx.commit().await.unwrap();
}

#[tokio::test]
async fn a_failure_is_tried_again_after_its_back_off_or_a_new_event() {
    let fixture = Fixture::new().await;
    let handler = failing(&[Transient::GitHubDown; 2]);
    let worker = worker(&fixture, Lane::Reconcile, handler.clone());
    request(&fixture, &pull()).await;

    worker.attempt(pull()).await.unwrap();
    fixture.time.advance("390ms");
    worker.attempt(pull()).await.unwrap();
    assert_eq!(*handler.calls.lock(), [0]);

    fixture.time.advance("120ms");
    worker.attempt(pull()).await.unwrap();
    assert_eq!(*handler.calls.lock(), [0, 1]);

    request(&fixture, &pull()).await;
    worker.attempt(pull()).await.unwrap();
    assert_eq!(*handler.calls.lock(), [0, 1, 2]);
    assert_eq!(
        fixture.count("inbox/").await + fixture.count("turn/").await,
        0
    );
}

#[tokio::test]
async fn no_event_cuts_a_rate_limit_short() {
    let fixture = Fixture::new().await;
    let handler = failing(&[Transient::RateLimited(Duration::from_secs(3600))]);
    let worker = worker(&fixture, Lane::Reconcile, handler.clone());
    request(&fixture, &pull()).await;
    worker.attempt(pull()).await.unwrap();

    fixture.time.advance("59 minutes");
    request(&fixture, &pull()).await;
    assert_eq!(worker.backlog(&[]).await.unwrap().ready, []);

    fixture.time.advance("61 seconds");
    assert_eq!(worker.backlog(&[]).await.unwrap().ready, [pull()]);
}

#[tokio::test]
async fn a_deferral_is_no_failure_and_ends_with_its_time_or_a_new_event() {
    let fixture = Fixture::new().await;
    let handler = failing(&[Transient::Deferred(Duration::from_secs(60)); 2]);
    let worker = worker(&fixture, Lane::Reconcile, handler.clone());
    request(&fixture, &pull()).await;
    worker.attempt(pull()).await.unwrap();

    fixture.time.advance("59 seconds");
    assert_eq!(worker.backlog(&[]).await.unwrap().ready, []);
    fixture.time.advance("4 seconds");
    worker.attempt(pull()).await.unwrap();

    request(&fixture, &pull()).await;
    worker.attempt(pull()).await.unwrap();
    assert_eq!(*handler.calls.lock(), [0, 0, 0]);
}

#[tokio::test]
async fn another_servers_subject_is_taken_over_when_its_lease_ends() {
    let fixture = Fixture::new().await;
    let handler = failing(&[]);
    let worker = worker(&fixture, Lane::Reconcile, handler.clone());
    request(&fixture, &pull()).await;
    let lease = Lease {
        holder: Some("there".to_owned()),
        until: fixture.now() + worker.lease,
        failures: 1,
        tried: None,
        error: None,
    };
    worker
        .state
        .put(inbox::lease(&pull()), &lease)
        .await
        .unwrap();

    fixture.time.advance("59 seconds");
    worker.attempt(pull()).await.unwrap();
    assert!(handler.calls.lock().is_empty());

    fixture.time.advance("2 seconds");
    worker.attempt(pull()).await.unwrap();
    assert_eq!(
        *handler.calls.lock(),
        [1],
        "the dead server's attempt counts as failed"
    );
}

#[tokio::test]
async fn a_back_off_that_a_wrong_clock_has_set_holds_nothing_up() {
    let pause = Transient::RateLimited(Duration::from_secs(60));
    for error in [Transient::GitHubDown, pause] {
        let fixture = Fixture::new().await;
        let worker = worker(&fixture, Lane::Reconcile, failing(&[error]));
        request(&fixture, &pull()).await;

        fixture.time.jump(3);
        worker.attempt(pull()).await.unwrap();
        assert_eq!(worker.backlog(&[]).await.unwrap().ready, []);

        fixture.time.jump(-3);
        assert_eq!(worker.backlog(&[]).await.unwrap().ready, [pull()]);
    }
}

#[tokio::test]
async fn a_damaged_lease_is_replaced() {
    let fixture = Fixture::new().await;
    let handler = failing(&[]);
    request(&fixture, &pull()).await;
    fixture.damage(&format!("turn/{}", pull())).await;

    worker(&fixture, Lane::Reconcile, handler.clone())
        .attempt(pull())
        .await
        .unwrap();
    assert_eq!(*handler.calls.lock(), [0]);
    assert_eq!(fixture.count("turn/").await, 0);
}

#[tokio::test]
async fn each_lane_sees_only_its_own_subjects() {
    let fixture = Fixture::new().await;
    let night = Subject::task(REPO, TaskId::Night);
    request(&fixture, &pull()).await;
    request(&fixture, &night).await;

    for (lane, own) in [(Lane::Reconcile, pull()), (Lane::Tasks, night)] {
        let backlog = worker(&fixture, lane, failing(&[]))
            .backlog(&[])
            .await
            .unwrap();
        assert_eq!(backlog.ready, [own]);
    }
}

/// Reports each start, and then waits for a permit. Deliveries commit to one repository.
struct Gated {
    started: mpsc::UnboundedSender<Subject>,
    permits: Semaphore,
}

#[async_trait]
impl Handler for Gated {
    async fn handle(&self, attempt: &Attempt) -> Result<()> {
        self.started.send(attempt.subject.clone()).unwrap();
        self.permits.acquire().await.unwrap().forget();
        Ok(())
    }

    async fn resource(&self, subject: &Subject) -> Option<Resource> {
        let is_night = *subject == Subject::task(REPO, TaskId::Night);
        (!is_night).then(|| Resource::Repository("acme/backup".parse().unwrap()))
    }
}

#[tokio::test]
async fn a_commit_that_hangs_holds_up_only_other_commits_to_its_repository() {
    let fixture = Fixture::new().await;
    let delivery =
        |serial| Subject::task(REPO, TaskId::Delivery(RunId::new(fixture.now(), serial)));
    // More of them wait than the lane has places, and the night comes last.
    let mut subjects: Vec<Subject> = (0..6).map(delivery).collect();
    subjects.push(Subject::task(REPO, TaskId::Night));
    for subject in &subjects {
        request(&fixture, subject).await;
        fixture.time.advance("1s");
    }

    let (started, mut starts) = mpsc::unbounded_channel();
    let handler = Arc::new(Gated {
        started,
        permits: Semaphore::new(0),
    });
    tokio::spawn(worker(&fixture, Lane::Tasks, handler.clone()).run());
    let mut next_start = async || {
        tokio::time::timeout(Duration::from_secs(20), starts.recv())
            .await
            .unwrap()
            .unwrap()
    };

    let mut first = [next_start().await, next_start().await];
    first.sort();
    assert_eq!(first, [subjects[6].clone(), subjects[0].clone()]);

    handler.permits.add_permits(subjects.len());
    for subject in &subjects[1..6] {
        assert_eq!(next_start().await, *subject);
    }
}
