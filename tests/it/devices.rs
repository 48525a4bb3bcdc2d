//! These tests give runners GPUs, through a stand-in for `nvidia-smi`.

use std::os::unix::fs::PermissionsExt;

use crate::fleet::{expect_status, log_of, without_runner};
use crate::world::{HANG, PERF, UNIT, World, perf};

/// This stands in for `nvidia-smi` with two cards. Files beside its folder say how they fare:
/// `hot`, `busy`, `full` (of memory), `lost` and `hung`. The file `slices` is what `-L` prints.
pub const NVIDIA_SMI: &str = r#"#!/bin/sh
cd "$(dirname "$0")/.."
[ -e hung ] && exec sleep 100
[ -e lost ] && { echo Unable to determine the device handle for GPU0; exit 15; }
case $1 in --query-compute*) exit;; -L) cat slices 2> /dev/null || echo GPU 0:; exit;; esac
mask=0x4; [ -e hot ] && mask=0x44
use=0; [ -e busy ] && use=97
memory=4; [ -e full ] && memory=920
for n in 0 1; do
  echo "$n, GPU-$n$n, NVIDIA Stand-in, $(cat driver), 1980, 2619, 61, $use, $mask, $memory, 1000"
done"#;

/// Puts a script into the folder `bin`.
pub fn write_program(world: &World, name: &str, script: &str) {
    let name = format!("bin/{name}");
    world.write(&name, script);
    std::fs::set_permissions(world.path(&name), std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// Puts the folder `bin` on the `PATH`, and lets runners take the GPUs that its programs list.
pub fn use_programs(world: &mut World) {
    world.env.remove("CUDA_VISIBLE_DEVICES");
    let path = format!("{}:{}", world.path("bin").display(), world.env["PATH"]);
    world.env.insert("PATH", path);
}

pub fn with_gpus(config: &str, files: &[(&str, &str)]) -> World {
    let mut world = without_runner(config, files);
    write_program(&world, "nvidia-smi", NVIDIA_SMI);
    world.write("driver", "580.1");
    use_programs(&mut world);
    world
}

fn halved() -> String {
    perf(&[("resnet", 500.0), ("bert", 200.0)])
}

#[test]
fn a_job_sees_only_its_devices_and_its_result_says_how_they_fared() {
    let stages = format!(
        "{PERF}{UNIT}devices = 0\n[[stage]]\nname = 'both'\nrun = 'sh job.sh ID'\ndevices = 2"
    );
    let world = with_gpus(
        &stages,
        &[(
            "hook.sh",
            "echo $(cat ID) $BENCHWARDEN_STAGE \"<$CUDA_VISIBLE_DEVICES>\" >> $T/seen",
        )],
    );

    let _runner = world.runner(&[], "");
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    assert_eq!(
        world.read("seen"),
        "head perf <0>\nbase perf <0>\nhead unit <>\nhead both <0,1>\n"
    );
    assert!(
        world
            .comment(pr, "performance")
            .contains("on NVIDIA Stand-in, driver 580.1")
    );

    let json = world
        .as_admin("GET", "/api/v1/repos/acme/kernels/pulls/1")
        .1;
    assert!(
        json.contains(concat!(
            r#"{"device":"0","core_mhz":1980.0,"memory_mhz":2619.0,"#,
            r#""celsius":61.0,"throttled":["power cap"]}"#
        )),
        "{json}"
    );

    world.write("driver", "590.2");
    world.open("next", &[]);
    world.settle();
    assert_eq!(
        world.ran("base").len(),
        2,
        "another driver needs another baseline"
    );
}

#[test]
fn runners_on_one_machine_never_share_a_device() {
    for (settings, lock) in [
        ("devices = [1]", "$CUDA_VISIBLE_DEVICES"),
        ("exclusive = 'machine'", "all"),
    ] {
        let hook =
            format!("mkdir $T/using-{lock} || touch $T/clash; sleep 0.3; rmdir $T/using-{lock}");
        let world = with_gpus(PERF, &[("hook.sh", &hook)]);
        let _runners = [(); 2].map(|()| world.runner(&[], settings));
        let pulls = [world.open("one", &[]), world.open("two", &[])];
        pulls
            .into_iter()
            .for_each(|pr| world.expect_gate(pr, "success"));
        assert!(!world.path("clash").exists(), "{settings}");
    }
}

#[test]
fn a_measurement_under_thermal_slowdown_is_repeated_and_is_never_the_pull_requests_fault() {
    let world = with_gpus(
        PERF,
        &[("slow.csv", &perf(&[("resnet", 500.0), ("bert", 100.0)]))],
    );
    let _runner = world.runner(&[], "");
    let brief = world.open(
        "brief",
        &[(
            "hook.sh",
            "if mkdir $T/once; then touch $T/hot; set -- slow.csv; else rm -f $T/hot; fi",
        )],
    );

    world.expect_gate(brief, "success");
    world.expect_row(brief, "performance", &["resnet", "✅", "0.00%"]);
    let lasting = world.open("lasting", &[("hook.sh", "touch $T/hot; set -- slow.csv")]);
    world.expect_gate(lasting, "success");
    world.expect_row(
        lasting,
        "performance",
        &[
            "resnet",
            "⚠️",
            "device 0 was in hardware thermal slowdown at 61 °C",
        ],
    );

    assert_eq!(
        (world.ran("brief").len(), world.ran("lasting").len()),
        (2, 3)
    );
}

#[test]
fn a_device_in_use_is_waited_for_but_not_for_ever() {
    let world = with_gpus(PERF, &[]);
    world.write("busy", "");
    let patient = world.runner(&[], "wait_for_idle = '1h'");
    let pr = world.open("head", &[]);
    world.digest();

    let runs: serde_json::Value = serde_json::from_str(
        &world
            .as_admin("GET", "/api/v1/repos/acme/kernels/pulls/1")
            .1,
    )
    .unwrap();
    world.wait("it waits", || {
        world
            .get(runs["runs"][0]["log"].as_str().unwrap())
            .1
            .contains("waiting for a device that is in use")
    });

    assert_eq!(world.read("trace"), "");

    drop(patient);
    let _hasty = world.runner(&[], "wait_for_idle = '100ms'");
    world.expect_gate(pr, "success");
    world.expect_row(
        pr,
        "performance",
        &["resnet", "⚠️", "another program was using device 0"],
    );
}

#[test]
fn after_run_follows_before_run_even_when_the_job_is_cancelled() {
    let world = with_gpus(
        &format!("[[stage]]\nname = 'lint'\nrun = 'true'\ndevices = 0\n{UNIT}"),
        &[("hook.sh", HANG)],
    );
    let _runner = world.runner(
        &[],
        "before_run = 'echo pin $BENCHWARDEN_DEVICES >> clocks'\n\
         after_run = 'echo reset $BENCHWARDEN_DEVICES >> clocks'",
    );
    let pr = world.open("head", &[]);
    let children = world.hanging();
    world.close(pr);

    world.wait_until_gone(&children);
    world.wait("the clocks are reset", || {
        world.read("clocks") == "pin 0\nreset 0\n"
    });
}

#[test]
fn a_job_whose_record_is_damaged_while_it_runs_frees_its_devices() {
    let wait = "touch $T/begun; while [ ! -e $T/go ]; do sleep 0.02; done";
    let world = with_gpus(UNIT, &[("hook.sh", wait)]);
    world.expect_error("cannot be read");
    let _runner = world.runner(&[], "after_run = 'touch freed'");
    let pr = world.open("head", &[]);
    world.wait("the head runs", || world.path("begun").exists());

    let keys = world.stored("sh job.sh ID");
    let run = keys.iter().find(|key| key.ends_with("/spec")).unwrap();
    world.put_record(run, "{}");
    world.write("go", "");

    expect_status(&world, pr, "unit", "error: Could not be run");
    assert!(world.path("freed").exists());
}

#[test]
fn a_gpu_that_is_lost_under_either_side_decides_nothing() {
    // A program may fail without its GPU, fall back on the processor, or hang.
    for (side, effect) in [("base", "exit 1"), ("head", "true"), ("head", "sleep 300")] {
        let hook =
            format!("if [ $(cat ID) = {side} ] && mkdir $T/once; then touch $T/lost; {effect}; fi");
        let world = with_gpus(PERF, &[("hook.sh", &hook)]);
        let _runner = world.runner(&[], "");
        let pr = world.open("head", &[("perf.csv", &halved())]);

        expect_status(
            &world,
            pr,
            "perf",
            "the GPU is lost: nvidia-smi failed: Unable",
        );
        assert_eq!(world.gate(pr), "in_progress");

        std::fs::remove_file(world.path("lost")).unwrap();
        world.expect_gate(pr, "failure");
        world.expect_row(pr, "performance", &["resnet", "🔴", "confirmed"]);
    }
}

#[test]
fn a_build_that_was_made_without_the_gpu_is_not_kept() {
    let build = "[ $(cat ID) = base ] && mkdir $BENCHWARDEN_CACHE/once && sh job.sh ID; \
        nvidia-smi > /dev/null || cp slow.csv perf.csv";
    let hook = "[ $1 != ID ] || touch $T/lost";
    let slow = perf(&[("resnet", 1.0), ("bert", 1.0)]);
    let files = [("hook.sh", hook), ("slow.csv", &slow)];
    let world = with_gpus(&format!("{PERF}build = '{build}'"), &files);
    let _runner = world.runner(&[], "");
    let pr = world.open("head", &[("perf.csv", &halved())]);

    expect_status(&world, pr, "perf", "the GPU is lost");
    std::fs::remove_file(world.path("lost")).unwrap();
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["resnet", "🔴", "-50.00%"]);
}

#[test]
fn a_runner_stands_down_while_its_gpus_are_lost_and_spends_no_attempt() {
    for is_lost_at_start in [true, false] {
        let world = with_gpus(&format!("{PERF}{UNIT}devices = 0"), &[]);
        if is_lost_at_start {
            world.write("lost", "");
        }
        let _runner = world.runner(&[], "");
        world.wait("the runner is there", || world.metric("runners ") == 1.0);
        world.write("lost", "");

        let pr = world.open("head", &[]);
        expect_status(&world, pr, "perf", "has stood down: nvidia-smi failed");
        expect_status(&world, pr, "unit", "success");
        assert_eq!(world.read("trace"), "head unit\n");
        assert_eq!(world.metric("runners_stood_down"), 1.0);
        let page = world.as_admin("GET", "/queue").1;
        assert!(page.contains("⚠️ stood down: nvidia-smi failed"), "{page}");

        std::fs::remove_file(world.path("lost")).unwrap();
        world.expect_gate(pr, "success");
        assert_eq!(world.metric("runners_stood_down"), 0.0);
        let statuses = world.statuses(&world.pull(pr).head, "benchwarden/perf");
        assert!(!statuses.concat().contains("try again"), "{statuses:?}");
    }
}

#[test]
fn a_failure_while_another_program_holds_the_memory_is_not_the_codes() {
    let world = with_gpus(PERF, &[("hook.sh", "[ ! -e $T/full ] || exit 1")]);
    world.write("full", "");
    let _runner = world.runner(&[], "wait_for_idle = '100ms'");

    let pr = world.open("head", &[]);
    expect_status(
        &world,
        pr,
        "perf",
        "another program held 92 % of the memory of device 0",
    );
    assert!(log_of(&world, pr).contains("waiting for a device that is in use"));

    std::fs::remove_file(world.path("full")).unwrap();
    world.expect_gate(pr, "success");
}

#[test]
fn a_tool_that_hangs_is_waited_for_once_and_the_report_says_so() {
    let world = with_gpus(PERF, &[]);
    let _runner = world.runner(&[], "");
    let pr = world.open("head", &[("hook.sh", "touch $T/hung")]);

    world.expect_gate(pr, "success");
    let log = log_of(&world, pr);
    let warnings = log.matches("warning: nvidia-smi did not answer within 10 s");
    assert_eq!(warnings.count(), 1, "{log}");
    assert!(
        world
            .comment(pr, "performance")
            .contains("nothing shows that the GPU was used")
    );

    std::fs::remove_file(world.path("hung")).unwrap();
    let next = world.open("next", &[]);
    world.expect_gate(next, "success");
    assert_eq!(world.ran("base").len(), 2, "that baseline was not kept");
}

#[test]
fn no_re_run_settles_a_verdict_while_the_tool_hangs() {
    let hook = "[ $(cat ID) = base ] && mkdir $T/once && touch $T/hung; [ ! -e $T/hung ] || set -- slow.csv";
    let slow = perf(&[("resnet", 10.0), ("bert", 200.0)]);
    let world = with_gpus(PERF, &[("hook.sh", hook), ("slow.csv", &slow)]);
    let _runner = world.runner(&[], "");
    let pr = world.open("head", &[("perf.csv", &halved())]);

    world.wait("the job is handed back", || {
        world
            .read("log")
            .contains("handing the job back: nvidia-smi does not answer")
    });
    std::fs::remove_file(world.path("hung")).unwrap();
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["resnet", "🔴", "confirmed"]);
}

