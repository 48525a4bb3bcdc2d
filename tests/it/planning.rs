//! These tests cover which stages run and which do not.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::world::{ACCURACY, CONFIG, HANG, PERF, UNIT, accuracy, perf};
use crate::{empty, serving};

const SKIP: &str = "skip bot checks";

#[test]
fn the_skip_label_stops_work_and_taking_it_off_starts_it() {
    let world = serving(
        PERF,
        &[("hook.sh", &format!("[ -e $T/calm ] || {{ {HANG}; }}"))],
    );
    let pr = world.open("head", &[]);
    let children = world.hanging();
    world.label(pr, &["Skip Bot Checks"]);
    world.wait_until_gone(&children);

    world.expect_gate(pr, "skipped");
    assert_eq!(
        world.status(pr, "perf"),
        "error: Stopped by the label 'skip bot checks'"
    );

    world.write("calm", "");
    world.label(pr, &[]);
    world.expect_gate(pr, "success");

    let ran = world.read("trace");
    world.label(pr, &["docs"]);
    world.expect_gate(pr, "success");
    assert_eq!(world.read("trace"), ran);
}

#[test]
fn a_failure_that_was_measured_stands_under_the_skip_label_even_after_reopening() {
    let world = serving(PERF, &[]);
    let pr = world.open(
        "head",
        &[("perf.csv", &perf(&[("resnet", 500.0), ("bert", 200.0)]))],
    );
    world.expect_gate(pr, "failure");
    world.label(pr, &[SKIP]);
    world.expect_gate(pr, "failure");

    world.close(pr);
    world.settle();
    world.reopen(pr);
    world.expect_gate(pr, "failure");
    world.push(pr, "next", &[]);
    world.expect_gate(pr, "skipped");
}

#[test]
fn a_stage_that_passed_elsewhere_is_skipped_whichever_page_says_so() {
    let stage = |name: &str, other: &str| {
        format!("[[stage]]\nname = '{name}'\nrun = 'sh job.sh ID'\nskip_if_passed = [{other}]\n")
    };
    let config = [
        stage("a", "'CI a'"),
        stage("b", "'CI b'"),
        stage("c", "{ context = 'CI c', by = 'jenkins' }"),
        stage("d", "'build'"),
    ];

    let mut world = serving(&config.concat(), &[]);
    world.delivering = false;
    let pr = world.open("head", &[]);
    let head = world.pull(pr).head;

    for (login, context, state) in [
        ("jenkins", "ci A", "success"),
        ("jenkins", "CI b", "success"),
        ("jenkins", "CI b", "failure"),
        ("writer", "CI c", "success"),
    ] {
        world.report(&head, login, context, state);
    }

    (0..130).for_each(|n| world.report(&head, "other", &format!("other {n}"), "success"));
    world.github.state().repos[0].checks.push(json!({
        "id": 1,
        "name": "build",
        "head_sha": head,
        "status": "completed",
        "conclusion": "success",
    }));
    world.delivering = true;
    world.label(pr, &[]);
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("head"), ["b", "c"]);
    assert_eq!(world.status(pr, "a"), "success: Skipped: 'CI a' has passed");
}

#[test]
fn a_pass_elsewhere_takes_a_waiting_job_off_the_queue() {
    let world = serving(
        &format!("{UNIT}testbeds = ['gfx942']\nskip_if_passed = ['Jenkins']"),
        &[],
    );
    let pr = world.open("head", &[]);
    world.digest();
    assert_eq!(
        world.status(pr, "unit (gfx942)"),
        "pending: Waiting for a runner with the label gfx942: none is connected"
    );

    world.report(&world.pull(pr).head, "jenkins", "Jenkins", "success");
    world.expect_gate(pr, "success");
}

#[test]
fn reopening_runs_only_what_had_not_passed_and_blanks_no_comment() {
    let second = "[[stage]]\nname = 'more'\nrun = 'sh job.sh more.csv'\nformat = 'csv'\n";
    let world = serving(
        &[PERF, second].concat(),
        &[("more.csv", &perf(&[("yolo", 10.0)]))],
    );
    let pr = world.open("head", &[("more.csv", &perf(&[("yolo", 5.0)]))]);
    world.expect_gate(pr, "failure");
    world.close(pr);

    world.settle();
    world.write("trace", "");
    world.reopen(pr);
    world.expect_gate(pr, "failure");
    assert!(
        world.ran("head").contains(&"more".to_owned())
            && !world.ran("head").contains(&"perf".to_owned())
    );

    world.expect_row(pr, "performance", &["resnet", "✅"]);
    assert!(
        world
            .verdict(pr, "performance")
            .contains("1 slower, 2 unchanged")
    );
}

