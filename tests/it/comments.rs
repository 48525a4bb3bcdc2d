//! These tests cover the comments and the check that a reviewer sees.

use serde_json::json;

use crate::world::{ACCURACY, HANG, PERF, accuracy, perf};
use crate::{serving, steady};

#[test]
fn every_kind_of_row_has_its_mark() {
    let table = |rows: &str| format!("name,batch,value,unit,status,comment\n{rows}");
    let base = table(
        "same,1,10,ms\nslower,1,10,ms\nmuch slower,64,1000,images/s\nfaster,1,2,ms\ngone,1,5,ms\n\
         big,1,5,ms\nunits,1,5,MB\n",
    );
    let head = table(
        "same,1,10050,us\nslower,1,11,ms\nmuch slower,64,500,images/s\nfaster,1,1500,us\n\
         new,1,3,ms\nbig,1,,,skip,out of memory\nunits,1,5,ms\nbad,1,NaN,ms\n",
    );
    let checks = accuracy(&[
        ("holds", true),
        ("breaks", true),
        ("known", false),
        ("mended", false),
    ]);

    let world = serving(
        &[PERF, ACCURACY].concat(),
        &[("perf.csv", &base), ("accuracy.log", &checks)],
    );
    let checks = accuracy(&[
        ("holds", true),
        ("breaks", false),
        ("known", false),
        ("mended", true),
        ("added", true),
    ]);

    let pr = world.open("head", &[("perf.csv", &head), ("accuracy.log", &checks)]);
    world.expect_gate(pr, "failure");
    insta::assert_snapshot!("performance", steady(&world.comment(pr, "performance")));
    insta::assert_snapshot!("accuracy", steady(&world.comment(pr, "accuracy")));
    insta::assert_snapshot!("check", steady(&world.check_text(pr)));
    assert_eq!(world.conclusions(pr), ["failure"]);
    assert!(
        world
            .status(pr, "perf")
            .starts_with("failure: 1 broken, 2 slower")
    );
}

#[test]
fn a_clean_change_gets_one_short_comment() {
    let world = serving(PERF, &[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    insta::assert_snapshot!("clean", steady(&world.comment(pr, "performance")));
    assert_eq!(world.comment(pr, "accuracy"), "");

    let names = [world.pull(pr).head, world.repo.resolve("main").unwrap()];
    assert!(names.iter().all(|sha| {
        world
            .comment(pr, "performance")
            .contains(&format!("`{}`", &sha[..7]))
    }));
}

#[test]
fn a_push_edits_the_same_comment_and_says_meanwhile_that_its_figures_are_old() {
    let world = serving(PERF, &[]);
    for n in 0..120 {
        world
            .github
            .state()
            .add_comment(0, 1, "writer", &format!("remark {n}"));
    }

    let pr = world.open(
        "slow",
        &[("perf.csv", &perf(&[("resnet", 800.0), ("bert", 200.0)]))],
    );
    world.expect_gate(pr, "failure");

    let id = world.comments(pr, "performance")[0]["id"].clone();
    let old = world.pull(pr).head;
    world.push(pr, "hangs", &[("hook.sh", HANG)]);
    world.hanging();
    world.digest();
    assert!(world.verdict(pr, "performance").ends_with(&format!(
        "The figures below are for the older commit `{}`.",
        &old[..7]
    )));

    world.push(
        pr,
        "fixed",
        &[
            ("hook.sh", ""),
            ("perf.csv", &perf(&[("resnet", 1000.0), ("bert", 200.0)])),
        ],
    );

    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "0.00%", "✅"]);
    assert_eq!(world.comments(pr, "performance")[0]["id"], id);
}

