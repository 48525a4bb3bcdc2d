//! Takes real timings through `try`, with no history. The tour's kernels run 40 times unchanged,
//! and 40 times with 10 % more work in `matmul`. Every second run has a load beside it that comes
//! and goes. The rule `percent` judges the first measurements of the same runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::world::{CONFIG, World};

const KERNELS: &str = include_str!("../examples/kernels.rs");
const RUNS: usize = 20;

/// Keeps one core and its memory busy for 50 to 500 ms, rests as long, and so on.
fn load(seed: u64, stop: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut memory = vec![1_u8; 32 << 20];
    while !stop.load(Ordering::Relaxed) {
        let until = Instant::now() + Duration::from_millis(random.u64(50..500));
        while Instant::now() < until {
            std::hint::black_box(&mut memory).fill(random.u8(..));
        }
        std::thread::sleep(Duration::from_millis(random.u64(50..500)));
    }
}

/// This counts the reports that have a red row, a red `matmul`, a gain, or an inconclusive row.
#[derive(Default)]
struct Count {
    red: usize,
    matmul_red: usize,
    gain: usize,
    inconclusive: usize,
}

impl Count {
    fn add(&mut self, report: &[u8]) {
        let report = String::from_utf8_lossy(report);
        assert!(report.contains("`matmul`"), "{report}");
        let has = |start: &str| usize::from(report.lines().any(|line| line.starts_with(start)));
        self.red += has("| 🔴");
        self.matmul_red += has("| 🔴 | `matmul`");
        self.gain += has("| 🔆");
        self.inconclusive += has("| ⚠️");
    }
}

/// Runs `try` once, counts what both rules say, and returns how many re-runs it took.
fn try_once(
    world: &World,
    seed: usize,
    loaded: bool,
    [adaptive, percent]: &mut [Count; 2],
) -> usize {
    drop(std::fs::remove_dir_all(world.path("seen")));
    let stop = AtomicBool::new(false);
    let busy_cores = if loaded {
        std::thread::available_parallelism().map_or(1, usize::from)
    } else {
        0
    };

    let report = std::thread::scope(|scope| {
        for core in 0..busy_cores {
            let stop = &stop;
            scope.spawn(move || load((seed * 1000 + core) as u64, stop));
        }

        let mut command = world.command(&[
            "try",
            "--work-dir",
            "../builds",
            "--pass-env",
            "RUSTUP_HOME",
            "--pass-env",
            "RUSTUP_TOOLCHAIN",
        ]);

        let output = command.current_dir(world.path("work")).output();
        stop.store(true, Ordering::Relaxed);
        output.unwrap().stdout
    });

    adaptive.add(&report);
    let mut compare = world.command(&["compare", "seen/base0", "seen/head0", "--threshold", "3%"]);
    percent.add(&compare.output().unwrap().stdout);

    std::fs::read_dir(world.path("seen")).unwrap().count() - 2
}

pub fn run() {
    let mut world = crate::empty();
    for name in ["HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"] {
        if let Ok(value) = std::env::var(name) {
            world.env.insert(name, value);
        }
    }

    let seen = world.path("seen").display().to_string();
    let run = format!(
        "mkdir -p {seen}; ./kernels perf > out; \
         cp out {seen}/$BENCHWARDEN_SIDE$(ls {seen} | grep -c $BENCHWARDEN_SIDE); cat out"
    );
    let config = format!(
        "[[stage]]\nname = 'perf'\nbuild = 'rustc -O --edition 2024 kernels.rs'\nrun = '{run}'\n\
         format = 'csv'"
    );
    world
        .repo
        .commit_to("main", &[(CONFIG, &config), ("kernels.rs", KERNELS)]);

    world
        .repo
        .text(&["clone", "-q", ".", world.path("work").to_str().unwrap()])
        .unwrap();

    for (wasted, loaded) in [(0, false), (0, true), (10, false), (10, true)] {
        world.write(
            "work/kernels.rs",
            KERNELS.replace(
                "WASTED_ROWS: usize = 0",
                &format!("WASTED_ROWS: usize = {wasted}"),
            ),
        );

        let mut counts = <[Count; 2]>::default();
        let mut reruns = 0;
        for run in 0..RUNS {
            // This makes another tree, so that the head is built anew.
            world.write("work/run", format!("{run} {loaded}"));
            reruns += try_once(&world, run + wasted * RUNS, loaded, &mut counts);
        }

        println!(
            "{RUNS} runs with {wasted} % more work, {}: {:.1} re-runs each",
            if loaded { "under load" } else { "quiet" },
            reruns as f64 / RUNS as f64
        );

        for (rule, count) in ["adaptive", "percent"].iter().zip(counts) {
            let Count {
                red,
                matmul_red,
                gain,
                inconclusive,
            } = count;
            println!(
                "  {rule:8}  red {red:2}, matmul red {matmul_red:2}, a gain {gain:2}, \
                 inconclusive {inconclusive:2}"
            );
        }
    }
}
