//! A muted row is shown, but neither fails a check nor runs again.

use serde_json::json;

use crate::serving;
use crate::world::{PERF, UNIT, World, perf};

fn slower(world: &World, id: &str, resnet: f64, bert: f64) -> u64 {
    let rates = perf(&[("resnet", resnet), ("bert", bert)]);
    world.open(id, &[("perf.csv", &rates)])
}

#[test]
fn a_mute_holds_for_every_pull_request_and_so_does_its_end() {
    let world = serving(PERF, &[]);
    let [first, second] = ["first", "second"].map(|id| slower(&world, id, 800.0, 200.0));
    world.expect_gate(second, "failure");
    world.say(first, "stranger", "/benchwarden mute resn* it flips");
    world.expect_gate(first, "failure");

    world.say(first, "writer", "/benchwarden mute resn* it flips");
    let later = slower(&world, "later", 800.0, 200.0);
    let also_bert = slower(&world, "also", 800.0, 100.0);
    world.expect_gate(also_bert, "failure");
    for pr in [first, second, later] {
        world.expect_gate(pr, "success");
        world.expect_row(pr, "performance", &["⚠️", "resnet", "-20.00%", "muted"]);
        let comment = world.comment(pr, "performance");
        assert!(comment.contains("`writer` has muted `resn*` until"));
    }
    assert_eq!(world.ran("later"), ["perf"]);

    world.say(also_bert, "writer", "/benchwarden unmute resn*");
    for pr in [first, second, later] {
        world.expect_gate(pr, "failure");
        world.expect_row(pr, "performance", &["🔴", "resnet", "confirmed"]);
    }
}

#[test]
fn a_pass_by_a_mute_does_not_outlast_it_through_a_reopen() {
    let world = serving(PERF, &[]);
    let pr = slower(&world, "head", 800.0, 200.0);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden mute resnet it flips");
    world.expect_gate(pr, "success");
    world.close(pr);
    world.settle();

    let key = &world.stored("it flips")[0];
    let mut mutes = world.record(key);
    mutes[0]["until"] = json!(jiff::Timestamp::now());
    world.put_record(key, &mutes.to_string());
    world.reopen(pr);
    world.expect_gate(pr, "failure");
}

#[test]
fn a_mute_covers_no_stage_that_fails_as_a_whole_and_says_if_it_matches_nothing() {
    let world = serving(&[PERF, UNIT].concat(), &[]);
    let pr = world.open("head", &[("hook.sh", "exit 1")]);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden mute * all of it flips");
    world.say(pr, "writer", "/benchwarden mute yolo it flips");
    world.settle();
    world.push(pr, "again", &[]);
    world.expect_gate(pr, "failure");

    assert!(world.status(pr, "perf").starts_with("failure"));
    assert!(world.status(pr, "unit").starts_with("failure"));
    assert!(world.replies(pr)[0].starts_with("`yolo` is muted, but it matches no row"));
}

#[test]
fn a_sweep_finds_that_a_mute_has_run_out() {
    let mut world = serving(PERF, &[]);
    let pr = slower(&world, "head", 800.0, 200.0);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden mute resnet it flips");
    world.expect_gate(pr, "success");

    // Somebody is still working on the pull request two weeks later.
    world.server = None;
    let days = |count: i64| jiff::SignedDuration::from_hours(24 * count);
    world.github.state().clock_offset = days(13);
    world.serve(&[]);
    let later = jiff::Timestamp::now() + days(13);
    world.change(pr, "edited", |pull| pull.updated_at = later);
    world.expect_gate(pr, "success");

    world.server = None;
    world.github.state().clock_offset = days(15);
    world.serve(&[]);
    world.expect_gate(pr, "failure");
}
