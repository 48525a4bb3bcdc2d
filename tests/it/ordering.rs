//! The history has the order of its branch, whatever the commits' dates and the order of events.

use serde_json::{Value, json};

use crate::github::git::git;
use crate::world::{PERF, World, perf};
use crate::{empty, run, serving};

const FUTURE: &str = "2046-01-01T00:00:00Z";
const PAST: &str = "1999-01-01T00:00:00Z";

/// Makes a commit with this rate and date the tip of main, and tells nobody.
fn commit(world: &World, rate: u32, date: &str) -> String {
    let parent = world.repo.resolve("main").unwrap();
    let rates = perf(&[("resnet", rate.into())]);
    let undated = world
        .repo
        .commit("refs/scratch", Some(&parent), &[("perf.csv", &rates)]);

    let tree = format!("{undated}^{{tree}}");
    let arguments = ["commit-tree", &tree, "-p", &parent, "-m", "change"];
    let id = git(
        &world.repo.0,
        &arguments,
        &[],
        &[("GIT_COMMITTER_DATE", date)],
    )
    .unwrap();
    let id = String::from_utf8(id).unwrap().trim().to_owned();
    reset(world, &id);
    id
}

fn reset(world: &World, commit: &str) {
    world
        .repo
        .text(&["update-ref", "refs/heads/main", commit])
        .unwrap();
}

fn announce(world: &World, commit: &str) {
    world.event("push", json!({"ref": "refs/heads/main", "after": commit}));
    world.settle();
}

fn push(world: &World, rate: u32, date: &str) -> String {
    let id = commit(world, rate, date);
    announce(world, &id);
    id
}

fn rates(world: &World) -> Vec<f64> {
    let (_, text) = world.as_admin("GET", "/api/v1/repos/acme/kernels?q=resnet");
    let listed: Value = serde_json::from_str(&text).unwrap();
    serde_json::from_value(listed["benchmarks"][0]["values"].clone()).unwrap()
}

fn export(world: &World) -> String {
    run(world, "", &["export"]).1
}

#[test]
fn neither_dates_nor_late_events_disorder_the_history_or_a_night() {
    let mut world = empty();
    let post = world.start_post();
    world.seed(PERF, &[]);
    world.serve(&[]);

    push(&world, 1000, FUTURE);
    let in_one_second = [1001, 1002, 1003].map(|rate| commit(&world, rate, PAST));
    for at in [2, 0, 1] {
        announce(&world, &in_one_second[at]);
    }
    world.night(&post);
    push(&world, 500, "2020-01-01T00:00:00Z");
    assert_eq!(
        rates(&world),
        [1000.0, 1001.0, 1002.0, 1003.0, 1003.0, 500.0]
    );

    let mail = world.night(&post);
    assert_eq!(
        mail.line("Summary", "resnet")[4..6],
        [500.0, 1003.0].map(calamine::Data::Float)
    );
    assert!(
        !world.read("log").contains("now follows the branch"),
        "each run found its place"
    );
}

#[test]
fn a_dropped_commit_leaves_the_pages_but_not_the_exports_and_can_come_back() {
    let world = serving(PERF, &[]);
    let kept = push(&world, 1000, PAST);
    let dropped = push(&world, 500, FUTURE);

    reset(&world, &kept);
    announce(&world, &kept);
    assert_eq!(rates(&world), [1000.0]);

    reset(&world, &dropped);
    announce(&world, &dropped);
    assert_eq!(rates(&world), [1000.0, 500.0]);

    reset(&world, &kept);
    push(&world, 1001, PAST);
    assert_eq!(rates(&world), [1000.0, 1001.0]);
    assert_eq!(export(&world).lines().count(), 3);

    let other = empty();
    other.write(
        "runs.csv",
        run(&world, "", &["export", "--format", "csv"]).1,
    );
    run(&other, "", &["import", "runs.csv"]);
    assert_eq!(export(&other), export(&world));
}

#[test]
fn a_history_that_was_sorted_by_dates_heals_and_so_does_its_backup() {
    let mut world = serving(PERF, &[]);
    for (rate, date) in [(1000, FUTURE), (1001, "2020-01-01T00:00:00Z"), (1002, PAST)] {
        push(&world, rate, date);
    }

    let sorts_at = regex::Regex::new(r#""sorts_at":"[^"]*","#).unwrap();
    world.write(
        "old.jsonl",
        sorts_at.replace_all(&export(&world), "").as_ref(),
    );
    world.lose_all_data();
    run(&world, "", &["import", "old.jsonl"]);
    assert!(export(&world).lines().next().unwrap().contains("1002.0"));

    world.serve(&[]);
    world.settle();
    assert_eq!(rates(&world), [1000.0, 1001.0, 1002.0]);
    let again = run(&world, "", &["import", "old.jsonl"]).1;
    assert!(
        again.starts_with("Imported 0 runs; 3 there already"),
        "{again}"
    );

    let healed = export(&world);
    world.lose_all_data();
    run(&world, "", &["import", "--from-backup"]);
    assert_eq!(export(&world), healed);
}
