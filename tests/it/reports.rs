//! What the page of a pull request, and the queue, say of its stages.

use crate::serving;
use crate::world::histories::each;
use crate::world::{ACCURACY, CONFIG, HANG, PERF, UNIT, World, accuracy, perf};

/// Returns what the page of pull request 1 says of a stage.
fn state(world: &World, stage: &str) -> String {
    let page = world.page("/pulls/1");
    let (_, rest) = page.split_once(&format!(">{stage}</th><td>")).unwrap();
    rest.split_once('<').unwrap().0.to_owned()
}

#[test]
fn a_job_that_no_runner_holds_is_queued_and_so_is_the_stage_that_needs_it() {
    let world = serving(&format!("{UNIT}{PERF}needs = ['unit']\n"), &[]);
    let waiting = world.open_with("waiting", &[], |pull| pull.draft = true);
    world.settle();
    world.open("busy", &[("hook.sh", HANG)]);
    world.hanging();
    world.change(waiting, "ready_for_review", |pull| pull.draft = false);
    world.digest();

    assert_eq!(state(&world, "unit"), "⏳ Queued: waiting for its turn");
    assert!(world.page("/pulls/1").contains("<strong>Queued</strong>"));
    assert!(
        world
            .page("/pulls/2")
            .contains("<strong>In progress</strong>")
    );
    assert_eq!(each(&world.json("")["pulls"], "queued"), [false, true]);

    let queue: serde_json::Value = world.as_admin("GET", "/api/v1/queue").1.parse().unwrap();
    assert_eq!(
        each(&queue["jobs"], "stage"),
        ["unit", "unit", "perf", "perf"]
    );
    assert_eq!([&queue["waiting"], &queue["waiting_for_needs"]], [1, 2]);
    assert_eq!(
        world
            .as_admin("GET", "/queue")
            .1
            .matches("Waiting for unit")
            .count(),
        2
    );
    assert!(!world.get("/queue").1.contains("Waiting for unit"));
}

#[test]
fn a_job_that_waits_after_a_fault_says_so_on_both_pages() {
    let world = serving(UNIT, &[]);
    world.github.fail(r"\.git/", 503, usize::MAX);
    world.open("head", &[]);

    for path in ["/queue", "/repos/acme/kernels/pulls/1"] {
        world.wait("it waits", || {
            world.as_admin("GET", path).1.contains("Will try again")
        });
    }
}

#[test]
fn a_stage_that_has_not_run_is_neither_green_nor_red() {
    let config = format!("{UNIT}{PERF}needs = ['unit']\n{ACCURACY}paths = ['models/**']\n");
    let world = serving(&config, &[]);
    world.expect_gate(world.open("head", &[("hook.sh", "exit 3")]), "failure");

    assert!(state(&world, "unit").starts_with('❌'));
    for stage in ["perf", "accuracy"] {
        assert!(state(&world, stage).starts_with("⏭️ Not run"), "{stage}");
    }
}

#[test]
fn a_gain_that_breaks_the_accuracy_is_inconclusive_everywhere() {
    let world = serving(&[PERF, ACCURACY].concat(), &[]);
    let rates = perf(&[("resnet", 2000.0), ("bert", 200.0)]);
    let checks = accuracy(&[("resnet", false), ("bert", true)]);
    let pr = world.open("head", &[("perf.csv", &rates), ("accuracy.log", &checks)]);
    world.expect_gate(pr, "failure");

    for text in [
        world.page("/pulls/1"),
        world.status(pr, "perf"),
        world.check_text(pr),
        world.verdict(pr, "performance"),
    ] {
        assert!(
            text.contains("1 inconclusive") && !text.contains("1 faster"),
            "{text}"
        );
    }
}

#[test]
fn a_broken_config_is_shown_with_its_error() {
    let world = serving(PERF, &[]);
    let broken = format!("{PERF}timeuot = '1m'\n");
    world.expect_gate(world.open("edits", &[(CONFIG, &broken)]), "failure");
    assert!(world.page("/pulls/1").contains("timeuot"));

    world.repo.commit_to("main", &[(CONFIG, &broken)]);
    world.expect_gate(world.open("inherits", &[]), "failure");
    let page = world.page("/pulls/2");
    assert!(page.contains("The config on main cannot be used") && page.contains("timeuot"));
}

#[test]
fn a_reopened_pull_request_shows_the_rows_of_its_comment() {
    let world = serving(PERF, &[("perf.csv", &perf(&[("<b>gemm", 1234.0)]))]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    world.close(pr);
    world.wait("its data is gone", || !world.held(pr));
    world.reopen(pr);
    world.expect_gate(pr, "success");

    let page = world.page("/pulls/1");
    assert!(
        page.contains("<code>&lt;b&gt;gemm</code></td><td>1234.00"),
        "{page}"
    );
    assert!(!page.contains("key="));
}
