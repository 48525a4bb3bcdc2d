//! A store of format 2, as its release wrote it, opens whole, and its work carries on.
//!
//! The folder `format-2` was recorded from that release, which was killed while GitHub, the mail
//! server and its disk were failing. Never edit it to make a test pass, since real stores hold the
//! same records.
//!
//! | File | Holds |
//! |---|---|
//! | `records.jsonl` | Every key and value of the store |
//! | `history.jsonl` | What the release's `export` printed for it |
//! | `github.jsonl` | The pull requests, comments, statuses, checks and workflow runs on GitHub |
//! | `repository.txt` | The commits of `acme/kernels`, as `git fast-export` writes them |
//!
//! | Subject | State |
//! |---|---|
//! | Pull request 1 | It was slower, ran again on command and was accepted. A comment is deleted |
//! | Pull request 2 | The runner `gpu-2` holds its job, and has recorded the head's step |
//! | Pull request 3 | Two jobs are queued, and a launcher has been asked for one of them |
//! | Pull request 4 | It is from a fork, and its approval is in the inbox |
//! | Pull request 5 | It was opened and pushed to, and both events are in the inbox |
//! | Merge groups | One has a queued job. Another's start and a third's end are in the inbox |
//! | `main` | It has two runs of history, one not yet backed up. A push is in the inbox |
//! | The first night | Its two commits wait, and so does its mail, which has reached one address |
//! | The second night | Its job on `main` is queued, and the facts of `release` are in the inbox |

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::fleet::call;
use crate::github::git::git;
use crate::world::{Post, World};
use crate::{empty, run};

const RECORDS: &str = include_str!("format-2/records.jsonl");
const HISTORY: &str = include_str!("format-2/history.jsonl");
const GITHUB: &str = include_str!("format-2/github.jsonl");
const REPOSITORY: &str = include_str!("format-2/repository.txt");

const RECORDED_AT: &str = "2026-12-26T10:40:02Z";
/// No id that GitHub gave out during the recording is higher.
const LAST_ID: u64 = 400;
const PUBLIC_URL: &str = "https://bench.invalid";
const SETTINGS: &str = "
[[launcher]]
labels = ['gfx950']
actions = { repo = 'acme/backup', workflow = 'runner.yml' }
";

const REPO: &str = "/repos/acme/kernels";
const HELD_RUN: &str = "01a2b1ef1ebbef77d100";
const GROUP_WITH_A_JOB: &str = "8c70ed4bc83a26484ce70d1d9d2c5de0428335ca";
const GROUP_THAT_BEGINS: &str = "ce7cd8fc7eba2b569fc87fabd55d72d7febaa01d";
const GROUP_THAT_ENDS: &str = "81e15014e55ec24f13141e7b24e443ad8925ed75";

/// A world as the release left it, with the present binary in its place.
struct Upgraded {
    world: World,
    post: Post,
    /// The store's records as they were loaded, by their keys.
    records: BTreeMap<String, Value>,
    /// The runs that the release exported.
    history: Vec<Value>,
}

