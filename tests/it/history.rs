//! History goes in and out through the backup, `export` and `import`.

use serde_json::Value;

use crate::world::{PERF, World, perf};
use crate::{empty, run, serving};

fn export(world: &World, flags: &[&str]) -> String {
    let (status, output, errors) = run(world, "", &[&["export"], flags].concat());
    assert_eq!((status, errors.as_str()), (0, ""));
    output
}

/// Creates a server with three runs on main, whose names need care in every format.
fn with_history() -> World {
    let world = serving(&format!("{PERF}matrix = {{ flags = ['-a b=c'] }}"), &[]);
    for (id, rate) in [("one", 1000.123456789012), ("two", 1e-7)] {
        world.push_branch(
            "main",
            id,
            &[(
                "perf.csv",
                &perf(&[("=1+1", rate), ("'-x", 2.0), ("\"ü,\"\"\"", 3.0)]),
            )],
        );
        world.settle();
    }

    world.start_night();
    world.wait("the night is over", || {
        world.read("log").contains("the night is over")
    });
    world.settle();
    world
}

#[test]
fn a_lost_store_is_rebuilt_from_the_backup() {
    let mut world = with_history();
    let before = export(&world, &[]);
    let backup = world.backup.resolve("main");
    assert!(before.lines().count() == 3 && before.contains("1000.123456789012"));

    world.lose_all_data();
    assert_eq!(
        run(&world, "", &["import", "--from-backup"]).1,
        "Imported 3 runs; 0 there already, 0 problems.\n"
    );
    assert_eq!(export(&world, &[]), before);
    assert_eq!(
        run(&world, "", &["import", "--from-backup"]).1,
        "Imported 0 runs; 3 there already, 0 problems.\n"
    );

    world.serve(&[]);
    world.settle();
    assert!(
        world
            .as_admin("GET", "/repos/acme/kernels")
            .1
            .contains("3 benchmarks on main")
    );

    assert_eq!(
        (export(&world, &[]), world.backup.resolve("main")),
        (before, backup)
    );
}

#[test]
fn both_exports_come_back_the_same_and_importing_twice_changes_nothing() {
    let world = with_history();
    let lines = export(&world, &[]);
    for format in ["jsonl", "csv"] {
        let other = empty();
        let file = export(&world, &["--format", format]);
        assert!(format != "csv" || file.contains(",'=1+1,"));
        for (target, said) in [
            (&other, "Imported 3 runs"),
            (&other, "Imported 0 runs"),
            (&world, "Imported 0 runs"),
        ] {
            target.write("file", &file);
            assert!(run(target, "", &["import", "file"]).1.starts_with(said));
            assert_eq!(export(target, &[]), lines, "{format}");
        }
    }
}

#[test]
fn a_bad_record_is_named_the_rest_is_kept_and_the_mended_one_can_follow() {
    let world = empty();
    let one = "a".repeat(40);
    let two = "b".repeat(40);
    let table = format!(
        "commit,date,name,value,unit\n{one},2026-01-01,a,1,ms\n{one},2026-01-01,b,fast,ms\n\
         {two},01/02/2026,a,1,ms\n"
    );
    world.write("old.csv", &table);

    let (status, _, errors) = run(&world, "", &["import", "old.csv"]);
    assert!(
        status == 2 && errors.contains("old.csv:2: it names no repository; give --repo"),
        "{errors}"
    );

    let (status, output, errors) =
        run(&world, "", &["import", "old.csv", "--repo", "acme/kernels"]);
    assert_eq!(
        (status, output.as_str()),
        (1, "Imported 1 run; 0 there already, 2 problems.\n")
    );
    assert!(
        errors.contains("old.csv:3: b: \"fast\" is not a number")
            && errors.contains("old.csv:4: date: \"01/02/2026\" could be"),
        "{errors}"
    );

    world.write(
        "old.csv",
        table
            .replace("fast", "2")
            .replace("01/02/2026", "2026-02-01"),
    );
    assert_eq!(
        run(&world, "", &["import", "old.csv", "--repo", "acme/kernels"]).0,
        0
    );
    assert_eq!(export(&world, &["--format", "csv"]).lines().count(), 4);
}

