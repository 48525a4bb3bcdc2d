//! Measures the server on each store, as it fills up: the time from a webhook to the comments for
//! an instant job, the requests that a push costs, and the memory at rest. It needs `redis-server`.

use std::time::Instant;

use serde_json::{Value, json};

use crate::world::{ACCURACY, CONFIG, PERF, RUNNER_TOKEN, World};

pub fn memory(world: &World, field: &str) -> f64 {
    crate::memory(world.server.as_ref().unwrap().0.id(), field).unwrap()
}

/// Stands in for a runner, and passes every job at once.
fn pass_jobs(world: &World) {
    let call = |call: Value| -> Value {
        let (_, answer) = world.request(
            "POST",
            "/runner/v1",
            &[("authorization", &format!("Bearer {RUNNER_TOKEN}"))],
            call.to_string().into(),
        );
        serde_json::from_str(&answer).unwrap()
    };

    let offer = json!({"runner": "stand-in", "labels": ["filler"], "processes": true});
    while let Some(job) = call(json!({"claim": {"offer": offer, "wait_ms": 0}})).get("run") {
        let step = json!({"round": 0, "case": 0, "side": "head"});
        let record =
            json!({"claim": job["claim"], "environment": {}, "step": step, "measurement": {}});
        call(json!({"record": record}));
        call(json!({"next": {"claim": job["claim"], "environment": {}}}));
    }
}

/// Opens pull requests with ten finished runs each.
fn fill(world: &World, pulls: usize) {
    for batch in 0..pulls / 20 {
        for pull in 0..20 {
            world.open_with(&format!("filler {pulls} {batch} {pull}"), &[], |pull| {
                pull.base = "filler".into()
            });
        }
        world.digest();
        pass_jobs(world);
    }

    world.settle();
}

fn measure(world: &World, name: &str, pulls: usize) {
    let mut seconds = Vec::new();
    let mut requests = Vec::new();
    for push in 0..9 {
        let head = world.repo.commit(
            "refs/pull/1/head",
            Some(&world.pull(1).head),
            &[("ID", &format!("push {pulls} {push}"))],
        );

        let before = world.github.state().calls.len();
        let start = Instant::now();
        world.change(1, "synchronize", |pull| pull.head = head.clone());

        world.wait("the comment is there", || {
            world
                .comment(1, "performance")
                .contains(&format!("`{}` against", &head[..7]))
        });
        seconds.push(start.elapsed().as_secs_f64());
        world.expect_gate(1, "success");

        let calls = &world.github.state().calls[before..];
        let to_the_api = calls.iter().filter(|call| !call.line.contains(".git/"));
        requests.push(to_the_api.count() as f64);
    }

    let seconds = crate::median(seconds);
    let requests = crate::median(requests);
    let memory = memory(world, "VmRSS");
    println!(
        "{name:6} {pulls:4} more open pull requests, {:5} runs: {seconds:.2} s, \
         {requests} requests, {memory:.1} MB",
        10 * pulls
    );
}

pub fn run() {
    let worlds = ["SQLite", "Redis"].map(|name| {
        let mut world = crate::empty();
        if name == "Redis" {
            world.start_redis();
        }
        world.seed(&[PERF, ACCURACY].concat(), &[]);

        let stages: String = (0..10)
            .map(|n| format!("[[stage]]\nname = 's{n}'\nrun = 'true'\ntestbeds = ['filler']\n"))
            .collect();
        world.repo.commit_to("filler", &[(CONFIG, &stages)]);

        world.serve(&[]);
        world.expect_gate(world.open("first", &[]), "success");
        (name, world)
    });

    for (pulls, more) in [(0, 0), (100, 100), (1000, 900)] {
        std::thread::scope(|scope| {
            for (_, world) in &worlds {
                scope.spawn(move || fill(world, more));
            }
        });
        for (name, world) in &worlds {
            measure(world, name, pulls);
        }
    }
}
