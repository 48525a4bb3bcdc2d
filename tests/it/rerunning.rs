//! These tests follow what re-runs cost, and what the reviewer is told of them.

use serde_json::{Value, json};

use crate::fleet::{call, without_runner};
use crate::serving;
use crate::world::{PERF, World};

/// This hook prints only the rows that match the filter, and notes each row that it prints.
const OBEYS: &str = r#"{ head -n 1 "$1"; tail -n +2 "$1" | while IFS=, read -r name rest; do
    if echo "$name" | grep -Eq "${BENCHWARDEN_FILTER:-.}"; then echo "$name,$rest"; fi
  done; } > some.csv
  tail -n +2 some.csv | cut -d, -f1 >> $T/rows
  set -- some.csv"#;

/// Returns a table of twelve rows at 100 ms, except for the `changed` ones.
fn twelve(changed: &[(usize, f64)]) -> String {
    let mut table = "name,value,unit\n".to_owned();
    for row in 0..12 {
        let own = changed.iter().find(|(changed, _)| *changed == row);
        table += &format!("op{row},{},ms\n", own.map_or(100.0, |(_, value)| *value));
    }
    table
}

fn with_hook(hook: &str) -> World {
    serving(PERF, &[("hook.sh", hook), ("perf.csv", &twelve(&[]))])
}

fn times_measured(world: &World, row: &str) -> usize {
    world
        .read("rows")
        .lines()
        .filter(|line| *line == row)
        .count()
}

#[test]
fn a_re_run_measures_only_the_rows_in_doubt() {
    let world = with_hook(&format!(
        "cat $BENCHWARDEN_ROWS < /dev/null >> $T/asked\n{OBEYS}"
    ));
    let pr = world.open("head", &[("perf.csv", &twelve(&[(1, 120.0)]))]);
    world.expect_gate(pr, "failure");

    assert_eq!(world.read("asked"), "op1\n".repeat(4));
    assert_eq!(
        [
            times_measured(&world, "op1"),
            times_measured(&world, "op10")
        ],
        [6, 2]
    );
    assert_eq!(
        world.verdict(pr, "performance"),
        "🔴 **Performance regressed:** 1 slower, 11 unchanged."
    );
    assert!(
        !world
            .comment(pr, "performance")
            .contains("BENCHWARDEN_FILTER")
    );
}

#[test]
fn a_command_that_ignores_the_filter_is_told_once_how_to_obey_it() {
    let config = format!("{PERF}{}", PERF.replace("'perf'", "'more'"));
    let world = serving(&config, &[("perf.csv", &twelve(&[]))]);
    let pr = world.open("head", &[("perf.csv", &twelve(&[(1, 120.0)]))]);
    world.expect_gate(pr, "failure");

    let comment = world.comment(pr, "performance");
    assert_eq!(
        comment.matches("BENCHWARDEN_FILTER").count(),
        1,
        "{comment}"
    );
    assert!(
        comment.contains("Re-runs of `perf` and `more` spent"),
        "{comment}"
    );
}

#[test]
fn a_filter_that_the_tool_cannot_match_is_dropped_and_blames_nobody() {
    let world = with_hook("if [ -n \"$BENCHWARDEN_FILTER\" ]; then echo >> $T/refused; exit 1; fi");
    let pr = world.open("head", &[("perf.csv", &twelve(&[(1, 120.0)]))]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["`op1`", "🔴", "+20.00%", "confirmed"]);
    assert_eq!(world.read("refused").lines().count(), 1);
}

#[test]
fn the_list_of_rows_is_not_read_as_a_result() {
    let config = "[[stage]]\nname = 'perf'\nrun = 'cp perf.csv $BENCHWARDEN_OUT'\n\
        results = [{ path = '*', format = 'csv' }]";
    let world = serving(config, &[("perf.csv", &twelve(&[]))]);
    let pr = world.open("head", &[("perf.csv", &twelve(&[(1, 120.0)]))]);
    world.expect_gate(pr, "failure");

    world.merge(pr);
    world.settle();
    let backup = world
        .backup
        .text(&["show", "main:acme/kernels/pulls/1/perf.json"]);
    let backup: Value = serde_json::from_str(&backup.unwrap()).unwrap();
    let rerun = &backup["run"]["cases"][0]["pairs"][0]["head"];
    assert_eq!(
        (&rerun["asked"], &rerun["problems"]),
        (&json!(["op1"]), &Value::Null)
    );
}

#[test]
fn earlier_pull_requests_teach_the_noise_of_a_row_without_history() {
    let world = serving(PERF, &[("perf.csv", &twelve(&[]))]);
    let firsts = [102.0, 104.0, 96.0, 104.0, 96.0, 104.0, 96.0, 102.0];
    let hook = "if [ $(cat ID) != base ] && ! mkdir $T/$(cat ID); then set -- calm.csv; fi";
    let calm = twelve(&[]);

    let mut runs = Vec::new();
    for (number, first) in firsts.into_iter().enumerate() {
        let id = format!("pull{number}");
        let swing = twelve(&[(0, first)]);
        let files = [
            ("perf.csv", &*swing),
            ("hook.sh", hook),
            ("calm.csv", &calm),
        ];
        world.expect_gate(world.open(&id, &files), "success");
        runs.push(world.ran(&id).len());
    }
    assert!(runs[0] > 1 && runs[7] == 1, "{runs:?}");
}

