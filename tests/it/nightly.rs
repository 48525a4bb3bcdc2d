//! These tests cover the nightly run, its mail and its workbook.

use calamine::Data;
use serde_json::{Value, json};

use crate::world::{ACCURACY, CONFIG, HANG, PERF, Post, World, accuracy, perf};
use crate::{empty, run};

const YEARLY: &str = "[nightly]\ncron = '0 3 1 1 *'\ntimezone = 'Pacific/Auckland'\n";

pub fn mailing(config: &str, files: &[(&str, &str)]) -> (World, Post) {
    let mut world = empty();
    let post = world.start_post();
    world.seed(config, files);
    (world, post)
}

fn steady(text: &str) -> String {
    let filters = [
        (r"\d{4}-\d\d-\d\d", "DATE"),
        (r"\b[0-9a-f]{7}\b", "SHA"),
        (r"(?m)SHA, .*, (Measured|The stage)", "SHA, DEVICE, $1"),
    ];

    filters
        .iter()
        .fold(crate::steady(text), |text, (pattern, with)| {
            regex::Regex::new(pattern)
                .unwrap()
                .replace_all(&text, *with)
                .into_owned()
        })
}

#[test]
fn a_night_is_mailed_committed_and_backed_up_and_the_next_says_what_changed() {
    let formula = "=HYPERLINK(\"x\")<b>@team";
    let rates = |resnet, bert| perf(&[("resnet", resnet), ("bert", bert), (formula, 5.0)]);
    let (mut world, post) = mailing(
        &[PERF, ACCURACY].concat(),
        &[("perf.csv", &rates(1001.256789, 200.0))],
    );
    let reports = world.github.state().add_repo("acme/reports");
    world
        .env
        .insert("BENCHWARDEN_REPORTS_REPO", "acme/reports".into());
    world.serve(&[]);
    let first = world.night(&post);
    assert_eq!(first.recipients, ["lead@example.com", "team@example.com"]);
    assert_eq!(
        steady(&first.subject),
        "[acme/kernels] Nightly DATE: first results, 3 rows"
    );
    assert_eq!(
        first.line("Summary", "perf")[1],
        *world.repo.resolve("main").unwrap()
    );
    assert!(
        world
            .backup
            .files()
            .iter()
            .any(|(path, content)| path.ends_with("/main/accuracy.json") && content.len() > 500)
    );
    assert!(
        reports
            .files()
            .iter()
            .any(|(path, content)| path.ends_with(&first.attachment) && *content == first.workbook)
    );

    assert!(world.night(&post).subject.ends_with(": no change"));
    assert_eq!(world.ran("base"), ["perf", "accuracy", "perf", "accuracy"]);

    let checks = accuracy(&[("resnet", true), ("bert", false)]);
    world.repo.commit_to(
        "main",
        &[
            ("perf.csv", &rates(800.0, 200.0).replace(",5,", ",7,")),
            ("accuracy.log", &checks),
        ],
    );
    let third = world.night(&post);
    insta::assert_snapshot!(
        "mail",
        steady(&format!("{}\n\n{}", third.subject, third.text))
    );
    let resnet = third.line("Summary", "resnet");
    assert_eq!(
        resnet[4..7],
        [800.0, 1001.256789, 800.0 / 1001.256789 - 1.0].map(Data::Float)
    );
    assert_eq!(third.line("Summary", formula)[4], 7.0);
    assert_eq!(third.line("Accuracy", "bert")[10], "failed");
    assert_eq!(
        third.line("Chart data", "resnet · perf")[1..],
        [1001.256789, 1001.256789, 800.0].map(Data::Float)
    );
    assert!(third.html.contains("&lt;b&gt;@team") && !third.html.contains("<b>"));
    let summaries: Vec<String> = reports
        .files()
        .into_values()
        .filter_map(|content| String::from_utf8(content).ok())
        .collect();
    assert!(
        summaries.len() == 3
            && summaries[2].contains(&format!("`{formula}`"))
            && !summaries[2].contains("key=")
    );

    assert!(
        world
            .night(&post)
            .subject
            .ends_with(": 1 slowdown still open, 1 check still red")
    );
}

