//! Remote runners take jobs from a server that has no runner of its own.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::world::{HANG, PERF, RUNNER_TOKEN, UNIT, World, perf};
use crate::{empty, run};

pub fn without_runner(config: &str, files: &[(&str, &str)]) -> World {
    let mut world = empty();
    world.seed(config, files);
    world.env.insert("BENCHWARDEN_LEASE", "3s".into());
    world.serve(&["--no-runner"]);
    world
}

pub fn call(world: &World, call: &Value) -> (u16, Value) {
    let (status, body) = world.request(
        "POST",
        "/runner/v1",
        &[("authorization", &format!("Bearer {RUNNER_TOKEN}"))],
        call.to_string().into(),
    );
    (status, serde_json::from_str(&body).unwrap_or_default())
}

/// Returns the log of a pull request's first stage, which is empty until it has one.
pub fn log_of(world: &World, pr: u64) -> String {
    let (_, json) = world.as_admin("GET", &format!("/api/v1/repos/acme/kernels/pulls/{pr}"));
    let pull: Value = serde_json::from_str(&json).unwrap_or_default();
    let link = pull["runs"][0]["log"].as_str();
    link.map(|link| world.get(link).1).unwrap_or_default()
}

/// Waits until one of a stage's statuses has had these words.
pub fn expect_status(world: &World, pr: u64, stage: &str, words: &str) {
    world.wait(&format!("the status says {words:?}"), || {
        let statuses = world.statuses(&world.pull(pr).head, &format!("benchwarden/{stage}"));
        statuses.iter().any(|status| status.contains(words))
    });
}

fn claim(world: &World, runner: &str) -> Value {
    call(
        world,
        &json!({"claim": {"offer": {"runner": runner, "processes": true}, "wait_ms": 15_000}}),
    )
    .1["run"]
        .clone()
}

#[test]
fn each_testbed_waits_for_its_runner_and_they_share_one_comment() {
    let world = without_runner(&format!("{PERF}testbeds = ['a', 'b']"), &[]);
    let _a = world.runner(&["--label", "a"], "");
    let pr = world.open(
        "head",
        &[
            ("hook.sh", "[ $BENCHWARDEN_TESTBED = a ] || set -- slow.csv"),
            ("slow.csv", &perf(&[("resnet", 750.0), ("bert", 200.0)])),
            ("only-here", ""),
        ],
    );

    world.wait("a passes", || {
        world.status(pr, "perf (a)").starts_with("success")
    });
    assert_eq!(
        (
            world.gate(pr).as_str(),
            world.status(pr, "perf (b)").as_str()
        ),
        (
            "in_progress",
            "pending: Waiting for a runner with the label b: none is connected"
        )
    );

    let _b = world.runner(&["--label", "b"], "");
    world.expect_gate(pr, "failure");
    assert!(
        world
            .verdict(pr, "performance")
            .ends_with("1 slower, 3 unchanged.")
    );

    world.close(pr);
    world.wait("both runners have deleted its checkout", || {
        !world.has_file("only-here")
    });
}

#[test]
fn a_killed_runners_job_is_ended_and_moves_to_another() {
    let world = without_runner(
        UNIT,
        &[("hook.sh", &format!("if mkdir $T/once; then {HANG}; fi"))],
    );
    let mut first = world.runner(&[], "");
    let pr = world.open("head", &[]);
    let children = world.hanging();
    first.end(Signal::KILL);

    world.wait_until_gone(&children[..1]);
    let _second = world.runner(&[], "");
    world.expect_gate(pr, "success");
    world.wait_until_gone(&children);
}

#[test]
fn a_killed_runner_shows_after_its_lease_and_a_stopped_one_is_gone_at_once() {
    let world = without_runner(UNIT, &[("hook.sh", HANG)]);
    let mut killed = world.runner(&[], "");
    let pr = world.open("head", &[]);
    world.hanging();
    killed.end(Signal::KILL);
    expect_status(&world, pr, "unit", "its runner went silent");

    let mut stopped = world.runner(&[], "");
    world.hanging();
    assert_eq!(world.metric("runners "), 1.0);
    stopped.end(Signal::TERM);
    assert_eq!(world.metric("runners "), 0.0);
    expect_status(&world, pr, "unit", "none is connected");
}

