//! GitHub's limits: on the size of a diff, on requests, and on writes.

use crate::serving;
use crate::world::{PERF, perf};

#[test]
fn a_diff_that_is_too_large_for_github_is_still_held_against_its_merge_base() {
    for status in [422, 500] {
        let world = serving(&format!("{PERF}paths = ['perf.csv']"), &[]);
        world.github.fail("/compare/|/files$", status, usize::MAX);

        // The merge base is on the second page of main's commits.
        let merge_base = world.repo.resolve("main").unwrap();
        let mut tip = world.repo.commit_to("main", &[("ID", "later")]);
        for _ in 0..100 {
            tip = world.repo.commit_tree("main^{tree}", Some(&tip), "empty");
        }
        world
            .repo
            .text(&["update-ref", "refs/heads/main", &tip])
            .unwrap();

        let halved = perf(&[("resnet", 500.0), ("bert", 200.0)]);
        let pull = world.open_with("head", &[("perf.csv", &halved)], |pull| {
            pull.head = merge_base
        });
        world.expect_gate(pull, "failure");
        assert!(!world.ran("base").is_empty() && world.ran("later").is_empty());
    }
}