#[test]
fn the_night_before_is_the_one_that_ran_last_whatever_the_commits_dates() {
    let (mut world, post) = mailing(PERF, &[]);
    let good = world.repo.resolve("main").unwrap();
    let later = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    world.write(
        "old.csv",
        format!(
            "commit,committed_at,date,name,value,unit\n\
             {good},{later},2026-01-01,resnet,2000,images/s\n"
        ),
    );
    assert_eq!(
        run(&world, "", &["import", "old.csv", "--repo", "acme/kernels"]).0,
        0
    );

    world.serve(&[]);
    assert_eq!(
        world.night(&post).line("Summary", "resnet")[4..6],
        [1000.0, 2000.0].map(Data::Float)
    );

    world
        .repo
        .commit_to("main", &[("perf.csv", &perf(&[("resnet", 500.0)]))]);
    world.night(&post);
    world
        .repo
        .text(&["update-ref", "refs/heads/main", &good])
        .unwrap();

    assert_eq!(
        world.night(&post).line("Summary", "resnet")[4..6],
        [1000.0, 500.0].map(Data::Float)
    );

    let listed: serde_json::Value = serde_json::from_str(
        &world
            .as_admin("GET", "/api/v1/repos/acme/kernels?q=resnet")
            .1,
    )
    .unwrap();
    assert_eq!(listed["benchmarks"][0]["value"], 1000.0);
}

#[test]
fn a_check_that_vanishes_a_rate_of_zero_and_a_bad_line_are_named() {
    let (mut world, post) = mailing(&[PERF, ACCURACY].concat(), &[]);
    world.serve(&[]);
    world.night(&post);
    let rates = perf(&[("resnet", 0.0), ("bert", f64::NAN)]);
    let checks = accuracy(&[("resnet", true)]);
    world
        .repo
        .commit_to("main", &[("perf.csv", &rates), ("accuracy.log", &checks)]);
    let mail = world.night(&post);
    assert!(
        mail.subject
            .ends_with("failed: 1 row broke, 2 rows vanished"),
        "{}",
        mail.subject
    );
    assert!(
        mail.text.contains("bert: NaN is not a measurement"),
        "{}",
        mail.text
    );

    world
        .env
        .insert("BENCHWARDEN_ADMIN_TOKEN", "another".into());
    assert!(
        run(&world, "", &["nightly", "--server", &world.url])
            .2
            .contains("401")
    );
}

#[test]
fn last_weeks_value_is_from_a_week_ago() {
    let (mut world, post) = mailing(PERF, &[]);
    let line = |(days, value): (i64, f64)| {
        let at = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
        format!("{days:040},{at},resnet,{value},images/s\n")
    };
    let days: String = (1..10)
        .map(|days| (days, 900.0 + days as f64))
        .map(line)
        .collect();

    world.write("old.csv", format!("commit,date,name,value,unit\n{days}"));
    assert_eq!(
        run(&world, "", &["import", "old.csv", "--repo", "acme/kernels"]).0,
        0
    );

    world.serve(&[]);
    let mail = world.night(&post);
    let line = mail.line("Summary", "resnet");
    assert_eq!(
        (&line[5], &line[7], &line[10]),
        (
            &Data::Float(901.0),
            &Data::Float(907.0),
            &Data::String("another environment".into())
        )
    );

    assert!(
        mail.subject.ends_with("the environment changed")
            && mail.text.contains("from imported results to")
    );
}

#[test]
fn a_night_that_crashes_has_a_broken_config_or_finds_no_runner_is_mailed_as_failed() {
    let (mut world, post) = mailing(
        &format!("{PERF}[verdict]\ngate = false"),
        &[("hook.sh", "echo out of memory; exit 3")],
    );
    world.env.insert("BENCHWARDEN_LEASE", "4s".into());
    world.env.insert("BENCHWARDEN_NIGHTLY_WAIT", "1s".into());
    world.serve(&[]);

    for (config, words) in [
        (None, "out of memory"),
        (Some("[[stage]]\nnmae = 'perf'"), "benchwarden.toml:2"),
        (
            Some(&format!("{PERF}on = ['push']")),
            "No stage has nightly",
        ),
        (
            Some(&format!("{PERF}testbeds = ['gfx942']")),
            "no runner that could take it",
        ),
    ] {
        config.map(|config| world.repo.commit_to("main", &[(CONFIG, config)]));
        let mail = world.night(&post);
        assert!(
            mail.subject.contains(": failed: ") && mail.text.contains(words),
            "{}\n{}",
            mail.subject,
            mail.text
        );
    }

    world
        .github
        .fail("GET /repos/acme/kernels", 502, usize::MAX);
    assert!(
        world
            .night(&post)
            .text
            .contains("The repository could not be read")
    );
}

