//! These tests cover `doctor`, the logs, the rotation of secrets, and the deployment files.

use std::io::Write;

use serde_json::Value;

use crate::github::sign;
use crate::world::UNIT;
use crate::{empty, run, serving};

fn file(name: &str) -> String {
    std::fs::read_to_string(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn doctor_says_what_is_wrong_and_how_to_mend_it() {
    let mut world = empty();
    let (status, report, _) = run(&world, "", &["doctor"]);
    assert!(
        status == 0
            && report.contains("✅ backup repository: acme/backup")
            && report.contains("✅ devices"),
        "{report}"
    );

    world.write(
        "settings.toml",
        "[[launcher]]\n[launcher.actions]\nrepo = 'acme/x'\nworkflow = 'x.yml'",
    );
    world
        .env
        .insert("BENCHWARDEN_BACKUP_REPO", "acme/nowhere".into());

    let (status, report, _) = run(&world, "", &["doctor", "--config", "settings.toml"]);
    assert!(
        status == 1
            && report.contains("❌ permissions: missing actions: write. Add them")
            && report.contains("Create acme/nowhere"),
        "{report}"
    );

    world.env.insert("GITHUB_APP_ID", "1".into());
    assert!(
        run(&world, "", &["doctor"])
            .1
            .contains("that the key is this App's")
    );
}

#[test]
fn both_secrets_count_during_a_rotation_also_for_a_large_delivery() {
    let mut world = empty();
    world
        .env
        .insert("GITHUB_WEBHOOK_SECRET_PREVIOUS", "the old one".into());
    world.serve(&["--no-runner"]);

    let body = format!("{{{}}}", " ".repeat(1 << 20));
    let answer = |secret: &str| {
        world
            .request(
                "POST",
                "/webhook",
                &[("x-hub-signature-256", &sign(secret, body.as_bytes()))],
                body.clone().into(),
            )
            .0
    };

    assert_eq!(
        [crate::github::SECRET, "the old one", "another"].map(answer),
        [202, 202, 401]
    );
}

#[test]
fn clients_that_send_slowly_hold_nothing_up() {
    let world = serving(UNIT, &[]);
    let stall = |_| {
        let mut stream =
            std::net::TcpStream::connect(world.url.trim_start_matches("http://")).unwrap();
        write!(
            stream,
            "POST /webhook HTTP/1.1\r\nHost: x\r\nContent-Length: 25000000\r\n\r\n{}",
            " ".repeat(200_000)
        )
        .unwrap();
        stream
    };

    let _stalled: Vec<_> = (0..50).map(stall).collect();
    let mut event = world.label(world.open("head", &[]), &[]);
    event.body += &" ".repeat(1 << 20);
    assert_eq!(world.deliver(&event), 202);
    world.expect_gate(1, "success");
}

#[test]
fn fly_toml_fits_the_servers_real_settings() {
    let fly: toml::Table = file("fly.toml").parse().unwrap();
    let docker = file("Dockerfile");
    let env = fly["env"].as_table().unwrap();
    let service = &fly["http_service"];
    let text = |value: &toml::Value| value.as_str().unwrap().to_owned();
    assert_eq!(
        text(&env["BENCHWARDEN_LISTEN"]),
        format!("0.0.0.0:{}", service["internal_port"])
    );
    assert_eq!(
        text(&env["BENCHWARDEN_METRICS_LISTEN"]),
        format!("0.0.0.0:{}", fly["metrics"]["port"])
    );
    assert_eq!(
        (
            &env["BENCHWARDEN_DATA_DIR"],
            text(&service["auto_stop_machines"])
        ),
        (&fly["mounts"]["destination"], "off".to_owned())
    );
    assert!(docker.contains("\nUSER benchwarden\n") && docker.contains("ca-certificates git"));

    // The server now runs with the same settings, but on loopback and in a scratch folder.
    let mut world = empty();
    world.seed(UNIT, &[]);
    let local = |value: String| {
        if value.starts_with("0.0.0.0:") {
            "127.0.0.1:0".to_owned()
        } else {
            value.replace("/data", "volume")
        }
    };
    world.env.extend(
        env.iter()
            .map(|(name, value)| (&*name.clone().leak(), local(text(value)))),
    );

    let command = text(&fly["processes"]["app"]);
    world.launch(&command.split(' ').skip(1).collect::<Vec<_>>());
    assert_eq!(
        (
            world.get(&text(&service["checks"][0]["path"])).0,
            world.get("/metrics").0
        ),
        (200, 404)
    );

    let event = world.label(world.open("head", &[]), &[]);
    world.wait("the job waits", || {
        world.status(1, "unit").ends_with("none is connected")
    });

    let log: Vec<Value> = world
        .read("log")
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    let metrics = log
        .iter()
        .find_map(|line| line["message"].as_str()?.strip_prefix("metrics are at "))
        .unwrap();
    assert!(
        metrics.ends_with(&text(&fly["metrics"]["path"]))
            && world
                .get(metrics)
                .1
                .contains("benchwarden_github_remaining{installation=\"56\"} 4321")
    );

    let span = &log.iter().find(|line| line["message"] == "queued").unwrap()["span"];
    assert!(
        span["repository"] == "acme/kernels"
            && span["pull_request"] == 1
            && span["delivery"].as_str().unwrap() <= event.id.as_str(),
        "{span}"
    );

    assert!(world.path("volume/id").exists() && text(&fly["kill_signal"]) == "SIGTERM");
    assert!(
        world
            .server
            .take()
            .unwrap()
            .end(rustix::process::Signal::TERM)
            .success()
    );
}

#[test]
fn the_systemd_units_start_commands_that_exist() {
    for unit in [
        "config/benchwarden.service",
        "config/benchwarden-runner.service",
    ]
    .map(file)
    {
        let words: Vec<&str> = unit
            .lines()
            .find_map(|line| line.strip_prefix("ExecStart="))
            .unwrap()
            .split(' ')
            .skip(1)
            .chain(["--help"])
            .collect();
        assert_eq!(run(&empty(), "", &words).0, 0, "{words:?}");
    }
}
