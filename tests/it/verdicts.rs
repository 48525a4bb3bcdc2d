//! These tests follow rules, history and re-runs from end to end.

use crate::serving;
use crate::world::{ACCURACY, PERF, World, accuracy, perf};

fn rates(resnet: f64) -> String {
    perf(&[("resnet", resnet), ("bert", 200.0)])
}

fn history(world: &World, values: &[f64]) {
    for (n, rate) in values.iter().enumerate() {
        world.push_branch("main", &format!("past{n}"), &[("perf.csv", &rates(*rate))]);
        world.settle();
    }
}

#[test]
fn best_compares_with_the_best_of_the_last_runs() {
    let world = serving(
        &format!("{PERF}[verdict]\nrule = 'best'\nthreshold = '3%'\nhistory = 3"),
        &[],
    );
    history(&world, &[2000.0, 1000.0, 990.0, 980.0]);

    let pr = world.open("head", &[("perf.csv", &rates(960.0))]);
    world.expect_gate(pr, "failure");
    world.expect_row(
        pr,
        "performance",
        &["resnet", "-4.00%", "against the best of 3 runs"],
    );
}

#[test]
fn z_score_learns_from_history() {
    let world = serving(&format!("{PERF}[verdict]\nrule = 'z-score'"), &[]);
    history(&world, &[1020.0, 980.0, 1020.0, 980.0, 1000.0]);
    let within = world.open("within", &[("perf.csv", &rates(950.0))]);
    let beyond = world.open("beyond", &[("perf.csv", &rates(930.0))]);
    world.expect_gate(within, "success");
    world.expect_row(beyond, "performance", &["resnet", "🔴", "z = -3.5"]);
}

#[test]
fn z_score_reads_the_base_branchs_baseline_file() {
    let file =
        |mean: f64| format!(r#"{{"commit": "x", "mnist": {{"mean": "{mean}", "sigma": "0.5"}}}}"#);
    let config = format!("{PERF}[verdict]\nbaseline = 'numbers.json'");
    let world = serving(
        &config,
        &[
            ("numbers.json", &file(10.0)),
            ("perf.csv", "name,value,unit\nmnist,10200,ms\n"),
        ],
    );

    let pr = world.open(
        "head",
        &[
            ("numbers.json", &file(99.0)),
            ("perf.csv", "name,value,unit\nmnist,11500,ms\n"),
        ],
    );
    world.expect_gate(pr, "failure");

    world.expect_row(pr, "performance", &["mnist", "+15.00%", "z = 3.0"]);
    world.repo.commit_to("main", &[("numbers.json", "DELETE")]);
    let pr = world.open("missing", &[]);
    world.expect_gate(pr, "failure");
    assert!(
        world
            .check_text(pr)
            .contains("benchwarden.toml:6: verdict.baseline: numbers.json cannot be used")
    );
}

#[test]
fn only_a_suspicious_case_runs_again_on_both_sides_in_alternating_order() {
    let config = "[[stage]]\nname = 'perf'\nrun = 'sh job.sh $model.csv'\nformat = 'csv'\n\
        matrix = { model = ['a', 'b'] }\n";
    let world = serving(
        config,
        &[
            ("a.csv", &rates(1000.0)),
            ("b.csv", &rates(1000.0)),
            ("hook.sh", "printf '%s ' $(cat ID)-$model >> $T/cases"),
        ],
    );

    let pr = world.open("head", &[("b.csv", &rates(900.0))]);
    world.expect_gate(pr, "failure");
    assert!(
        world
            .read("cases")
            .starts_with("head-a head-b base-a base-b base-b head-b head-b base-b "),
        "{}",
        world.read("cases")
    );

    assert_eq!(world.read("cases").matches("-a").count(), 2);
}

#[test]
fn an_outlier_is_cleared_and_an_outlying_baseline_is_replaced() {
    let once = "if [ $(cat ID) = base ] && mkdir $T/once; then set -- outlier.csv; fi";
    let world = serving(PERF, &[("hook.sh", once), ("outlier.csv", &rates(1500.0))]);
    let first = world.open("first", &[]);
    world.expect_gate(first, "success");
    world.expect_row(
        first,
        "performance",
        &["resnet", "0.00%", "✅", "cleared by re-runs"],
    );

    let spent = world.ran("base").len();
    let second = world.open("second", &[]);
    world.expect_gate(second, "success");
    assert_eq!(
        (world.ran("base").len(), world.ran("second").len()),
        (spent, 1)
    );
}

#[test]
fn a_crash_that_does_not_repeat_is_a_warning() {
    let world = serving(PERF, &[]);
    let pr = world.open("head", &[("hook.sh", "if mkdir $T/once; then exit 1; fi")]);
    world.expect_gate(pr, "success");
    world.expect_row(
        pr,
        "performance",
        &["resnet", "⚠️", "in 1 of 2 runs, exited with status 1"],
    );
}

#[test]
fn a_gain_that_costs_accuracy_is_not_celebrated() {
    let world = serving(&[PERF, ACCURACY].concat(), &[]);
    let pr = world.open(
        "head",
        &[
            ("perf.csv", &rates(2000.0)),
            (
                "accuracy.log",
                &accuracy(&[("resnet", false), ("bert", true)]),
            ),
        ],
    );

    world.expect_gate(pr, "failure");
    world.expect_row(
        pr,
        "performance",
        &["resnet", "⚠️", "faster, but its accuracy now fails"],
    );
    assert!(!world.comment(pr, "performance").contains('🔆'));
}

#[test]
fn without_a_gate_a_regression_is_reported_and_passes() {
    let world = serving(&format!("{PERF}[verdict]\ngate = false"), &[]);
    let pr = world.open("head", &[("perf.csv", &rates(500.0))]);
    world.expect_gate(pr, "success");
    assert_eq!(
        world.verdict(pr, "performance"),
        "🔴 **Performance regressed:** 1 slower, 1 unchanged. This does not fail the check."
    );
}

#[test]
fn an_outlier_in_the_history_is_no_best_once_re_runs_have_refuted_it() {
    let world = serving(
        &format!("{PERF}[verdict]\nrule = 'best'"),
        &[("outlier.csv", &rates(1300.0))],
    );
    history(&world, &[1000.0]);
    world.push_branch(
        "main",
        "lucky",
        &[("hook.sh", "if mkdir $T/once; then set -- outlier.csv; fi")],
    );

    world.settle();
    let first = world.open("first", &[("perf.csv", &rates(985.0))]);
    world.expect_gate(first, "success");
    world.push_branch("main", "later", &[]);
    world.settle();

    let second = world.open("second", &[("perf.csv", &rates(985.0))]);
    world.expect_gate(second, "success");
    world.expect_row(second, "performance", &["resnet", "✅"]);
}

#[test]
fn a_fluke_on_the_base_excuses_nothing() {
    let world = serving(
        ACCURACY,
        &[
            ("bad.log", &accuracy(&[("bert", false)])),
            (
                "hook.sh",
                "if [ $(cat ID) = head ] || mkdir $T/once; then set -- bad.log; fi",
            ),
        ],
    );

    let pr = world.open("head", &[]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "accuracy", &["bert", "🔴"]);
}

#[test]
fn a_second_file_with_the_same_row_does_not_make_the_first_ones_vanish() {
    let world = serving(
        "[[stage]]\nname = 'perf'\nrun = 'cp out/* $BENCHWARDEN_OUT'\n\
         results = [{ path = '*.csv' }]",
        &[("out/fp32.csv", &rates(1.0))],
    );
    let pr = world.open("head", &[("out/fp16.csv", &rates(2.0))]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "file=fp32.csv", "✅"]);
}