#[test]
fn a_step_is_announced_once_with_its_commits() {
    let (mut world, post) = mailing(PERF, &[]);
    world.serve(&[]);
    let push = |n: usize| {
        let commit = world.push_branch(
            "main",
            &n.to_string(),
            &[(
                "perf.csv",
                &perf(&[("resnet", if n < 4 { 1000.0 } else { 960.0 })]),
            )],
        );
        world.settle();
        commit
    };

    let commits: Vec<String> = (0..7).map(push).collect();
    let mail = world.night(&post);
    let link = format!(
        "{}/acme/kernels/compare/{}...{}",
        world.github.url, commits[3], commits[4]
    );
    assert!(
        mail.subject.ends_with("1 lasting slowdown") && mail.text.contains(&link),
        "{}",
        mail.text
    );

    assert_eq!(mail.line("Lasting changes", "resnet")[7], "slower: a step");
    assert!(
        world
            .night(&post)
            .subject
            .ends_with(": 1 slowdown still open")
    );
}

#[test]
fn an_accepted_change_says_so_in_the_mail_and_on_its_trend_but_its_neighbour_does_not() {
    let (mut world, post) = mailing(PERF, &[]);
    world.serve(&[]);
    let push = |id: &str, files: &[(&str, &str)]| {
        world.push_branch("main", id, files);
        world.settle();
    };
    for id in ["one", "two", "three"] {
        push(id, &[]);
    }
    world.night(&post);

    let rates = |bert| perf(&[("resnet", 800.0), ("bert", bert)]);
    let pr = world.open("slow", &[("perf.csv", &rates(200.0))]);
    world.expect_gate(pr, "failure");
    world.say(pr, "writer", "/benchwarden accept it checks <b>bounds");
    world.expect_gate(pr, "success");

    // The merge is not measured by itself, so both rows change between the same two runs.
    world.delivering = false;
    world.merge(pr);
    world.delivering = true;
    world.label(pr, &[]);
    world.repo.commit_to("main", &[("perf.csv", &rates(100.0))]);

    let note = "accepted by writer in #1: it checks <b>bounds";
    let first = world.night(&post);
    assert_eq!(first.text.matches(note).count(), 1, "{}", first.text);
    assert_eq!(first.line("Summary", "resnet")[11], note);

    world.night(&post);
    let mail = world.night(&post);
    let verdict = "2 lasting slowdowns (1 accepted)";
    assert!(mail.subject.ends_with(verdict), "{}", mail.subject);
    assert_eq!(mail.text.matches(note).count(), 1, "{}", mail.text);
    assert!(mail.html.contains("it checks &lt;b&gt;bounds"));
    assert_eq!(mail.line("Lasting changes", "resnet")[9], note);

    let api = |path: &str| -> Value {
        let (_, body) = world.as_admin("GET", &format!("/api/v1/repos/acme/kernels{path}"));
        serde_json::from_str(&body).unwrap()
    };
    let accepted =
        json!([{"pull": 1, "by": "writer", "reason": "it checks <b>bounds", "partly": false}]);
    let listed = &api("?sort=name")["benchmarks"];
    assert_eq!(listed[0]["change"]["accepted"], Value::Null);
    assert_eq!(listed[1]["change"]["accepted"], accepted);

    let trend = format!("/benchmarks/{}", listed[1]["id"].as_str().unwrap());
    assert_eq!(api(&trend)["changes"][0]["accepted"], accepted);
    let (_, page) = world.as_admin("GET", &format!("/repos/acme/kernels{trend}"));
    assert!(
        page.contains("accepted by writer") && page.contains("it checks &lt;b&gt;bounds"),
        "{page}"
    );
}

#[test]
fn a_renamed_row_is_compared_with_the_night_before_and_has_not_vanished() {
    let rates = |name, rate| perf(&[(name, rate), ("bert", 200.0)]);
    let checks = |name| accuracy(&[("resnet", true), (name, false)]);
    let (mut world, post) = mailing(
        &[PERF, ACCURACY].concat(),
        &[
            ("perf.csv", &rates("old_gemm", 100.0)),
            ("accuracy.log", &checks("bert")),
        ],
    );
    world.serve(&[]);
    world.night(&post);

    world.repo.commit_to(
        "main",
        &[
            ("perf.csv", &rates("new_gemm", 80.0)),
            ("accuracy.log", &checks("bert_base")),
        ],
    );
    let mail = world.night(&post);

    let verdict = ": 1 row worse than the night before, 1 check still red";
    assert!(mail.subject.ends_with(verdict), "{}", mail.subject);
    assert!(mail.text.contains("renamed from old_gemm"), "{}", mail.text);
    assert_eq!(
        mail.line("Summary", "new_gemm")[4..6],
        [80.0, 100.0].map(Data::Float)
    );
}

