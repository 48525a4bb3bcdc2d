//! Tests of bounds, tolerances, guessed directions, renames, removals and mutes.

use super::*;
use crate::model::{Metric, RowId};
use Finding::*;

/// Makes a policy with one override for every row.
fn with(keys: &str) -> Policy {
    policy(&format!("[[verdict.override]]\nmatch = '*'\n{keys}"))
}

fn lines(policy: &Policy, base: &str, head: &str) -> Vec<Line> {
    judged(policy, &[base], &[head], false).0.lines
}

fn found(policy: &Policy, base: &str, head: &str) -> Vec<Finding> {
    let lines = lines(policy, base, head);
    lines.iter().map(|line| line.finding).collect()
}

#[test]
fn a_bound_takes_the_place_of_the_rule() {
    for (keys, base, head, expected) in [
        ("at_most = 1e-3", "err,5e-7,", "err,6.4e-7,", Passes),
        ("at_most = 1e-3", "err,0,", "err,0.001,", Passes),
        ("at_most = 1e-3", "err,5e-7,", "err,0.002,", Slower),
        ("at_most = 1e-3", "err,0.002,", "err,0.00205,", BrokenBefore),
        ("at_most = 1e-3", "err,0.002,", "err,0.0015,", BrokenBefore),
        ("at_most = 1e-3", "err,0.002,", "err,0.9,", Slower),
        ("at_most = 1e-3", "err,0.002,", "err,5e-7,", Fixed),
        ("at_most = '20 ms'", "a,20.1,ms", "a,19.9,ms", Passes),
        ("at_most = '20 ms'", "a,20.1,ms", "a,20.4,ms", BrokenBefore),
        ("at_most = '20 ms'", "a,20.1,ms", "a,21.5,ms", Slower),
        ("at_most = '16 GiB'", "a,9,GiB", "a,16384,MiB", Passes),
        ("at_most = '16 GiB'", "a,9,GiB", "a,17.2,GB", Slower),
        ("at_most = 20", "a,10,ms", "a,0.5,s", Slower),
        ("at_least = 76", "top1,76.1,%", "top1,75.9,%", Slower),
        ("at_least = -3", "gain,-1,dB", "gain,-4,dB", Slower),
        ("at_least = 1\nat_most = 2", "a,1.5,x", "a,0.5,x", Slower),
        (
            "at_most = 20\nthreshold = '5%'",
            "a,10,ms",
            "a,11,ms",
            Slower,
        ),
        (
            "at_most = 10\nthreshold = '5%'",
            "a,9.9,ms",
            "a,10.1,ms",
            Slower,
        ),
        (
            "at_most = 20\nthreshold = '5%'",
            "a,10,ms",
            "a,5,ms",
            Faster,
        ),
        ("at_most = 1e-3", "e,1e-7,,pass", "e,0.5,,pass", Fails),
        ("at_most = 1e-3", "e,1e-7,,pass", "e,1e-6,,fail", Fails),
        ("at_most = 1e-3", "e,1e-7,,pass", "e,nan,,pass", Fails),
        ("at_most = '16 GiB'", "a,10,ms", "a,10,ms", Inconclusive),
    ] {
        assert_eq!(found(&with(keys), base, head), [expected], "{keys}: {head}");
    }
}

#[test]
fn a_bound_holds_for_a_new_row_and_for_one_without_a_baseline() {
    let policy = with("at_most = '20 ms'");
    let found = |base, head| found(&policy, base, head);
    assert_eq!(found("a,1,ms", "a,1,ms b,30,ms"), [Slower, Passes]);
    assert_eq!(found("a,1,ms", "a,1,ms b,10,ms"), [New, Passes]);
    assert_eq!(found("!", "a,30,ms"), [Slower]);
}

