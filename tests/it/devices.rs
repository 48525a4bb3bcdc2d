//! These tests give runners GPUs, through a stand-in for `nvidia-smi`.

use std::os::unix::fs::PermissionsExt;

use crate::fleet::without_runner;
use crate::world::{HANG, PERF, UNIT, World, perf};

/// Creates a world with two cards. While the file `hot` exists they are throttled, and while `busy`
/// does they are in use.
fn with_gpus(config: &str, files: &[(&str, &str)]) -> World {
    let mut world = without_runner(config, files);
    let script = format!(
        "#!/bin/sh\ncd {}\ncase $1 in --query-compute*) exit;; esac\n\
         mask=0x4; [ -e hot ] && mask=0x44; use=0; [ -e busy ] && use=97\n\
         for n in 0 1; do echo \"$n, GPU-$n$n, NVIDIA Stand-in, $(cat driver), 1980, 2619, 61, \
         $use, $mask\"; done",
        world.path("").display()
    );
    world.write("bin/nvidia-smi", script);
    world.write("driver", "580.1");

    std::fs::set_permissions(
        world.path("bin/nvidia-smi"),
        std::fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    world.env.remove("CUDA_VISIBLE_DEVICES");
    world.env.insert(
        "PATH",
        format!("{}:{}", world.path("bin").display(), world.env["PATH"]),
    );
    world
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
