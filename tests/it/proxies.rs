//! The server reaches GitHub through the proxy that its environment names.

use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::empty;
use crate::github::RUNTIME;
use crate::world::{UNIT, World};

/// A proxy on loopback, which passes plain requests on to the fake GitHub and refuses tunnels.
struct Proxy {
    address: String,
    /// The head of the first request on each connection.
    heads: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn start(world: &World) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            heads: Arc::default(),
        };

        let github = world.github.url.replace("http://", "");
        let heads = proxy.heads.clone();
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, github.clone(), heads.clone()));
            }
        });
        proxy
    }

    fn has_seen(&self, text: &str) -> bool {
        let heads = self.heads.lock().unwrap();
        heads.iter().any(|head| head.contains(text))
    }
}

async fn relay(
    mut client: TcpStream,
    github: String,
    heads: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    heads.lock().unwrap().push(head.clone());

    if head.starts_with("CONNECT ") {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
    }

    let mut server = TcpStream::connect(github).await?;
    server.write_all(head.as_bytes()).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

#[test]
fn every_request_goes_through_the_proxy() {
    let mut world = empty();
    let proxy = Proxy::start(&world);
    // Nothing listens on this port, so only the proxy leads to GitHub.
    let unreachable = format!("http://127.0.0.1:{}/api/v3", crate::world::free_port());
    world.env.extend([
        ("GITHUB_API_URL", unreachable),
        ("HTTP_PROXY", format!("http://{}", proxy.address)),
    ]);
    world.seed(UNIT, &[]);

    world.serve(&["--no-runner"]);
    let pull = world.open("head", &[]);
    world.wait("the check is there", || world.gate(pull) == "in_progress");
}

#[test]
fn a_host_in_no_proxy_is_reached_directly() {
    let mut world = empty();
    let proxy = Proxy::start(&world);
    world.env.extend([
        ("HTTP_PROXY", format!("http://{}", proxy.address)),
        ("NO_PROXY", "example.com,127.0.0.1".to_owned()),
    ]);

    world.serve(&["--no-runner"]);
    assert!(!proxy.has_seen("HTTP/1.1"));
}

#[test]
fn https_is_tunnelled_with_the_proxys_login_which_reaches_no_log() {
    let mut world = empty();
    let proxy = Proxy::start(&world);
    let github = world.github.url.replace("http://", "");
    world.env.extend([
        ("GITHUB_API_URL", format!("https://{github}/api/v3")),
        ("HTTPS_PROXY", format!("http://me:sesame@{}", proxy.address)),
    ]);

    world.launch(&["--no-runner"]);
    world.wait("the refusal is logged", || {
        world.read("log").contains("GitHub could not be reached")
    });
    assert!(proxy.has_seen(&format!("CONNECT {github} ")));
    assert!(proxy.has_seen(&BASE64_STANDARD.encode("me:sesame")));
    assert!(!proxy.has_seen("Bearer"));
    assert!(!world.read("log").contains("sesame"));
}
