//! These tests run jobs in containers. `.ci/services` sets podman up and makes the image, and a
//! script stands in for Docker.

use rustix::process::Signal;
use serde_json::Value;

use crate::devices::{with_gpus, write_program};
use crate::fleet::{expect_status, without_runner};
use crate::world::{PERF, Process, World};

const IMAGE: &str = "localhost/benchwarden-test";
/// The tests' own `job.sh` writes outside the checkout, which a container cannot.
const JOB: (&str, &str) = ("job.sh", ". ./hook.sh; cat $1");

fn podman(arguments: &[&str]) -> String {
    String::from_utf8(
        std::process::Command::new("podman")
            .args(arguments)
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
}

fn runner(world: &mut World, settings: &str) -> Process {
    world
        .env
        .extend(std::env::var("CONTAINERS_CONF").map(|path| ("CONTAINERS_CONF", path)));
    world.runner(&[], &format!("container_command = 'podman'\n{settings}"))
}

fn containers(world: &World) -> usize {
    podman(&[
        "ps",
        "-aq",
        "--filter",
        &format!("label=benchwarden.runner={}", world.read("runners/0/id")),
    ])
    .lines()
    .count()
}

/// Returns the environment of a pull request's first stage.
fn environment(world: &World, pr: u64) -> Value {
    let (_, json) = world.as_admin("GET", &format!("/api/v1/repos/acme/kernels/pulls/{pr}"));
    let pull: Value = serde_json::from_str(&json).unwrap();
    pull["runs"][0]["result"]["environment"].clone()
}

#[test]
#[ignore = "needs podman"]
fn an_approved_fork_runs_in_a_container_and_reaches_only_its_mounts() {
    let mut world = without_runner(
        &format!("{PERF}build = 'touch built /tmp/outside'\nenv = {{ TARGET = 'gpu' }}"),
        &[JOB],
    );
    world.write("models/weights", "");

    let settings = format!(
        "image = '{IMAGE}'\nmounts = ['{}:/models']",
        world.path("models").display()
    );
    let _runner = runner(&mut world, &settings);
    let hook = format!(
        "set -e; test -e built; test ! -e /tmp/outside; test -e /models/weights; \
         test $TARGET = gpu; touch $BENCHWARDEN_OUT/x $BENCHWARDEN_CACHE/x
         if touch /models/more || test -e {} || env | grep -e RUNNER_TOKEN -e GITHUB; \
         then exit 1; fi",
        world.path("data").display()
    );

    let pr = world.open_with("fork", &[("hook.sh", &hook)], |pull| pull.fork = true);
    world.say(
        pr,
        "writer",
        &format!("/benchwarden approve {}", world.pull(pr).head),
    );
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "✅"]);

    world.push(pr, "own-125", &[("hook.sh", "exit 125")]);
    world.say(
        pr,
        "writer",
        &format!("/benchwarden approve {}", world.pull(pr).head),
    );
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["resnet", "❌"]);
    assert_eq!(containers(&world), 0);
}

#[test]
#[ignore = "needs podman"]
fn a_container_is_gone_after_a_cancellation_a_timeout_and_the_runners_death() {
    let hang = (
        "hook.sh",
        "trap '' TERM; touch $BENCHWARDEN_CACHE/started-$(cat ID); sleep 300",
    );
    let stages = format!(
        "[defaults]\nimage = '{IMAGE}'\nrun = 'sh job.sh ID'\n[[stage]]\nname = 'long'\n[[stage]]\n\
         name = 'short'\non = []\ntimeout = '3s'"
    );
    let mut world = without_runner(&stages, &[JOB, hang]);

    let mut runner = runner(&mut world, "");
    let pr = world.open("first", &[]);
    world.wait("it runs", || world.has_file("started-first"));
    assert_eq!(containers(&world), 1);

    world.say(pr, "writer", "/benchwarden cancel");
    world.wait("the container is gone", || containers(&world) == 0);
    world.say(pr, "writer", "/benchwarden run short");
    world.expect_gate(pr, "failure");
    assert!(world.status(pr, "short").contains("timed out after 3 s") && containers(&world) == 0);

    world.push(pr, "second", &[]);
    world.wait("it runs", || world.has_file("started-second"));
    runner.end(Signal::KILL);
    world.wait("the container is gone", || containers(&world) == 0);
}

