//! Which runs a pull request learns from.

use jiff::Timestamp;

use super::*;
use crate::model::Sha;
use crate::plan::Purpose;
use crate::state::service;
use crate::testing::{Fixture, REPO};
use crate::trend::Ancestry;

#[tokio::test]
async fn the_runs_up_to_a_merge_base_are_those_of_its_ancestors_whatever_their_dates() {
    let fixture = Fixture::new().await;
    let mut runs = Vec::new();
    for (number, date) in (1..).zip([500, 4_000_000_000, 0, 300, 100]) {
        let mut run = fixture.queue(Purpose::Push, number).await;
        run.spec.head.date = Timestamp::from_second(date).unwrap();
        runs.push(run);
    }

    let commits: Vec<&Sha> = runs.iter().map(|run| &run.spec.head.sha).collect();
    let mut branch = Ancestry::default();
    branch.update(&commits);
    let installations = fixture.state::<service::Installations>();
    installations
        .put(ancestry(REPO, "main"), &branch)
        .await
        .unwrap();

    // The third commit is never measured, and the others finish out of order.
    let state = fixture.state::<service::Jobs>();
    for at in [3, 0, 4, 1] {
        let located = state
            .locate(&runs[at], &Environment::default(), fixture.now())
            .await;
        let meta = located.unwrap().unwrap().meta;
        let mut tx = state.begin();
        tx.add_point(
            REPO,
            Point {
                meta,
                rows: Vec::new(),
            },
        );
        tx.commit().await.unwrap();
    }

    let track = crate::model::point::track("main", "perf", None);
    for (base, ancestors) in [(1, &[1, 0][..]), (2, &[1, 0]), (4, &[4, 3, 1, 0])] {
        let reader = state
            .points_until(REPO, "main", &track, &runs[base].spec.head)
            .await;
        let points = reader.unwrap().take(10).await.unwrap();

        let found: Vec<&Sha> = points
            .iter()
            .map(|packed| &packed.meta.commit.sha)
            .collect();
        let wanted: Vec<&Sha> = ancestors.iter().map(|at| commits[*at]).collect();
        assert_eq!(found, wanted, "up to {base}");
    }
}
