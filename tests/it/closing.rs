//! A pull request that ends is backed up if it was merged, and cleaned up.

use crate::world::{HANG, PERF, World, perf};
use crate::{empty, run, serving};

const BACKUP: &str = "acme/kernels/pulls/1/perf.json";

fn finished(world: &World) -> u64 {
    let pr = world.open(
        "head",
        &[
            (
                "perf.csv",
                &perf(&[("resnet", 1001.256789), ("bert", 200.0)]),
            ),
            ("only-here", ""),
        ],
    );

    world.expect_gate(pr, "success");
    assert!(world.held(pr) && world.has_file("only-here"));
    pr
}

fn backed_up(world: &World) -> String {
    String::from_utf8(world.backup.read("main", BACKUP).unwrap_or_default()).unwrap()
}

#[test]
fn a_merge_is_backed_up_to_an_empty_repository_and_its_commit_is_not_measured_again() {
    let world = serving(PERF, &[]);
    let pr = finished(&world);
    world.label(pr, &["skip bot checks"]);

    let commit = world.merge(pr);
    world.settle();
    assert!(
        backed_up(&world).contains("1001.256789")
            && backed_up(&world).contains(&world.pull(pr).head)
    );
    assert!(!world.held(pr));

    world.wait("the checkout is gone", || !world.has_file("only-here"));
    assert!(
        world
            .statuses(&commit, "benchwarden/push/perf")
            .pop()
            .unwrap()
            .starts_with("success: Measured 2 rows")
    );

    assert_eq!(world.ran("head").len(), 1);
}

#[test]
fn a_lost_race_is_retried_and_no_other_file_is_touched() {
    let world = serving(PERF, &[]);
    world.backup.commit_to("main", &[("README.md", "Results")]);
    let pr = finished(&world);
    world.github.state().before_ref_update =
        Some(|git| drop(git.commit_to("main", &[("other.txt", "first")])));
    world.github.lose_reply("POST .*/git/commits", 1);
    world.merge(pr);
    world.settle();

    assert_eq!(
        world
            .backup
            .files()
            .into_keys()
            .filter(|path| !path.contains("/history/"))
            .collect::<Vec<_>>(),
        [
            "README.md",
            "acme/kernels/pulls/1/perf.csv",
            BACKUP,
            "other.txt"
        ]
    );
}

#[test]
fn data_stays_until_the_backup_has_succeeded() {
    let world = serving(PERF, &[]);
    let pr = finished(&world);
    world.github.fail("acme/backup", 500, usize::MAX);
    world.merge(pr);
    world.wait("the backup has failed twice", || {
        world.metric("failed_looks") >= 2.0
    });
    assert!(world.held(pr));

    let log = world.read("log");
    let failure = log.lines().find(|line| line.contains("the backup failed"));
    assert!(failure.unwrap().contains("pull_request=1"), "{log}");

    world.github.heal();
    world.settle();
    assert!(!world.held(pr) && backed_up(&world).contains("1001.256789"));
}

#[test]
fn a_merge_during_a_run_cancels_it_and_keeps_the_newest_finished_results() {
    let world = serving(&format!("{PERF}on = ['pull_request']"), &[]);
    let pr = finished(&world);
    let measured = world.pull(pr).head;
    world.push(pr, "late", &[("hook.sh", HANG)]);
    let children = world.hanging();
    world.merge(pr);
    world.expect_gate(pr, "cancelled");
    world.wait_until_gone(&children);
    assert!(backed_up(&world).contains(&measured));
}

#[test]
fn a_close_deletes_everything_and_a_late_event_revives_nothing() {
    let world = serving(PERF, &[]);
    let pr = finished(&world);
    let late = world.label(pr, &[]);
    world.close(pr);
    world.settle();
    assert_eq!(world.deliver(&late), 202);

    world.settle();
    world.wait("the checkout is gone", || !world.has_file("only-here"));
    assert!(!world.held(pr) && world.backup.files().is_empty());
    assert_eq!(world.stored("1001.256789"), Vec::<String>::new());
}

#[test]
fn without_a_backup_repository_the_results_go_to_the_archive() {
    let mut world = empty();
    world.env.remove("BENCHWARDEN_BACKUP_REPO");
    world.seed(PERF, &[]);
    world.serve(&[]);
    world.merge(finished(&world));
    world.settle();
    assert!(
        world
            .stored("1001.256789")
            .contains(&format!("archive/{BACKUP}"))
    );
}

#[test]
fn a_later_push_does_not_cancel_a_tracked_branchs_run_and_other_branches_are_left_alone() {
    let world = serving(
        PERF,
        &[("hook.sh", "while [ ! -e $T/go ]; do sleep 0.02; done")],
    );
    world.push_branch("main", "first", &[]);
    world.wait("the first runs", || !world.ran("first").is_empty());
    world.push_branch("main", "second", &[]);
    world.push_branch("topic", "untracked", &[]);

    world.digest();
    world.write("go", "");
    world.settle();
    assert_eq!(world.read("trace"), "first perf\nsecond perf\n");

    assert_eq!(
        world
            .stored("main")
            .iter()
            .filter(|key| key.starts_with("history/"))
            .count(),
        2
    );
}

#[test]
fn a_merge_that_waits_for_its_backup_is_not_planned_or_backed_up_again() {
    let world = serving(PERF, &[]);
    let pr = finished(&world);
    world.github.fail("acme/backup", 500, usize::MAX);
    world.merge(pr);
    let is_dealt_with = || {
        world
            .stored("\"subject\":\"101/pulls/1\"")
            .iter()
            .all(|key| !key.starts_with("inbox/"))
    };
    world.wait("the merge is dealt with", is_dealt_with);

    world.report(&world.pull(pr).head, "jenkins", "build", "success");
    world.wait("the status is dealt with", is_dealt_with);
    world.label(pr, &["merged"]);
    world.wait("the label is dealt with", is_dealt_with);

    assert_eq!(world.stored("Back up pull request 1").len(), 1);
    assert!(world.held(pr));

    world.github.heal();
    world.settle();
    assert!(!world.held(pr) && backed_up(&world).contains("1001.256789"));
}

/// Opens a pull request in which resnet is slower, and accepts that.
fn accepted(world: &World, id: &str) -> u64 {
    let rates = perf(&[("resnet", 800.0), ("bert", 200.0)]);
    let pr = world.open(id, &[("perf.csv", &rates)]);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden accept on purpose");
    world.expect_gate(pr, "success");
    pr
}

#[test]
fn an_acceptance_outlives_a_merge_and_a_move_to_another_store_but_not_a_close() {
    let world = serving(PERF, &[]);
    world.close(accepted(&world, "closed"));
    let commit = world.merge(accepted(&world, "merged"));
    world.settle();

    let key = "accepted/101/0000000002";
    assert_eq!(world.stored("on purpose"), [key]);
    let record = world.record(key);
    assert_eq!(record["commit"], commit);
    assert_eq!(record["changes"][0]["by"], "writer");

    let rows = record["changes"][0]["rows"]["perf"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["name"])),
        ["resnet"]
    );

    let other = empty();
    other.write("all", run(&world, "", &["export", "--all"]).1);
    assert_eq!(run(&other, "", &["import", "all"]).0, 0);
    assert_eq!(other.record(key), record);
}
