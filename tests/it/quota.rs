//! GitHub's limits: on the size of a diff, on requests, and on writes.

use crate::world::{CONFIG, PERF, World, perf};
use crate::{empty, serving};

const WRITES: &str = "^(POST|PATCH|PUT) /repos/";

fn sweeping(config: &str, files: &[(&str, &str)]) -> World {
    let mut world = empty();
    world.seed(config, files);
    world
        .env
        .insert("BENCHWARDEN_SWEEP_INTERVAL", "200ms".into());
    world.serve(&[]);
    world
}

/// Waits until a whole sweep has passed, and all that it has asked for is done.
fn sweep(world: &World) {
    let sweeps = world.metric("sweeps_total");
    world.wait("a sweep has passed", || {
        world.metric("sweeps_total") >= sweeps + 2.0
    });
    world.settle();
}

#[test]
fn a_diff_that_is_too_large_for_github_is_still_held_against_its_merge_base() {
    for status in [422, 500] {
        let world = serving(&format!("{PERF}paths = ['perf.csv']"), &[]);
        world.github.fail("/compare/|/files$", status, usize::MAX);

        // The merge base is on the second page of main's commits.
        let merge_base = world.repo.resolve("main").unwrap();
        let mut tip = world.repo.commit_to("main", &[("ID", "later")]);
        for _ in 0..100 {
            tip = world.repo.commit_tree("main^{tree}", Some(&tip), "empty");
        }
        world
            .repo
            .text(&["update-ref", "refs/heads/main", &tip])
            .unwrap();

        let halved = perf(&[("resnet", 500.0), ("bert", 200.0)]);
        let pull = world.open_with("head", &[("perf.csv", &halved)], |pull| {
            pull.head = merge_base
        });
        world.expect_gate(pull, "failure");
        assert!(!world.ran("base").is_empty() && world.ran("later").is_empty());
    }
}

#[test]
fn a_new_harness_reaches_a_pull_request_only_with_an_event_or_a_changed_stage() {
    let config = format!("harness = ['hook.sh']\n{PERF}on = ['pull_request']\n");
    let world = sweeping(&config, &[]);
    let pulls = ["touched", "idle"].map(|id| world.open(id, &[]));
    world.expect_gate(pulls[1], "success");
    let writes = world.github.calls(WRITES).len();

    let commented = format!("# A remark.\n{config}");
    world
        .repo
        .commit_to("main", &[("hook.sh", "true"), (CONFIG, &commented)]);
    sweep(&world);
    assert_eq!(world.github.calls(WRITES).len(), writes);

    world.label(pulls[0], &[]);
    sweep(&world);
    assert_eq!(
        [world.ran("touched").len(), world.ran("idle").len()],
        [2, 1]
    );

    let stricter = format!("{config}[verdict]\nthreshold = '1%'");
    world.repo.commit_to("main", &[(CONFIG, &stricter)]);
    sweep(&world);
    assert_eq!(world.ran("idle").len(), 2);
}

#[test]
fn sixty_four_stages_stay_within_the_limit_and_still_end_their_check() {
    let mut world = empty();
    let stages: String = (0..64)
        .map(|n| format!("[[stage]]\nname = 's{n}'\nrun = 'true'\n"))
        .collect();
    world.seed(&stages, &[]);
    // With the limit on the hour, it does not matter how long the jobs take.
    world.env.insert("BENCHWARDEN_WRITES_PER_HOUR", "80".into());
    world.serve(&[]);

    let pull = world.open("head", &[]);
    world.wait("the check ends", || world.gate(pull) == "success");
    assert_eq!(world.github.calls(WRITES).len(), 65);

    // The next server knows what has been spent, and keeps the rest for verdicts.
    world.server = None;
    world.serve(&[]);
    let skipped = world.open_with("skipped", &[], |pull| {
        pull.labels = vec!["skip bot checks".into()]
    });
    world.wait("the check ends", || world.gate(skipped) == "skipped");
    assert_eq!(world.github.calls(WRITES).len(), 66);

    world.server = None;
    world
        .env
        .insert("BENCHWARDEN_WRITES_PER_HOUR", "500".into());
    world.serve(&[]);
    world.label(pull, &[]);
    world.settle();
    for stage in 0..64 {
        assert!(
            world
                .status(pull, &format!("s{stage}"))
                .starts_with("success")
        );
    }
}

#[test]
fn a_repository_without_a_config_costs_no_quota_with_any_token_until_it_gets_one() {
    let mut world = empty();
    world
        .repo
        .commit_to("main", &[("README.md", "No benchmarks.")]);
    world
        .env
        .insert("BENCHWARDEN_SWEEP_INTERVAL", "200ms".into());
    world.delivering = false;
    let pull = world.open("head", &[]);
    world.serve(&[]);

    // The backup repository is empty.
    let counted = |world: &World| {
        let calls = world.github.calls(" /repos/");
        calls.iter().filter(|call| call.status != 304).count()
    };
    let first_sweep = counted(&world);
    sweep(&world);
    assert_eq!(counted(&world), first_sweep);

    world.server = None;
    world.serve(&[]);
    sweep(&world);
    assert_eq!(counted(&world), first_sweep, "a new server has a new token");

    world.seed(PERF, &[]);
    world.wait("the pull request is found", || world.gate(pull) != "none");
}
