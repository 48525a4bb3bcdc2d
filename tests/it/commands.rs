//! People give commands in comments, and with the Re-run button.

use serde_json::json;

use crate::github::APP_ID;
use crate::serving;
use crate::world::{HANG, PERF, UNIT, perf};

#[test]
fn run_ignores_an_earlier_pass_and_is_obeyed_once() {
    let world = serving(&format!("{PERF}{UNIT}on = []"), &[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");

    let command = world.say(pr, "writer", "/benchwarden run");
    world.settle();
    world.deliver(&command);
    world.settle();
    world.say(pr, "writer", "Let us see.\n/benchwarden run unit");
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("head"), ["perf", "perf", "unit"]);
    assert_eq!(world.github.state().repos[0].reactions.len(), 2);
}

#[test]
fn the_re_run_button_runs_again() {
    let world = serving(UNIT, &[("hook.sh", "test -e $T/mended || exit 1")]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "failure");
    world.write("mended", "");
    world.event(
        "check_suite",
        json!({
            "action": "rerequested",
            "check_suite": {"head_sha": world.pull(pr).head, "app": {"id": APP_ID}},
        }),
    );
    world.expect_gate(pr, "success");
}

#[test]
fn cancel_stops_the_work_and_leaves_the_gate_shut() {
    let world = serving(PERF, &[]);
    let pr = world.open("head", &[("hook.sh", HANG)]);
    let children = world.hanging();
    world.say(pr, "writer", "/benchwarden cancel");
    world.expect_gate(pr, "cancelled");
    world.wait_until_gone(&children);
    world.label(pr, &["docs"]);
    world.expect_gate(pr, "cancelled");
}

#[test]
fn an_accept_that_a_push_overtook_does_not_cover_the_new_commit() {
    let mut world = serving(PERF, &[]);
    let pr = world.open(
        "head",
        &[("perf.csv", &perf(&[("resnet", 800.0), ("bert", 200.0)]))],
    );
    world.expect_gate(pr, "failure");
    world.github.fail("", 503, usize::MAX);
    world.say(pr, "writer", "/benchwarden accept for this one");

    world.push(
        pr,
        "worse",
        &[("perf.csv", &perf(&[("resnet", 100.0), ("bert", 200.0)]))],
    );
    world.crash();
    world.github.heal();
    world.serve(&[]);

    world.expect_gate(pr, "failure");
    assert!(world.replies(pr)[0].contains("arrived after this command"));
}

#[test]
fn a_command_that_is_refused_gets_its_reason() {
    let world = serving(UNIT, &[]);
    let pr = world.open_with("head", &[], |pull| pull.fork = true);
    for (login, command) in [
        ("stranger", "run"),
        ("writer", "run"),
        ("writer", "approve abc"),
        ("writer", "approve 1234567"),
        ("writer", "accept"),
        ("writer", "accept it is fine"),
        ("writer", "mute resnet"),
        ("writer", "mute res[net it flips"),
        ("writer", "unmute resnet"),
        ("writer", "adopt"),
        ("writer", "dance"),
        ("writer", "help"),
    ] {
        world.say(pr, login, &format!("/benchwarden {command}"));
        world.settle();
    }

    insta::assert_snapshot!("replies", crate::steady(&world.replies(pr).join("\n")));
    assert_eq!(world.gate(pr), "queued");
}

#[test]
fn an_approved_fork_never_runs_as_a_process_of_the_built_in_runner() {
    let world = serving(UNIT, &[]);
    let pr = world.open_with("fork", &[], |pull| pull.fork = true);
    world.say(
        pr,
        "writer",
        &format!("/benchwarden approve {}", &world.pull(pr).head[..7]),
    );

    let bystander = world.open("bystander", &[]);
    world.wait("a later pull request is done", || {
        world.gate(bystander) == "success"
    });
    assert!(
        world.status(pr, "unit").contains("takes code from forks") && world.ran("fork").is_empty()
    );
}