#[test]
fn runs_of_one_commit_stay_apart_and_what_is_not_taken_is_named() {
    let world = empty();
    let sha = "a".repeat(40);
    let import = |rows: &[&str]| {
        let rows: String = rows.iter().map(|row| format!("{sha},{row},me\n")).collect();
        world.write(
            "old.csv",
            format!("commit,date,device,name,value,unit,author\n{rows}"),
        );
        run(&world, "", &["import", "old.csv", "--repo", "acme/kernels"])
    };
    let (_, output, errors) = import(&[
        "1/30/2026,H100,a,1,TFLOPS",
        "1/30/2026,H100,a,2,GB/s",
        "1/30/2026,A100,a,3,TFLOPS",
        "2/3/2026,A100,a,4,TFLOPS",
        "2062-01-01,A100,a,5,TFLOPS",
    ]);
    assert_eq!(output, "Imported 3 runs; 0 there already, 1 problem.\n");
    assert!(
        errors.contains("is in the future") && errors.contains("\"author\" is a parameter"),
        "{errors}"
    );
    let all = export(&world, &["--format", "csv"]);
    assert!(
        all.lines().count() == 5 && all.contains("2026-02-03T"),
        "{all}"
    );
    let (status, _, errors) = import(&["1/30/2026,A100,a,30,TFLOPS"]);
    assert!(
        status == 1 && errors.contains("is 30, but the store has 3, which stays"),
        "{errors}"
    );

    let other = empty();
    other.write("joined", export(&world, &[]).replace('\n', ""));
    assert!(
        run(&other, "", &["import", "joined"])
            .1
            .starts_with("Imported 3 runs")
    );
}

#[test]
fn a_whole_store_is_moved_only_once_and_says_if_its_links_are_lost() {
    let mut world = serving(PERF, &[]);
    world.expect_gate(world.open("head", &[]), "success");
    world.server = None;
    let all = export(&world, &["--all"]);
    world.write("all", &all);
    world.lose_all_data();
    assert_eq!(run(&world, "", &["import", "all"]).0, 0);
    world.serve(&[]);
    world.merge(1);
    world.settle();
    assert!(
        run(&world, "", &["import", "all"])
            .1
            .starts_with("Imported 0 runs;")
    );

    let used = serving(PERF, &[]);
    used.expect_gate(used.open("head", &[]), "success");
    used.write("all", &all);
    assert!(
        run(&used, "", &["import", "all"])
            .2
            .contains("older links will not open")
    );
}

#[test]
fn the_first_pull_request_knows_its_noise_from_migraphx_folders_that_were_imported_before_the_app()
{
    let mut world = empty();
    for day in 1..=20 {
        // These come from another machine, and are times where the stage measures rates.
        let folder = format!("old/perf-2026-01-{day:02}-07-00");
        let swing = f64::from(day % 2);
        world.write(
            &format!("{folder}/results.csv"),
            format!(
                "resnet,64,{}\nbert,1,{}\n",
                20.0 + swing,
                7.0 + swing / 100.0
            ),
        );
        world.write(
            &format!("{folder}/commit.txt"),
            format!(
                "commit {day:040}\nAuthor: A <a@example.com>\n\
                 Date:   Thu Jan 1 10:00:00 2026 -0600\n"
            ),
        );
        world.write(&format!("{folder}/rocm.txt"), "/opt/rocm /opt/rocm-7.1.0\n");
    }

    assert_eq!(
        run(
            &world,
            "",
            &[
                "import",
                "old",
                "--repo",
                "acme/kernels",
                "--stage",
                "models"
            ]
        )
        .1,
        "Imported 20 runs; 0 there already, 0 problems.\n"
    );

    assert!(
        run(&world, "", &["backtest", "--repo", "acme/kernels"])
            .1
            .contains("models on main, ROCm 7.1.0")
    );

    world.seed(PERF, &[]);
    world.serve(&[]);
    let pr = world.open(
        "head",
        &[("perf.csv", &perf(&[("resnet", 980.0), ("bert", 190.0)]))],
    );
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["`resnet`", "-2.00%", "±3.6%"]);

    world.expect_row(pr, "performance", &["🔴", "`bert`", "±0.1%"]);
    assert_eq!(world.backup.files().len(), 20);
    assert!(
        run(
            &world,
            "",
            &[
                "import",
                "old",
                "--repo",
                "acme/kernels",
                "--stage",
                "models"
            ]
        )
        .1
        .starts_with("Imported 0 runs")
    );
}