#[test]
fn every_tracked_branch_is_in_one_mail_to_the_repositorys_own_recipients() {
    let (mut world, post) = mailing(
        &format!("branches = ['main', 'release/*']\n{PERF}{YEARLY}"),
        &[("hook.sh", "while [ ! -e $T/go ]; do sleep 0.02; done")],
    );
    world.repo.commit_to("release/7", &[("ID", "seven")]);
    world.repo.commit_to("topic", &[("ID", "topic")]);
    world.write(
        "settings.toml",
        "mail_cc = 'all@example.com'\n[[repo]]\nname = 'ACME/k*'\nmail_to = ['own@example.com']\n\
         mail_cc = []",
    );

    world.serve(&["--config", "settings.toml"]);
    let ask = || run(&world, "", &["nightly", "--server", &world.url]).1;
    assert_eq!(
        [ask(), ask()],
        [
            "acme/kernels: started\n",
            "acme/kernels: a night is under way already\n"
        ]
    );

    world.write("go", "");
    world.wait("the mail is there", || !post.mails().is_empty());
    world.settle();

    let mails = post.mails();
    assert!(
        mails.len() == 1
            && mails[0].recipients == ["own@example.com"]
            && mails[0].text.contains("release/7")
    );
    assert_eq!(
        world
            .read("trace")
            .lines()
            .collect::<std::collections::BTreeSet<_>>(),
        ["base perf", "seven perf"].into()
    );

    let (status, _, errors) = run(
        &world,
        "",
        &["nightly", "--server", &world.url, "--repo", "acme/none"],
    );
    assert!(
        status == 2 && errors.contains("does not serve such a repository"),
        "{errors}"
    );

    assert_eq!(
        world
            .request(
                "POST",
                "/api/v1/repos/acme/kernels/nightly",
                &[],
                Vec::new()
            )
            .0,
        401
    );
}

/// Stops the server, and has it seem to have been down for years.
fn sleep_through_slots(world: &mut World) {
    world.server = None;
    let key = world
        .stored("Pacific/Auckland")
        .into_iter()
        .find(|key| key.starts_with("schedule/"))
        .unwrap();
    let mut schedule = world.record(&key);
    schedule["until"] = "2020-01-01T00:00:00Z".into();
    world.put_record(&key, &schedule.to_string());
}

#[test]
fn slots_are_made_up_for_once_after_downtime_and_never_from_before_the_repository_was_seen() {
    let (mut world, post) = mailing(&format!("{PERF}{YEARLY}"), &[]);
    for (downtime, mails) in [(false, 0), (true, 1), (false, 1)] {
        if downtime {
            sleep_through_slots(&mut world);
        }
        world.server = None;
        world.serve(&[]);
        world.wait("the mail is there", || post.mails().len() >= mails);
        world.settle();
        assert_eq!(
            (post.mails().len(), world.ran("base").len()),
            (mails, mails)
        );
    }
}

#[test]
#[ignore = "needs Redis"]
fn two_replicas_run_a_slot_once() {
    let (mut world, post) = mailing(&format!("{PERF}{YEARLY}"), &[]);
    world.start_redis();
    world.serve(&[]);
    sleep_through_slots(&mut world);
    let _other = world.spawn(world.command(&["serve", "--data-dir", "other"]));
    world.serve(&[]);
    world.wait("the mail is there", || !post.mails().is_empty());
    world.settle();
    assert_eq!((post.mails().len(), world.ran("base").len()), (1, 1));
}