#[test]
fn a_bound_finds_the_metric_of_its_unit_and_misses_it_when_it_is_left_out() {
    let policy = with("at_most = '16 GiB'");
    let base = "a,10,ms a,8,GiB";
    assert_eq!(
        found(&policy, base, "a,10,ms a,17,GiB"),
        [Slower, Unchanged]
    );
    assert_eq!(found(&policy, base, "a,20,ms a,15,GiB"), [Slower, Passes]);
    assert_eq!(
        lines(&policy, base, "a,10,ms")[0].cause,
        Some(Cause::Removed)
    );

    let metric = |name, unit| Metric::new(name, 1.0, unit, Better::Lower);
    let metrics = [
        metric("time", "ms"),
        metric("peak", "B"),
        metric("read", "B"),
    ];
    let is_bounded = |index| {
        policy
            .amounts(&RowId::named("a"), &metrics, index)
            .has_bound()
    };
    assert_eq!([0, 1, 2].map(is_bounded), [false, true, false]);
}

#[test]
fn a_tolerance_is_an_amount_and_with_a_rule_a_floor() {
    for (keys, base, head, expected) in [
        ("tolerance = 0.2", "top1,76.13,%", "top1,75.93,%", Passes),
        ("tolerance = 0.2", "top1,76.13,%", "top1,75.45,%", Slower),
        ("tolerance = 0.2", "top1,76.13,%", "top1,77,%", Faster),
        ("tolerance = 0", "errors,0,", "errors,1,", Slower),
        ("tolerance = 1", "a,5,zorps", "a,9,zorps", Inconclusive),
        ("tolerance = '50 us'", "a,0.01,ms", "a,0.05,ms", Passes),
        (
            "tolerance = 1\nthreshold = '5%'",
            "a,1,ms",
            "a,1.5,ms",
            Passes,
        ),
        (
            "tolerance = 1\nthreshold = '5%'",
            "a,100,ms",
            "a,103,ms",
            Unchanged,
        ),
        (
            "tolerance = 1\nthreshold = '5%'",
            "a,100,ms",
            "a,110,ms",
            Slower,
        ),
    ] {
        assert_eq!(found(&with(keys), base, head), [expected], "{keys}: {head}");
    }
}

#[test]
fn a_value_past_its_bound_is_confirmed_or_cleared_by_re_runs() {
    let policy = policy("reruns = 4\n[[verdict.override]]\nmatch = 'a'\nat_most = 20");
    for (head, expected) in [
        (&[19][..], Some(Passes)),
        (&[25], None),
        (&[25, 25], Some(Slower)),
        (&[25, 26], None),
        (&[25, 26, 24], Some(Slower)),
        (&[25, 18, 19], Some(Passes)),
        (&[25, 18, 26, 19, 24], Some(Inconclusive)),
    ] {
        let head: Vec<String> = head.iter().map(|value| format!("a,{value},ms")).collect();
        let head: Vec<&str> = head.iter().map(String::as_str).collect();
        let (comparison, wants_more) = judged(&policy, &vec!["a,10,ms"; head.len()], &head, true);
        let finding = (!wants_more).then_some(comparison.lines[0].finding);
        assert_eq!(finding, expected, "{head:?}");
    }
}

#[test]
fn a_guessed_direction_neither_accuses_nor_praises_nor_enters_the_mean() {
    let base = "up,10,zorps down,10,zorps none,0,zorps a,1,ms b,1,ms";
    let head = "up,20,zorps down,5,zorps none,3,zorps a,1,ms b,1,ms";
    let comparison = judged(&Policy::default(), &[base], &[head], false).0;
    let tally = Tally::of(&comparison, None);
    assert_eq!(tally.with(Inconclusive), 3);
    assert_eq!(
        tally.only_cause(Inconclusive),
        Some(Cause::UnknownDirection)
    );
    assert_eq!(comparison.overall.unwrap().rows, 2);

    let higher = with("better = 'higher'");
    assert_eq!(found(&higher, "a,10,zorps", "a,5,zorps"), [Slower]);
}

