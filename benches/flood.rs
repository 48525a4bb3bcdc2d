//! Measures the server's peak memory when fifty deliveries of 25 MB come at once, half of them
//! signed.

use std::io::{Read, Write};

use crate::github::{SECRET, sign};

pub fn run() {
    let mut world = crate::empty();
    world.serve(&["--no-runner"]);
    let body = format!("{{\"padding\": \"{}\"}}", "x".repeat((25 << 20) - 20));
    let signatures = [SECRET, "a stranger's"].map(|secret| sign(secret, body.as_bytes()));

    let deliver = |n: usize| {
        let mut stream =
            std::net::TcpStream::connect(world.url.trim_start_matches("http://")).unwrap();
        let mut answer = [0; 12];
        let headers = format!(
            "Host: x\r\nX-GitHub-Event: push\r\nX-Hub-Signature-256: {}\r\nContent-Length: {}",
            signatures[n % 2],
            body.len()
        );

        stream
            .write_all(format!("POST /webhook HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
            .unwrap();
        stream
            .write_all(body.as_bytes())
            .and_then(|()| stream.read_exact(&mut answer))
            .unwrap();
        assert!(answer.ends_with([b"202", b"401"][n % 2]));
    };

    std::thread::scope(|scope| {
        for n in 0..50 {
            scope.spawn(move || deliver(n));
        }
    });
    println!(
        "peak memory: {:.0} MB",
        crate::service::memory(&world, "VmHWM")
    );
}
