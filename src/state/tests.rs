//! What the typed state adds to the store: signals, and a tolerance for damaged records.

use futures_util::FutureExt;

use super::inbox::Reason;
use super::*;
use crate::error::{ErrorKind, Transient};
use crate::model::{Subject, TaskId};
use crate::plan::Purpose;
use crate::testing::{Fixture, REPO};
use crate::trend::AcceptedMerge;

/// The lanes that have been woken since the last call.
fn woken(fixture: &Fixture) -> Vec<Lane> {
    let state = fixture.state::<service::Worker>();
    let lanes = [Lane::Reconcile, Lane::Tasks].into_iter();
    lanes
        .filter(|lane| state.new_work(*lane).now_or_never().is_some())
        .collect()
}

#[tokio::test]
async fn a_work_item_wakes_its_own_lane_and_no_other() {
    let fixture = Fixture::new().await;
    let state = fixture.state::<service::Reconcile>();

    let mut tx = state.begin();
    tx.request(&Subject::pull(REPO, 1), Reason::Event);
    assert_eq!(woken(&fixture), [], "nothing is woken before the commit");
    tx.commit().await.unwrap();
    assert_eq!(woken(&fixture), [Lane::Reconcile]);

    let mut tx = state.begin();
    tx.request_task(REPO, TaskId::Night);
    tx.commit().await.unwrap();
    assert_eq!(woken(&fixture), [Lane::Tasks]);
}

#[tokio::test]
async fn a_conflict_writes_nothing_and_wakes_nobody() {
    let fixture = Fixture::new().await;
    let run = fixture.queue(Purpose::PullRequest, 1).await;

    let mut tx = fixture.state::<service::Reconcile>().begin();
    tx.check(&queue::job(&run.id), None)
        .request(&run.spec.subject, Reason::Event);
    let error = tx.commit().await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Transient(Transient::Conflict));
    assert_eq!(fixture.count("inbox/").await, 0);
    assert_eq!(woken(&fixture), []);
}

#[tokio::test]
async fn runners_hear_of_a_new_job_and_a_deleted_subject_but_not_of_a_heartbeat() {
    let fixture = Fixture::new().await;
    let jobs = fixture.state::<service::Jobs>();
    let mut changes = jobs.watch_queue();

    let run = fixture.queue(Purpose::PullRequest, 1).await;
    assert!(changes.has_changed().unwrap());
    changes.mark_unchanged();

    let job = jobs.get(&queue::job(&run.id)).await.unwrap().unwrap();
    assert!(jobs.extend_lease(&job, fixture.now()).await.unwrap());
    assert!(!changes.has_changed().unwrap());

    let reconcile = fixture.state::<service::Reconcile>();
    let subject = reconcile
        .get(&subjects::key(&run.spec.subject))
        .await
        .unwrap()
        .unwrap();
    reconcile.delete_subject(&subject, false).await.unwrap();
    assert!(changes.has_changed().unwrap());
}

#[tokio::test]
async fn a_listing_skips_a_damaged_record_and_counts_it_once() {
    let fixture = Fixture::new().await;
    let broken = fixture.queue(Purpose::PullRequest, 1).await;
    let whole = fixture.queue(Purpose::PullRequest, 2).await;
    fixture.damage(&queue::job(&broken.id).text).await;

    let state = fixture.state::<service::Jobs>();
    for _ in 0..2 {
        let jobs = state.values(&queue::jobs()).await.unwrap();
        assert_eq!(
            jobs.iter().map(|job| &job.run).collect::<Vec<_>>(),
            [&whole.id]
        );
    }

    assert_eq!(state.metrics().unreadable_records.get(), 1);
    assert_eq!(fixture.count("queue/").await, 2, "the record is kept");
}

#[tokio::test]
async fn a_damaged_record_that_is_needed_is_set_aside_and_kept() {
    let fixture = Fixture::new().await;
    let state = fixture.state::<service::Jobs>();
    let key = queue::job(&fixture.queue(Purpose::PullRequest, 1).await.id);
    fixture.damage(&key.text).await;

    assert!(state.get(&key).await.unwrap().is_none());
    assert!(state.damage_found().now_or_never().is_some());
    assert!(state.was_set_aside(&key).await.unwrap());
    assert_eq!(fixture.count("queue/").await, 0);

    let kept = fixture.store.get(&format!("damaged/{}", key.text)).await;
    let kept: serde_json::Value = kept.unwrap().unwrap().decode().unwrap();
    assert_eq!(kept["content"], r#""not a record""#);
}

#[tokio::test]
async fn pages_skip_a_damaged_point_but_a_backup_and_an_export_fail_on_it() {
    let fixture = Fixture::new().await;
    let installations = fixture.state::<service::Installations>();
    installations
        .save_repo(&crate::testing::repo())
        .await
        .unwrap();

    let mut tx = fixture.state::<service::Jobs>().begin();
    for head in 1..=2 {
        let run = fixture.queue(Purpose::Push, head).await;
        let meta = run.meta(&Default::default(), fixture.now()).unwrap();
        tx.add_point(
            REPO,
            crate::model::point::Point {
                meta,
                rows: Vec::new(),
            },
        );
    }
    tx.commit().await.unwrap();
    let newest = fixture.store.keys("history/").await.unwrap().pop().unwrap();
    fixture.damage(&newest).await;

    let query = fixture.state::<service::Query>();
    assert_eq!(query.tracks(REPO).await.unwrap().len(), 1);
    assert_eq!(query.all_points(REPO).take(10).await.unwrap().len(), 1);

    let backup = fixture.state::<service::Backup>();
    let marks = backup.unsaved(REPO, 10).await.unwrap();
    assert!(backup.marked_point(REPO, &marks[1]).await.is_err());

    let export = transfer::export(&fixture.database, None, false, |_| Ok(())).await;
    assert!(export.unwrap_err().to_string().contains(&newest));
}

#[tokio::test]
async fn many_probes_of_readiness_cost_one_write_a_second() {
    let fixture = Fixture::new().await;
    let state = fixture.state::<service::Query>();
    let version_after_a_probe = async || {
        assert!(state.is_writable().await);
        let record = fixture.store.get(readiness::PROBE_KEY).await.unwrap();
        record.unwrap().version
    };

    let first = version_after_a_probe().await;
    assert_eq!(version_after_a_probe().await, first);

    fixture.time.advance("1s");
    assert_ne!(version_after_a_probe().await, first);
}

#[tokio::test]
async fn only_the_newest_accepted_merges_are_read_and_a_damaged_one_is_passed_over() {
    let fixture = Fixture::new().await;
    let state = fixture.state::<service::Reconcile>();

    let mut tx = state.begin();
    for pull in 1..=1200 {
        // The pull requests were merged in the reverse order of their numbers.
        let merge = AcceptedMerge {
            pull,
            branch: "main".to_owned(),
            commit: None,
            merged_at: jiff::Timestamp::constant(2000 - pull as i64, 0),
            changes: Vec::new(),
        };
        tx.put(accepted::key(REPO, pull), &merge);
    }
    tx.commit().await.unwrap();
    fixture.damage(&accepted::key(REPO, 1200).text).await;

    let merges = state.accepted_merges(REPO).await.unwrap();
    let pulls = Vec::from_iter(merges.iter().map(|merge| merge.pull));
    assert_eq!(pulls, Vec::from_iter(200..1200));
}
