//! How long a subject's data is kept. What involves GitHub is tested in `tests/it`.

use std::collections::BTreeSet;

use super::*;
use crate::plan::Purpose;
use crate::state::subjects;
use crate::testing::Fixture;

#[tokio::test]
async fn an_unreachable_pull_request_stops_at_once_and_keeps_its_data_for_thirty_days() {
    let fixture = Fixture::new().await;
    let state: ReconcileState = fixture.state();
    let run = fixture.queue(Purpose::PullRequest, 1).await;
    let is_kept_after = async |span| {
        fixture.time.advance(span);
        let stored = state.get(&subjects::key(&run.spec.subject)).await.unwrap();
        close::mark_unreachable(&state, stored).await.unwrap();
        fixture.count("dossier/").await == 1
    };

    assert!(
        is_kept_after("100 days").await,
        "the days count from when it was first missed"
    );
    assert_eq!(fixture.count("queue/").await, 0);
    assert!(is_kept_after("30 days").await);
    assert!(!is_kept_after("1 second").await);
    assert_eq!(
        fixture.count("head/").await + fixture.count("data/").await,
        0
    );
}

#[tokio::test]
async fn a_sweep_deletes_a_push_after_fourteen_days_but_no_pull_request() {
    let fixture = Fixture::new().await;
    let state: ReconcileState = fixture.state();
    let pull = fixture.queue(Purpose::PullRequest, 1).await.spec.subject;
    fixture.queue(Purpose::Push, 2).await;

    fixture.time.advance("14 days");
    sweep::sweep_stored(&state, &BTreeSet::new()).await.unwrap();
    assert_eq!(state.subjects().await.unwrap().len(), 2);

    fixture.time.advance("1 second");
    sweep::sweep_stored(&state, &BTreeSet::new()).await.unwrap();
    assert_eq!(state.subjects().await.unwrap(), [pull]);
    assert_eq!(fixture.count("queue/").await, 1);
}