#[test]
#[ignore = "needs podman"]
fn each_side_is_built_and_run_in_its_own_image_and_the_heads_goes_with_the_pull_request() {
    let config = "[[stage]]\nname = 'perf'\nformat = 'csv'\n\
        dockerfile = 'ci/Dockerfile'\nbuild_args = { UNIT = 'ms' }\n\
        build = 'echo $TIME > built'\n\
        run = 'echo name,value,unit; echo built,$(cat built); echo run,$TIME'";
    let dockerfile = |line: &str| format!("FROM {IMAGE}\nARG UNIT\n{line}\n");
    let faster = dockerfile("ENV TIME=10,$UNIT");
    let slower = dockerfile("ENV TIME=20,$UNIT");
    let mut world = without_runner(config, &[("ci/Dockerfile", &faster)]);

    let _runner = runner(&mut world, "");
    let pr = world.open("head", &[("ci/Dockerfile", &slower)]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["built", "🔴", "confirmed"]);
    world.expect_row(pr, "performance", &["run", "🔴", "confirmed"]);

    let images = || podman(&["images", "--format", "{{.Repository}}"]);
    let own = format!("benchwarden-{}", world.read("runners/0/id"));
    assert_eq!(images().matches(&own).count(), 2);

    world.push(
        pr,
        "broken",
        &[("ci/Dockerfile", &dockerfile("COPY missing /"))],
    );
    world.expect_gate(pr, "failure");
    assert!(world.status(pr, "perf").contains("did not build"));

    world.close(pr);
    world.wait("only the base's image is left", || {
        images().matches(&own).count() == 1
    });
    assert!(images().contains(IMAGE));
}

#[test]
#[ignore = "needs podman"]
fn a_re_run_in_a_container_can_read_its_list_of_rows() {
    let job = r#"head -n 1 $1
        if [ -n "$BENCHWARDEN_ROWS" ]; then grep -f "$BENCHWARDEN_ROWS" $1
        else tail -n +2 $1; fi"#;
    let mut world = without_runner(&format!("{PERF}image = '{IMAGE}'"), &[("job.sh", job)]);
    let _runner = runner(&mut world, "");

    let slower = crate::world::perf(&[("resnet", 500.0), ("bert", 200.0)]);
    let pr = world.open("head", &[("perf.csv", &slower)]);
    world.expect_gate(pr, "failure");
    // Had `bert` run again too, its noise would be known.
    world.expect_row(pr, "performance", &["bert", "| – |"]);
}

#[test]
#[ignore = "needs podman"]
fn a_container_has_a_user_name_and_room_for_shared_memory_and_its_streams_keep_their_order() {
    let run = "test -n \"$USER\" && grep /dev/shm /proc/mounts | grep -q size=16777216k || exit; \
        for n in 1 2 3; do echo out $n; echo error $n >&2; done";
    let stage = format!("[[stage]]\nname = 'unit'\nimage = '{IMAGE}'\nrun = '{run}'");
    let mut world = without_runner(&stage, &[]);
    let _runner = runner(&mut world, "");

    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    let log = crate::fleet::log_of(&world, pr);
    assert!(
        log.contains("out 1\nerror 1\nout 2\nerror 2\nout 3\nerror 3\n"),
        "{log}"
    );
}

