//! The dashboard's pages and their JSON: who sees them, and what a browser makes of them.

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER, TAB};
use crate::world::{ACCURACY, ADMIN_TOKEN, PERF, UNIT, World, perf};
use crate::{empty, run, serving};

const REPO: &str = "/repos/acme/kernels";
const HOSTILE: &str = "<img src=x onerror=alert(1)>";

/// Creates a history of 120 nights, in which resnet steps, bert drifts, and then the driver
/// changes. Pull request 1 is slower, and pull request 2 runs until the file `go` is there.
fn busy() -> World {
    let mut world = empty();
    let mut random = fastrand::Rng::with_seed(1);
    let mut table = "commit,date,name,value,unit,device,driver\n".to_owned();
    for night in 0..120 {
        let at = jiff::Timestamp::from_second(1_767_250_800 + night * 86_400).unwrap();
        let commit = format!("{:08x}", random.u32(..)).repeat(5);
        let moved = night >= 108;
        let resnet = if night < 80 { 1060.0 } else { 1000.0 } * if night < 35 { 0.97 } else { 1.0 };
        let bert = 220.0 * 0.995_f64.powi(night.clamp(70, 90) as i32 - 70);

        for (name, level, noise) in [
            ("resnet", resnet, 0.01),
            ("bert", bert, 0.006),
            (HOSTILE, 50.0, 0.08),
        ] {
            let value = level
                * (1.0 + noise * (random.f64() - random.f64()))
                * if moved { 1.02 } else { 1.0 };
            table += &format!(
                "{commit},{at},{name},{value},images/s,Example GPU,{}\n",
                if moved { "6.14" } else { "6.12" }
            );
        }
    }

    world.write("old.csv", table);
    assert_eq!(
        run(&world, "", &["import", "old.csv", "--repo", "acme/kernels"]).0,
        0
    );

    world.seed(&[PERF, ACCURACY, UNIT].concat(), &[]);
    world.serve(&[]);
    world.expect_gate(
        world.open(
            "slow",
            &[("perf.csv", &perf(&[("resnet", 900.0), ("bert", 200.0)]))],
        ),
        "failure",
    );

    let hook = "echo '<b>warming up'; until [ -e $T/more ]; do sleep 0.02; done; echo half way; \
        until [ -e $T/go ]; do sleep 0.02; done";
    world.open("running", &[("hook.sh", hook)]);
    world.wait("it has printed", || {
        world
            .as_admin("GET", &format!("{REPO}/pulls/2"))
            .1
            .contains("&lt;b&gt;warming up")
    });

    world
}

fn api(world: &World, path: &str) -> Value {
    let (status, body) = world.as_admin("GET", &format!("/api/v1{path}"));
    assert_eq!(status, 200, "{path}: {body}");
    serde_json::from_str(&body).unwrap()
}

fn mute(reason: &str, until: &str) -> Value {
    json!({"pattern": "<b>*", "by": "admin", "reason": reason, "pull": 77, "until": until})
}

/// Returns the option `key=…` of a report's link to its repository.
fn history_key(report: &str) -> String {
    let (_, rest) = report.split_once(&format!("\"{REPO}?")).unwrap();
    rest.split_once('"').unwrap().0.to_owned()
}

fn trend_of(world: &World, name: &str) -> String {
    format!(
        "{REPO}/benchmarks/{}",
        api(world, &format!("{REPO}?q={name}"))["benchmarks"][0]["id"]
            .as_str()
            .unwrap()
    )
}

