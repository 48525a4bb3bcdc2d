//! Measures the dashboard with 1,000 benchmarks over 2,000 runs: how long each page takes, and the
//! store's size. It needs `redis-server`.

use std::io::Write;
use std::time::Instant;

use serde_json::{Value, json};

use crate::world::{PERF, World};

const BENCHMARKS: usize = 1000;
/// This many benchmarks differ only in one parameter.
const VARIANTS: usize = 8;
const RUNS: i64 = 2000;

fn name(benchmark: usize) -> String {
    format!("attention/forward/length_{}", benchmark / VARIANTS)
}

fn heads(benchmark: usize) -> String {
    (benchmark % VARIANTS).to_string()
}

/// Writes a history to import, whose values have all their digits, 1 % of noise, and now and then a
/// step.
fn write_history(world: &World) {
    let mut file = std::io::BufWriter::new(std::fs::File::create(world.path("history")).unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let mut levels = vec![1000.0; BENCHMARKS];
    for run in 0..RUNS {
        let mut rows = Vec::new();
        for (benchmark, level) in levels.iter_mut().enumerate() {
            if random.u32(..300) == 0 {
                *level *= 0.9 + 0.2 * random.f64();
            }
            let value = *level * (1.0 + 0.025 * (random.f64() - random.f64()));
            rows.push(json!({
                "name": name(benchmark),
                "params": {"heads": heads(benchmark)},
                "metric": "rate",
                "unit": "images/s",
                "better": "higher",
                "value": value,
            }));
        }

        let sha = format!("{:08x}", random.u32(..)).repeat(5);
        let at = jiff::Timestamp::from_second(1_700_000_000 + run * 3600).unwrap();
        let line = json!({
            "format": 1,
            "repository": "acme/kernels",
            "run": format!("{run:020}"),
            "branch": "main",
            "stage": "perf",
            "commit": {"sha": sha, "tree": sha, "date": at},
            "measured_at": at,
            "origin": "push",
            "environment": {"device": "Example GPU"},
            "method": "0".repeat(20),
            "rows": rows,
        });
        writeln!(file, "{line}").unwrap();
    }
}

fn megabytes(world: &World) -> f64 {
    if world.redis.is_none() {
        let file = world.path("data/benchwarden.sqlite").metadata().unwrap();
        return file.len() as f64 / 1e6;
    }

    let info: String = world.ask_redis(redis::cmd("INFO").arg("memory")).unwrap();
    let bytes = info
        .lines()
        .find_map(|line| line.strip_prefix("used_memory:"))
        .unwrap();
    bytes.parse::<f64>().unwrap() / 1e6
}

pub fn run() {
    for store in ["SQLite", "Redis"] {
        let mut world = crate::empty();
        if store == "Redis" {
            world.start_redis();
        }
        world.env.remove("BENCHWARDEN_BACKUP_REPO");

        let line = |row: usize| format!("{},{},1000,images/s\n", name(row), heads(row));
        let rates: String = (0..BENCHMARKS).map(line).collect();
        let table = format!("name,heads,value,unit\n{rates}");
        world.seed(PERF, &[("perf.csv", &table)]);
        world.serve(&[]);

        write_history(&world);
        let start = Instant::now();
        let import = world.command(&["import", "history"]).output().unwrap();
        assert!(import.status.success());
        println!(
            "{store}: imported in {:.1} s, {:.0} MB",
            start.elapsed().as_secs_f64(),
            megabytes(&world)
        );

        world.expect_gate(world.open("head", &[]), "success");
        let start = Instant::now();
        world.start_night();
        world.wait("the night is over", || {
            world.read("log").contains("the night is over")
        });
        println!(
            "{store}: a night with an instant job takes {:.1} s",
            start.elapsed().as_secs_f64()
        );
        world.settle();

        let repo = "/repos/acme/kernels";
        let (_, listed) = world.as_admin("GET", &format!("/api/v1{repo}?q=length_124"));
        let listed: Value = serde_json::from_str(&listed).unwrap();
        let id = listed["benchmarks"][0]["id"].as_str().unwrap();
        let trend = format!("{repo}/benchmarks/{id}");

        let compare = |base: &str| format!("{repo}/compare?base={base}&head=2024-01-31");

        world.server = None;
        world.serve(&[]);
        for (page, path) in [
            ("repositories", "/".to_owned()),
            ("branch", repo.to_owned()),
            ("search", format!("{repo}?q=length_1&sort=noise")),
            ("trend, 200 runs", trend.clone()),
            ("trend, 2,000 runs", format!("{trend}?runs=2000")),
            ("trend with a pull", format!("{trend}?pull=1")),
            (
                "overlay, 2,000 runs",
                format!("{trend}?overlay=heads&runs=2000"),
            ),
            ("comparison", compare("2023-11-20")),
            ("pull request", format!("{repo}/pulls/1")),
            ("queue", "/queue".to_owned()),
        ] {
            let time = |_| {
                let start = Instant::now();
                assert_eq!(world.as_admin("GET", &path).0, 200);
                start.elapsed().as_secs_f64() * 1e3
            };
            let times: Vec<f64> = (0..15).map(time).collect();
            let slowest = times.iter().copied().fold(0.0, f64::max);
            println!(
                "{store:6} {page:20} median {:4.0} ms, slowest {slowest:4.0} ms",
                crate::median(times)
            );
        }

        // A damaged survey is set aside, so the page has to search the history itself.
        world.expect_error("a record is skipped");
        world.put_record(&world.stored("\"run_count\"")[0], "{");
        let start = Instant::now();
        assert_eq!(world.as_admin("GET", repo).0, 200);
        println!(
            "{store}: a branch without a stored survey takes {:.2} s",
            start.elapsed().as_secs_f64()
        );

        println!(
            "{store}: the server's peak memory is {:.0} MB",
            crate::service::memory(&world, "VmHWM")
        );
    }
}
