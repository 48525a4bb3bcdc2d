//! Real benchmark tools run through `try`, as do the configs that `init` writes for their projects.

use std::path::Path;

use crate::world::{CONFIG, World};
use crate::{empty, run};

/// Only a tenfold change counts, so a busy machine changes no verdict.
const COARSE: &str = "[verdict]\nrule = 'percent'\nthreshold = '900%'\n";

fn project(files: &[(&str, &str)]) -> World {
    let mut world = empty();
    // The home folder is not the user's, so only programs that need nothing from it will do.
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    world.env.insert(
        "PATH",
        format!("{toolchain}:/usr/bin:{}", world.env["PATH"]),
    );
    world.repo.commit_to("main", files);

    world
        .repo
        .text(&["clone", "-q", ".", world.path("work").to_str().unwrap()])
        .unwrap();
    world
}

fn tried(world: &World, rows: &[&str]) -> (i32, String) {
    let (status, report, errors) = run(world, "work", &["try"]);
    assert!(
        rows.iter().all(|row| report.contains(row)),
        "{rows:?} in\n{report}{errors}"
    );
    (status, report)
}

/// Checks what `init` says it found, and that its config runs and gives these rows.
fn starts(found: &str, files: &[(&str, &str)], rows: &[&str]) {
    let world = project(files);
    let said = run(&world, "work", &["init"]).1;
    assert!(said.contains(&format!(" for {found}. ")), "{said}");
    let path = format!("work/{CONFIG}");
    world.write(&path, world.read(&path) + COARSE);
    world.write("work/NEWS", "");
    let (status, report) = tried(&world, rows);
    assert!(status < 2 && !report.contains('❌'), "{report}");
}

/// The head sleeps for far longer than the base. The tool runs in each of its output's forms.
fn finds_the_slow_row(
    files: &[(&str, &str)],
    build: &str,
    printing: &str,
    saving: &str,
    row: &str,
) {
    let config = format!(
        "[defaults]\nbuild = '''{build}'''\n\
         [[stage]]\nname = 'printed'\nrun = '''{printing}'''\nformat = 'auto'\n\
         [[stage]]\nname = 'saved'\nrun = '''{saving}'''\n\
         results = [{{ path = 'out.json', format = 'auto' }}]\n{COARSE}"
    );
    let world = project(&[files, &[(CONFIG, &config), ("nap", "0.001")]].concat());
    world.write("work/nap", "1");

    let (status, report) = tried(&world, &[]);
    let red = report
        .lines()
        .filter(|line| line.starts_with('|') && line.contains('🔴') && line.contains(row));
    assert_eq!((status, red.count()), (1, 2), "{report}");
}

const GOOGLE: &str = r#"#include <benchmark/benchmark.h>
#include <fstream>
#include <unistd.h>
static void napping(benchmark::State& state) {
    double seconds = 0.001;
    std::ifstream("nap") >> seconds;
    for (auto _ : state) usleep(seconds * 1e6);
}
BENCHMARK(napping)->Iterations(2);
BENCHMARK_MAIN();
"#;
const PYTEST: &str = "import time\n\
    def test_napping(benchmark):\n    benchmark.pedantic(time.sleep, (float(open('nap').read()),), \
    rounds=3)\n";

#[test]
#[ignore = "needs hyperfine"]
fn hyperfine_is_read_though_its_command_names_the_checkout() {
    let printing = r#"hyperfine --runs 3 "sleep \$(cat $PWD/nap)""#;
    finds_the_slow_row(
        &[],
        "true",
        printing,
        &format!("{printing} --export-json out.json"),
        "./nap",
    );
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn pytest_benchmark_is_read() {
    finds_the_slow_row(
        &[("test_k.py", PYTEST)],
        "true",
        "pytest",
        "pytest --benchmark-json=out.json",
        "test_napping",
    );
}

#[test]
#[ignore = "needs Google Benchmark and g++"]
fn google_benchmark_is_read() {
    let build = "g++ bench.cc -o bench -lbenchmark -lpthread";
    let saving = "./bench --benchmark_repetitions=2 --benchmark_out=out.json";
    finds_the_slow_row(&[("bench.cc", GOOGLE)], build, "./bench", saving, "napping");
}

#[test]
fn init_starts_a_cargo_project() {
    let package = "[package]\nname = 'k'\nversion = '0.1.0'\nedition = '2021'\n";
    let library = ("src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2) }");
    starts(
        "a Cargo project",
        &[("Cargo.toml", package), library],
        &["| `perf` |"],
    );

    let manifest = format!("{package}[[bench]]\nname = 'own'\nharness = false\n");
    let files = [
        ("Cargo.toml", &*manifest),
        library,
        ("benches/own.rs", "fn main() {}"),
    ];
    starts(
        "a Cargo project with benchmarks of its own kind",
        &files,
        &["| `perf` |"],
    );
}

#[test]
#[ignore = "needs pytest-benchmark"]
fn init_starts_a_pytest_project() {
    let tests = [
        ("src/k/__init__.py", "ONE = 1"),
        (
            "tests/test_k.py",
            "import k\ndef test_one():\n    assert k.ONE\n",
        ),
    ];
    starts("a pytest project", &tests, &["| `perf` |", "test_one"]);

    let settings = (
        "pytest.ini",
        "[pytest]\ntestpaths = tests\naddopts = --benchmark-disable\n",
    );
    let files = [
        tests[0],
        tests[1],
        settings,
        ("speed/test_speed.py", PYTEST),
        ("nap", "0.001"),
    ];

    starts(
        "a pytest project with benchmarks",
        &files,
        &["test_napping"],
    );
}

#[test]
#[ignore = "needs Go"]
fn init_starts_a_go_module() {
    let module = ("go.mod", "module example.com/k\n\ngo 1.19\n");
    starts(
        "a Go module",
        &[module, ("k.go", "package k\n")],
        &["| `perf` |"],
    );

    let bench = "package k\nimport (\"testing\"; \"time\")\n\
        func BenchmarkNap(b *testing.B) { time.Sleep(time.Duration(b.N) * time.Second) }\n";
    starts(
        "a Go module with benchmarks",
        &[module, ("a/k_test.go", bench)],
        &["BenchmarkNap"],
    );
}

#[test]
#[ignore = "needs CMake, Google Benchmark and g++"]
fn init_starts_a_cmake_project() {
    let plain = "cmake_minimum_required(VERSION 3.21)\nproject(k CXX)\nadd_executable(k k.cc)\n";
    let main = ("k.cc", "int main() {}");
    starts(
        "a CMake project",
        &[("CMakeLists.txt", plain), main],
        &["| `perf` |"],
    );

    let tested = format!("{plain}enable_testing()\nadd_test(NAME exits COMMAND k)\n");
    starts(
        "a CMake project with tests",
        &[("CMakeLists.txt", &tested), main],
        &["| `perf` |", "exits"],
    );

    let root = format!(
        "{tested}option(K_BENCHMARKS \"\" OFF)\nif(K_BENCHMARKS)\nadd_subdirectory(bench)\n\
         endif()\n"
    );
    let below = "find_package(benchmark REQUIRED)\nadd_executable(speed s.cc)\n\
        target_link_libraries(speed benchmark::benchmark)\n";
    let files = [
        ("CMakeLists.txt", &*root),
        main,
        ("bench/CMakeLists.txt", below),
        ("bench/s.cc", GOOGLE),
    ];

    starts(
        "a CMake project with Google Benchmark",
        &files,
        &["napping"],
    );
}