#[test]
fn a_silent_runner_loses_its_job_its_late_result_is_refused_and_attempts_are_bounded() {
    let world = without_runner(UNIT, &[]);
    let pr = world.open("head", &[]);
    let first = claim(&world, "first");
    let second = claim(&world, "second");
    assert_eq!(
        (&first["claim"]["attempt"], &second["claim"]["attempt"]),
        (&json!(1), &json!(2))
    );

    let step = json!({"round": 0, "case": 0, "side": "head"});
    let record =
        json!({"claim": first["claim"], "environment": {}, "step": step, "measurement": {}});
    assert_eq!(call(&world, &json!({"record": record})).0, 409);
    assert_eq!(
        (3..=5)
            .map(|_| claim(&world, "second")["claim"]["attempt"]
                .as_u64()
                .unwrap())
            .collect::<Vec<_>>(),
        [3, 4, 5]
    );

    call(
        &world,
        &json!({"claim": {"offer": {"runner": "second", "processes": true}, "wait_ms": 0}}),
    );
    world.expect_gate(pr, "failure");
    assert_eq!(
        world.status(pr, "unit"),
        "error: Could not be run: its runner went silent 5 times"
    );
}

#[test]
fn a_run_outlives_a_restart_of_the_server_and_its_log_comes_as_it_is_written() {
    let mut world = without_runner(
        PERF,
        &[(
            "hook.sh",
            "echo under way >&2; while [ ! -e $T/go ]; do sleep 0.02; done; touch $T/done",
        )],
    );
    let _runner = world.runner(&[], "");

    let pr = world.open("head", &[]);
    world.digest();
    let runs: Value = serde_json::from_str(
        &world
            .as_admin("GET", "/api/v1/repos/acme/kernels/pulls/1")
            .1,
    )
    .unwrap();

    world.wait("the log shows it", || {
        world
            .get(runs["runs"][0]["log"].as_str().unwrap())
            .1
            .contains("under way")
    });
    world.crash();
    world.write("go", "");

    world.wait("the head is measured", || world.path("done").exists());
    world
        .env
        .insert("BENCHWARDEN_LISTEN", world.url.replace("http://", ""));
    world.serve(&["--no-runner"]);
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("head").len(), 1);
}

#[test]
fn a_command_goes_before_a_pull_request_and_that_before_a_push() {
    let world = without_runner(UNIT, &[]);
    let asked = world.open("asked", &[]);
    assert_eq!(
        run(&world, "", &["runner", "--server", &world.url, "--once"]).0,
        0
    );

    world.expect_gate(asked, "success");
    world.push_branch("main", "pushed", &[]);
    world.digest();
    world.open("opened", &[]);
    world.digest();
    world.say(asked, "writer", "/benchwarden run");
    world.digest();

    let _runner = world.runner(&[], "");
    world.settle();
    assert_eq!(
        world.read("trace"),
        "asked unit\nasked unit\nopened unit\npushed unit\n"
    );
}

#[test]
fn a_refused_token_is_an_error_and_tokens_do_not_travel_in_the_clear() {
    let mut world = without_runner(UNIT, &[]);
    assert!(
        run(&world, "", &["runner", "--server", "http://bench.invalid"])
            .2
            .contains("must use https")
    );

    world
        .env
        .insert("BENCHWARDEN_RUNNER_TOKEN", "another".into());

    let (status, _, errors) = run(&world, "", &["runner", "--server", &world.url]);
    assert!(
        status == 2 && errors.contains("refuses this BENCHWARDEN_RUNNER_TOKEN"),
        "{errors}"
    );
}

#[test]
fn a_runner_takes_only_what_it_can_run() {
    let world = without_runner(
        &format!(
            "{UNIT}[[stage]]\nname = 'boxed'\nrun = 'true'\nimage = 'some/image'\n[[stage]]\n\
             name = 'wide'\nrun = 'true'\ndevices = 2\n[[stage]]\nname = 'one'\nrun = 'true'\n\
             devices = 1"
        ),
        &[],
    );
    let elsewhere = world.runner(&[], "repos = ['globex/*']");
    let pr = world.open("head", &[]);

    world.digest();
    assert!(world.status(pr, "unit").ends_with("none is connected"));

    drop(elsewhere);
    let _runner = world.runner(&[], "");
    world.wait("unit passes", || {
        world.status(pr, "unit").starts_with("success")
    });
    assert!(
        world.status(pr, "boxed").contains("that runs containers")
            && world.status(pr, "wide").contains("that has 2 GPUs")
            && world.status(pr, "one").contains("that has 1 GPU")
    );
}

