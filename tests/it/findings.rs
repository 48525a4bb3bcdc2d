//! What the list, the trends and the mail conclude from a history.

use serde_json::{Value, json};

use crate::nightly::mailing;
use crate::world::histories::{assert_near, commit, day, each, levels};
use crate::world::{PERF, World, perf};
use crate::{empty, serving};

fn imported(columns: &str, series: &[(&str, Vec<f64>)]) -> World {
    let mut world = empty();
    world.import(columns, series, &[]);
    world.serve(&["--no-runner"]);
    world
}

fn names(world: &World, query: &str) -> Vec<Value> {
    each(&world.json(&format!("?{query}"))["benchmarks"], "name")
}

#[test]
fn the_list_ranks_by_where_each_benchmark_stands() {
    let world = imported(
        "name,unit",
        &[
            ("flat,ms", levels(&[(10.0, 55)])),
            ("faster,ms", levels(&[(10.0, 25), (5.0, 30)])),
            ("setback,ms", levels(&[(10.0, 25), (5.0, 15), (5.5, 15)])),
            ("just_now,ms", levels(&[(10.0, 53), (12.0, 2)])),
            ("a_little,ms", levels(&[(10.0, 40), (10.6, 15)])),
            ("much,ms", levels(&[(10.0, 25), (15.0, 15), (14.2, 15)])),
            ("dead,items/s", levels(&[(10.0, 50), (0.0, 5)])),
        ],
    );
    let order = [
        "dead", "much", "a_little", "just_now", "setback", "faster", "flat",
    ];
    assert_eq!(names(&world, ""), order);

    let answer = world.json("");
    let much = &answer["benchmarks"][1];
    assert_near(&much["standing"]["diff"], 0.42);
    assert_eq!(much["standing"]["since"], format!("{}T12:00:00Z", day(25)));
    assert_eq!(much["change"]["to"], commit(25));
    assert_eq!(answer["benchmarks"][3]["open_slowdown"]["lasting"], false);

    let open = ["dead", "much", "just_now", "setback", "a_little"];
    assert_eq!(each(&answer["summary"]["worst"], "name"), open);
    assert_eq!(world.json("?open=true")["total"], open.len());
    assert!(world.page("").contains("5 open slowdowns"));
}

#[test]
fn every_window_has_the_same_changes_and_the_list_opens_one_that_shows_its_own() {
    let values = levels(&[(10.0, 30), (13.0, 300), (12.0, 45), (12.5, 25)]);
    let world = imported("name,unit", &[("gemm,ms", values)]);
    let trend = world.trend_path("");
    let changes = |query: &str| world.json(&format!("{trend}{query}"))["changes"].clone();

    let all = changes("?runs=2000");
    let all = all.as_array().unwrap();
    assert_eq!(all.len(), 3);
    assert_eq!(changes("?runs=200"), json!(all[1..]));
    assert_eq!(changes("?runs=25"), json!(all[2..]));
    assert_eq!(changes("?runs=24"), json!([]));

    let listed = &world.json("")["benchmarks"][0];
    assert_eq!(listed["change"], all[0]);
    assert_eq!(changes("")[0], all[0]);
    assert_eq!(
        world.json(&format!("{trend}?runs=5"))["standing"],
        listed["standing"]
    );
}

#[test]
fn what_was_found_follows_each_new_run_and_outlasts_its_record() {
    let world = serving(PERF, &[]);
    let push = |number: usize, rate: f64| {
        let rates = perf(&[("resnet", rate), ("bert", 200.0)]);
        world.push_branch("main", &number.to_string(), &[("perf.csv", &rates)]);
        world.settle();
    };
    let first = || world.json("")["benchmarks"][0].clone();

    (0..4).for_each(|number| push(number, 1000.0));
    assert_eq!(first()["standing"], Value::Null);
    (4..7).for_each(|number| push(number, 0.0));
    assert_eq!(first()["standing"]["diff"], -1.0);

    let before = first();
    let surveys = world.stored("\"run_count\"");
    assert_eq!(surveys.len(), 1);
    world.expect_error("a record is skipped");
    world.put_record(&surveys[0], "{");
    assert_eq!(first(), before);
}