#[test]
#[ignore = "needs podman"]
fn doctor_runs_a_job_in_a_container_with_the_runners_mounts() {
    let mut world = crate::empty();
    let conf = std::env::var("CONTAINERS_CONF");
    world.env.extend(conf.map(|path| ("CONTAINERS_CONF", path)));
    let models = world.path("models");
    let settings = format!("container_command = 'podman'\nmounts = [{models:?}]");
    world.write("runner.toml", settings);
    let doctor = || {
        crate::run(
            &world,
            "",
            &["doctor", "--config", "runner.toml", "--image", IMAGE],
        )
        .1
    };

    assert!(doctor().contains("❌ job in a container"));
    world.write("models/weights", "");
    assert!(doctor().contains("✅ job in a container"));
}

#[test]
#[ignore = "needs podman"]
fn a_stage_that_wants_bash_says_so_if_its_image_has_none() {
    let mut world = without_runner(&format!("{PERF}image = '{IMAGE}'\nshell = 'bash'"), &[JOB]);
    let _runner = runner(&mut world, "");

    let pr = world.open("head", &[]);
    world.expect_gate(pr, "failure");
    let comment = world.comment(pr, "performance");
    assert!(comment.contains("its image has no bash"), "{comment}");
}

#[test]
#[ignore = "needs podman"]
fn a_container_can_read_the_changed_paths() {
    let run = "grep -x src/new.c $BENCHWARDEN_CHANGED_PATHS";
    let stage = format!("[[stage]]\nname = 'unit'\nimage = '{IMAGE}'\nrun = '{run}'");
    let mut world = without_runner(&stage, &[]);
    let _runner = runner(&mut world, "");

    let touching = world.open("touching", &[("src/new.c", "")]);
    let other = world.open("other", &[]);
    world.expect_gate(touching, "success");
    world.expect_gate(other, "failure");
}

/// This stands in for Docker 29, which gives every build a new id. It notes its calls in the file
/// `calls`. While the file `no-runtime` exists, a container fails to start.
const DOCKER: &str = r#"#!/bin/sh
T=$(dirname "$0")/..
echo "$BUILDX_NO_DEFAULT_ATTESTATIONS" "$@" >> $T/calls
case $1 in
  build) echo $$ > $T/image-id;;
  image) cat $T/image-id;;
  run) [ -e $T/no-runtime ] && { echo OCI runtime create failed; exit 127; }
       printf 'name,value,unit\nx,1,ms\n';;
esac"#;

#[test]
fn a_built_image_is_one_environment_until_what_it_is_built_from_changes() {
    let world = with_gpus(
        &format!("{PERF}dockerfile = 'Dockerfile'\nbuild = 'make'"),
        &[("Dockerfile", "FROM x\nCOPY pins.txt /"), ("pins.txt", "1")],
    );
    write_program(&world, "docker", DOCKER);
    let _runner = world.runner(&[], "container_command = 'docker'");
    let bases_after = |id: &str, files: &[(&str, &str)]| {
        let pr = world.open(id, files);
        world.expect_gate(pr, "success");
        let calls = world.read("calls");
        let measures_base = |call: &&str| call.contains("SIDE=base") && call.ends_with("perf.csv");
        calls.lines().filter(measures_base).count()
    };

    assert_eq!(bases_after("first", &[]), 1);
    assert_eq!(bases_after("second", &[]), 1);
    assert_eq!(bases_after("repinned", &[("pins.txt", "2")]), 1);
    assert_eq!(environment(&world, 2)["base_image"], Value::Null);
    assert_eq!(
        environment(&world, 3)["base_image"],
        environment(&world, 2)["image"]
    );
    assert_ne!(
        environment(&world, 3)["image"],
        environment(&world, 2)["image"]
    );

    let calls = world.read("calls");
    let build = calls.lines().find(|call| call.ends_with(" make")).unwrap();
    assert!(build.contains("--gpus=\"device=GPU-00\""), "{build}");
    assert!(calls.contains("\n1 build "), "{calls}");
}