#[test]
fn slices_of_different_sizes_share_no_baseline() {
    let world = with_gpus(
        PERF,
        &[("hook.sh", "echo $CUDA_VISIBLE_DEVICES >> $T/seen")],
    );
    world.write(
        "slices",
        "GPU 0: NVIDIA Stand-in (UUID: GPU-00)
  MIG 3g.40gb Device 0: (UUID: MIG-large)
  MIG 1g.10gb Device 1: (UUID: MIG-small)",
    );

    for (settings, model) in [
        ("", "MIG 3g.40gb"),
        ("devices = ['MIG-small']", "MIG 1g.10gb"),
    ] {
        let _runner = world.runner(&[], settings);
        let pr = world.open(model, &[]);
        world.expect_gate(pr, "success");
        assert!(world.comment(pr, "performance").contains(model));
    }
    assert_eq!(
        world.read("seen"),
        "MIG-large\nMIG-large\nMIG-small\nMIG-small\n"
    );
}

#[test]
fn amd_smi_is_found_in_the_toolkit_and_a_job_gets_the_id_that_rocm_knows() {
    let hook = "echo $ROCR_VISIBLE_DEVICES $BENCHWARDEN_DEVICES $(command -v amd-smi) > $T/seen";
    let mut world = without_runner(UNIT, &[("hook.sh", hook)]);
    // This release knows no `--throttle`.
    let amd_smi = r#"#!/bin/sh
case "$*" in
  static*) echo '[{"gpu": 0, "asic": {"asic_serial": "0xA"}},
                  {"gpu": 1, "asic": {"asic_serial": "0xB"}}]';;
  list*) echo '[{"gpu": 0, "hip_id": 1, "hip_uuid": "GPU-c"},
                {"gpu": 1, "hip_id": 0, "hip_uuid": "GPU-d"}]';;
  *--throttle*) exit 2;;
  *--usage*) echo '[{"gpu": 0}, {"gpu": 1}]';;