#[test]
fn a_stage_that_has_stopped_is_last_and_has_no_open_slowdown() {
    let world = imported("name,unit", &[("gemm,ms", levels(&[(10.0, 200)]))]);
    let old = [("old,ms", levels(&[(10.0, 20), (30.0, 20)]))];
    world.import("name,unit", &old, &["--stage", "legacy"]);

    let answer = world.json("");
    assert_eq!(each(&answer["benchmarks"], "name"), ["gemm", "old"]);
    assert_eq!(each(&answer["benchmarks"], "stopped"), [false, true]);
    assert_eq!(each(&answer["summary"]["means"], "stopped"), [true, false]);
    assert_eq!(answer["summary"]["open_slowdowns"], 0);
    assert_eq!(answer["benchmarks"][1]["open_slowdown"], Value::Null);
    assert!(!world.page("").contains('🔴'));

    let trend = world.page(&world.trend_path("q=old"));
    assert!(trend.contains("not measured since") && !trend.contains("slower since"));
}

#[test]
fn the_list_is_searched_filtered_and_sorted_as_people_mean_it() {
    let one = |value: f64| vec![value];
    let world = imported(
        "name,batch,testbed,metric,unit",
        &[
            ("bert,128,h100,time,s", one(2.0)),
            ("bert,16,h100,time,ns", one(3_523_078_747.0)),
            ("bert,1,h100,time,ms", one(900.0)),
            ("bert,1,mi300x,time,us", one(5.0)),
            ("bert,1,mi300x,memory,MB", one(7.0)),
        ],
    );
    let values = |query: &str| each(&world.json(query)["benchmarks"], "value");

    assert_eq!(values("?q=batch%3D1&testbed=h100"), [900.0]);
    assert_eq!(
        values("?testbed=h100&sort=name"),
        [900.0, 3_523_078_747.0, 2.0]
    );
    assert_eq!(
        values("?testbed=h100&sort=value"),
        [3_523_078_747.0, 2.0, 900.0]
    );
    assert!(world.page("").contains("3.523 s"));

    let page = world.page("?testbed=mi300x");
    assert!(page.contains("batch=1 (time)"));
    let trend = world.page(&world.trend_path("testbed=mi300x&sort=value"));
    assert!(trend.contains("<h1>bert (time) batch=1</h1>"), "{trend}");
}

#[test]
fn a_drop_stays_in_the_subject_until_it_is_undone() {
    let (mut world, post) = mailing(PERF, &[]);
    world.serve(&[]);
    let verdict = || {
        let subject = world.night(&post).subject;
        subject.split_once(": ").unwrap().1.to_owned()
    };
    let set = |rate: f64| {
        let rates = perf(&[("resnet", rate), ("bert", 200.0)]);
        world.repo.commit_to("main", &[("perf.csv", &rates)]);
    };

    (0..4).for_each(|_| drop(verdict()));
    set(800.0);
    let verdicts = [verdict(), verdict(), verdict()];
    assert_eq!(
        verdicts,
        [
            "1 row worse than the night before",
            "1 slowdown still open",
            "1 lasting slowdown"
        ]
    );

    let mail = world.night(&post);
    assert!(mail.subject.ends_with(": 1 slowdown still open"));
    assert!(
        mail.text.contains("diff -20.00%, slower since "),
        "{}",
        mail.text
    );
    let listed = &world.json("")["benchmarks"][0]["open_slowdown"];
    assert_eq!(
        mail.line("Still open", "resnet")[6],
        listed["diff"].as_f64().unwrap()
    );
    assert!(mail.text.contains(listed["compare_url"].as_str().unwrap()));

    set(1000.0);
    (0..3).for_each(|_| drop(verdict()));
    assert_eq!(verdict(), "no change");
}

#[test]
fn a_failed_night_leads_to_its_logs() {
    let (mut world, post) = mailing(PERF, &[("hook.sh", "echo the last words; exit 3")]);
    world.serve(&[]);
    let mail = world.night(&post);

    let (_, trends) = mail.text.split_once("Trends: ").unwrap();
    let page = world.get(trends.trim()).1;
    let (before, _) = page.split_once("\">Report and logs of main").unwrap();
    let (_, link) = before.rsplit_once('"').unwrap();
    assert!(world.get(link).1.contains("the last words"));
    assert!(world.as_admin("GET", "/").1.contains("Logs of main"));
}
