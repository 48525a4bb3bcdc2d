//! Comparisons of commits, tags, dates and testbeds, overlays, and a pull request on its trend.

use serde_json::{Value, json};

use crate::world::histories::{assert_near, commit, day, each, levels};
use crate::world::{PERF, World, perf};
use crate::{empty, serving};

/// On the H100, `gemm` becomes 20 % slower in run 20. The MI300X has half its speed, and lacks the
/// last two runs.
fn two_testbeds() -> World {
    let mut world = empty();
    let series = [
        ("gemm,1,h100,ms", levels(&[(10.0, 20), (12.0, 20)])),
        ("gemm,16,h100,ms", levels(&[(100.0, 40)])),
        ("gemm,1,mi300x,us", levels(&[(24_000.0, 38)])),
        ("gemm,16,mi300x,ms", levels(&[(200.0, 38)])),
        ("conv,1,mi300x,ms", levels(&[(1.0, 38)])),
    ];
    world.import("name,batch,testbed,unit", &series, &[]);
    world.serve(&["--no-runner"]);
    world
}

#[test]
fn two_commits_or_dates_are_compared_row_by_row() {
    let world = two_testbeds();
    let by_commits = format!("/compare?base={}&head={}", &commit(10)[..7], commit(30));
    let answer = world.json(&by_commits);
    assert_eq!(
        answer,
        world.json(&format!("/compare?base={}&head={}", day(10), day(30)))
    );

    let h100 = &answer["stages"][0];
    assert_eq!(h100["base"]["commit"], commit(10));
    assert_eq!(each(&h100["rows"], "verdict"), ["worse", "within_noise"]);
    assert_near(&h100["rows"][0]["diff"], 0.2);
    assert_near(&h100["rows"][0]["noise"], 0.002);
    assert_near(&h100["mean"]["change"], 1.2_f64.sqrt() - 1.0);
    assert_near(&answer["mean"]["change"], 1.2_f64.powf(0.2) - 1.0);
    assert_eq!(answer["mean"]["rows"], 5);

    let alone = world.json(&format!("{by_commits}&testbed=h100"));
    assert_eq!(alone["stages"], json!([h100]));

    let page = world.page(&by_commits);
    assert!(
        page.contains("Geometric mean of 2 rows: 9.5% slower (±"),
        "{page}"
    );

    let newest = world.json(&format!("/compare?base={}", commit(38)));
    assert_eq!(newest["stages"][0]["head"]["commit"], commit(39));
    assert_eq!(
        newest["left_out"],
        json!(["perf (mi300x) has no run for the base."])
    );
}

#[test]
fn two_testbeds_are_compared_at_the_newest_commit_that_both_have() {
    let world = two_testbeds();
    let path = "/compare?base_testbed=h100&head_testbed=mi300x";

    let answer = world.json(path);
    let stage = &answer["stages"][0];
    assert_eq!(
        [&stage["base"]["commit"], &stage["head"]["commit"]],
        [&commit(37); 2]
    );
    assert_eq!(
        each(&stage["rows"], "verdict"),
        ["worse", "worse", "only_head"]
    );
    assert_near(&answer["mean"]["change"], 1.0);
    assert!(!world.page(path).contains('🔴'), "no commit has done it");

    let earlier = world.json(&format!("{path}&head={}", commit(5)));
    assert_near(&earlier["mean"]["change"], (2.4_f64 * 2.0).sqrt() - 1.0);
}

#[test]
fn a_question_that_cannot_be_answered_says_why() {
    let world = two_testbeds();
    for (query, status, words) in [
        ("head=main", 400, "Name a base"),
        ("base=c00000", 400, "Several measured commits"),
        ("base=yesterday", 404, "is no known commit"),
        ("base=2001-01-01", 404, "has no run for the base"),
        ("base=main", 404, "one and the same run"),
        (
            "base_testbed=h100&head_testbed=a100",
            404,
            "no runs of such",
        ),
    ] {
        let answer = world.as_admin(
            "GET",
            &format!("/api/v1/repos/acme/kernels/compare?{query}"),
        );
        assert!(
            answer.0 == status && answer.1.contains(words),
            "{query}: {answer:?}"
        );
    }

    let page = world.page("/compare?base=%3Cb%3E");
    assert!(page.contains("value=\"&lt;b&gt;\"") && !page.contains("<b>"));
}