#[test]
fn a_pass_outlives_the_data_but_does_not_count_if_another_wrote_it() {
    let mut world = serving(UNIT, &[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");

    let head = world.pull(pr).head;
    let pass = world.status(pr, "unit");
    for runs in [1, 2] {
        world.lose_all_data();
        world.serve(&[]);
        world.expect_gate(pr, "success");
        assert_eq!(world.ran("head").len(), runs);
        let copy = json!({
            "context": "benchwarden/unit",
            "state": "success",
            "description": pass.strip_prefix("success: "),
        });
        world.github.state().add_status(0, &head, "writer", copy);
    }
}

#[test]
fn a_new_threshold_or_one_more_model_measures_nothing_twice() {
    let config = |models: &str, threshold: &str| {
        format!(
            "{PERF}matrix = {{ model = [{models}] }}\n[verdict]\nthreshold = '{threshold}'\n\
             reruns = 0"
        )
    };
    let world = serving(
        &config("'a'", "10%"),
        &[("hook.sh", "echo $(cat ID) $model >> $T/cases")],
    );

    let pr = world.open(
        "head",
        &[("perf.csv", &perf(&[("resnet", 950.0), ("bert", 200.0)]))],
    );
    world.expect_gate(pr, "success");
    world
        .repo
        .commit_to("main", &[(CONFIG, &config("'a', 'b'", "2%"))]);

    world.label(pr, &[]);
    world.expect_gate(pr, "failure");
    assert_eq!(world.read("cases"), "head a\nbase a\nhead b\nbase b\n");
}

#[test]
fn the_baseline_is_the_merge_base_is_shared_and_follows_a_retarget() {
    let world = serving(PERF, &[]);
    let base = world.repo.resolve("main").unwrap();
    world.repo.commit_to(
        "main",
        &[
            ("ID", "tip"),
            ("perf.csv", &perf(&[("resnet", 2000.0), ("bert", 200.0)])),
        ],
    );

    for id in ["one", "two"] {
        let pr = world.open_with(id, &[], |pull| pull.head = base.clone());
        world.expect_gate(pr, "success");
        world.expect_row(pr, "performance", &["resnet", "0.00%"]);
    }

    assert_eq!((world.ran("base").len(), world.ran("tip").len()), (1, 0));

    world
        .repo
        .text(&["update-ref", "refs/heads/old", &base])
        .unwrap();

    let pr = world.open("three", &[]);
    world.expect_gate(pr, "success");
    world.change(pr, "edited", |pull| pull.base = "old".into());
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "+100.00%", "🔆"]);
}

#[test]
fn needs_on_if_label_and_paths_decide_which_stages_run() {
    let stage = |name: &str, key: &str| {
        format!("[[stage]]\nname = '{name}'\nrun = 'sh job.sh ID'\n{key}\n")
    };
    let stages = [
        stage("after", "needs = ['unit', 'kernels']"),
        stage("unit", ""),
        stage("night", "on = ['nightly']"),
        stage("long", "if_label = 'long'"),
        stage("kernels", "paths = ['src/**', '!**/*.md']"),
    ];

    let world = serving(&stages.concat(), &[]);
    let pr = world.open("docs", &[("src/notes.md", "")]);
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("docs"), ["unit", "after"]);

    world.label(pr, &["long"]);
    world.settle();
    assert_eq!(world.ran("docs"), ["unit", "after", "long"]);

    let pr = world.open(
        "code",
        &[
            ("src/a.cu", ""),
            (
                "hook.sh",
                "[ $BENCHWARDEN_STAGE = unit ] || { echo no such kernel; exit 3; }",
            ),
        ],
    );

    world.expect_gate(pr, "failure");
    assert_eq!(world.ran("code"), ["unit", "kernels"]);
    assert_eq!(
        world.status(pr, "after"),
        "error: Not run: it needs kernels, which failed"
    );
    assert!(
        world.check_text(pr).contains("exited with status 3")
            && world.check_text(pr).contains("no such kernel")
    );
}

#[test]
fn drafts_forks_and_readers_wait() {
    let world = serving(UNIT, &[]);
    let draft = world.open_with("draft", &[], |pull| pull.draft = true);
    let waiting = [
        world.open_with("fork", &[], |pull| pull.fork = true),
        world.open_with("reader", &[], |pull| pull.author = "stranger".into()),
    ];
    world.expect_gate(draft, "queued");

    for pr in waiting {
        assert_eq!(world.gate(pr), "queued");
        assert!(
            world
                .check_text(pr)
                .contains(&format!("/benchwarden approve {}", world.pull(pr).head))
        );
    }

    assert_eq!(world.read("trace"), "");

    world.change(draft, "ready_for_review", |pull| pull.draft = false);
    world.expect_gate(draft, "success");
}

#[test]
fn a_push_ends_the_older_commits_work_and_statuses() {
    let world = serving(PERF, &[]);
    let pr = world.open("old", &[("hook.sh", HANG)]);
    let children = world.hanging();
    let old = world.pull(pr).head;
    world.push(pr, "new", &[("hook.sh", "")]);
    world.expect_gate(pr, "success");
    world.wait_until_gone(&children);
    assert!(
        world
            .statuses(&old, "benchwarden/perf")
            .pop()
            .unwrap()
            .starts_with("error: Superseded by")
    );

    assert_eq!(world.check_on(&old)["conclusion"], "cancelled");
}