#[test]
fn rows_that_are_always_noisy_are_folded_and_leave_the_headline_green() {
    let world = serving(PERF, &[]);
    for run in 0..10 {
        let noisy = [70.0, 100.0, 130.0][run % 3];
        let table = twelve(&[(0, noisy), (1, noisy)]);
        world.push_branch("main", &format!("past{run}"), &[("perf.csv", &table)]);
        world.settle();
    }

    let pr = world.open("head", &[("perf.csv", &twelve(&[(1, 80.0)]))]);
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("head").len(), 1);
    assert_eq!(
        world.verdict(pr, "performance"),
        "✅ **No performance regression:** 10 unchanged, 2 too noisy to judge. \
         No slowdown above 1% in 10 of 12."
    );

    let comment = world.comment(pr, "performance");
    let (unfolded, folded) = comment.split_once("<details>").unwrap();
    assert!(!unfolded.contains('⚠') && folded.contains("2 rows too noisy to judge."));
    assert!(world.check_text(pr).starts_with("Passed: 10 unchanged"));
}

#[test]
fn memory_grows_and_large_figures_are_scaled() {
    let table = |bytes: u64| format!("name,value,unit\nheap,{bytes},B\nstep,7505164,ns\n");
    let world = serving(PERF, &[("perf.csv", &table(1 << 30))]);
    let pr = world.open("head", &[("perf.csv", &table(3 << 29))]);
    world.expect_gate(pr, "failure");

    world.expect_row(
        pr,
        "performance",
        &["heap", "| 1.500 | 1.000 | GiB |", "grew"],
    );
    world.expect_row(pr, "performance", &["step", "| 7.505 | 7.505 | ms |"]);
    assert_eq!(
        world.verdict(pr, "performance"),
        "🔴 **Memory or size grew:** 1 grew, 1 unchanged."
    );
}

#[test]
fn rows_that_were_compared_in_vain_are_not_said_to_be_incomparable() {
    let one_row = |value: u32| format!("name,value,unit\nconv,{value},ms\n");
    let config = format!("{PERF}[verdict]\nreruns = 1");
    let world = serving(&config, &[("perf.csv", &one_row(10))]);
    let pr = world.open("head", &[("perf.csv", &one_row(12))]);
    world.expect_gate(pr, "success");
    assert!(
        world
            .verdict(pr, "performance")
            .contains("could not be judged")
    );
}

#[test]
fn a_status_shows_how_far_a_long_job_has_come() {
    let hook = "step=$(cat ID)$n$(wc -l < $T/trace)
        case $step in head22|base17) until [ -e $T/$step ]; do sleep 0.1; done ;; esac";
    let world = serving(
        &format!("{PERF}matrix = {{ n = [1, 2, 3] }}"),
        &[("hook.sh", hook)],
    );
    let slower = crate::world::perf(&[("resnet", 500.0), ("bert", 200.0)]);
    let pr = world.open("head", &[("perf.csv", &slower)]);

    for (step, words) in [
        ("head22", "Measuring the head: 1 of 3 cases done"),
        ("base17", "Re-running 3 rows in doubt: 0 re-runs done"),
    ] {
        world.wait(words, || {
            let mut statuses =
                world.statuses_with_progress(&world.pull(pr).head, "benchwarden/perf");
            statuses.pop() == Some(format!("pending: {words}"))
        });
        world.write(step, "");
    }
    world.expect_gate(pr, "failure");
}

/// Speaks the protocol as a runner of the first release does, which knows nothing of filters.
struct OldRunner<'a> {
    world: &'a World,
    claim: Value,
}

impl<'a> OldRunner<'a> {
    fn claim(world: &'a World) -> Self {
        let offer = json!({"runner": "old", "processes": true});
        let job = call(
            world,
            &json!({"claim": {"offer": offer, "wait_ms": 15_000}}),
        )
        .1;
        let claim = job["run"]["claim"].clone();
        Self { world, claim }
    }

    /// Takes the next steps, and returns them as `side round`.
    fn round(&self) -> Vec<String> {
        let next = json!({"next": {"claim": self.claim, "environment": {}}});
        let steps = call(self.world, &next).1;

        let take = |step: &Value| {
            let row = |name: &str, value: f64| {
                let metric = json!({"name": "time", "value": value, "unit": "ms",
                    "better": "lower", "samples": [value]});
                json!({"name": name, "params": {}, "status": "ok", "metrics": [metric]})
            };
            let value = if step["side"] == "head" { 12.0 } else { 10.0 };
            let record = json!({
                "claim": self.claim,
                "environment": {},
                "step": {"round": step["round"], "case": step["case"], "side": step["side"]},
                "measurement": {"rows": [row("conv", value), row("pool", 1.0)], "seconds": 1.0},
            });
            assert_eq!(call(self.world, &json!({"record": record})).0, 200);
            format!("{} {}", step["side"].as_str().unwrap(), step["round"])
        };
        steps.as_array().unwrap().iter().map(take).collect()
    }

    fn rounds(&self, count: usize) -> Vec<String> {
        (0..count).flat_map(|_| self.round()).collect()
    }
}

#[test]
fn a_pair_goes_on_after_a_restart_of_the_server_but_begins_anew_on_another_attempt() {
    let mut world = without_runner(PERF, &[]);
    world.env.insert("BENCHWARDEN_LEASE", "5m".into());
    let pr = world.open("head", &[]);
    let first = OldRunner::claim(&world);
    assert_eq!(first.rounds(3), ["head 0", "base 0", "base 1"]);

    let claim = first.claim;
    world.crash();
    world.serve(&["--no-runner"]);
    let first = OldRunner {
        world: &world,
        claim,
    };
    assert_eq!(first.rounds(2), ["head 1", "head 2"]);

    call(
        &world,
        &json!({"release": {"claim": first.claim, "fault": null}}),
    );
    assert_eq!(OldRunner::claim(&world).rounds(3), ["head 2", "base 2"]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["conv", "+20.00%", "confirmed"]);
}
