//! Slurm or GitHub Actions start a runner for a job that waits.

use serde_json::{Value, json};

use crate::devices::{use_programs, write_program};
use crate::empty;
use crate::fleet::{call, expect_status};
use crate::world::{HANG, UNIT, World};

fn launching(config: &str, files: &[(&str, &str)], launcher: impl Fn(&World) -> String) -> World {
    let mut world = empty();
    world.seed(config, files);
    world
        .env
        .extend(std::env::var("SLURM_CONF").map(|path| ("SLURM_CONF", path)));
    world.write(
        "settings.toml",
        format!("[[launcher]]\nlabels = ['gfx942']\n{}", launcher(&world)),
    );

    world.serve(&["--no-runner", "--config", "settings.toml"]);
    world
}

fn actions(_: &World) -> String {
    "start_timeout = '5s'\n[launcher.actions]\nrepo = 'acme/backup'\nworkflow = 'runner.yml'"
        .to_owned()
}

fn dispatched(world: &World, nth: usize) -> Value {
    world.wait_for("a workflow is dispatched", || {
        world.github.state().workflow_runs.get(nth).cloned()
    })
}

#[test]
fn actions_starts_one_runner_for_a_job_even_if_the_answer_is_lost() {
    let world = launching(&format!("{UNIT}testbeds = ['gfx942']"), &[], actions);
    world.github.lose_reply("dispatches", 1);
    let pr = world.open("head", &[]);
    let inputs = dispatched(&world, 0)["inputs"].clone();
    assert_eq!(world.status(pr, "unit (gfx942)"), "pending: In progress");

    let mut runner = world.runner(
        &[
            "--once",
            "--job",
            inputs["job"].as_str().unwrap(),
            "--label",
            inputs["label"].as_str().unwrap(),
        ],
        "",
    );

    world.expect_gate(pr, "success");
    assert!(runner.0.wait().unwrap().success());
    assert_eq!(world.github.calls("dispatches").len(), 1);

    let example = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/config/actions-runner.yml"
    ))
    .unwrap();

    assert!(
        inputs
            .as_object()
            .unwrap()
            .keys()
            .all(|input| example.contains(&format!("\n      {input}:\n"))),
        "GitHub refuses an input that is not declared"
    );
}

#[test]
fn a_launch_that_fails_or_never_starts_is_reported_and_one_that_is_not_needed_is_cancelled() {
    let world = launching(UNIT, &[], actions);
    world.github.fail("dispatches", 422, 1);
    let pr = world.open("head", &[]);
    let says = |words: &str| {
        world.wait(words, || {
            world
                .statuses(&world.pull(pr).head, "benchwarden/unit")
                .iter()
                .any(|status| status.contains(words))
        })
    };

    says("pending: Will try again: GitHub Actions refused the launch");
    dispatched(&world, 0);
    says("GitHub Actions started no runner within 5 s");
    assert_eq!(dispatched(&world, 0)["conclusion"], "cancelled");

    world.push(pr, "second", &[]);
    dispatched(&world, 1);
    world.github.state().workflow_runs[1]["conclusion"] = json!("failure");
    says("GitHub Actions ended its runner (failure) before it took the job");
    dispatched(&world, 2);
    world.close(pr);
    world.wait("the run is cancelled", || {
        dispatched(&world, 2)["conclusion"] == "cancelled"
    });
}