#[test]
fn approval_covers_one_commit_which_shares_nothing_with_trusted_code() {
    let hook = "echo $(cat ID) $(ls $BENCHWARDEN_CACHE) $HF_TOKEN >> $T/seen; \
        touch $BENCHWARDEN_CACHE/$(cat ID)";
    let mut world = without_runner(PERF, &[("hook.sh", hook)]);
    world.env.insert("HF_TOKEN", "secret".into());

    let _runner = world.runner(&["--forks", "process"], "pass_env = ['HF_TOKEN']");
    let fork = world.open_with("fork", &[], |pull| pull.fork = true);
    let approve = format!("/benchwarden approve {}", &world.pull(fork).head[..7]);
    world.say(fork, "stranger", &approve);
    world.expect_gate(fork, "queued");
    world.say(fork, "writer", &approve);
    world.expect_gate(fork, "success");

    let own = world.open("own", &[]);
    world.expect_gate(own, "success");
    assert_eq!(
        world.read("seen"),
        "fork\nbase fork\nown secret\nbase own secret\n"
    );

    world.push(fork, "later", &[]);
    world.expect_gate(fork, "queued");
    world.close(fork);
    world.wait("the fork's cache is gone", || !world.has_file("fork"));
}

#[test]
fn a_merge_queues_commit_gets_the_check_and_a_late_event_does_not_revive_it() {
    let world = crate::serving(PERF, &[]);
    let base = world.repo.resolve("main").unwrap();
    let group = |id: &str, rate: f64| {
        let head = world.repo.commit(
            &format!("refs/queue/{id}"),
            Some(&base),
            &[
                ("ID", id),
                ("perf.csv", &perf(&[("resnet", rate), ("bert", 200.0)])),
            ],
        );
        let group = json!({
            "head_sha": head,
            "head_ref": format!("refs/heads/gh-readonly-queue/main/pr-7-{base}"),
            "base_sha": base,
            "base_ref": "refs/heads/main",
        });
        (
            world.event(
                "merge_group",
                json!({"action": "checks_requested", "merge_group": group}),
            ),
            group,
            head,
        )
    };

    let (_, _, good) = group("good", 1000.0);
    let (late, bad_group, bad) = group("bad", 500.0);
    world.settle();
    assert_eq!(
        (
            &world.check_on(&good)["conclusion"],
            &world.check_on(&bad)["conclusion"]
        ),
        (&json!("success"), &json!("failure"))
    );

    assert!(world.statuses(&bad, "benchwarden/perf")[1].starts_with("failure: 1 slower"));

    world.event(
        "merge_group",
        json!({"action": "destroyed", "reason": "dequeued", "merge_group": bad_group}),
    );
    world.settle();
    world.write("trace", "");
    world.deliver(&late);
    world.settle();

    assert_eq!(
        (
            world.read("trace").as_str(),
            world
                .as_admin("GET", &format!("/repos/acme/kernels/queue/{bad}"))
                .0
        ),
        ("", 404)
    );
}

/// A small file system, which is unmounted when this is dropped.
struct SmallDisk(std::path::PathBuf);

impl SmallDisk {
    fn mount(folder: std::path::PathBuf, size: &str) -> Self {
        std::fs::create_dir(&folder).unwrap();
        let mut mount = std::process::Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]);
        assert!(mount.arg(&folder).status().unwrap().success());
        Self(folder)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(
            std::process::Command::new("umount")
                .arg("-l")
                .arg(&self.0)
                .status(),
        );
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn idle_builds_make_room_and_a_runner_whose_disk_stays_full_stands_down() {
    let build = "build = 'head -c 3000000 /dev/zero > object'";
    let world = without_runner(&format!("{PERF}{build}"), &[]);
    let _disk = SmallDisk::mount(world.path("runners"), "11m");
    let _runner = world.runner(&[], "");
    for id in ["one", "two", "three", "four"] {
        let pr = world.open(id, &[]);
        world.expect_gate(pr, "success");
    }
    assert!(!world.read("log").contains("handing the job back"));

    // Something else takes all the room that there is, and all that the runner makes.
    let hook = "if mkdir $T/once; then cat /dev/zero > $T/runners/filler; fi";
    let pr = world.open("five", &[("hook.sh", hook)]);
    expect_status(&world, pr, "perf", "the runner's disk is full");
    world.wait("the runner stands down", || {
        let mut filler = std::fs::File::options()
            .append(true)
            .open(world.path("runners/filler"))
            .unwrap();
        std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
        world.metric("runners_stood_down") == 1.0
    });

    std::fs::remove_file(world.path("runners/filler")).unwrap();
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "✅"]);
}
