//! GitHub's manifest flow, by which the set-up page registers the App.

use std::os::unix::fs::PermissionsExt;

use crate::browser::{Browser, ENTER};
use crate::empty;
use crate::world::{UNIT, World, free_port};

const INSTALL: &str = "/apps/warden/installations/new";

/// Starts a server without credentials. Returns it, and the link that it prints.
fn unregistered() -> (World, String) {
    let mut world = empty();
    world.seed(UNIT, &[]);
    let credentials = [
        "GITHUB_APP_ID",
        "GITHUB_PRIVATE_KEY",
        "GITHUB_WEBHOOK_SECRET",
    ];
    world.env.retain(|name, _| !credentials.contains(name));
    world
        .env
        .insert("BENCHWARDEN_LISTEN", format!("127.0.0.1:{}", free_port()));

    world.launch(&[]);
    let link = world.wait_for("the link is printed", || {
        let log = world.read("log");
        let link = log.split_whitespace().find(|word| word.contains("/setup?"));
        link.map(str::to_owned)
    });
    (world, link)
}

fn restart(world: &mut World) {
    world.server = None;
    world.launch(&[]);
}

#[test]
fn the_set_up_outlasts_restarts_and_repeats_and_the_server_carries_on() {
    let (mut world, link) = unregistered();
    let guesses = [
        "/setup",
        "/setup?token=guess",
        "/setup/done?code=good-code&state=guess",
    ];
    assert_eq!(guesses.map(|path| world.get(path).0), [403; 3]);

    let (status, page) = world.get(&format!("{link}&org=a+b"));
    assert!(status == 400 && page.contains("name=\"org\" value=\"a b\""));

    restart(&mut world);
    let page = world
        .get(&format!("{link}&org=acme"))
        .1
        .replace("&quot;", "\"");
    assert!(page.contains(r#""contents":"write""#), "{page}");
    assert!(page.contains(&format!("{}/webhook", world.url)), "{page}");
    let action = format!(
        "{}/organizations/acme/settings/apps/new?state=",
        world.github.url
    );
    let (_, rest) = page.split_once(&action).unwrap();
    let (state, _) = rest.split_once('"').unwrap();

    restart(&mut world);
    let (status, page) = world.get(&format!("/setup/done?code=stale&state={state}"));
    assert!(status == 502 && page.contains("start again"));

    let way_back = format!("/setup/done?code=good-code&state={state}");
    let answers = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| world.get(&way_back)))
            .map(|one| one.join().unwrap())
    });
    assert!(answers.iter().all(|(_, page)| page.contains(INSTALL)));
    assert_eq!(world.github.calls("good-code").len(), 1);

    for file in ["data/app.json", "data/setup.json"] {
        let mode = world.path(file).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");

    restart(&mut world);
    assert!(
        [&link, &way_back]
            .iter()
            .all(|url| world.get(url).1.contains(INSTALL))
    );
    assert_eq!(guesses.map(|path| world.get(path).0), [404; 3]);
    world.push(pr, "later", &[]);
    world.expect_gate(pr, "success");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_browser_registers_the_app_for_the_organisation_that_was_typed() {
    let (world, link) = unregistered();
    let browser = Browser::start(&world);

    browser.open(&link);
    browser.tab_to("Organisation");
    browser.keys(&format!("acme{ENTER}"));
    browser.wait_for_text("Step 2");
    browser.tab_to("Register for acme on GitHub");
    browser.keys(ENTER);
    browser.wait_for_text("The App is registered");

    let registered = world.github.state().manifests.clone();
    let [(path, manifest)] = registered.as_slice() else {
        panic!("{registered:?}");
    };
    assert_eq!(path, "/organizations/acme/settings/apps/new");
    assert_eq!(
        manifest["hook_attributes"]["url"],
        format!("{}/webhook", world.url)
    );

    browser.back();
    assert_eq!(browser.eval("location.pathname"), "/setup");
    browser.wait_for_text("Install the App");
    world.expect_gate(world.open("head", &[]), "success");
}
