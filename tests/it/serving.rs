//! These tests cover the server's routes, its start and its set-up.

use std::io::{Read, Write};

use crate::github::{SECRET, sign};
use crate::world::{Delivery, PERF, UNIT};
use crate::{empty, run, serving};

#[test]
fn only_a_signed_and_readable_delivery_counts() {
    let mut world = serving(UNIT, &[]);
    world.delivering = false;
    let pr = world.open("head", &[]);
    let event = world.label(pr, &[]);

    for signature in [
        "",
        "sha256=zz",
        &sign("another secret", event.body.as_bytes()),
        &sign(SECRET, b"{}"),
    ] {
        let headers = [
            ("x-github-event", "pull_request"),
            ("x-hub-signature-256", signature),
        ];
        assert_eq!(
            world
                .request("POST", "/webhook", &headers, event.body.clone().into())
                .0,
            401
        );
    }

    assert_eq!(
        world.deliver(&Delivery {
            body: "{".into(),
            ..event.clone()
        }),
        400
    );
    assert_eq!(
        world.deliver(&Delivery {
            event: "not_invented_yet",
            ..event.clone()
        }),
        202
    );

    world.expect_gate(pr, "none");
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", &event.body)
        .finish();
    assert_eq!(
        world.deliver(&Delivery {
            body: form,
            ..event
        }),
        202
    );

    world.expect_gate(pr, "success");
}

#[test]
fn a_delivery_over_25_mb_is_refused_before_it_is_read() {
    let world = serving(UNIT, &[]);
    let mut stream = std::net::TcpStream::connect(world.url.trim_start_matches("http://")).unwrap();
    stream
        .write_all(b"POST /webhook HTTP/1.1\r\nHost: x\r\nContent-Length: 26214401\r\n\r\n")
        .unwrap();

    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
    assert_eq!(
        world.deliver(&Delivery {
            event: "ping",
            id: "1".into(),
            body: format!("{{{}}}", " ".repeat(3 << 20))
        }),
        202
    );
}

#[test]
fn an_owner_who_is_not_served_gets_nothing_run() {
    let mut world = empty();
    world.seed(UNIT, &[]);
    world.write("settings.toml", "allowed_owners = ['globex']");
    world.serve(&["--config", "settings.toml"]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "none");
    assert!(world.github.calls("/repos/").is_empty());
}

#[test]
fn a_private_repositorys_pages_need_the_admin_token_or_their_own_link() {
    let world = serving(PERF, &[]);
    let first = world.open("one", &[]);
    let _ = world.open("two", &[]);
    world.settle();

    let link = world.check_on(&world.pull(first).head)["details_url"]
        .as_str()
        .unwrap()
        .to_owned();
    let bare = link.split_once('?').unwrap().0;
    assert!(
        world.get(&link).1.contains("resnet") && world.as_admin("GET", bare).1.contains("resnet")
    );

    assert_eq!(
        [
            bare,
            &link.replace("pulls/1", "pulls/2"),
            &link[..link.len() - 2]
        ]
        .map(|url| world.get(url).0),
        [404; 3]
    );

    assert_eq!(world.get("/api/v1/repos/acme/kernels/pulls/1").0, 401);

    world.github.state().repos[0].private = false;
    world.label(first, &[]);
    world.settle();
    assert_eq!(world.get(bare).0, 200);
}

#[test]
fn what_keeps_the_server_from_starting_is_named() {
    let mut world = serving(UNIT, &[]);
    let good = world.env.clone();
    let taken = world.url.replace("http://", "");

    for (changes, expected) in [
        (
            vec![("BENCHWARDEN_LISTEN", taken.as_str())],
            "cannot listen on 127.0.0.1:",
        ),
        (vec![], "is in use by another benchwarden"),
        (
            vec![
                ("GITHUB_PRIVATE_KEY", ""),
                ("GITHUB_PRIVATE_KEY_FILE", "nowhere.pem"),
            ],
            "cannot read nowhere.pem",
        ),
        (vec![("GITHUB_PRIVATE_KEY", "not a key")], "not an RSA key"),
        (
            vec![("GITHUB_WEBHOOK_SECRET", "")],
            "GITHUB_WEBHOOK_SECRET is not set",
        ),
        (
            vec![("BENCHWARDEN_LEASE", "60")],
            "BENCHWARDEN_LEASE: \"60\" is not a length of time",
        ),
    ] {
        world.env = good.clone();
        world.env.extend(
            changes
                .into_iter()
                .map(|(name, value)| (name, value.to_owned())),
        );
        let (status, _, errors) = run(&world, "", &["serve"]);
        assert!(status == 2 && errors.contains(expected), "{errors}");
    }
}