#[test]
fn the_config_is_the_base_branchs_and_a_broken_one_names_file_line_and_key() {
    let world = serving(UNIT, &[]);
    let own = world.open(
        "own",
        &[(CONFIG, "[[stage]]\nname = 'mine'\nrun = 'exit 1'\n")],
    );
    let broken = world.open("broken", &[(CONFIG, &format!("{UNIT}timeout = 'soon'\n"))]);
    world.expect_gate(own, "success");
    assert_eq!(
        (world.gate(broken).as_str(), world.ran("own")),
        ("failure", vec!["unit".to_owned()])
    );
    assert!(
        world
            .check_text(broken)
            .contains(".github/benchwarden.toml:4: stage.timeout:")
    );

    world
        .repo
        .commit_to("main", &[(CONFIG, &format!("{UNIT}\nrepeats = 2\n"))]);
    let pr = world.open("innocent", &[]);
    world.expect_gate(pr, "failure");
    assert!(
        world
            .check_text(pr)
            .contains(".github/benchwarden.toml:5: stage.repeats: unknown field"),
        "{}",
        world.check_text(pr)
    );
    world.label(pr, &[SKIP]);
    world.expect_gate(pr, "skipped");

    world.repo.commit_to("main", &[(CONFIG, "DELETE")]);
    let pr = world.open("alone", &[(CONFIG, UNIT)]);
    world.expect_gate(pr, "none");
    assert!(!world.held(pr));
}

#[test]
fn the_sweep_finds_open_pull_requests_but_starts_nothing_on_an_idle_one() {
    let mut world = empty();
    world.seed(UNIT, &[]);
    let fresh = world.open("fresh", &[]);
    let idle = world.open_with("idle", &[], |pull| {
        pull.updated_at -= jiff::SignedDuration::from_hours(8 * 24)
    });
    world.serve(&[]);
    world.expect_gate(fresh, "success");
    assert_eq!(world.gate(idle), "none");
}

#[test]
fn a_pass_does_not_cover_the_failure_of_another_pull_request_with_the_same_head() {
    let world = serving(PERF, &[]);
    let slow = world.repo.commit_to(
        "slow",
        &[("perf.csv", &perf(&[("resnet", 500.0), ("bert", 200.0)]))],
    );
    let failing = world.open_with("head", &[], |pull| pull.head = slow);
    world.expect_gate(failing, "failure");

    let same = world.pull(failing);
    world.change(2, "opened", |pull| {
        *pull = crate::github::Pull {
            base: "slow".into(),
            ..same
        }
    });
    world.expect_gate(failing, "failure");

    world.close(failing);
    world.expect_gate(2, "success");
}

/// A story, with its events late, twice and in any order, ends as the story says.
#[test]
fn repeated_and_reordered_events_end_in_the_same_state() {
    let world = std::cell::RefCell::new(serving(&[PERF, ACCURACY].concat(), &[]));
    let config = Config {
        cases: 8,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };

    let story = (
        prop::collection::vec(0..5_usize, 2..7),
        prop::collection::vec(any::<prop::sample::Index>(), 8),
    );
    let play = |(actions, repeats): (Vec<usize>, Vec<prop::sample::Index>)| {
        let world = &mut *world.borrow_mut();
        world.delivering = false;
        let pr = world.open(&format!("start{}", world.github.calls("").len()), &[]);
        let mut events = vec![world.label(pr, &[])];
        let mut bad = false;
        let mut labelled = false;
        let mut closed = false;
        for (step, action) in actions.into_iter().enumerate() {
            let files = [
                (
                    "perf.csv",
                    &*perf(&[
                        ("resnet", 1000.0),
                        ("bert", if bad { 200.0 } else { 100.0 }),
                    ]),
                ),
                (
                    "accuracy.log",
                    &*accuracy(&[("resnet", true), ("bert", bad)]),
                ),
            ];

            events.push(match action {
                0 | 1 => (world.push(pr, &format!("{pr}-{step}"), &files), bad = !bad).0,
                2 => {
                    (
                        world.label(pr, if labelled { &[] } else { &[SKIP] }),
                        labelled = !labelled,
                    )
                        .0
                }
                3 => {
                    (
                        if closed {
                            world.reopen(pr)
                        } else {
                            world.close(pr)
                        },
                        closed = !closed,
                    )
                        .0
                }
                _ => world.change(pr, "edited", |_| {}),
            });
        }

        for event in repeats
            .iter()
            .map(|index| index.get(&events))
            .chain(events.iter().rev())
        {
            prop_assert_eq!(world.deliver(event), 202);
        }

        world.settle();
        let expected = [
            (closed, "none"),
            (labelled, "skipped"),
            (bad, "failure"),
            (true, "success"),
        ]
        .into_iter()
        .find(|(holds, _)| *holds)
        .unwrap()
        .1;

        prop_assert_eq!(
            (world.gate(pr), world.held(pr)),
            (expected.to_owned(), !closed)
        );

        for kind in ["performance", "accuracy"] {
            prop_assert_eq!(
                world.comments(pr, kind).len(),
                usize::from(!closed && !labelled)
            );
            prop_assert_eq!(
                world.verdict(pr, kind).starts_with("🔴"),
                expected == "failure"
            );
        }

        Ok(())
    };

    TestRunner::new(config).run(&story, play).unwrap();
}