esac"#;
    write_program(&world, "amd-smi", amd_smi);
    world.env.extend([
        ("ROCM_PATH", world.path("").display().to_string()),
        ("HIP_VISIBLE_DEVICES", "0".to_owned()),
    ]);

    let _runner = world.runner(&[], "");
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    let program = world.path("bin/amd-smi");
    assert_eq!(
        world.read("seen"),
        format!("GPU-d 1 {}\n", program.display())
    );
}

#[test]
fn doctor_runs_a_job_with_a_runners_settings_and_fails_without_the_gpu() {
    let mut world = with_gpus(UNIT, &[]);
    let settings = "executor = 'process'\nlock_dir = 'locks'\nbefore_run = 'test ! -e no-sudo'\n\
        after_run = 'test ! -e no-sudo || ! echo not allowed'";
    world.write("runner.toml", settings);
    let doctor = |world: &World, flags: &[&str]| {
        let words = [&["doctor", "--config", "runner.toml"], flags].concat();
        let (status, report, _) = crate::run(world, "", &words);
        format!("{report}exit status {status}")
    };

    let report = doctor(&world, &["--server", &world.url]);
    assert!(report.starts_with("✅ server"), "{report}");
    let end =
        "✅ job in a process: it built and ran on NVIDIA Stand-in, driver 580.1\nexit status 0";
    assert!(report.ends_with(end), "{report}");

    world.write("no-sudo", "");
    let report = doctor(&world, &[]);
    assert!(
        report.contains("❌ job in a process: before_run exited"),
        "{report}"
    );

    let warning = "⚠️ job in a process: after_run exited with status 1: not allowed";
    assert!(report.contains(warning), "{report}");

    world.write("lost", "");
    world
        .env
        .insert("BENCHWARDEN_RUNNER_TOKEN", "another".into());
    let report = doctor(&world, &["--server", &world.url]);
    assert!(report.contains("❌ server: the server refuses"), "{report}");
    assert!(
        report.contains("❌ devices: the runner would stand down"),
        "{report}"
    );
    assert!(report.ends_with("exit status 1"), "{report}");
}