#[test]
fn a_launched_runner_that_is_too_old_gets_no_job_and_the_status_says_so() {
    let world = launching(&format!("{UNIT}shell = 'bash'"), &[], actions);
    let pr = world.open("head", &[]);
    let job = dispatched(&world, 0)["inputs"]["job"].clone();

    let offer = json!({"runner": "old", "processes": true, "only": job});
    let claim = json!({"claim": {"offer": offer, "wait_ms": 0}});
    assert_eq!(call(&world, &claim), (200, json!("nothing")));
    expect_status(&world, pr, "unit", r#"too old for shell = "bash""#);
}

#[test]
fn a_launch_stays_with_its_launcher_when_another_is_put_before_it_and_hangs() {
    let mut world = launching(
        &format!("{UNIT}testbeds = ['gfx942', 'h100']"),
        &[],
        |world| actions(world).replace("5s", "1h"),
    );
    let pr = world.open("head", &[]);
    dispatched(&world, 0);

    world.server = None;
    write_program(&world, "sinfo", "#!/bin/sh\necho 64");
    let sbatch = format!(
        "#!/bin/sh\necho \"$@\" > {}; exec sleep 29",
        world.path("sbatch").display()
    );
    write_program(&world, "sbatch", &sbatch);
    use_programs(&mut world);
    let slurm = "[[launcher]]\nlabels = ['h100']\n[launcher.slurm]\n";
    world.write(
        "settings.toml",
        format!("{slurm}{}", world.read("settings.toml")),
    );
    world.serve(&["--no-runner", "--config", "settings.toml"]);
    world.wait("Slurm hangs", || {
        world.read("sbatch").contains("--cpus-per-task=4")
    });

    world.github.state().workflow_runs[0]["conclusion"] = json!("failure");
    expect_status(
        &world,
        pr,
        "unit (gfx942)",
        "GitHub Actions ended its runner (failure)",
    );
    dispatched(&world, 1);
    assert_eq!(world.status(pr, "unit (h100)").matches("Slurm").count(), 0);
}

fn slurm(world: &World, options: &str) -> String {
    let command = json!([
        env!("CARGO_BIN_EXE_benchwarden"),
        "runner",
        "--work-dir",
        world.path("runners")
    ]);
    format!(
        "[launcher.slurm]\npartition = 'gpu'\ngres = 'gpu'\ntime = '10m'\ncommand = {command}\n\
         args = [{options}]"
    )
}

fn queued(comment: &str) -> usize {
    let listed = std::process::Command::new("squeue")
        .args(["--noheader", "--format=%k"])
        .output()
        .unwrap()
        .stdout;
    String::from_utf8(listed).unwrap().matches(comment).count()
}

#[test]
#[ignore = "needs Slurm"]
fn slurm_runs_a_job_on_its_gpu_and_a_cancelled_one_leaves_nothing() {
    let comment = format!("running-{}", std::process::id());
    let world = launching(UNIT, &[("hook.sh", "env > $T/seen")], |world| {
        slurm(world, &format!("'--comment={comment}'"))
    });
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    assert!(
        world.read("seen").contains("CUDA_VISIBLE_DEVICES=0\n")
            && !world.read("seen").contains("TOKEN"),
        "{}",
        world.read("seen")
    );

    world.push(pr, "hangs", &[("hook.sh", HANG)]);
    let children = world.hanging();
    world.close(pr);
    world.wait_until_gone(&children);
    world.wait("Slurm's queue is empty", || queued(&comment) == 0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_launch_that_waits_in_slurm_is_cancelled_with_its_job() {
    let comment = format!("held-{}", std::process::id());
    let world = launching(UNIT, &[], |world| {
        slurm(world, &format!("'--hold', '--comment={comment}'"))
    });
    let pr = world.open("head", &[]);
    world.wait("it waits in Slurm", || queued(&comment) == 1);
    world.close(pr);
    world.wait("Slurm's queue is empty", || queued(&comment) == 0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_runner_that_fails_on_its_node_leaves_its_last_line_in_the_status() {
    let world = launching(UNIT, &[], |world| {
        slurm(world, "").replace("\"runner\",", "\"runner\",\"--config=missing.toml\",")
    });
    let pr = world.open("head", &[]);
    expect_status(
        &world,
        pr,
        "unit",
        "Slurm ended its runner (FAILED: error: cannot read missing",
    );
    world.close(pr);
    world.settle();

    let doctor = || crate::run(&world, "", &["doctor", "--config", "settings.toml"]).1;
    assert!(doctor().contains("✅ Slurm"));
    let settings = world.read("settings.toml");
    world.write(
        "settings.toml",
        settings.replace("partition = 'gpu'", "partition = 'none'"),
    );
    assert!(doctor().contains("❌ Slurm: sbatch failed"));
}
