//! The store loses all its data while work is under way.

use serde_json::json;

use crate::empty;
use crate::world::{PERF, World};

/// Starts a server that no runner comes to, so that all its work stays pending.
fn waiting() -> World {
    let mut world = empty();
    world.seed(PERF, &[]);
    world.serve(&["--no-runner"]);
    world
}

fn newest(world: &World, commit: &str, context: &str) -> String {
    let statuses = world.statuses(commit, &format!("benchwarden/{context}"));
    statuses.last().cloned().unwrap_or_default()
}

#[test]
fn pushes_start_again_and_a_night_is_ended() {
    let mut world = waiting();
    let pushes = ["one", "two"].map(|id| world.push_branch("main", id, &[]));
    world.start_night();
    world.digest();
    assert!(newest(&world, &pushes[1], "nightly/perf").starts_with("pending"));

    world.lose_all_data();
    world.serve(&[]);
    world.settle();
    for commit in &pushes {
        assert!(newest(&world, commit, "push/perf").starts_with("success"));
    }
    assert!(newest(&world, &pushes[1], "nightly/perf").starts_with("error: Stopped"));
    assert!(world.ran("base").is_empty());
}

#[test]
fn a_merge_group_and_an_open_pull_request_start_again_and_a_closed_one_is_ended() {
    let mut world = waiting();
    let [open, closed] = ["open", "closed"].map(|id| world.open(id, &[]));
    let base = world.repo.resolve("main").unwrap();
    let branch = format!("gh-readonly-queue/main/pr-{open}-{base}");
    let group = world.repo.commit_to(&branch, &[("ID", "group")]);

    // The delivery has arrived, so it is not among those that are made up for.
    world.server = None;
    let merge_group = json!({
        "head_sha": group,
        "head_ref": format!("refs/heads/{branch}"),
        "base_sha": base,
        "base_ref": "refs/heads/main",
    });
    let delivery = world.event(
        "merge_group",
        json!({"action": "checks_requested", "merge_group": merge_group}),
    );
    world.github.state().deliveries[0]["status_code"] = json!(202);
    world.serve(&["--no-runner"]);
    world.deliver(&delivery);
    world.digest();
    assert_eq!(world.check_on(&group)["status"], "in_progress");

    world.lose_all_data();
    world.github.state().repos[0]
        .pulls
        .get_mut(&closed)
        .unwrap()
        .closed = true;
    world.serve(&[]);
    world.close(closed);
    world.expect_gate(open, "success");
    assert_eq!(world.check_on(&group)["conclusion"], "success");
    assert_eq!(world.gate(closed), "cancelled");
    assert!(world.status(closed, "perf").starts_with("error"));
}