#[test]
fn a_pull_request_and_a_backtest_know_the_noise_from_before_a_rename() {
    let world = serving(PERF, &[]);
    let rates = |name, rate| perf(&[(name, rate), ("bert", 200.0)]);
    let values = [1000.0, 1020.0, 990.0, 1010.0, 980.0].into_iter().cycle();
    for (n, rate) in values.take(11).enumerate() {
        let name = if n < 10 { "old_gemm" } else { "new_gemm" };
        world.push_branch("main", &n.to_string(), &[("perf.csv", &rates(name, rate))]);
        world.settle();
    }

    let pr = world.open("within", &[("perf.csv", &rates("new_gemm", 985.0))]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["new_gemm", "✅", "±2.2%"]);
    assert_eq!(world.ran("within").len(), 1);

    let report = run(&world, "", &["backtest", "--repo", "acme/kernels"]).1;
    assert!(report.contains("| `new_gemm` | 11 | ±2.2% |"), "{report}");
    assert!(export(&world, &[]).contains("old_gemm"));
}

#[test]
fn a_store_of_format_1_opens_whole_and_its_history_is_backed_up() {
    let mut world = empty();
    world.seed(PERF, &[]);
    let records: Vec<Value> = include_str!("format-1.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    if world.redis.is_none() {
        assert_eq!(run(&world, "", &["doctor"]).0, 0);
    }

    for record in &records {
        world.put_old_record(
            record["key"].as_str().unwrap(),
            &record["value"].to_string(),
        );
    }

    let before = export(&world, &[]);
    assert!(
        before.lines().count() == 2 && before.contains("1001.25") && world.record("format") == 3
    );

    world.serve(&[]);
    world.settle();
    assert_eq!(
        (export(&world, &[]), world.backup.files().len()),
        (before, 2)
    );

    let push = records
        .iter()
        .find_map(|record| record["key"].as_str()?.strip_prefix("dossier/101/"))
        .unwrap();
    assert!(
        world
            .as_admin("GET", &format!("/repos/acme/kernels/{push}"))
            .1
            .contains("1001.25")
    );

    assert!(
        world
            .stored("\"rows\"")
            .iter()
            .all(|key| !key.starts_with("history/"))
    );
}

#[test]
#[ignore = "needs Redis"]
fn a_server_moves_from_sqlite_to_redis_with_its_open_pull_requests_links_and_archive() {
    let mut world = empty();
    world.env.remove("BENCHWARDEN_BACKUP_REPO");
    world.seed(PERF, &[]);
    world.serve(&[]);

    let merged = world.open("merged", &[]);
    let open = world.open("open", &[]);
    world.expect_gate(open, "success");
    world.merge(merged);
    world.settle();

    let link = world.check_on(&world.pull(open).head)["details_url"]
        .as_str()
        .unwrap()
        .replace(&world.url, "");
    world.server = None;

    let before = export(&world, &[]);
    let trace = world.read("trace");
    assert!(before.contains("pulls/1/perf.json"));

    world.write("all", export(&world, &["--all"]));
    world.lose_all_data();
    world.start_redis();
    assert_eq!(run(&world, "", &["import", "all"]).0, 0);
    assert!(
        run(&world, "", &["import", "all"])
            .1
            .starts_with("Imported 0 runs;")
    );

    world.serve(&[]);
    world.settle();
    assert!(world.get(&link).1.contains("resnet"));
    assert_eq!((export(&world, &[]), world.read("trace")), (before, trace));
}
