//! GitHub fails, replies are lost, and the server is killed.

use std::time::Duration;

use rustix::process::Signal;

use crate::world::{ACCURACY, HANG, PERF, UNIT};
use crate::{empty, serving};

#[test]
fn an_acknowledged_event_survives_a_crash_while_github_is_down() {
    let mut world = serving(UNIT, &[]);
    world.github.fail("", 503, usize::MAX);
    let pr = world.open("head", &[]);
    world.crash();
    world.launch(&[]);
    world.github.heal();
    world.github.fail("/pulls$", 503, usize::MAX);
    world.expect_gate(pr, "success");
}

#[test]
fn a_job_starts_again_after_the_server_was_killed_or_stopped_and_leaves_no_process() {
    let mut world = serving(
        UNIT,
        &[("hook.sh", &format!("[ -e $T/calm ] || {{ {HANG}; }}"))],
    );
    let pr = world.open("head", &[]);
    let children = world.hanging();
    world.crash();
    world.serve(&[]);

    world.wait_until_gone(&children);
    let children = world.hanging();
    assert!(world.server.take().unwrap().end(Signal::INT).success());

    world.wait_until_gone(&children);
    world.write("calm", "");
    world.serve(&[]);
    world.expect_gate(pr, "success");
}

#[test]
fn a_write_whose_reply_was_lost_is_not_made_twice() {
    let world = serving(&[PERF, ACCURACY].concat(), &[]);
    world.github.lose_reply("POST .*/comments", 2);
    world.github.lose_reply("POST .*/check-runs", 1);
    world.github.lose_reply("POST .*/statuses/", 1);

    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    assert_eq!(
        (
            world.github.calls("POST .*/comments").len(),
            world.github.calls("POST .*/check-runs").len()
        ),
        (2, 1)
    );

    assert_eq!(
        world
            .statuses(&world.pull(pr).head, "benchwarden/accuracy")
            .len(),
        2
    );
}

#[test]
fn a_stage_runs_if_the_statuses_cannot_be_read() {
    let world = serving(&format!("{UNIT}skip_if_passed = ['Jenkins']"), &[]);
    world.github.fail("GET .*/statuses", 500, usize::MAX);
    let pr = world.open("head", &[]);
    world.report(&world.pull(pr).head, "jenkins", "Jenkins", "success");
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("head"), ["unit"]);
}

#[test]
fn a_revoked_token_is_renewed() {
    let world = serving(UNIT, &[]);
    let pr = world.open("first", &[]);
    world.expect_gate(pr, "success");
    world.github.state().tokens.clear();
    world.push(pr, "second", &[]);
    world.expect_gate(pr, "success");
    assert_eq!(world.metric("failed_looks"), 0.0);
}

#[test]
fn retry_after_pauses_the_whole_installation() {
    let world = serving(UNIT, &[]);
    world.github.fail("GET .*/pulls/1", 403, 1);
    world.github.state().faults[0].retry_after = Some(2);

    let first = world.open("first", &[]);
    world.wait("the reconcile is put off", || {
        world.metric("failed_looks") >= 1.0
    });

    let second = world.open("second", &[]);
    world.expect_gate(first, "success");
    assert_eq!(world.gate(second), "success");

    let calls = world.github.calls("/repos/");
    let refused = calls.iter().position(|call| call.status == 403).unwrap();
    assert!(calls[refused + 1].at - calls[refused].at >= Duration::from_secs(2));
}

#[test]
fn the_sweep_makes_up_for_every_lost_webhook() {
    let mut world = empty();
    world.seed(PERF, &[]);
    world
        .env
        .insert("BENCHWARDEN_SWEEP_INTERVAL", "200ms".into());
    world.serve(&[]);
    world.delivering = false;

    let pr = world.open("head", &[]);
    world.wait("the check passes", || world.gate(pr) == "success");
    let commit = world.merge(pr);
    world.wait("it is cleaned up", || !world.held(pr));
    assert!(!world.backup.files().is_empty());

    world.wait("the push is seen", || {
        world.statuses(&commit, "benchwarden/push/perf").len() == 2
    });
}

#[test]
fn an_outage_while_the_base_is_fetched_is_waited_out() {
    let world = serving(PERF, &[]);
    let pr = world.open(
        "head",
        &[("hook.sh", "while [ ! -e $T/go ]; do sleep 0.02; done")],
    );
    world.wait("the head runs", || !world.ran("head").is_empty());
    world.github.fail("info/refs", 503, 3);
    world.write("go", "");

    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "✅"]);
    assert_eq!(world.ran("head").len(), 1);
}

