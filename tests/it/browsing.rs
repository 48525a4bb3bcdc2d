//! What a browser makes of long lists, long names, spikes and many changes, and of signing out.

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::serving;
use crate::world::histories::{commit, levels};
use crate::world::{ADMIN_TOKEN, PERF, World, perf};

const REPO: &str = "/repos/acme/kernels";

/// Lists the things that reach past the window's edge or past the box that scrolls them.
const CUT_OFF: &str = "[...document.querySelectorAll('main :is(td, th, a, .tag, time, code)')]\
    .filter(e => e.checkVisibility() && e.getBoundingClientRect().right > innerWidth - 8)\
    .map(e => e.textContent.slice(0, 40))";
/// Lists the texts of a chart that overlap another, or that its frame cuts.
const OVERLAPS: &str = "(all => all.filter(([a, t]) => a.left < 0 || a.right > innerWidth - 16 || \
    all.some(([b]) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom - 3 && \
    b.top < a.bottom - 3)).map(([, text]) => text))([...document.querySelectorAll('.chart text')]\
    .map(e => [e.getBoundingClientRect(), e.textContent]).filter(([box]) => box.width))";

fn kernel() -> String {
    format!(
        "void_{}",
        "cutlass_80_tensorop_s16816gemm_f16_128x128_32x3_".repeat(12)
    )
}

/// Creates 150 benchmarks on each of two testbeds, and a pull request in which a kernel is slower.
fn crowded() -> World {
    let rates = |rate: f64| perf(&[(&kernel(), rate)]);
    let world = serving(PERF, &[("perf.csv", &rates(1000.0))]);

    let stairs: Vec<(f64, usize)> = (0..14)
        .map(|step| (6.5e7 * 1.1_f64.powi(step), 4))
        .collect();
    let mut series = vec![
        (
            "stairs,1,ns".to_owned(),
            levels(&[&[(6.0e7, 64)], &stairs[..]].concat()),
        ),
        (
            "spiked,1,ms".to_owned(),
            levels(&[(10.0, 60), (900.0, 1), (10.0, 59)]),
        ),
        (
            format!("{},1,ms", kernel()),
            levels(&[(10.0, 60), (20.0, 60)]),
        ),
    ];
    series.extend((1..148).map(|batch| (format!("flat,{batch},ms"), levels(&[(1.0, 120)]))));
    for testbed in ["h100", "mi300x"] {
        world.import(
            "name,batch,unit",
            &series,
            &["--stage", "models", "--testbed", testbed],
        );
    }

    world.push_branch("main", "measured", &[]);
    world.expect_gate(
        world.open("slow", &[("perf.csv", &rates(700.0))]),
        "failure",
    );
    world
}

fn sign_in(browser: &Browser) {
    browser.wait_for_text("Admin token");
    browser.tab_to("Admin token");
    browser.keys(&format!("{ADMIN_TOKEN}{ENTER}"));
    browser.wait_for_text("Sign out");
}

/// With `SCREENSHOTS=FOLDER` it leaves a picture of each page there.
#[test]
#[ignore = "needs chromium and chromedriver"]
fn nothing_is_cut_off_or_overlaps_at_any_width() {
    let world = crowded();
    let browser = Browser::start(&world);
    browser.open("/login");
    sign_in(&browser);

    let pages = [
        ("list", String::new()),
        ("stairs", world.trend_path("q=stairs")),
        ("kernel", world.trend_path("q=void+perf") + "?pull=1"),
        ("overlay", world.trend_path("q=flat") + "?overlay=batch"),
        ("commits", format!("/compare?base={}", commit(10))),
        ("report", "/pulls/1".to_owned()),
    ];
    for width in [390, 720, 1000, 1300] {
        browser.emulate(width, "light");
        for (name, path) in &pages {
            browser.open(&format!("{REPO}{path}"));
            browser.screenshot(&format!("{name}-{width}"));
            let faults = [CUT_OFF, OVERLAPS].map(|script| browser.eval(script));
            assert_eq!(faults, [json!([]), json!([])], "{name} at {width}");
        }
    }

    let ticks = |query: &str| -> Value {
        browser.open(&format!("{REPO}{}", world.trend_path(query)));
        browser.eval("[...document.querySelectorAll('.tick')].map(e => e.textContent).join(' ')")
    };
    assert_eq!(ticks("q=stairs"), "50 100 150 200");
    assert_eq!(ticks("q=spiked"), "9.95 10.00 10.05 10.10");
    assert_eq!(browser.eval("document.querySelectorAll('.off').length"), 1);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_viewer_keeps_their_place_through_signing_in_paging_and_a_trend() {
    let world = crowded();
    let browser = Browser::start(&world);
    let follow = |name: &str, text: &str| {
        browser.tab_to(name);
        browser.keys(ENTER);
        browser.wait_for_text(text);
    };

    browser.open(&format!("{REPO}?sort=name&testbed=h100"));
    follow("Sign in", "Admin token");
    sign_in(&browser);
    browser.wait_for_text("150 benchmarks on main");
    follow("Next", "Page 2 of 2");
    follow("flat", "Lasting changes");
    follow("Last 50", "Lasting changes");
    world.wait("the trend is shorter", || {
        browser.eval("document.querySelectorAll('.run').length") == 50
    });
    follow("acme/kernels · main", "Page 2 of 2");
    assert_eq!(
        browser.eval("location.search"),
        "?branch=main&testbed=h100&sort=name&page=2"
    );

    follow(
        "Compare two commits, tags, dates or testbeds",
        "An empty head",
    );
    browser.tab_to("Base");
    browser.keys(&format!("2024-01-20{ENTER}"));
    browser.wait_for_text("Geometric mean of 150 rows");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn after_signing_out_back_opens_no_private_log() {
    let world = serving(PERF, &[]);
    world.expect_gate(
        world.open("head", &[("hook.sh", "echo private words >&2")]),
        "success",
    );
    let browser = Browser::start(&world);

    browser.open(&format!("/login?next={REPO}/pulls/1"));
    sign_in(&browser);
    browser.tab_to("log");
    browser.keys(ENTER);
    browser.wait_for_text("private words");
    browser.open("/queue");
    browser.tab_to("Sign out");
    browser.keys(ENTER);
    browser.wait_for_text("For a private repository");

    for _ in 0..2 {
        browser.back();
    }
    assert!(
        browser
            .eval("location.pathname")
            .as_str()
            .unwrap()
            .ends_with("/log")
    );
    browser.wait_for_text("Not found");
}