#[test]
fn a_container_that_cannot_start_is_the_machines_fault() {
    let world = with_gpus(&format!("{PERF}image = 'some/image'"), &[]);
    write_program(&world, "docker", DOCKER);
    world.write("image-id", "1");
    world.write("no-runtime", "");
    let _runner = world.runner(&[], "container_command = 'docker'");

    let pr = world.open("head", &[]);
    expect_status(
        &world,
        pr,
        "perf",
        "Will try again: docker failed: OCI runtime create failed",
    );
    std::fs::remove_file(world.path("no-runtime")).unwrap();
    world.expect_gate(pr, "success");
}

/// This stands in for a Docker whose images do nothing but take a time. A Dockerfile is a script
/// that prints that time, which is also the image's id. Builds are noted in the file `built`, and
/// containers in the file `ran`.
const TIMED_DOCKER: &str = r#"#!/bin/sh
T=$(dirname "$0")/..
case $1 in
  build) time=$(sh Dockerfile) || exit; echo $time >> $T/built; echo $time > $T/image-${4##*:};;
  image) cat $T/image-${5##*:};;
  run) for word; do
         case $word in sha256:*) time=${word#*:};; *_SIDE=*) side=${word##*=};; esac
       done
       echo $side $time >> $T/ran
       printf 'name,value,unit\nconv,%s,ms\n' $time;;
esac"#;

fn with_timed_images(files: &[(&str, &str)]) -> (World, Process) {
    let world = with_gpus(&format!("{PERF}dockerfile = 'Dockerfile'"), files);
    write_program(&world, "docker", TIMED_DOCKER);
    let runner = world.runner(&[], "container_command = 'docker'");
    (world, runner)
}

#[test]
fn a_new_image_finds_the_bases_baseline_and_history_and_its_measurement_serves_the_merge() {
    let (world, _runner) = with_timed_images(&[("Dockerfile", "echo 1000")]);
    for number in 0..9 {
        world.push_branch("main", &format!("main-{number}"), &[]);
        world.settle();
    }
    world.write("ran", "");

    let pr = world.open("head", &[("Dockerfile", "echo 1001")]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["conv", "✅", "±"]);
    world.merge(pr);
    world.settle();
    assert_eq!(world.read("ran"), "head 1001\n");

    let pr = world.open("slower", &[("Dockerfile", "echo 2000")]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["conv", "🔴", "confirmed"]);
}

#[test]
fn a_base_without_the_dockerfile_runs_in_the_heads_image() {
    let (world, _runner) = with_timed_images(&[]);
    let pr = world.open("head", &[("Dockerfile", "echo 10")]);

    world.expect_gate(pr, "success");
    assert_eq!(world.read("ran"), "head 10\nbase 10\n");
}

#[test]
fn a_base_whose_image_does_not_build_is_no_baseline_even_if_its_registry_is_gone() {
    for broken in ["exit 1", "echo dial tcp: no such host >&2; exit 1"] {
        let (world, _runner) = with_timed_images(&[("Dockerfile", broken)]);
        let pr = world.open("head", &[("Dockerfile", "echo 10")]);

        world.expect_gate(pr, "success");
        world.expect_row(pr, "performance", &["conv", "⚠️", "the base did not build"]);
    }
}

#[test]
fn a_fork_keeps_the_bases_image_and_baseline_and_its_edit_is_noted() {
    let (world, _runner) = with_timed_images(&[("Dockerfile", "echo 10")]);
    world.push_branch("main", "tip", &[]);
    world.settle();
    world.write("ran", "");

    let is_edit_ignored = |id: &str, files: &[(&str, &str)]| {
        let pr = world.open_with(id, files, |pull| pull.fork = true);
        let approval = format!("/benchwarden approve {}", world.pull(pr).head);
        world.say(pr, "writer", &approval);
        world.expect_gate(pr, "success");
        environment(&world, pr)["image_edit_ignored"] == true
    };
    assert!(!is_edit_ignored("same", &[]));
    assert!(is_edit_ignored("edited", &[("Dockerfile", "echo 20")]));
    assert!(is_edit_ignored("removed", &[("Dockerfile", "DELETE")]));

    assert_eq!(world.read("ran"), "head 10\n".repeat(3));
    assert!(!world.read("built").contains("20"));
}