#[test]
fn a_copied_marker_is_not_taken_and_a_deleted_or_edited_comment_comes_back() {
    let world = serving(PERF, &[]);
    let copy = world.github.state().add_comment(
        0,
        1,
        "stranger",
        "<!-- benchwarden:performance -->\nAll is well",
    );
    let pr = world.open("head", &[]);

    world.expect_gate(pr, "success");
    assert_eq!(world.github.state().repos[0].comments[0], copy);

    let body = world.comment(pr, "performance");
    for action in ["edited", "deleted"] {
        let mut comment = world.github.state().repos[0].comments.pop().unwrap();
        if action == "edited" {
            comment["body"] = json!(body.replace("✅", "🔆"));
            world.github.state().repos[0].comments.push(comment.clone());
        }
        world.event(
            "issue_comment",
            json!({
                "action": action,
                "issue": {"number": pr, "pull_request": {}},
                "comment": comment,
            }),
        );
        world.settle();
        assert_eq!(world.comment(pr, "performance"), body, "{action}");
    }

    world.github.state().repos[0].comments.pop();
    world.push(pr, "unnoticed", &[]);
    world.expect_gate(pr, "success");
    world.expect_row(pr, "performance", &["resnet", "✅"]);
}

#[test]
fn a_locked_conversation_does_not_hold_up_the_check_which_carries_the_report() {
    let world = serving(PERF, &[]);
    let pr = world.open_with(
        "head",
        &[("perf.csv", &perf(&[("resnet", 800.0), ("bert", 200.0)]))],
        |pull| pull.locked = true,
    );
    world.expect_gate(pr, "failure");
    assert!(
        world.check_on(&world.pull(pr).head)["output"]["text"]
            .as_str()
            .unwrap()
            .contains("-20.00%")
    );

    world.change(pr, "unlocked", |pull| pull.locked = false);
    world.settle();
    world.expect_row(pr, "performance", &["resnet", "🔴"]);
}

#[test]
fn a_report_over_the_limit_drops_unchanged_rows_counts_them_and_links_to_all() {
    let rows = |slow: f64| {
        (0..5000).fold("name,value,unit\n".to_owned(), |rows, n| {
            format!(
                "{rows}kernel-{n},{},ms\n",
                if n == 4999 { slow } else { 1.0 }
            )
        })
    };

    let world = serving(PERF, &[("perf.csv", &rows(1.0))]);
    let pr = world.open("head", &[("perf.csv", &rows(2.0))]);
    world.expect_gate(pr, "failure");
    world.expect_row(pr, "performance", &["kernel-4999", "+100.00%", "🔴"]);

    let comment = world.comment(pr, "performance");
    let left_out = 5000 - comment.matches("`kernel-").count();
    assert!(
        comment.contains(&format!(
            "Left out for lack of room: {left_out} rows ({left_out} unchanged)."
        )),
        "{comment}"
    );

    let link = comment
        .split_once("[See the whole report](")
        .unwrap()
        .1
        .split_once(')')
        .unwrap()
        .0;
    let pages: String = (1..=10)
        .map(|page| world.get(&format!("{link}&page={page}")).1)
        .collect();
    assert_eq!(pages.matches("kernel-").count(), 5000);
}

#[test]
fn names_stay_text_in_the_comment_and_on_the_page() {
    let rows = "name,value,unit\na|b,1,ms\n<script>x</script>,1,ms\n@team `x`,1,ms\n\
        \"two\nlines\",1,<b>\n";
    let world = serving(PERF, &[("perf.csv", rows)]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");

    let comment = world.comment(pr, "performance");
    let mut code = Vec::new();
    for event in pulldown_cmark::Parser::new_ext(&comment, pulldown_cmark::Options::ENABLE_TABLES) {
        match event {
            pulldown_cmark::Event::Code(text) => code.push(text.to_string()),
            pulldown_cmark::Event::Text(text) | pulldown_cmark::Event::InlineHtml(text) => {
                assert!(!text.contains('@') && !text.contains("script"), "{text}")
            }
            _ => {}
        }
    }

    assert!(
        ["a|b", "<script>x</script>", "@team `x`", "two lines", "<b>"]
            .iter()
            .all(|name| code.contains(&(*name).to_owned())),
        "{code:?}"
    );

    let page = world.as_admin("GET", "/repos/acme/kernels/pulls/1").1;
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"));
}
