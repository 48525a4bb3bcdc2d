//! A pull request that edits the harness is judged by the base's, and its own must work too.

use crate::world::{World, perf};
use crate::{run, serving};

const CONFIG: &str = "harness = ['bench.sh']\n\
                      [[stage]]\nname = 'perf'\nrun = 'sh bench.sh'\nformat = 'csv'\n";
const BENCH: &str = ". ./lib.sh; old_call";
const OLD_API: &str = "old_call() { sh job.sh perf.csv; }";
const NEW_API: &str = "new_call() { sh job.sh perf.csv; }";

fn with_harness(more_config: &str, bench: &str) -> World {
    let files = [("bench.sh", bench), ("lib.sh", OLD_API)];
    serving(&format!("{CONFIG}{more_config}"), &files)
}

fn slower() -> String {
    perf(&[("resnet", 800.0), ("bert", 200.0)])
}

#[test]
fn an_edit_that_does_not_work_fails_also_outside_the_stages_paths() {
    let world = with_harness("paths = ['src']", BENCH);
    for (id, bench) in [
        ("syntax", "if then fi"),
        ("crash", ". ./lib.sh; old_call; missing_call"),
        ("failing", ". ./lib.sh; old_call; echo yolo,5,ms; exit 3"),
        ("fewer", ". ./lib.sh; old_call | grep -v bert"),
    ] {
        let pr = world.open(id, &[("bench.sh", bench)]);
        world.expect_gate(pr, "failure");
        assert_eq!(world.conclusions(pr), ["failure"], "{id}");
    }
}

#[test]
fn an_added_row_is_new_and_costs_one_run_of_the_head() {
    let world = with_harness("", BENCH);
    let pr = world.open("head", &[("bench.sh", &format!("{BENCH}; echo yolo,5,ms"))]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["🆕", "yolo"]);

    let comment = world.comment(pr, "performance");
    assert!(comment.contains("The base's harness judged both sides"));
    assert_eq!((world.ran("head").len(), world.ran("base").len()), (2, 1));
}

#[test]
fn an_edit_cannot_hide_a_regression_and_is_not_blamed_for_other_values() {
    let world = with_harness("[verdict]\nremoved = 'allow'", BENCH);
    for (id, filter) in [
        ("faked", "sed s/800/1000/"),
        ("dropped", "grep -v resnet"),
        ("renamed", "sed s/resnet/resnet50/"),
    ] {
        let bench = format!("{BENCH} | {filter}");
        let pr = world.open(id, &[("bench.sh", &bench), ("perf.csv", &slower())]);
        world.expect_gate(pr, "failure");
        world.expect_row(pr, "performance", &["🔴", "resnet", "-20.00%"]);
    }

    let bench = format!("{BENCH} | sed -e s/resnet,1000/resnet50,500/");
    let pr = world.open("heavier", &[("bench.sh", &bench)]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["✅", "renamed from resnet"]);

    let pr = world.open("fewer", &[("bench.sh", &format!("{BENCH} | grep -v bert"))]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["⏭️", "bert", "removed"]);
}

#[test]
fn a_mended_harness_judges_both_sides() {
    let world = with_harness("", "if then fi");
    let pr = world.open("head", &[("bench.sh", BENCH)]);
    world.expect_gate(pr, "success");
    assert_eq!(world.conclusions(pr), ["success"]);
    let comment = world.comment(pr, "performance");
    assert!(comment.contains("the edited one judged both sides"));

    world.push(pr, "slower", &[("perf.csv", &slower())]);
    world.expect_gate(pr, "failure");
}

#[test]
fn an_api_changes_together_with_its_benchmark_also_in_the_queue_and_in_try() {
    let world = with_harness("", BENCH);
    let change = [("bench.sh", ". ./lib.sh; new_call"), ("lib.sh", NEW_API)];
    let pr = world.open("head", &change);
    world.expect_gate(pr, "success");
    assert!(
        world
            .comment(pr, "performance")
            .contains("each side used its own")
    );
    assert_eq!((world.ran("head").len(), world.ran("base").len()), (1, 2));
    let why = "with the base's harness: exited with status 127";
    world.expect_row(pr, "performance", &["✅", "resnet", why]);

    // The next pull request in the queue is measured with the harness that is ahead of it.
    let next = world.open("next", &[]);
    let ahead = world.enqueue(pr, "main", &change);
    let behind = world.enqueue(next, &ahead, &[("ID", "behind")]);
    for commit in [ahead, behind] {
        assert_eq!(world.check_on(&commit)["conclusion"], "success");
    }

    world.push(pr, "slower", &[("perf.csv", &slower())]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["🔴", "resnet", "confirmed"]);

    let work = world.path("work");
    world
        .repo
        .text(&["clone", "-q", ".", work.to_str().unwrap()]);
    for (name, content) in change {
        world.write(&format!("work/{name}"), content);
    }
    let (status, report, _) = run(&world, "work", &["try"]);
    assert!(
        status == 0 && report.contains("each side used its own"),
        "{report}"
    );
}

#[test]
fn a_benchmark_that_goes_with_its_code_is_a_removal() {
    let bench = format!("{BENCH}; legacy_call");
    let lib = format!("{OLD_API}\nlegacy_call() {{ echo legacy,5,ms; }}");
    let world = serving(CONFIG, &[("bench.sh", &bench), ("lib.sh", &lib)]);
    let pr = world.open("head", &[("bench.sh", BENCH), ("lib.sh", OLD_API)]);
    world.expect_gate(pr, "failure");
    assert!(
        world
            .verdict(pr, "performance")
            .contains("1 removed, 2 unchanged")
    );

    world.say(pr, "writer", "/benchwarden accept it is obsolete");
    world.expect_gate(pr, "success");
}

#[test]
fn a_stage_without_rows_must_pass_with_the_edited_harness() {
    let config = CONFIG.replace("format = 'csv'", "");
    let world = serving(&config, &[("bench.sh", BENCH), ("lib.sh", OLD_API)]);
    let pr = world.open("head", &[("bench.sh", ". ./lib.sh; new_call")]);
    world.expect_gate(pr, "failure");

    world.push(pr, "both", &[("lib.sh", NEW_API)]);
    world.expect_gate(pr, "success");
    assert!(world.check_text(pr).contains("the edited one decided"));
}

#[test]
fn a_pull_request_that_the_new_harness_fails_on_is_told_to_rebase() {
    let world = with_harness("", BENCH);
    let old_tip = world.repo.resolve("main").unwrap();
    let open_on_old_tip = |id, files: &[(&str, &str)]| {
        let pr = world.open_with(id, files, |pull| pull.head = old_tip.clone());
        world.expect_gate(pr, "failure");
        (pr, world.comment(pr, "performance").contains("rebase"))
    };

    world.repo.commit_to("main", &[("README", "unrelated")]);
    assert!(!open_on_old_tip("slower", &[("perf.csv", &slower())]).1);

    let change = [("bench.sh", ". ./lib.sh; new_call"), ("lib.sh", NEW_API)];
    world.repo.commit_to("main", &change);
    let (pr, is_told) = open_on_old_tip("stale", &[]);
    assert!(is_told && world.check_text(pr).contains("rebase"));

    world.rebase(pr, "rebased", &[]);
    world.expect_gate(pr, "success");
}
