//! `run` with a glob measures only the cases or rows that match.

use crate::serving;
use crate::world::{PERF, World, perf};

const MATRIX: &str = "matrix = { model = ['small', 'large'] }\n";
const LOG_CASE: &str = "echo \"$(cat ID) $model\" >> $T/cases";
/// This makes a case slow while a file with its name exists.
const SLOW_WHILE: &str = "if [ -e $T/slow-$model ]; then sed s/1000/500/ $1; exit; fi";

fn runs_of(world: &World, line: &str) -> usize {
    world
        .read("cases")
        .lines()
        .filter(|own| *own == line)
        .count()
}

#[test]
fn the_rest_keep_their_results_whether_red_or_green() {
    let world = serving(&[PERF, MATRIX].concat(), &[]);
    world.write("slow-small", "");
    world.write("slow-large", "");
    let pr = world.open("head", &[("hook.sh", &format!("{LOG_CASE}; {SLOW_WHILE}"))]);
    world.expect_gate(pr, "failure");
    let large_runs = runs_of(&world, "head large");

    for name in ["slow-small", "slow-large"] {
        std::fs::remove_file(world.path(name)).unwrap();
    }
    world.say(pr, "writer", "/benchwarden run perf small");
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["✅", "resnet", "model=small"]);
    world.expect_row(pr, "performance", &["🔴", "resnet", "model=large"]);
    assert_eq!(runs_of(&world, "head large"), large_runs);

    world.say(pr, "writer", "/benchwarden run perf *model=large*");
    world.expect_gate(pr, "success");
    assert!(world.verdict(pr, "performance").contains("4 unchanged"));
}

#[test]
fn rows_run_under_a_filter_on_both_sides_and_stay_out_of_the_cache() {
    let hook = "if [ -n \"$BENCHWARDEN_ROWS\" ]; then\n\
                echo \"$(cat ID) $(cat $BENCHWARDEN_ROWS)\" >> $T/cases\n\
                head -n 1 $1; grep -F -f $BENCHWARDEN_ROWS $1; exit\nfi";
    let world = serving(PERF, &[("hook.sh", hook)]);
    let rates = perf(&[("resnet", 800.0), ("bert", 200.0)]);
    let pr = world.open("head", &[("perf.csv", &rates)]);
    world.expect_gate(pr, "failure");

    world.write("cases", "");
    world.say(pr, "writer", "/benchwarden run perf b*");
    world.expect_gate(pr, "failure");
    assert_eq!(world.read("cases"), "head bert\nbase bert\n");
    assert!(
        world
            .verdict(pr, "performance")
            .contains("1 slower, 1 unchanged")
    );

    let other = world.open("other", &[]);
    world.expect_gate(other, "success");
    assert!(world.verdict(other, "performance").contains("2 unchanged"));

    world.say(pr, "writer", "/benchwarden run perf yolo");
    world.settle();
    assert!(world.replies(pr)[0].starts_with("`yolo` matches no case of `perf`"));
}

#[test]
fn a_part_alone_never_passes_the_check_not_even_once_it_is_accepted() {
    let world = serving(&[PERF, MATRIX].concat(), &[]);
    let hook = format!("{LOG_CASE}; {SLOW_WHILE}");
    let pr = world.open_with("head", &[("hook.sh", &hook)], |pull| pull.draft = true);
    world.say(pr, "writer", "/benchwarden run perf small");
    world.expect_gate(pr, "queued");
    assert!(
        world
            .comment(pr, "performance")
            .contains("Only `small` has run")
    );

    world.write("slow-small", "");
    world.say(pr, "writer", "/benchwarden run perf small");
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden accept it is intended");
    world.expect_gate(pr, "queued");
    assert_eq!(runs_of(&world, "head large"), 0);
    assert!(!world.status(pr, "perf").starts_with("success"));

    world.change(pr, "ready_for_review", |pull| pull.draft = false);
    world.expect_gate(pr, "success");
    assert_eq!(runs_of(&world, "head large"), 1);
}
