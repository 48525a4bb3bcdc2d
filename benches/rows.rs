//! Measures the server's memory and the backup's files with many noisy rows, on each store. The
//! server may allocate no more than `fly.toml`'s machine has. It needs `redis-server`.

use std::io::Write;

use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::github::RUNTIME;
use crate::world::{ADMIN_TOKEN, World};

const MAX_BYTES: u64 = 512 << 20;
const HISTORY_RUNS: i64 = 60;

/// Prints `$rows` rows with two parameters and 1 % of noise, and ignores the filter. With the file
/// `SLOWER`, a tenth of the rows is slower by amounts that take every re-run to tell from noise.
const BENCHMARK: &str = r#"
slower=$(ls | grep -c SLOWER || true)
awk -v rows="$rows" -v seed="$(wc -l < $T/trace)" -v slower="$slower" '
BEGIN {
  srand(seed)
  print "name,batch,dtype,value,unit"
  for (row = 0; row < rows; row++) {
    value = 97 + 2 * (rand() + rand() + rand())
    if (slower && row % 10 == 0) value *= 1 + row / rows / 10
    printf "attention/forward_%d,%d,f16,%.15g,ms\n", row / 4, 2 ^ (row % 4), value
  }
}' > rows.csv
"#;

/// Imports earlier runs that are like the one which the history has. Each lacks another row.
fn import_history(world: &World) {
    let export = world.command(&["export"]).output().unwrap().stdout;
    let mut run: Value = serde_json::from_slice(&export).unwrap();
    let date: Timestamp = run["commit"]["date"].as_str().unwrap().parse().unwrap();

    let mut file = std::fs::File::create(world.path("history")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for age in 1..HISTORY_RUNS {
        let at = date - SignedDuration::from_hours(24 * age);
        let sha = format!("{age:040}");
        run["run"] = json!(format!("{:020}", HISTORY_RUNS - age));
        run["commit"] = json!({"sha": sha, "tree": sha, "date": at});
        run["measured_at"] = json!(at);
        run["origin"] = json!("nightly");

        let rows = run["rows"].as_array_mut().unwrap();
        let lacking = rows.remove(age as usize);
        for row in rows {
            row["value"] = json!(97.0 + 2.0 * (random.f64() + random.f64() + random.f64()));
        }
        file.write_all(format!("{run}\n").as_bytes()).unwrap();
        run["rows"].as_array_mut().unwrap().push(lacking);
    }

    let import = world.command(&["import", "history"]).output().unwrap();
    assert!(import.status.success());
}

fn server(world: &World) -> u32 {
    world.server.as_ref().unwrap().0.id()
}

/// Prints the server's peak memory during a step, and what the step returns.
fn step(world: &World, name: &str, work: impl FnOnce() -> String) {
    // This resets the peak to what the server holds now.
    std::fs::write(format!("/proc/{}/clear_refs", server(world)), "5").unwrap();
    let note = work();

    let peak = crate::service::memory(world, "VmHWM");
    println!("  {name:22} {peak:3.0} MB. {note}");
}

/// Returns the size of a page. On a busy machine it takes longer than the tests' client waits.
fn fetch(world: &World, path: &str) -> usize {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client.get(format!("{}{path}", world.url));
    RUNTIME.block_on(async {
        let response = request.bearer_auth(ADMIN_TOKEN).send().await.unwrap();
        let body = response.error_for_status().unwrap().bytes().await;
        body.unwrap().len()
    })
}

/// Describes the backup's files in a folder.
fn files(world: &World, folder: &str) -> String {
    let path = format!("acme/kernels/{folder}");
    let listing = world.backup.text(&["ls-tree", "-r", "-l", "main", &path]);
    let size = |line: &str| {
        line.split_whitespace()
            .nth(3)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1e6
    };
    let sizes: Vec<f64> = listing.unwrap().lines().map(size).collect();

    let total: f64 = sizes.iter().sum();
    let largest = sizes.iter().copied().fold(0.0, f64::max);
    let count = sizes.len();
    format!("{count} files, {total:.1} MB in all, the largest {largest:.1} MB")
}

fn measure(store: &str, rows: usize) {
    let config = format!(
        "[[stage]]\nname = 'perf'\nrun = 'sh job.sh rows.csv'\nformat = 'csv'\n\
         env = {{ rows = {rows} }}"
    );
    let mut world = crate::empty();
    if store == "Redis" {
        world.start_redis();
    }
    world.env.insert("BENCHWARDEN_LEASE", "60s".to_owned());
    world.seed(&config, &[("hook.sh", BENCHMARK)]);
    world.serve(&["--no-runner"]);
    let _runner = world.runner(&[], "");
    let world = &world;

    let limit = Rlimit {
        current: Some(MAX_BYTES),
        maximum: Some(MAX_BYTES),
    };
    prlimit(Pid::from_raw(server(world) as i32), Resource::Data, limit).unwrap();

    println!("{rows} rows on {store}");
    world.push_branch("main", "first", &[]);
    world.settle();
    import_history(world);

    step(world, "backing up the history", || {
        world.push_branch("main", "second", &[]);
        world.settle();
        files(world, "history")
    });

    let executions = || world.read("trace").lines().count();
    step(world, "judging", || {
        let before = executions();
        let pr = world.open("slower", &[("SLOWER", "")]);
        world.settle();
        let verdict = world.verdict(pr, "performance");
        format!("{} executions. {verdict}", executions() - before)
    });

    for (name, path) in [
        ("the report's page", "/repos/acme/kernels/pulls/1"),
        ("the report's JSON", "/api/v1/repos/acme/kernels/pulls/1"),
        ("the branch's page", "/repos/acme/kernels"),
    ] {
        step(world, name, || {
            format!("{:.1} MB", fetch(world, path) as f64 / 1e6)
        });
    }

    step(world, "backing up the merge", || {
        world.merge(1);
        world.settle();
        files(world, "pulls")
    });
    step(world, "a night", || {
        world.start_night();
        world.wait("the night is over", || {
            world.read("log").contains("the night is over")
        });
        world.settle();
        files(world, "nightly")
    });
}

pub fn run() {
    for rows in [5_000, 50_000] {
        for store in ["SQLite", "Redis"] {
            measure(store, rows);
        }
    }
}
