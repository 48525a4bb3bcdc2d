//! An acceptance holds for the rows and sizes that it was given for, and for nothing else.

use crate::serving;
use crate::world::{CONFIG, PERF, UNIT, World, perf};

fn rates(resnet: f64, bert: f64) -> String {
    perf(&[("resnet", resnet), ("bert", bert)])
}

/// Opens a pull request that slows `resnet` by a fifth, and accepts that.
fn accepted(world: &World) -> u64 {
    let pr = world.open("head", &[("perf.csv", &rates(800.0, 200.0))]);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden accept a check, ask @team");
    world.expect_gate(pr, "success");
    pr
}

#[test]
fn it_holds_over_a_push_and_a_rebase_until_a_row_is_clearly_worse_or_another_is_red() {
    let world = serving(PERF, &[]);
    let pr = accepted(&world);
    let verdict = world.verdict(pr, "performance");
    assert!(verdict.ends_with("The reason: `a check, ask @team`."));

    world.push(pr, "typo", &[("perf.csv", &rates(790.0, 200.0))]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "accepted by writer"]);

    // The base has become twice as fast, and the change still costs a fifth.
    world.push_branch("main", "faster", &[("perf.csv", &rates(2000.0, 200.0))]);
    world.rebase(pr, "rebased", &[("perf.csv", &rates(1600.0, 200.0))]);
    world.expect_gate(pr, "success");

    for (id, resnet, bert) in [("worse", 1300.0, 200.0), ("other", 1600.0, 150.0)] {
        world.push(pr, id, &[("perf.csv", &rates(resnet, bert))]);
        world.expect_gate(pr, "failure");
        assert!(world.check_text(pr).contains("newly red, or clearly worse"));
    }

    world.say(pr, "reviewer", "/benchwarden accept bert as well");
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "accepted by writer"]);
    world.expect_row(pr, "performance", &["bert", "accepted by reviewer"]);
}

#[test]
fn small_steps_cannot_creep_past_the_accepted_size() {
    let world = serving(PERF, &[]);
    let pr = accepted(&world);
    for (rate, gate) in [(770.0, "success"), (740.0, "failure")] {
        world.push(pr, "step", &[("perf.csv", &rates(rate, 200.0))]);
        world.expect_gate(pr, gate);
    }
}

#[test]
fn it_holds_in_the_merge_queue_for_its_own_pull_request_and_sizes() {
    let world = serving(PERF, &[]);
    let pr = accepted(&world);
    let other = world.open("other", &[]);
    world.settle();
    world.say(other, "writer", "/benchwarden accept whatever comes");
    world.settle();
    assert!(world.replies(other)[0].contains("nothing to accept"));

    let queue = |number, resnet| {
        let id = format!("{number}-{resnet}");
        let files = [("ID", &*id), ("perf.csv", &rates(resnet, 200.0))];
        world.check_on(&world.enqueue(number, "main", &files))
    };

    assert_eq!(queue(pr, 800.0)["conclusion"], "success");
    assert_eq!(queue(other, 800.0)["conclusion"], "failure");

    let worse = queue(pr, 500.0);
    let summary = worse["output"]["summary"].as_str().unwrap();
    assert_eq!(worse["conclusion"], "failure");
    assert!(summary.contains("add it to the queue again") && !summary.contains("/benchwarden"));
}

#[test]
fn a_stage_that_fails_as_a_whole_is_refused_with_the_way_out() {
    let world = serving(&[PERF, UNIT].concat(), &[]);
    let fails = ("hook.sh", "[ $BENCHWARDEN_STAGE = perf ] || exit 1");
    let pr = world.open("head", &[fails]);
    world.expect_gate(pr, "failure");
    assert!(!world.check_text(pr).contains("/benchwarden accept"));
    world.say(pr, "writer", "/benchwarden accept anyway");
    world.expect_gate(pr, "failure");

    world.push(pr, "slower", &[("perf.csv", &rates(800.0, 200.0))]);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden accept again");
    world.expect_gate(pr, "failure");

    let replies = world.replies(pr);
    assert!(replies[0].starts_with("Nothing was accepted.") && replies[0].contains("`unit`"));
    assert!(replies[1].starts_with("The red rows are accepted, but the check still fails."));
    assert!(world.status(pr, "perf").contains("Accepted by writer"));
    assert!(world.github.state().repos[0].reactions.is_empty());
}

#[test]
fn where_others_must_accept_the_author_has_no_way_round() {
    let world = serving(&format!("accept_by = 'others'\n{PERF}"), &[]);
    let files = [("perf.csv", &*rates(800.0, 200.0)), (CONFIG, PERF)];
    let pr = world.open("head", &files);
    world.expect_gate(pr, "failure");
    for command in ["accept it is fine", "mute resnet it flips", "adopt"] {
        world.say(pr, "writer", &format!("/benchwarden {command}"));
        world.expect_gate(pr, "failure");
    }

    // A mute that the author gives elsewhere does not hold for the author's own pull requests.
    let theirs = world.open_with("theirs", &files[..1], |pull| {
        pull.author = "reviewer".into()
    });
    world.say(theirs, "writer", "/benchwarden mute resnet it flips");
    world.expect_gate(theirs, "success");
    world.push(pr, "again", &[]);
    world.expect_gate(pr, "failure");

    // The adopted config would let the author accept, but it is the base's that says who may.
    world.say(pr, "reviewer", "/benchwarden adopt");
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden accept now it is fine");
    world.expect_gate(pr, "failure");
    let replies = world.replies(pr);
    assert_eq!(replies.len(), 4);
    assert!(replies.iter().all(|own| own.contains("not the author")));

    world.say(pr, "reviewer", "/benchwarden accept it is fine");
    world.expect_gate(pr, "success");
}

#[test]
fn an_accepted_removal_does_not_cover_a_crash() {
    let world = serving(PERF, &[]);
    let pr = world.open("head", &[("perf.csv", &perf(&[("bert", 200.0)]))]);
    world.expect_gate(pr, "failure");
    assert!(world.verdict(pr, "performance").contains("1 removed"));
    assert!(world.check_text(pr).contains("removed = \"allow\""));
    world.say(pr, "writer", "/benchwarden accept it is obsolete");
    world.expect_gate(pr, "success");

    world.push(pr, "crash", &[("hook.sh", "cat perf.csv; exit 139")]);
    world.expect_gate(pr, "failure");
}