#[test]
fn a_check_that_fails_already_is_red_once_it_is_clearly_worse() {
    for (base, head, expected) in [
        ("max_error,0.002,,fail", "max_error,0.9,,fail", Fails),
        (
            "max_error,0.002,,fail",
            "max_error,0.0021,,fail",
            BrokenBefore,
        ),
        ("top1,75,%,fail", "top1,72,%,fail", Fails),
        ("top1,40,%,fail", "top1,70,%,fail", BrokenBefore),
        ("a,1,zorps,fail", "a,9,zorps,fail", BrokenBefore),
        ("max_error,1e-7,,pass", "max_error,9e-7,,pass", Passes),
    ] {
        let line = lines(&Policy::default(), base, head).remove(0);
        let figures = line.figures.unwrap();
        assert_eq!(line.finding, expected, "{head}");
        assert!(figures.old.is_some() && figures.new > Some(0.0), "{head}");
    }

    let [base, head] = ["max_error,0.002,,fail", "max_error,inf,,fail"];
    assert_eq!(found(&Policy::default(), base, head), [Fails]);
}

#[test]
fn a_renamed_row_is_one_row_and_stays_under_its_old_overrides() {
    let policy = policy("[[verdict.override]]\nmatch = 'old'\nat_most = 12");
    let line = lines(&policy, "old,10,ms b,1,ms", "new,13,ms b,1,ms").remove(0);
    assert_eq!(
        (line.id.name.as_str(), line.renamed_from, line.cause),
        ("new", Some(RowId::named("old")), Some(Cause::PastBound))
    );

    let within = lines(&policy, "old,10,ms", "new,11,ms").remove(0);
    assert_eq!(within.finding, Inconclusive);
    assert!(
        within
            .note
            .unwrap()
            .ends_with("does not match the new name")
    );

    // A row that measures something else has only taken the place of another.
    assert_eq!(found(&policy, "top1,76,%", "wer,30,%"), [Crashed, New]);
    assert_eq!(found(&policy, "relu,1,ms", "llama,900,ms"), [Crashed, New]);
    assert_eq!(found(&policy, "gemm,1,ms", "gemm2,900,ms"), [Slower]);

    // Neither a crash nor a row that failed before can pass for a rename.
    assert_eq!(found(&policy, "a,1,ms", "x,1,ms !"), [Crashed, New]);
    assert_eq!(found(&policy, "a,,,fail", "x,,,fail"), [Fails]);
}

#[test]
fn a_removal_can_be_allowed_but_a_row_that_a_failure_cost_cannot() {
    let policy = policy("removed = 'allow'");
    let base = ["a,1,ms b,1,ms"];
    let (comparison, wants_more) = judged(&policy, &base, &["b,1,ms"], true);
    assert!(comparison.passes() && !wants_more);
    assert_eq!(comparison.lines[0].note.as_deref(), Some("removed"));
    assert_eq!(found(&policy, base[0], "b,1,ms !"), [Crashed, Unchanged]);
}

#[test]
fn a_muted_row_buys_no_re_run_and_its_neighbour_still_does() {
    let policy = Policy {
        muted: vec!["a".to_owned().try_into().unwrap()],
        ..Policy::default()
    };
    let base = ["a,10,ms b,10,ms"];
    for head in ["a,20,ms b,10,ms", "a,5,ms b,10,ms", "a,,,fail b,10,ms"] {
        let (comparison, wants_more) = judged(&policy, &base, &[head], true);
        assert!(comparison.passes() && !wants_more, "{head}");
        assert_eq!(comparison.lines[0].cause, Some(Cause::Muted));
    }
    assert!(judged(&policy, &base, &["a,20,ms b,20,ms"], true).1);
}

#[test]
fn a_time_beside_a_pass_is_judged_if_the_config_asks_and_is_never_hidden() {
    let base = "gemm,10,ms,pass";
    let plain = Policy::default();
    assert_eq!(found(&plain, base, "gemm,12,ms,pass"), [Passes]);
    assert_eq!(found(&plain, base, "gemm,50,ms,pass"), [Inconclusive]);
    assert_eq!(
        found(&with("threshold = '5%'"), base, "gemm,12,ms,pass"),
        [Fails]
    );
}
