//! These tests run `try`, `init` and `check` in a checkout.

use serde_json::{Value, json};

use crate::world::{ACCURACY, CONFIG, PERF, UNIT, World, perf};
use crate::{empty, run, steady};

fn checkout(config: &str) -> World {
    let world = empty();
    world.seed(config, &[(".gitignore", "ignored")]);
    world
        .repo
        .text(&["clone", "-q", ".", world.path("work").to_str().unwrap()])
        .unwrap();
    world
}

fn git_status(world: &World) -> String {
    crate::github::Git(world.path("work"))
        .text(&["status", "--porcelain"])
        .unwrap()
}

#[test]
fn try_compares_uncommitted_changes_with_the_merge_base_and_changes_nothing() {
    let world = checkout(&[UNIT, PERF, ACCURACY].concat());
    world.write(
        "work/hook.sh",
        "test ! -e ignored && test -e untracked || exit 7",
    );
    world.write("work/sub/folder", "");
    ["work/ignored", "work/untracked"]
        .into_iter()
        .for_each(|name| world.write(name, ""));

    assert_eq!(run(&world, "work/sub", &["try"]).0, 0);

    world.write("work/perf.csv", perf(&[("resnet", 800.0), ("bert", 200.0)]));
    let before = git_status(&world);
    let (status, report, _) = run(&world, "work", &["try", "--base", "main"]);
    assert_eq!((status, git_status(&world)), (1, before));
    insta::assert_snapshot!("try", steady(&report));
}

#[test]
fn try_runs_one_stage_with_what_it_needs_and_stops_at_a_failure() {
    let world = checkout(&format!(
        "{UNIT}{PERF}needs = ['unit']\non = []\n{ACCURACY}"
    ));
    world.write("work/ID", "head");
    assert_eq!(run(&world, "work", &["try", "--stage", "perf"]).0, 0);
    assert_eq!(world.ran("head"), ["unit", "perf"]);

    world.write("work/hook.sh", "echo broken; exit 1");
    let (status, report, _) = run(&world, "work", &["try", "--stage", "perf"]);
    assert!(
        status == 1 && report.contains("broken") && report.contains("it needs unit, which failed"),
        "{report}"
    );
}

#[test]
fn try_names_what_is_wrong() {
    let world = checkout(PERF);
    for (folder, arguments, expected) in [
        (
            "work",
            &["try", "--base", "nowhere"][..],
            "--base nowhere names no commit",
        ),
        (
            "work",
            &["try", "--stage", "nothing"],
            "the stages are perf",
        ),
        ("", &["try"], "not a git checkout"),
    ] {
        let (status, _, errors) = run(&world, folder, arguments);
        assert!(status == 2 && errors.contains(expected), "{errors}");
    }
}

#[test]
fn init_writes_a_config_that_passes_check_and_runs() {
    let world = checkout(PERF);
    assert_eq!(
        (
            run(&world, "work", &["init"]).0,
            world.read(&format!("work/{CONFIG}"))
        ),
        (2, PERF.to_owned())
    );

    assert_eq!(run(&world, "work", &["init", "--force"]).0, 0);
    assert!(
        run(&world, "work", &["check"])
            .1
            .starts_with(".github/benchwarden.toml is valid.")
    );

    let (status, report, errors) = run(&world, "work", &["try"]);
    assert!(
        status < 2 && report.contains("| `perf` |"),
        "{report}{errors}"
    );

    world.write("short.toml", format!("{PERF}verdict.reruns = 1"));
    let said = run(&world, "", &["check", "short.toml"]).1;
    assert!(
        said.contains("Warning: one pair confirms nothing"),
        "{said}"
    );

    world.write("bad.toml", format!("{PERF}needs = ['lint']"));
    assert_eq!(
        run(&world, "", &["check", "bad.toml"]),
        (
            2,
            String::new(),
            "error: bad.toml:5: stage.needs: there is no stage named \"lint\"\n".to_owned()
        )
    );
}

#[test]
fn a_pattern_and_columns_are_judged_and_a_bad_line_is_named_in_the_report() {
    let world = checkout(
        r#"[[stage]]
name = "log"
run = 'echo "fill: $(test -e slow && echo 40 || echo 90) points"; echo "drain: lots points"'
pattern = '(?<name>\w+): (?<value>\S+) (?<unit>points)'
better = "higher"

[[stage]]
name = "table"
run = 'printf "Op;Score\ncopy;$(test -e slow && echo 7,5 || echo 2,5)\n" > own.csv'
results = [{ path = "own.csv", columns = { name = "Op", value = "Score" } }]
"#,
    );

    world.write("work/slow", "");
    let (status, report, _) = run(&world, "work", &["try"]);
    assert_eq!(status, 1);
    insta::assert_snapshot!("own_output", steady(&report));
}

