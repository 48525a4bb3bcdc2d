//! Files that the config ignores cost no measurement.

use crate::serving;
use crate::world::{PERF, World, perf};

fn ignoring(stage_keys: &str) -> World {
    let world = serving(&format!("ignore = ['**/*.md']\n{PERF}{stage_keys}"), &[]);
    world.settle();
    world
}

fn runs_in_history(world: &World) -> usize {
    let export = crate::run(world, "", &["export"]).1;
    export.matches("\"rows\"").count()
}

#[test]
fn a_pull_request_that_changes_only_ignored_files_runs_nothing_unless_asked() {
    let world = ignoring("");
    let pr = world.open("base", &[("docs/guide.md", "A typo is mended.")]);
    world.expect_gate(pr, "success");
    assert!(world.check_text(pr).contains("only ignored files changed"));
    assert!(world.ran("base").is_empty());

    world.say(pr, "writer", "/benchwarden run perf");
    world.settle();
    world.expect_row(pr, "performance", &["resnet", "✅"]);
    assert_eq!(world.ran("base").len(), 2);
}

#[test]
fn a_stage_can_ignore_other_files_than_the_rest() {
    let world = ignoring("ignore = []");
    let pr = world.open("base", &[("spec.md", "The benchmark reads this.")]);
    world.settle();
    world.expect_row(pr, "performance", &["resnet", "✅"]);
}

#[test]
fn measurements_outlast_ignored_changes_through_a_push_a_merge_and_on_main() {
    let world = ignoring("");
    let faster = perf(&[("resnet", 1200.0), ("bert", 200.0)]);
    let pr = world.open("head", &[("perf.csv", &faster)]);
    world.expect_gate(pr, "success");
    let spent = world.read("trace");

    world.push(pr, "head", &[("README.md", "A typo is mended.")]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "+20.00%", "confirmed"]);

    world.merge(pr);
    world.settle();
    world.push_branch("main", "head", &[("README.md", "And another.")]);
    world.settle();
    world.push_branch("main", "head", &[("README.md", "And a third.")]);
    world.settle();
    assert_eq!(world.read("trace"), spent);
    assert_eq!(runs_in_history(&world), 1, "one measurement is one run");

    world.push_branch("main", "later", &[]);
    world.settle();
    assert_eq!(world.ran("later").len(), 1);
    assert_eq!(runs_in_history(&world), 2);
}

#[test]
fn a_night_measures_although_only_ignored_files_changed() {
    let config = format!("ignore = ['*.md']\n{PERF}[nightly]\ncron = '0 7 29 2 *'");
    let world = serving(&config, &[]);
    world.push_branch("main", "tip", &[]);
    world.settle();
    world.push_branch("main", "tip", &[("README.md", "A typo is mended.")]);
    world.settle();
    assert_eq!(world.ran("tip").len(), 1);

    world.as_admin("POST", "/api/v1/repos/acme/kernels/nightly");
    world.wait("the night measures", || world.ran("tip").len() == 2);
}
