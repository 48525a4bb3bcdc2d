//! These tests run jobs in containers. `.ci/services` sets podman up and makes the image, and a
//! script stands in for Docker.

use rustix::process::Signal;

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
fn a_dockerfile_gives_both_sides_one_image_which_goes_when_the_pull_request_closes() {
    let config = format!("{PERF}dockerfile = 'ci/Dockerfile'\nbuild_args = {{ FLAVOUR = 'fast' }}");
    let dockerfile = |line: &str| format!("FROM {IMAGE}\nARG FLAVOUR\n{line}\n");
    let mut world = without_runner(
        &config,
        &[
            JOB,
            ("hook.sh", "test $KIND = fast-new || exit 1"),
            ("ci/Dockerfile", &dockerfile("ENV KIND=old")),
        ],
    );

    let _runner = runner(&mut world, "");
    let pr = world.open(
        "head",
        &[("ci/Dockerfile", &dockerfile("ENV KIND=$FLAVOUR-new"))],
    );
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "✅"]);

    let images = || podman(&["images", "--format", "{{.Repository}}"]);
    let own = format!("benchwarden-{}", world.read("runners/0/id"));
    assert!(images().contains(&own));

    world.push(
        pr,
        "broken",
        &[("ci/Dockerfile", &dockerfile("COPY missing /"))],
    );
    world.expect_gate(pr, "failure");
    assert!(world.status(pr, "perf").contains("did not build"));

    world.close(pr);
    world.wait("its image is gone", || !images().contains(&own));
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
    assert_eq!(bases_after("repinned", &[("pins.txt", "2")]), 2);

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