#[test]
fn a_night_survives_a_restart_and_each_of_its_outbox_messages_is_retried_by_itself() {
    let (mut world, post) = mailing(
        PERF,
        &[("hook.sh", &format!("[ -e $T/go ] || {{ {HANG}; }}"))],
    );
    let reports = world.github.state().add_repo("acme/reports");
    world
        .env
        .insert("BENCHWARDEN_REPORTS_REPO", "acme/reports".into());

    world
        .github
        .fail("acme/reports/installation", 500, usize::MAX);
    post.0.lock().unwrap().refuse = Some("lead@");
    world.serve(&[]);
    world.start_night();
    world.hanging();
    world.write("go", "");

    world.server = None;
    world.serve(&[]);
    world.wait("both have failed twice", || {
        world.read("log").matches("failures=2").count() >= 2
    });
    assert!(post.mails().len() == 1 && reports.files().is_empty());

    post.0.lock().unwrap().refuse = None;
    world.github.heal();
    world.settle();

    let recipients: Vec<_> = post
        .mails()
        .into_iter()
        .map(|mail| mail.recipients)
        .collect();

    assert_eq!(
        (recipients, reports.files().len()),
        (
            vec![
                vec!["team@example.com".to_owned()],
                vec!["lead@example.com".to_owned()]
            ],
            2
        )
    );
}

#[test]
fn a_mail_server_that_hangs_holds_up_no_pull_request_night_or_backup() {
    // It takes connections, and never says a word.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut world = empty();
    world.mail_to(format!("smtp://{}", silent.local_addr().unwrap()));
    world.seed(PERF, &[]);
    world.serve(&[]);

    // More mails wait than either lane has places.
    for night in 1..=9 {
        world.start_night();
        world.wait("the night is over", || {
            world.read("log").matches("the night is over").count() == night
        });
    }
    let pr = world.open("head", &[]);
    world.wait("the check passes", || world.gate(pr) == "success");
    world.merge(pr);
    world.wait("the merge is backed up and cleaned up", || !world.held(pr));

    assert_eq!(
        world.metric("failed_looks"),
        0.0,
        "no mail has timed out yet"
    );
}

#[test]
fn a_night_keeps_quiet_within_an_amount_and_reports_a_bound_that_is_passed() {
    let config = format!(
        "{PERF}verdict.override = [\n\
         {{ match = 'memory', at_most = '16 GiB' }}, {{ match = 'gemm', tolerance = '1 ms' }}]"
    );
    let table = |memory: f64, gemm: f64, error: f64| {
        format!(
            "name,value,unit,status\nmemory,{memory},GiB,\ngemm,{gemm},ms,\nerror,{error},,pass\n"
        )
    };
    let (mut world, post) = mailing(&config, &[("perf.csv", &table(8.0, 1.0, 1e-7))]);
    world.serve(&[]);
    world.night(&post);

    let night = |id: &str, memory: f64| {
        world.push_branch("main", id, &[("perf.csv", &table(memory, 1.8, 9e-7))]);
        world.settle();
        world.night(&post).subject
    };
    for (id, memory, words) in [
        ("within", 12.0, "no change"),
        ("past", 17.0, "failed: 1 row broke"),
        ("still", 17.0, "still red"),
    ] {
        let subject = night(id, memory);
        assert!(subject.contains(words), "{subject}");
    }

    // The value beside a status is in the history too.
    assert!(run(&world, "", &["export"]).1.contains("9e-7"));
}

#[test]
#[ignore = "needs LibreOffice"]
fn libreoffice_opens_the_workbook_with_its_numbers_names_and_charts() {
    let formula = "=1+1";
    let rates = |resnet| perf(&[("resnet", resnet), (formula, 5.0)]);
    let (mut world, post) = mailing(PERF, &[("perf.csv", &rates(1000.0))]);
    world.serve(&[]);
    world.night(&post);
    world.repo.commit_to("main", &[("perf.csv", &rates(812.5))]);
    world.night(&post);
    world.write("night.xlsx", world.night(&post).workbook);

    let output = std::process::Command::new("soffice")
        .args(["--headless", "--convert-to", "fods", "night.xlsx"])
        .env("HOME", world.path(""))
        .current_dir(world.path(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");

    let book = world.read("night.fods");
    for sheet in [
        "Summary",
        "Accuracy",
        "Lasting changes",
        "Still open",
        "Charts",
    ] {
        assert!(book.contains(&format!("table:name=\"{sheet}\"")), "{sheet}");
    }
    for cell in [
        "office:value=\"812.5\"",
        "<text:p>-18.75%<",
        "<text:p>=1+1<",
    ] {
        assert!(book.contains(cell), "{cell}");
    }
    assert_eq!(book.matches("<chart:chart ").count(), 2);
    assert!(!book.contains("table:formula"));
}
