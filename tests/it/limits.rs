//! Input at and beyond the stated limits.

use std::fs::File;

use serde_json::Value;

use crate::world::{CONFIG, PERF, perf};
use crate::{empty, run, serving};

#[test]
fn a_config_that_would_expand_to_gigabytes_is_refused_and_the_server_goes_on() {
    let world = serving(PERF, &[]);
    let numbers: Vec<u32> = (0..1000).collect();
    let flags = "y".repeat(20_000);
    let mut config = format!("[defaults]\nmatrix = {{ n = {numbers:?}, flags = ['{flags}'] }}\n");
    for n in 0..64 {
        config += &format!("[[stage]]\nname = 's{n}'\nrun = 'true'\n");
    }

    let pr = world.open("huge", &[(CONFIG, &config)]);
    world.settle();
    assert!(world.check_text(pr).contains("limit of 32 MiB"));

    world.expect_gate(world.open("bystander", &[]), "success");
}

/// The file is sparse, and far too large to be read in any test's time or memory.
#[test]
fn a_file_over_its_limit_is_refused_before_it_is_read() {
    let world = empty();
    let path = world.path("large.csv");
    File::create(&path).unwrap().set_len(1 << 40).unwrap();

    for arguments in [
        &["import", "large.csv", "--repo", "acme/kernels"][..],
        &["parse", "large.csv"],
        &["compare", "large.csv", "large.csv"],
        &["backtest", "large.csv"],
        &["check", "large.csv"],
        &["export", "--config", "large.csv"],
    ] {
        let (status, _, errors) = run(&world, "", arguments);
        assert_eq!(status, 2, "{arguments:?}: {errors}");
        assert!(errors.contains("limit"), "{arguments:?}: {errors}");
    }

    let mut judge = world.command(&["judge"]);
    let output = judge.stdin(File::open(&path).unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("limit"));

    // The command shares this handle's position, which therefore tells how much it has read.
    let mut input = File::open(&path).unwrap();
    let mut import = world.command(&["import", "-", "--repo", "acme/kernels"]);
    let output = import.stdin(input.try_clone().unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("limit"));
    assert!(std::io::Seek::stream_position(&mut input).unwrap() < 1 << 20);
}

/// These rows are too many for one page, and their measurements too many for a backup of format 1.
#[test]
fn a_large_run_is_judged_shown_and_backed_up_with_every_value() {
    const ROWS: usize = 2100;
    let padding = "_".repeat(300);
    let names: Vec<String> = (0..ROWS)
        .map(|row| format!("kernel_{row}{padding}"))
        .collect();
    let mut rates: Vec<(&str, f64)> = names.iter().map(|name| (name.as_str(), 100.0)).collect();
    let world = serving(PERF, &[("perf.csv", &perf(&rates))]);

    rates[7].1 = 50.25;
    let pr = world.open("head", &[("perf.csv", &perf(&rates))]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["kernel_7", "confirmed"]);
    let executions = world.read("trace").lines().count();

    let page =
        |number| world.as_admin("GET", &format!("/repos/acme/kernels/pulls/1?page={number}"));
    let pages: Vec<String> = (1..=ROWS.div_ceil(500))
        .map(|number| page(number).1)
        .collect();
    assert!(pages[0].contains("Page 1 of ") && pages[0].contains("head: </strong>50.25"));
    assert_eq!(pages.concat().matches(">kernel_").count(), ROWS);
    assert_eq!(pages.concat().matches("head: </strong>").count(), ROWS);

    let (_, answer) = world.as_admin("GET", "/api/v1/repos/acme/kernels/pulls/1");
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let rerun = &answer["runs"][0]["result"]["cases"][0]["pairs"][0]["head"]["rows"];
    assert_eq!(rerun.as_array().unwrap().len(), ROWS);
    assert_eq!(rerun[7]["metrics"][0]["samples"][0], 50.25);

    world.merge(pr);
    world.settle();
    assert!(!world.held(pr));

    let read = |name: &str| {
        let content = world
            .backup
            .read("main", &format!("acme/kernels/pulls/1/{name}"));
        String::from_utf8(content.unwrap()).unwrap()
    };
    let file: Value = serde_json::from_str(&read("perf.json")).unwrap();
    assert_eq!(file["format"], 2);
    assert_eq!(file["run"]["comparison"]["lines"][0]["name"], names[7]);

    let rows = read(file["row_files"][0].as_str().unwrap());
    assert_eq!(rows.lines().count(), ROWS);
    let slower: Value = serde_json::from_str(rows.lines().nth(7).unwrap()).unwrap();
    let columns = file["columns"][0].as_array().unwrap();
    let value = |column: &Value| if column[1] == "head" { 50.25 } else { 100.0 };
    assert_eq!(columns.len(), executions);
    assert_eq!(
        slower["metrics"][0]["values"],
        Value::from_iter(columns.iter().map(value))
    );
}

#[test]
fn jobs_do_not_inherit_the_settings_of_the_servers_allocator() {
    let world = serving(PERF, &[("hook.sh", "env > $T/environment")]);
    world.expect_gate(world.open("head", &[]), "success");

    assert!(world.read("environment").contains("BENCHWARDEN_STAGE"));
    assert!(!world.read("environment").contains("MALLOC_"));
}
