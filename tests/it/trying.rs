//! These tests run `try`, `init` and `check` in a checkout.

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
