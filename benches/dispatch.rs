//! Measures how soon an idle remote runner starts a job, and what idle runners cost the server.

use std::time::{Duration, Instant};

use crate::world::World;

/// Returns the seconds from each line of the log that has `from` to the matching line that has
/// `to`. The server and the runner both write to that log.
fn delays(world: &World, from: &str, to: &str) -> Vec<f64> {
    let log = world.read("log");
    let times = |words: &str| -> Vec<jiff::Timestamp> {
        log.lines()
            .filter(|line| line.contains(words))
            .map(|line| line.split(' ').next().unwrap().parse().unwrap())
            .collect()
    };

    times(from)
        .into_iter()
        .zip(times(to))
        .map(|(from, to)| to.duration_since(from).as_secs_f64())
        .collect()
}

/// Returns the processor time that the server has used so far.
pub fn processor_seconds(world: &World) -> f64 {
    let server = world.server.as_ref().unwrap().0.id();
    let stat = std::fs::read_to_string(format!("/proc/{server}/stat")).unwrap();

    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    let ticks: f64 = user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum();
    ticks / 100.0
}

pub fn run() {
    let mut world = crate::empty();
    world.seed(crate::world::UNIT, &[]);
    world.serve(&["--no-runner"]);
    let mut runners = vec![world.runner(&[], "")];
    world.wait("the runner is up", || {
        world.read("log").contains("the runner has")
    });

    for n in 0..21 {
        let pr = world.open(&format!("head{n}"), &[]);
        world.expect_gate(pr, "success");
    }

    let delay = 1000.0 * crate::median(delays(&world, ": queued ", ": started "));
    println!("from queued to started: {delay:.0} ms at the median of 21 jobs");

    runners.extend((1..100).map(|_| world.runner(&[], "")));
    world.wait("the runners are up", || {
        world.read("log").matches("the runner has").count() == runners.len()
    });

    let start = Instant::now();
    let before = processor_seconds(&world);
    // This is longer than a runner's call waits, so that each runner asks again.
    std::thread::sleep(Duration::from_secs(30));
    let share = 100.0 * (processor_seconds(&world) - before) / start.elapsed().as_secs_f64();
    println!("100 idle runners: {share:.2} % of a core");
}
