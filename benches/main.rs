//! The figures in the docs, measured on the release binary: `cargo bench -- NAME...`.

#[expect(dead_code, reason = "the benchmarks use a part of what the tests do")]
#[path = "../tests/it/github/mod.rs"]
mod github;
#[expect(dead_code, unused_imports, reason = "the benchmarks use a part of what the tests do")]
#[path = "../tests/it/world/mod.rs"]
mod world;

mod dispatch;
mod flood;
mod judging;
mod pages;
mod pairs;
mod service;

const BENCHMARKS: &[(&str, fn())] = &[
    ("dispatch", dispatch::run),
    ("judging", judging::run),
    ("pairs", pairs::run),
    ("flood", flood::run),
    ("service", service::run),
    ("pages", pages::run),
];

fn empty() -> world::World {
    world::World::empty(env!("CARGO_BIN_EXE_benchwarden"))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("# {name}");
        run();
    }
}