#[test]
fn a_command_that_came_while_the_server_was_down_is_fetched_and_obeyed_once() {
    let mut world = serving(UNIT, &[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    world.crash();
    world.say(pr, "writer", "/benchwarden run");

    for _ in 0..2 {
        world.serve(&[]);
        world.expect_gate(pr, "success");
        assert_eq!(world.ran("head").len(), 2);
        world.server = None;
    }

    assert_eq!(world.github.calls("/app/hook/deliveries/").len(), 1);
}

#[test]
fn a_pull_request_that_keeps_failing_holds_up_no_other_and_its_check_says_why() {
    let world = serving(UNIT, &[]);
    world.github.fail("/pulls/1$", 500, usize::MAX);
    let stuck = world.open("stuck", &[]);
    let other = world.open("other", &[]);
    world.wait("the other passes", || world.gate(other) == "success");
    world.wait("the check says why", || {
        world
            .check_text(stuck)
            .contains("GET /repos/acme/kernels/pulls/1 with 500")
    });

    world.github.heal();
    world.label(stuck, &[]);
    world.expect_gate(stuck, "success");
    assert_eq!(world.github.calls("POST .*/check-runs").len(), 2);
}

#[test]
fn a_pause_outlasts_a_restart() {
    let mut world = serving(UNIT, &[]);
    world.github.fail("GET .*/pulls/1", 429, 1);
    world.github.state().faults[0].retry_after = Some(600);
    world.open("head", &[]);
    world.wait("the reconcile is put off", || {
        world.metric("failed_looks") >= 1.0
    });
    world.server = None;

    let calls = world.github.calls("/repos/|/installation/").len();
    world.launch(&[]);
    world.open("other", &[]);
    world.wait("the reconcile is put off", || {
        world.metric("failed_looks") >= 1.0
    });
    assert_eq!(world.github.calls("/repos/|/installation/").len(), calls);
}

fn sweeping(config: &str) -> crate::world::World {
    let mut world = empty();
    world.seed(config, &[]);
    world.env.extend([
        ("BENCHWARDEN_SWEEP_INTERVAL", "200ms".into()),
        ("BENCHWARDEN_QUEUE_TIMEOUT", "1s".into()),
    ]);
    world.serve(&[]);
    world
}

fn two_sweeps(world: &crate::world::World) {
    let sweeps = world.metric("sweeps_total");
    world.wait("two sweeps have passed", || {
        world.metric("sweeps_total") >= sweeps + 3.0
    });
}

#[test]
fn an_idle_sweep_spends_no_quota() {
    let world = sweeping(PERF);
    world.expect_gate(world.open("head", &[]), "success");
    two_sweeps(&world);
    world.github.state().calls.clear();
    two_sweeps(&world);

    let calls = world.github.calls("/repos/acme/kernels|/installation/");
    assert!(
        !calls.is_empty()
            && calls
                .iter()
                .all(|call| call.status == 304 && !call.line.contains("/pulls/"))
    );
}

#[test]
fn a_job_that_no_runner_comes_for_does_not_stay_pending() {
    let world = sweeping(&format!("{UNIT}testbeds = ['absent']"));
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "failure");
    assert_eq!(
        world.status(pr, "unit (absent)"),
        "error: Could not be run: no runner that could take it came within 1 s"
    );
}

#[test]
fn a_renamed_repository_keeps_its_data() {
    let mut world = sweeping(PERF);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    world.github.state().repos[0].name = "acme/renamed".into();
    world.delivering = false;
    world.merge(pr);

    world.wait("it is backed up", || {
        world
            .backup
            .read("main", "acme/renamed/pulls/1/perf.json")
            .is_some()
    });
}

#[test]
fn removing_the_installation_stops_the_work_and_keeps_the_data_until_it_is_back() {
    let world = sweeping(UNIT);
    let pr = world.open(
        "head",
        &[("hook.sh", &format!("if mkdir $T/once; then {HANG}; fi"))],
    );
    let children = world.hanging();
    world.github.state().uninstalled = true;
    world.github.state().tokens.clear();

    world.wait_until_gone(&children);
    assert!(world.held(pr));

    world.github.state().uninstalled = false;
    world.wait("it passes", || world.gate(pr) == "success");
}

#[test]
fn a_recovered_accept_covers_the_commit_that_it_was_given_for() {
    let mut world = serving(PERF, &[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    world.server = None;
    world.push(
        pr,
        "slower",
        &[(
            "perf.csv",
            &crate::world::perf(&[("resnet", 500.0), ("bert", 200.0)]),
        )],
    );

    world.say(pr, "writer", "/benchwarden accept on purpose");
    world.serve(&[]);
    world.expect_gate(pr, "success");
    assert!(world.status(pr, "perf").contains("Accepted by writer"));

    // It was given before any size was known, so it does not last.
    assert!(world.replies(pr)[0].starts_with("No row is red yet"));
    world.push(pr, "typo", &[]);
    world.expect_gate(pr, "failure");
}

#[test]
fn a_token_that_github_refuses_is_a_fault_and_no_endless_wait() {
    let world = serving(UNIT, &[]);
    world.github.fail("access_tokens", 422, 1);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    assert!(
        world
            .read("log")
            .contains("handing the job back: the commit could not be checked out: GitHub refused")
    );
}

#[test]
fn a_check_whose_answer_was_lost_is_ended_when_its_commit_is_pushed_over() {
    let mut world = serving(&format!("{UNIT}testbeds = ['absent']"), &[]);
    world.github.lose_reply("POST .*/check-runs", 1);
    let pr = world.open("old", &[]);
    let old = world.pull(pr).head;
    world.wait("the check is there", || !world.check_on(&old).is_null());
    world.crash();
    world.push(pr, "new", &[]);
    world.serve(&[]);

    world.wait("the old check is ended", || {
        world.check_on(&old)["conclusion"] == "cancelled"
    });
}
