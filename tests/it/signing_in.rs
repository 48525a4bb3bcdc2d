//! Signing in and out, the keys that pages hand out, and the pages for errors.

use regex::Regex;
use reqwest::Response;

use crate::github::RUNTIME;
use crate::world::{ADMIN_TOKEN, PERF, World, free_port};
use crate::{empty, serving};

const PULL: &str = "/repos/acme/kernels/pulls/1";

fn client() -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().no_proxy();
    builder.redirect(reqwest::redirect::Policy::none())
}

fn sign_in(client: reqwest::ClientBuilder, url: &str, next: &str) -> Response {
    let request = client.build().unwrap().post(format!("{url}/login"));
    let form = request.header("content-type", "application/x-www-form-urlencoded");
    let body = format!("token={ADMIN_TOKEN}&next={next}");
    RUNTIME.block_on(async { form.body(body).send().await.unwrap() })
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

/// Follows every link within the server, and returns all the pages that it comes to.
fn crawl(world: &World, start: &str, headers: &[(&str, &str)]) -> String {
    let link = Regex::new(r#"href="(/[^"]*)""#).unwrap();
    let mut paths = indexmap::IndexSet::from([start.to_owned()]);
    let mut pages = String::new();

    for next in 0..60 {
        let Some(path) = paths.get_index(next) else {
            break;
        };
        let (status, page) = world.request("GET", path, headers, Vec::new());
        assert_eq!(status, 200, "{path}");
        let found = link
            .captures_iter(&page)
            .map(|found| found[1].replace("&amp;", "&"));
        paths.extend(found.filter(|path| !path.contains("sort=")));
        pages += &page;
    }
    pages
}

fn measured(world: &World) {
    world.push_branch("main", "measured", &[]);
    world.expect_gate(world.open("head", &[]), "success");
}

#[test]
fn signing_out_ends_every_copy_of_the_cookie_and_leaves_no_key_behind() {
    let mut world = serving(PERF, &[]);
    measured(&world);
    let ticket = |response: &Response| {
        header(response, "set-cookie")
            .split(';')
            .next()
            .unwrap()
            .to_owned()
    };

    let signed_in = sign_in(client(), &world.url, PULL);
    assert_eq!(header(&signed_in, "location"), PULL);
    assert!(!header(&signed_in, "set-cookie").contains("Secure"));
    let own = ticket(&signed_in);
    let other = ticket(&sign_in(client(), &world.url, ""));
    let cookie = [("cookie", own.as_str())];

    let pages = crawl(&world, "/", &cookie);
    assert!(pages.contains("/log\"") && pages.contains("Lasting changes"));
    let json = world
        .request("GET", &format!("/api/v1{PULL}"), &cookie, Vec::new())
        .1;
    assert!(json.contains("/log\"") && !format!("{pages}{json}").contains("key="));

    world.request("POST", "/logout", &cookie, Vec::new());
    world.server = None;
    world.serve(&[]);
    let status = |ticket: &str| {
        world
            .request("GET", PULL, &[("cookie", ticket)], Vec::new())
            .0
    };
    assert_eq!([status(&own), status(&other)], [404, 200]);
}

#[test]
fn a_link_opens_all_that_its_pages_lead_to() {
    let world = serving(PERF, &[]);
    measured(&world);

    let check = world.check_on(&world.pull(1).head);
    let pages = crawl(&world, check["details_url"].as_str().unwrap(), &[]);
    assert!(pages.contains("<h1>Compare</h1>") && pages.contains("Pull request #1</a> measured"));
}

#[test]
fn nothing_of_a_public_repository_carries_a_key() {
    let mut world = empty();
    world.github.state().repos[0].private = false;
    world.seed(PERF, &[]);
    world.serve(&[]);
    measured(&world);

    let check = world.check_on(&world.pull(1).head);
    let statuses = serde_json::json!(world.github.state().repos[0].statuses);
    let comment = world.comment(1, "performance");
    let seen = format!("{}{check}{statuses}{comment}", crawl(&world, "/", &[]));
    assert!(seen.contains("/log\"") && !seen.contains("key="));

    world.github.state().repos[0].private = true;
    world.label(1, &[]);
    world.settle();
    assert_eq!(world.get(check["details_url"].as_str().unwrap()).0, 404);
    assert!(world.comment(1, "performance").contains("?key="));
}

#[test]
fn each_error_of_a_page_is_a_page_with_a_way_on() {
    let world = serving(PERF, &[]);
    for (method, path, status, words) in [
        (
            "GET",
            "/repos/acme/kernels?page=two",
            400,
            "(page: invalid digit",
        ),
        (
            "GET",
            "/repos/acme/kernels?sort=size",
            400,
            "without its options",
        ),
        (
            "GET",
            "/repos/acme/kernels/pulls/9",
            404,
            "Go to the repository",
        ),
        (
            "GET",
            "/repos/acme/kernels/benchmarks/x",
            404,
            "No recent run",
        ),
        ("GET", "/repos/acme/%ff", 400, "cannot be used"),
        ("GET", "/nowhere", 404, "nothing at this address"),
        ("GET", "/logout", 405, "cannot be done"),
        ("POST", "/login", 415, "not complete"),
    ] {
        let (found, page) = world.as_admin(method, path);
        assert_eq!(found, status, "{path}");
        assert!(
            page.contains(words) && page.contains("list of repositories"),
            "{path}: {page}"
        );
    }

    for path in ["/api/v1/nowhere", "/api/v1/repos/acme/kernels?page=two"] {
        assert!(!world.as_admin("GET", path).1.contains('<'), "{path}");
    }
}

#[test]
#[ignore = "needs socat and openssl"]
fn behind_a_tls_proxy_the_cookie_is_for_https_alone() {
    let mut world = empty();
    let port = free_port();
    let url = format!("https://127.0.0.1:{port}");
    world.env.insert("BENCHWARDEN_PUBLIC_URL", url.clone());
    world.seed(PERF, &[]);
    world.serve(&[]);
    measured(&world);

    world.make_certificate();
    let mut socat = std::process::Command::new("socat");
    socat.current_dir(world.path("")).args([
        format!("OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,verify=0"),
        world.url.replace("http://", "TCP:"),
    ]);
    let _proxy = world.spawn(socat);
    world.wait("the proxy listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });

    let authority = reqwest::Certificate::from_pem(world.read("ca.pem").as_bytes()).unwrap();
    let trusting = || client().tls_certs_only([authority.clone()]);
    let signed_in = sign_in(trusting(), &url, PULL);
    let mut parts: Vec<&str> = header(&signed_in, "set-cookie").split("; ").collect();
    let ticket = parts.remove(0);
    parts.sort_unstable();
    assert_eq!(
        parts,
        [
            "HttpOnly",
            "Max-Age=1209600",
            "Path=/",
            "SameSite=Lax",
            "Secure"
        ]
    );

    let request = trusting().build().unwrap().get(format!("{url}{PULL}"));
    let page = RUNTIME.block_on(async { request.header("cookie", ticket).send().await.unwrap() });
    assert_eq!(page.status(), 200);
}
