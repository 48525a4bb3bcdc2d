//! People hear of a comment when it turns red, and otherwise as the config says.

use crate::serving;
use crate::world::{PERF, World, perf};

fn push_rate(world: &World, pr: u64, id: &str, rate: f64) {
    let rates = perf(&[("resnet", rate), ("bert", 200.0)]);
    world.push(pr, id, &[("perf.csv", &rates)]);
    world.settle();
}

fn comment_id(world: &World, pr: u64) -> u64 {
    let comments = world.comments(pr, "performance");
    assert_eq!(comments.len(), 1, "{comments:#?}");
    comments[0]["id"].as_u64().unwrap()
}

#[test]
fn a_comment_is_posted_anew_each_time_that_it_turns_red_and_never_else() {
    let world = serving(PERF, &[]);
    let pr = world.open("head", &[]);
    world.settle();

    for (id, rate, is_anew) in [
        ("faster", 1200.0, false),
        ("red", 500.0, true),
        ("still", 400.0, false),
        ("mended", 1000.0, false),
        ("again", 500.0, true),
    ] {
        let before = comment_id(&world, pr);
        push_rate(&world, pr, id, rate);
        assert_eq!(comment_id(&world, pr) != before, is_anew, "{id}");
        let has_advice = world.comment(pr, "performance").contains("What to do next");
        assert_eq!(has_advice, rate < 1000.0, "{id}");
    }
}

#[test]
fn a_lost_answer_or_a_failed_deletion_leaves_one_comment() {
    for is_post_lost in [true, false] {
        let world = serving(PERF, &[]);
        let pr = world.open("head", &[]);
        world.settle();
        let green = comment_id(&world, pr);

        if is_post_lost {
            world.github.lose_reply("POST .*/issues/1/comments", 1);
        } else {
            world.github.fail("DELETE .*/comments", 502, 1);
        }
        push_rate(&world, pr, "red", 500.0);
        assert_ne!(comment_id(&world, pr), green);
        assert_eq!(world.github.calls("POST .*/issues/1/comments").len(), 2);
    }
}

#[test]
fn a_locked_conversations_comment_still_turns_red() {
    let world = serving(PERF, &[]);
    let pr = world.open("head", &[]);
    world.settle();
    world.change(pr, "locked", |pull| pull.locked = true);
    push_rate(&world, pr, "red", 500.0);
    assert!(world.verdict(pr, "performance").starts_with("🔴"));
}

#[test]
fn the_config_can_keep_comments_to_changes_or_to_none() {
    for (setting, expected) in [("changes", [0, 1, 1]), ("never", [0, 0, 0])] {
        let world = serving(&format!("comment = '{setting}'\n{PERF}"), &[]);
        let pr = world.open("head", &[]);
        let counts = [("same", 1000.0), ("faster", 1200.0), ("red", 500.0)].map(|(id, rate)| {
            push_rate(&world, pr, id, rate);
            world.comments(pr, "performance").len()
        });

        assert_eq!(counts, expected, "{setting}");
        let check = world.check_on(&world.pull(pr).head);
        assert!(check["output"]["text"].as_str().unwrap().contains("resnet"));
    }
}
