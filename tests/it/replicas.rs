//! Several servers share one Redis.

use rustix::process::Signal;

use crate::world::{ACCURACY, PERF, UNIT, World, free_port};
use crate::{empty, run};

fn on_redis(config: &str) -> World {
    let mut world = empty();
    world.start_redis();
    world.seed(config, &[]);
    world
}

#[test]
#[ignore = "needs Redis"]
fn two_replicas_do_each_thing_once_and_a_link_works_on_both() {
    let mut world = on_redis(&[PERF, ACCURACY].concat());
    world.serve(&[]);
    let _first = world.server.take();
    let first_url = world.url.clone();
    world.env.insert("BENCHWARDEN_DATA_DIR", "second".into());
    world.serve(&[]);

    let urls = [first_url, world.url.clone()];
    for n in 0..4 {
        let pr = world.open(&format!("head{n}"), &[]);
        let event = world.label(pr, &[]);
        for url in &urls {
            world.url = url.clone();
            assert_eq!(world.deliver(&event), 202);
        }
    }

    for pr in 1..=4 {
        world.expect_gate(pr, "success");
        assert_eq!(
            (
                world.ran(&format!("head{}", pr - 1)).len(),
                world
                    .github
                    .calls(&format!("POST .*/issues/{pr}/comments"))
                    .len()
            ),
            (2, 2)
        );
    }

    let link = world.check_on(&world.pull(1).head)["details_url"]
        .as_str()
        .unwrap()
        .to_owned();

    assert!(urls.iter().all(|url| {
        world
            .get(&format!("{url}{}", &link[link.find("/repos").unwrap()..]))
            .0
            == 200
    }));
}

#[test]
#[ignore = "needs Redis"]
fn nothing_is_acknowledged_while_redis_is_down_or_stalled_and_the_server_heals() {
    let mut world = on_redis(UNIT);
    world.expect_error("a request failed");
    world.redis.take().unwrap().end(Signal::KILL);
    world.launch(&[]);
    world.delivering = false;

    let pr = world.open("head", &[]);
    let event = world.label(pr, &[]);
    assert_eq!(
        (
            world.deliver(&event),
            world.get("/readyz").0,
            world.get("/healthz").0
        ),
        (503, 503, 200)
    );

    world.start_redis();
    world.wait("it is ready", || world.get("/readyz").0 == 200);
    world.redis.as_mut().unwrap().signal(Signal::STOP);

    let stalled = world.deliver(&event);
    world.redis.as_mut().unwrap().signal(Signal::CONT);
    assert_eq!(stalled, 503);

    world.wait("the delivery is taken", || world.deliver(&event) == 202);
    world.expect_gate(pr, "success");
}

#[test]
#[ignore = "needs Redis and openssl"]
fn redis_is_reached_over_tls_and_its_certificate_is_checked() {
    let mut world = empty();
    world.make_certificate();
    let port = free_port();
    let mut redis = std::process::Command::new("redis-server");
    let options = format!(
        "--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file cert.pem \
         --tls-key-file key.pem --tls-auth-clients no --requirepass hunter22"
    );
    redis.args(options.split(' ')).current_dir(world.path(""));

    let _redis = world.spawn(redis);
    world.wait("Redis listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    world
        .env
        .insert("REDIS_URL", format!("rediss://:hunter22@127.0.0.1:{port}"));

    let (_, report, errors) = run(&world, "", &["doctor"]);
    assert!(
        report.contains("❌ store")
            && report.contains("certificate")
            && !(report + &errors).contains("hunter22")
    );

    world
        .env
        .insert("SSL_CERT_FILE", world.path("ca.pem").display().to_string());

    let report = run(&world, "", &["doctor"]).1;
    assert!(
        report.contains("✅ store: Redis") && report.contains("set appendonly yes"),
        "{report}"
    );
}

#[test]
#[ignore = "needs Redis"]
fn a_server_is_not_ready_while_redis_answers_but_takes_no_writes() {
    let mut world = on_redis(UNIT);
    world.serve(&[]);
    let tell_redis = |command: &str| {
        let words: Vec<&str> = command.split(' ').collect();
        let sent = world.ask_redis::<()>(redis::cmd(words[0]).arg(&words[1..]));
        sent.unwrap();
    };

    let faults = [
        ["CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"],
        [
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
        ],
        [
            &format!("REPLICAOF 127.0.0.1 {}", free_port()),
            "REPLICAOF NO ONE",
        ],
    ];
    for [fault, remedy] in faults {
        tell_redis(fault);
        world.wait(fault, || world.get("/readyz").0 == 503);
        tell_redis(remedy);
        world.wait(remedy, || world.get("/readyz").0 == 200);
    }
}