#[test]
fn a_known_failure_does_not_turn_the_tracked_branch_red() {
    let world = serving(ACCURACY, &[]);
    let commit = world.push_branch(
        "main",
        "known",
        &[(
            "accuracy.log",
            &accuracy(&[("resnet", true), ("bert", false)]),
        )],
    );

    world.settle();
    assert!(
        world.statuses(&commit, "benchwarden/push/accuracy")[1]
            .starts_with("success: Measured 2 rows, 1 of them failing")
    );
}

#[test]
fn history_teaches_the_noise_and_backtest_replays_it() {
    let world = serving(PERF, &[]);
    history(
        &world,
        &[
            1000.0, 1020.0, 990.0, 1010.0, 980.0, 1000.0, 1020.0, 990.0, 1010.0, 980.0, 1000.0,
        ],
    );

    let pr = world.open("within", &[("perf.csv", &rates(985.0))]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "✅", "-1.50%", "±2.2%"]);
    assert_eq!(world.ran("within").len(), 1);

    let report = crate::run(&world, "", &["backtest", "--repo", "acme/kernels"]).1;
    assert!(report.contains("| resnet | 11 | ±2.2% |"), "{report}");
}

#[test]
fn a_budget_that_ends_after_one_pair_confirms_nothing() {
    for budget in ["reruns = 1", "rerun_time = '1ns'"] {
        let world = serving(&format!("{PERF}[verdict]\n{budget}"), &[]);
        let pr = world.open("head", &[("perf.csv", &rates(500.0))]);
        world.expect_gate(pr, "success");
        world.expect_row(pr, "performance", &["resnet", "⚠️", "budget"]);
        assert_eq!(world.ran("head").len(), 2);
    }
}
