//! A pull request's own config is obeyed only once somebody has adopted it.

use crate::serving;
use crate::world::{CONFIG, PERF, UNIT, perf};

#[test]
fn an_adoption_lasts_until_the_config_changes_again_and_holds_in_the_queue() {
    let world = serving(PERF, &[]);
    let loose = format!("{PERF}[verdict]\nthreshold = '30%'\n");
    let slower = perf(&[("resnet", 800.0), ("bert", 200.0)]);
    let files = [(CONFIG, &*loose), ("perf.csv", &slower)];
    let pr = world.open("head", &files);
    world.expect_gate(pr, "failure");
    for text in [world.comment(pr, "performance"), world.check_text(pr)] {
        assert!(text.contains("was not obeyed") && text.contains("`/benchwarden adopt`"));
    }
    let queue = |id| {
        let head = world.enqueue(pr, "main", &[&files[..], &[("ID", id)]].concat());
        world.check_on(&head)["conclusion"].clone()
    };
    assert_eq!(queue("early"), "failure");

    world.say(pr, "stranger", "/benchwarden adopt");
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden adopt");
    world.expect_gate(pr, "success");
    world.push(pr, "typo", &[]);
    world.expect_gate(pr, "success");
    assert!(world.check_text(pr).contains("`writer` has adopted"));
    assert_eq!(queue("late"), "success");

    world.push(pr, "looser", &[(CONFIG, &loose.replace("30%", "90%"))]);
    world.expect_gate(pr, "failure");
}

#[test]
fn a_config_that_cannot_be_used_is_not_adopted_but_one_that_mends_the_bases_is() {
    let world = serving("[[stage]]\nname = 'unit'", &[]);
    let missing = format!("{PERF}[verdict]\nbaseline = 'means.json'\n");
    let pr = world.open("head", &[(CONFIG, &missing)]);
    world.say(pr, "writer", "/benchwarden adopt");
    world.expect_gate(pr, "failure");
    assert!(world.replies(pr)[0].contains("there is no such file"));

    world.push(pr, "mended", &[(CONFIG, UNIT)]);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden adopt");
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("mended"), ["unit"]);
}

#[test]
fn adopting_neither_approves_a_fork_nor_gives_it_an_image() {
    let world = serving(UNIT, &[]);
    let fork = |id, config: &str| {
        let pr = world.open_with(id, &[(CONFIG, config)], |pull| pull.fork = true);
        world.say(pr, "writer", "/benchwarden adopt");
        world.expect_gate(pr, "queued");
        world.replies(pr).remove(0)
    };

    assert!(fork("stage", &[UNIT, PERF].concat()).contains("still needs approval"));
    for (id, config) in [
        ("same", format!("{UNIT}image = 'theirs:1'")),
        ("new", format!("{UNIT}{PERF}dockerfile = 'Dockerfile'")),
    ] {
        assert!(fork(id, &config).contains("no say in an image"));
    }
    assert_eq!(world.read("trace"), "");
}