#[test]
fn the_json_has_the_benchmarks_their_changes_and_the_queue() {
    let world = busy();
    let names = |query: &str| -> Vec<Value> {
        api(&world, &format!("{REPO}?{query}"))["benchmarks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["name"].clone())
            .collect()
    };
    assert_eq!(names(""), ["bert", "resnet", HOSTILE]);
    assert_eq!(
        names("sort=name&order=reversed"),
        ["resnet", "bert", HOSTILE]
    );
    assert_eq!(names("sort=noise")[0], HOSTILE);
    assert_eq!(names("q=PERF+res"), ["resnet"]);
    assert!(names("branch=none").is_empty());
    let kinds = |name: &str| -> Vec<Value> {
        api(&world, &trend_of(&world, name))["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| change["kind"].clone())
            .collect()
    };
    assert_eq!(
        [kinds("resnet"), kinds("bert"), kinds("img")],
        [
            &["step", "step", "environment"][..],
            &["drift", "environment"],
            &["environment"]
        ]
    );
    let trend = api(&world, &format!("{}?runs=50", trend_of(&world, "resnet")));
    assert_eq!(
        (&trend["changes"][0]["to"], &trend["has_earlier_runs"]),
        (&trend["runs"][10]["commit"], &json!(true))
    );

    let queue = api(&world, "/queue");
    assert_eq!(
        (
            &queue["running"],
            &queue["waiting"],
            &queue["runners"][0]["busy"]
        ),
        (&json!(1), &json!(2), &json!(true))
    );
    assert!(
        queue["jobs"][0]["title"] == "#2"
            && queue["device_seconds"]["last_day"]["reruns"]
                .as_f64()
                .unwrap()
                > 0.0
    );
    assert_eq!(
        api(&world, "/repos")["repositories"][0]["branches"],
        json!(["main"])
    );
}

#[test]
fn a_private_repository_shows_only_to_the_admin_and_as_far_as_a_link_opens() {
    let world = busy();
    let trend = trend_of(&world, "resnet");
    for open in ["/", "/queue", "/api/v1/repos", "/api/v1/queue"] {
        let (status, body) = world.get(open);
        assert!(
            status == 200 && !body.contains("kernels") && !body.contains("accuracy"),
            "{open}: {body}"
        );
    }
    let answer = |path: &str| {
        let (status, page) = world.get(path);
        (status, page.replace("nothing", "kernels"))
    };
    for closed in [REPO, &trend] {
        assert_eq!(
            answer(closed),
            answer(&closed.replace("kernels", "nothing"))
        );
        assert_eq!(world.get(&format!("/api/v1{closed}")).0, 401);
    }
    let pull = world.check_on(&world.pull(1).head)["details_url"]
        .as_str()
        .unwrap()
        .to_owned();
    let key = &history_key(&world.get(&pull).1);
    let status = |path: &str, key: &str| world.get(&format!("{path}?{key}")).0;
    assert_eq!(
        [
            REPO,
            &trend,
            &format!("{REPO}/pulls/2"),
            "/repos/acme/backup"
        ]
        .map(|path| status(path, key)),
        [200, 200, 404, 404]
    );
    assert!(
        !world.get(&format!("{REPO}?{key}")).1.contains("topic-2")
            && status(REPO, pull.split_once('?').unwrap().1) == 404
    );
    let forged = [("cookie", "benchwarden=99999999999.00")];
    assert_eq!(world.request("GET", REPO, &forged, Vec::new()).0, 404);
    assert_eq!(
        world
            .request(
                "POST",
                "/login",
                &[("content-type", "application/x-www-form-urlencoded")],
                b"token=guess".into()
            )
            .0,
        401
    );

    world.github.state().repos[0].private = false;
    world.label(1, &[]);
    world.digest();
    assert!(
        world.get(REPO).1.contains("topic-2") && world.get("/queue").1.contains("acme/kernels #2")
    );
    assert_eq!(world.get(&format!("/api/v1{trend}")).0, 200);
}

/// With `SCREENSHOTS=FOLDER` it leaves a picture of each page there.
#[test]
#[ignore = "needs chromium and chromedriver"]
fn every_page_works_in_a_browser_by_keyboard_in_the_dark_and_on_a_phone() {
    let world = busy();
    let mutes = json!([mute(&HOSTILE.repeat(5), "2999-01-02T00:00:00Z")]);
    world.put_record("mutes/101", &mutes.to_string());
    world.say(1, "writer", "/benchwarden accept it checks its bounds");
    world.wait("it is accepted", || world.gate(1) == "success");

    let browser = Browser::start(&world);
    browser.open("/login");
    browser.tab_to("Admin token");
    browser.keys(&format!("{ADMIN_TOKEN}{ENTER}"));
    browser.wait_for_text("acme/kernels");
    browser.keys(&format!("{TAB}{ENTER}"));
    browser.tab_to("acme/kernels");
    browser.keys(ENTER);
    browser.wait_for_text("3 benchmarks");
    browser.tab_to("Search");
    browser.keys(&format!("res{ENTER}"));
    browser.wait_for_text("1 benchmark on main");
    browser.tab_to("resnet");
    browser.keys(ENTER);
    browser.wait_for_text("Lasting changes");

    let commit = api(&world, &trend_of(&world, "resnet"))["runs"][59]["commit"]
        .as_str()
        .unwrap()[..7]
        .to_owned();
    let readout = || {
        browser.eval(
            "[...document.querySelectorAll('.run text')].filter(t => t.getBBox().width)\
             .map(t => t.textContent).join()",
        )
    };
    assert_eq!(readout(), "");
    browser.hover("g.run:nth-last-of-type(61) rect");
    assert!(
        readout().as_str().unwrap().starts_with(&commit),
        "{}",
        readout()
    );
    browser.screenshot("hover");

    let live = api(&world, &format!("{REPO}/pulls/2"))["runs"][0]["log"]
        .as_str()
        .unwrap()
        .replace("/log?", "/live?");
    let pages = [
        ("home", "/".to_owned()),
        ("branch", REPO.to_owned()),
        ("trend", trend_of(&world, "bert")),
        ("hostile", trend_of(&world, "img")),
        ("pull", format!("{REPO}/pulls/1")),
        ("running", format!("{REPO}/pulls/2")),
        ("log", format!("{live}&paused=true")),
        ("queue", "/queue".to_owned()),
    ];
    for (layout, width, scheme, background) in [
        ("wide", 1200, "light", "rgb(255, 255, 255)"),
        ("phone", 360, "dark", "rgb(13, 17, 23)"),
    ] {
        browser.emulate(width, scheme);
        for (name, path) in &pages {
            browser.open(path);
            browser.screenshot(&format!("{name}-{layout}"));
            let seen = browser.eval(
                "[document.documentElement.scrollWidth, \
                getComputedStyle(document.body).backgroundColor, \
                performance.getEntriesByType('resource').length, \
                document.querySelectorAll('img, script, b').length, \
                document.querySelectorAll('h1').length]",
            );
            assert!(
                seen[0].as_u64().unwrap() <= width
                    && seen.as_array().unwrap()[1..]
                        == [json!(background), json!(0), json!(0), json!(1)],
                "{name} {layout}: {seen}"
            );
        }
    }

    browser.open(&live);
    world.write("more", "");
    browser.wait_for_text("half way\n");
    world.write("go", "");
    browser.wait_for_text("It has ended");
    browser.tab_to("Sign out");
    browser.keys(ENTER);
    browser.wait_for_text("For a private repository");
}

#[test]
fn a_renamed_benchmark_has_one_trend_under_both_its_ids() {
    let world = serving(PERF, &[]);
    let push = |name: &str, rate: f64| {
        let rates = perf(&[(name, rate), ("bert", 200.0)]);
        let commit = world.push_branch("main", &rate.to_string(), &[("perf.csv", &rates)]);
        world.settle();
        commit
    };

    push("<b>old_gemm", 100.0);
    let last = push("<b>old_gemm", 101.0);
    let old_link = trend_of(&world, "gemm");
    push("new_gemm", 102.0);

    let listed = api(&world, &format!("{REPO}?q=gemm"));
    assert_eq!(listed["total"], 1);
    assert_eq!(listed["benchmarks"][0]["name"], "new_gemm");
    assert_eq!(
        listed["benchmarks"][0]["values"],
        json!([100.0, 101.0, 102.0])
    );

    let trend = api(&world, &trend_of(&world, "gemm"));
    assert_eq!(trend["runs"][0]["value"], 100.0);
    assert_eq!(trend["former_names"][0]["name"], "<b>old_gemm");
    assert_eq!(trend["former_names"][0]["until"], last);
    assert_eq!(api(&world, &old_link), trend);

    let (_, page) = world.as_admin("GET", &old_link);
    assert!(page.contains("called <code>&lt;b&gt;old_gemm"), "{page}");
}

#[test]
fn mutes_and_accepted_changes_are_listed_as_far_as_the_viewer_may_see() {
    let world = serving(PERF, &[]);
    let accept = |id: &str, rate: f64| {
        let rates = perf(&[("resnet", rate), ("bert", 200.0)]);
        let pr = world.open(id, &[("perf.csv", &rates)]);
        world.expect_gate(pr, "failure");
        world.say(pr, "writer", &format!("/benchwarden accept {id} {HOSTILE}"));
        world.expect_gate(pr, "success");
        pr
    };
    let commit = world.merge(accept("first-reason", 800.0));
    world.settle();
    let open = accept("second-reason", 600.0);

    let lasting = mute("it flips", "2999-01-02T00:00:00Z");
    let mutes = json!([mute("it has ended", "2020-01-01T00:00:00Z"), lasting]);
    world.put_record("mutes/101", &mutes.to_string());

    let answer = api(&world, REPO);
    assert_eq!(answer["mutes"], json!([lasting]));
    assert_eq!(answer["accepted"][0]["pull"], open);
    assert_eq!(answer["accepted"][0]["merge"], Value::Null);
    assert_eq!(answer["accepted"][1]["by"], "writer");
    assert_eq!(answer["accepted"][1]["rows"][0]["name"], "resnet");
    assert_eq!(answer["accepted"][1]["merge"]["commit"], commit);

    let (_, page) = world.as_admin("GET", REPO);
    let for_all = ["first-reason", "it flips", "2999-01-02"];
    let for_admins = ["second-reason", "/pull/77", "\"pull\":77"];
    for words in for_all.iter().chain(&for_admins[..2]) {
        assert!(page.contains(words), "{words} in {page}");
    }
    for words in ["it has ended", "<img", "<b>"] {
        assert!(!page.contains(words), "{words} in {page}");
    }

    let check = world.check_on(&world.pull(open).head);
    let (_, report) = world.get(check["details_url"].as_str().unwrap());
    let key = history_key(&report);
    for path in [REPO.to_owned(), format!("/api/v1{REPO}")] {
        let (_, by_link) = world.get(&format!("{path}?{key}"));
        assert!(for_all.iter().all(|words| by_link.contains(words)));
        assert!(!for_admins.iter().any(|words| by_link.contains(words)));
        assert!(!world.get(&path).1.contains("it flips"));
    }
}