#[test]
fn a_tag_is_its_commit_or_the_nearest_one_before_it_that_was_measured() {
    let world = serving(PERF, &[]);
    let push = |name: &str, rate: f64| {
        let commit = world.push_branch("main", name, &[("perf.csv", &perf(&[(name, rate)]))]);
        world.settle();
        commit
    };
    let tag = |name: &str, commit: &str| world.repo.text(&["tag", name, commit]).unwrap();

    let first = push("gemm", 100.0);
    tag("v1", &first);
    let second = push("sgemm", 50.0);
    let unmeasured = world
        .repo
        .commit("refs/heads/side", Some(&second), &[("ID", "side")]);
    tag("v2", &unmeasured);
    push("sgemm", 70.0);

    let stage = &world.json("/compare?base=v1&head=v2")["stages"][0];
    assert_eq!(stage["base"]["in_place_of"], Value::Null);
    assert_eq!(stage["head"]["commit"], second);
    assert_eq!(stage["head"]["in_place_of"], unmeasured);
    assert_eq!(each(&stage["rows"], "diff"), [-0.5], "it was renamed");
    assert!(
        world
            .page("/compare?base=v1&head=v2")
            .contains("nearest commit before")
    );
}

#[test]
fn strangers_cannot_spend_the_quota_on_looking_up_tags() {
    let mut world = empty();
    world.github.state().repos[0].private = false;
    world.seed(PERF, &[]);
    world.serve(&["--no-runner"]);

    let path = "/api/v1/repos/acme/kernels/compare?base=no-such-tag";
    let statuses: Vec<u16> = (0..121).map(|_| world.get(path).0).collect();
    assert_eq!((statuses[119], statuses[120]), (404, 429));
    assert_eq!(world.as_admin("GET", path).0, 404);
}

#[test]
fn a_trend_lays_testbeds_or_the_values_of_a_parameter_over_each_other() {
    let world = two_testbeds();
    let trend = world.trend_path("q=gemm+batch%3D1&testbed=h100");
    assert_eq!(world.json(&trend)["overlays"], json!(["testbeds", "batch"]));

    let lines = |by: &str| world.json(&format!("{trend}?overlay={by}"))["overlay"]["lines"].clone();
    assert_eq!(each(&lines("batch"), "name"), ["1", "16"]);
    assert_eq!(each(&lines("testbeds"), "name"), ["h100", "mi300x"]);
    assert_near(&lines("testbeds")[1]["runs"][0]["value"], 23.952);

    let page = world.page(&format!("{trend}?overlay=testbeds"));
    assert_eq!(page.matches("<polyline").count(), 2);
    assert!(
        world
            .page(&format!("{trend}?overlay=dtype"))
            .contains("no such parameter")
    );
}

#[test]
fn a_red_row_leads_to_its_trend_with_the_value_of_its_own_pull_request_alone() {
    let world = serving(PERF, &[]);
    world.push_branch("main", "measured", &[]);
    world.settle();
    let open = |id: &str, rate: f64| {
        let pr = world.open(
            id,
            &[("perf.csv", &perf(&[("resnet", rate), ("bert", 200.0)]))],
        );
        world.expect_gate(pr, "failure");
        pr
    };
    let pr = open("first", 812.0);
    let other = open("second", 634.0);

    let comment = world.comment(pr, "performance");
    assert_eq!(comment.matches("[trend](").count(), 1);
    let (_, rest) = comment.split_once("[trend](").unwrap();
    let (link, _) = rest.split_once(')').unwrap();
    let page = world.get(link).1;
    assert!(page.contains("#1: 812.00 images/s") && page.contains("-18.80% from the 1000.00"));

    assert_eq!(world.get(&link.replace("pull=1", "pull=2")).0, 404);
    let (_, rest) = page.split_once("branch=main&amp;key=").unwrap();
    let trend = format!("{}?pull={other}", world.trend_path("q=resnet"));
    let (status, by_history_key) =
        world.get(&format!("/repos/acme/kernels{trend}&key={}", &rest[..32]));
    assert!(status == 200 && !by_history_key.contains("634.00"));
    assert_eq!(world.json(&trend)["pull"]["value"], 634.0);
}