#[test]
fn try_compares_any_two_commits_and_prints_json() {
    let world = empty();
    let old = world.seed(PERF, &[]);
    let slower = perf(&[("resnet", 500.0), ("bert", 200.0)]);
    let new = world.repo.commit_to("main", &[("perf.csv", &slower)]);
    let work = world.path("work");
    world
        .repo
        .text(&["clone", "-q", ".", work.to_str().unwrap()])
        .unwrap();
    world.write("work/perf.csv", "an uncommitted change");

    let tried = |flags: &[&str]| {
        let (status, output, errors) = run(&world, "work", &[&["try", "--json"], flags].concat());
        let json: Value = serde_json::from_str(&output).expect(&errors);
        assert_eq!(json["passed"], status == 0);
        json
    };

    let forwards = tried(&["--base", &old, "--head", &new]);
    let row = &forwards["rows"][0];
    assert_eq!(
        (&forwards["head"], &forwards["base"]),
        (&json!(new), &json!(old))
    );
    assert_eq!(
        (&row["stage"], &row["name"]),
        (&json!("perf"), &json!("resnet"))
    );
    assert_eq!(
        (&row["diff"], &row["confirmed"]),
        (&json!(-50.0), &json!(true))
    );
    assert_eq!(forwards["stages"][0]["geometric_mean"]["rows"], 2);

    // The merge base of these two is the older commit itself.
    assert_eq!(
        tried(&["--base", &new, "--head", &old])["rows"][0]["diff"],
        0.0
    );
    assert_eq!(
        tried(&["--base", &new, "--head", &old, "--exact"])["rows"][0]["diff"],
        100.0
    );

    let report = run(&world, "work", &["try", "--base", &new, "--head", &old]).1;
    assert!(report.contains("With --exact"), "{report}");

    let (status, _, errors) = run(&world, "work", &["try", "--head", "v9"]);
    assert!(
        status == 2 && errors.contains("--head v9 names no commit"),
        "{errors}"
    );
}

#[test]
fn try_runs_nothing_for_a_change_to_ignored_files() {
    let world = checkout(&format!("ignore = ['*.md']\n{PERF}"));
    world.write("work/README.md", "A typo is mended.");
    let (status, report, _) = run(&world, "work", &["try"]);
    assert_eq!(
        (status, report.trim()),
        (0, "⏭️ perf: Not run: only ignored files changed")
    );
    assert_eq!(world.read("trace"), "");
}

/// Makes a checkout with three quiet rows, and one whose name needs escaping that swings by 3 %.
fn swinging_checkout() -> World {
    let world = checkout(&format!("{UNIT}{PERF}paths = ['src']\n"));
    world.write("work/hook.sh", "set -- $(($(wc -l < $T/trace) % 3)).csv");
    for (number, value) in [97, 100, 103].into_iter().enumerate() {
        let table = format!("name,value,unit\na,5,ms\nb,5,ms\nc,5,ms\nsum[*]\\1,{value},ms\n");
        world.write(&format!("work/{number}.csv"), table);
    }

    let git = crate::github::Git(world.path("work"));
    git.text(&["add", "."]).unwrap();
    git.text(&["commit", "-qm", "Swing"]).unwrap();
    world
}

#[test]
fn calibrate_gives_each_rows_noise_and_settings_that_can_be_pasted() {
    let world = swinging_checkout();
    let (status, output, errors) = run(&world, "work", &["calibrate", "--runs", "9", "--json"]);
    assert_eq!(status, 0, "{errors}");
    assert_eq!(world.ran("base"), ["perf"; 9]);

    let json: Value = serde_json::from_str(&output).unwrap();
    let figure = |row: usize, key: &str| json["rows"][row][key].as_f64().unwrap();
    assert!(
        (0.02..0.05).contains(&figure(0, "noise")) && figure(1, "noise") < 0.002,
        "{json}"
    );
    assert!(
        figure(0, "shows") > 0.05 && figure(1, "shows") <= 0.02,
        "{json}"
    );

    // With the settings, the noisy row gets its own size, which it can meet.
    let settings = json["stages"][0]["settings"].as_str().unwrap();
    let config = format!("work/{CONFIG}");
    world.write(&config, world.read(&config) + settings);
    let (status, report, errors) = run(
        &world,
        "work",
        &["try", "--stage", "perf", "--base", "HEAD"],
    );
    assert!(
        status == 0 && report.contains("** 4 unchanged."),
        "{settings}{report}{errors}"
    );
}

#[test]
fn calibrate_prints_a_report_and_names_a_crash() {
    let world = swinging_checkout();
    let report = run(&world, "work", &["calibrate"]).1;
    insta::assert_snapshot!("calibrate", steady(&report));

    world.write("work/hook.sh", "echo no device; exit 3");
    let (status, _, errors) = run(&world, "work", &["calibrate"]);
    assert!(
        status == 2 && errors.contains("exited with status 3\nno device"),
        "{errors}"
    );
}