fn parse_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Reads a recorded file, and adds `age` to the times of the recording, so that nothing in it ever
/// expires. The commits are dated years earlier and stay as they are.
fn read_shifted(text: &str, age: SignedDuration) -> Vec<Value> {
    let day = &RECORDED_AT[..10];
    let time = Regex::new(&format!(r#""({day}T[\d:.]+Z)""#)).unwrap();
    let shifted = time.replace_all(text, |found: &Captures| {
        let then: Timestamp = found[1].parse().unwrap();
        format!("\"{}\"", then + age)
    });
    parse_lines(&shifted)
}

fn restore_github(world: &World, age: SignedDuration) {
    let arguments = ["fast-import", "--quiet"];
    git(&world.repo.0, &arguments, REPOSITORY.as_bytes(), &[]).unwrap();

    let mut state = world.github.state();
    state.add_repo("acme/reports");
    while state.next_id() < LAST_ID {}

    for line in read_shifted(GITHUB, age) {
        let (kind, value) = line
            .as_object()
            .unwrap()
            .clone()
            .into_iter()
            .next()
            .unwrap();
        let repo = &mut state.repos[0];
        match kind.as_str() {
            "pull" => {
                let number = repo.pulls.len() as u64 + 1;
                let pull = serde_json::from_value(value).unwrap();
                repo.pulls.insert(number, pull);
            }
            "comment" => repo.comments.push(value),
            "status" => repo.statuses.push(value),
            "check" => repo.checks.push(value),
            "workflow_run" => state.workflow_runs.push(value),
            other => panic!("GitHub has no {other}"),
        }
    }
}

/// Loads the recording. The server is not started yet.
fn upgraded() -> Upgraded {
    let mut world = empty();
    let post = world.start_post();
    world.env.extend([
        ("BENCHWARDEN_PUBLIC_URL", PUBLIC_URL.into()),
        ("BENCHWARDEN_REPORTS_REPO", "acme/reports".into()),
    ]);
    world.write("settings.toml", SETTINGS);

    let recorded_at: Timestamp = RECORDED_AT.parse().unwrap();
    let age = SignedDuration::from_secs(Timestamp::now().as_second() - recorded_at.as_second());
    restore_github(&world, age);

    // This creates SQLite's file. Redis must be left as empty as the release found it.
    if world.redis.is_none() {
        run(&world, "", &["doctor"]);
    }
    let mut records = BTreeMap::new();
    for mut record in read_shifted(RECORDS, age) {
        let key = record["key"].as_str().unwrap().to_owned();
        world.put_old_record(&key, &record["value"].to_string());
        records.insert(key, record["value"].take());
    }

    Upgraded {
        world,
        post,
        records,
        history: read_shifted(HISTORY, age),
    }
}

/// Starts the server, and waits until it has dealt with the inbox.
fn start(world: &mut World) {
    world.serve(&["--no-runner", "--config", "settings.toml"]);
    world.digest();
}

/// Fails unless `new` has every field of `old`, with the same value. It may have more.
#[track_caller]
fn assert_keeps(old: &Value, new: &Value, path: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, old) in old {
                let path = format!("{path}.{name}");
                assert!(new.contains_key(name), "{path} is lost");
                assert_keeps(old, &new[name], &path);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, old) in old.iter().enumerate() {
                assert_keeps(old, &new[index], &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[track_caller]
fn page(world: &World, path: &str) -> String {
    let (status, body) = world.as_admin("GET", path);
    assert_eq!(status, 200, "{path}: {body}");
    body
}

#[track_caller]
fn api(world: &World, path: &str) -> Value {
    serde_json::from_str(&page(world, &format!("/api/v1{path}"))).unwrap()
}

fn export(world: &World) -> Value {
    parse_lines(&run(world, "", &["export"]).1).into()
}

/// Makes a runner's call, which must succeed.
#[track_caller]
fn ask(world: &World, request: Value) -> Value {
    let (status, answer) = call(world, &request);
    assert_eq!(status, 200, "{request}");
    answer
}

/// Returns the next job, or null if none waits.
fn claim(world: &World) -> Value {
    let offer = json!({
        "runner": "gpu-1",
        "labels": ["gfx942", "gfx950"],
        "processes": true,
        "forks": "process",
    });
    ask(world, json!({"claim": {"offer": offer, "wait_ms": 0}}))["run"].clone()
}

/// Returns what the recording's runners would measure on a commit, whose file `rate` has the value.
fn measurement(world: &World, commit: &str) -> Value {
    let rate = world.repo.read(commit, "rate").unwrap();
    let rate: f64 = serde_json::from_slice(&rate).unwrap();
    let metric = json!({
        "name": "rate",
        "value": rate,
        "unit": "images/s",
        "better": "higher",
        "samples": [rate],
    });

    let row = json!({
        "name": "resnet",
        "params": {"batch": "64"},
        "status": "ok",
        "metrics": [metric],
    });
    json!({"rows": [row], "seconds": 2.5})
}

/// Does a job in a runner's place, and returns the side of each step that the server asked for.
fn do_job(world: &World, job: &Value) -> Vec<String> {
    let environment = json!({"device": "Example GPU", "driver": "1.0"});
    let next = json!({"next": {"claim": job["claim"], "environment": environment}});
    let mut sides = Vec::new();

    loop {
        let steps: Vec<Value> = serde_json::from_value(ask(world, next.clone())).unwrap();
        if steps.is_empty() {
            return sides;
        }

        for step in steps {
            let side = step["side"].as_str().unwrap();
            let commit = job["spec"][side]["sha"].as_str().unwrap();
            let record = json!({
                "claim": job["claim"],
                "environment": environment,
                "step": step,
                "measurement": measurement(world, commit),
            });
            ask(world, json!({"record": record}));
            sides.push(side.to_owned());
        }
    }
}

#[test]
fn its_history_is_exported_as_the_release_did() {
    let Upgraded { world, history, .. } = upgraded();
    assert_eq!(history.len(), 2);
    assert_keeps(&history.into(), &export(&world), "export");
    assert_eq!(world.record("format"), 3);
}

#[test]
fn its_pages_and_api_answer_and_its_signed_links_open() {
    let Upgraded {
        mut world, records, ..
    } = upgraded();
    start(&mut world);

    // These are the links in old comments, statuses, checks and the waiting mail.
    let link = Regex::new(&format!(r"{PUBLIC_URL}(/[\w/-]+\?key=\w+)")).unwrap();
    let links: Vec<&str> = [GITHUB, RECORDS]
        .iter()
        .flat_map(|text| link.captures_iter(text))
        .map(|found| found.get(1).unwrap().as_str())
        .filter(|link| !link.contains(GROUP_THAT_ENDS))
        .collect();
    assert!(links.len() > 20);
    for link in &links {
        assert_eq!(world.get(link).0, 200, "{link}");
    }

    let open = |part: &str| world.get(links.iter().find(|link| link.contains(part)).unwrap());
    assert!(open("/pulls/1?").1.contains("800.5"));
    assert!(open("/pulls/1/runs/").1.contains("warming up"));
    assert_eq!(world.get(&format!("{REPO}/pulls/1")).0, 404);

    let finished = api(&world, &format!("{REPO}/pulls/1"));
    let outcome = &records["data/101/pulls/1/runs/01a2b1ef0595d5e1d500/outcome"];
    assert_keeps(outcome, &finished["runs"][0]["result"], "outcome");
    let log = page(&world, &format!("{REPO}/pulls/2/runs/{HELD_RUN}/log"));
    assert!(log.contains("half way\nnearly there"), "{log}");

    let branch = api(&world, REPO);
    let repository = &branch["repository"];
    assert_keeps(&records["last-night/101"], &repository["last_night"], "");
    assert!(repository["night_under_way"] == true && repository["next_night"].is_string());
    let benchmark = branch["benchmarks"][0]["id"].as_str().unwrap();
    let trend = format!("{REPO}/benchmarks/{benchmark}");
    assert!(api(&world, &trend).to_string().contains("1001.25"));

    let queue = api(&world, "/queue");
    let runners = queue["runners"].to_string();
    assert!(runners.contains("gpu-1") && runners.contains("gpu-2"));
    let spent: f64 = records
        .iter()
        .filter(|(key, _)| key.starts_with("usage/"))
        .map(|(_, usage)| usage["time"]["spent"].as_f64().unwrap())
        .sum();
    assert!(spent > 0.0 && queue["device_seconds"]["last_day"]["spent"] == spent);

    for path in ["/", "/queue", REPO, &trend, &format!("{REPO}/workbook")] {
        page(&world, path);
    }
}

#[test]
fn its_finished_pull_request_keeps_its_orders_and_runs_nothing_again() {
    let Upgraded {
        mut world,
        mut records,
        ..
    } = upgraded();
    start(&mut world);

    // GitHub delivers a command again that has its receipt already.
    let command = world.github.state().repos[0].comments[1].clone();
    assert_eq!(command["body"], "/benchwarden run perf");
    let issue = json!({"number": 1, "pull_request": {}});
    world.event(
        "issue_comment",
        json!({"action": "created", "issue": issue, "comment": command}),
    );
    world.digest();

    assert_eq!(world.gate(1), "success");
    assert!(world.verdict(1, "performance").contains("on purpose"));
    assert!(world.verdict(1, "accuracy").starts_with('✅'));

    // The record has been written anew, for the branch's new tip and the deleted comment's new id.
    let mut old = records.remove("dossier/101/pulls/1").unwrap();
    old["record"]["facts"]["tip"] = world.repo.resolve("main").into();
    old["sent"]["comments"]["accuracy"]["id"] = world.comments(1, "accuracy")[0]["id"].clone();
    // The accepted row has a note now, in the comment and in the check.
    let new = world.record("dossier/101/pulls/1");
    let check = format!("/sent/commits/{}/check/content", world.pull(1).head);
    for digest in [&check, "/sent/comments/performance/content"] {
        *old.pointer_mut(digest).unwrap() = new.pointer(digest).unwrap().clone();
    }
    assert_eq!(old["record"]["orders"]["fresh"], json!(["perf (gfx942)"]));
    assert_keeps(&old, &new, "");
}

#[test]
fn its_waiting_mail_and_commits_are_delivered() {
    let Upgraded {
        mut world, post, ..
    } = upgraded();
    start(&mut world);

    let mails = post.mails();
    assert_eq!(mails.len(), 1);
    assert_eq!(mails[0].recipients, ["lead@example.com"]);
    assert!(mails[0].subject.ends_with("first results, 1 row"));
    assert_eq!(mails[0].line("Summary", "resnet")[4], 1001.25);

    let night = "acme/kernels/nightly/2026-12/2026-12-26T103924.663Z";
    let reports = world.github.state().repos[2].git.files();
    let workbook = format!("{night}/{}", mails[0].attachment);
    assert_eq!(reports[&workbook], mails[0].workbook);

    let backups: Vec<String> = world.backup.files().into_keys().collect();
    assert_eq!(backups.len(), 2);
    assert!(backups[0].starts_with("acme/kernels/history/main/perf@gfx942/"));
    assert_eq!(backups[1], format!("{night}/main/perf@gfx942.json"));
}

#[test]
fn its_jobs_its_inbox_and_its_night_are_carried_to_their_ends() {
    let Upgraded {
        mut world,
        post,
        mut records,
        ..
    } = upgraded();
    start(&mut world);

    // The holder's claim is still good. Its head has a recorded step, and its base is cached.
    let held = json!({"claim": {"run": HELD_RUN, "attempt": 1}});
    assert!(do_job(&world, &held).is_empty());
    records.remove(&format!("queue/{HELD_RUN}"));

    while let job @ Value::Object(_) = claim(&world) {
        let key = format!("queue/{}", job["claim"]["run"].as_str().unwrap());
        let claimed = world.record(&key);
        let sides = do_job(&world, &job);
        let Some(mut queued) = records.remove(&key) else {
            continue;
        };

        // No job that the release queued measures the base, since the release has cached it.
        assert_eq!(sides, ["head"], "{key}");
        for changed_by_a_claim in ["attempt", "holder", "until"] {
            queued[changed_by_a_claim] = claimed[changed_by_a_claim].clone();
        }
        assert_keeps(&queued, &claimed, &key);
    }
    assert!(records.keys().all(|key| !key.starts_with("queue/")));

    world.settle();
    assert_eq!(
        [1, 2, 3, 4, 5].map(|number| world.gate(number)),
        ["success", "success", "success", "success", "failure"]
    );
    world.expect_row(2, "performance", &["resnet", "1002.50", "1001.25"]);
    assert_eq!(
        [GROUP_WITH_A_JOB, GROUP_THAT_BEGINS, GROUP_THAT_ENDS]
            .map(|commit| world.check_on(commit)["conclusion"].clone()),
        ["success", "success", "cancelled"]
    );
    world.wait("the launch that is not needed is cancelled", || {
        world.github.state().workflow_runs[0]["conclusion"] == "cancelled"
    });

    world.wait("the second night is mailed", || post.mails().len() == 2);
    let mail = &post.mails()[1].text;
    assert!(mail.contains(", main, ") && mail.contains(", release, "));
    // The push and the night's two branches have joined the history.
    assert_eq!(export(&world).as_array().unwrap().len(), 5);
}
