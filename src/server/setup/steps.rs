//! The pages of the set-up. Each has one form at most, so nothing that was typed can be ignored.

use maud::{Markup, html};
use serde_json::{Value, json};

use super::files::Progress;
use crate::app::Services;
use crate::config::settings::is_loopback;
use crate::github::requirements;
use crate::model::text;
use crate::server::Server;
use crate::server::pages::Site;

/// GitHub takes no longer name for an App.
const MAX_NAME_CHARS: usize = 34;

fn start_link(site: &Site, progress: &Progress) -> String {
    site.to(&format!("/setup?token={}", progress.token))
}

/// Asks who is to own the App. `refused` is a name that was given and cannot be used.
pub fn owner(server: &Server, progress: &Progress, refused: Option<&str>) -> Markup {
    let site = Site::anonymous(server);
    let public_url = &server.services.links.public_url;
    let is_unreachable = url::Url::parse(public_url).is_ok_and(|url| is_loopback(&url));

    let content = html! {
        @if is_unreachable {
            p {
                "⚠️ GitHub cannot send webhooks to " code { (public_url) } ". "
                "Set " code { "BENCHWARDEN_PUBLIC_URL" } " to an address that it can reach, "
                "and start the server again."
            }
        }

        h2 { "Step 1 of 2: choose the owner" }
        p {
            "The App can be installed on its owner's repositories. "
            "Leave this empty for your personal account."
        }
        @if refused.is_some() {
            p role="alert" { "❌ Give the organisation's name as it stands in its URL on GitHub." }
        }
        form.bar method="get" action=(site.to("/setup")) {
            input type="hidden" name="token" value=(progress.token);
            label { "Organisation " input name="org" value=[refused]; }
            button { "Continue" }
        }
    };
    site.page("Set up", &content)
}

/// Offers the form that registers the App on GitHub. An empty `org` is a personal account.
pub fn registration(server: &Server, progress: &Progress, org: &str) -> Markup {
    let site = Site::anonymous(server);
    let services = &server.services;
    let (owner_path, owner_name) = match org {
        "" => (String::new(), "my personal account"),
        _ => (format!("/organizations/{org}"), org),
    };
    let web = &services.settings.github.web;
    let action = format!(
        "{web}{owner_path}/settings/apps/new?state={}",
        progress.state
    );
    let manifest = manifest(services, org);
    let permissions = manifest["default_permissions"].as_object();

    let content = html! {
        h2 { "Step 2 of 2: register the App" }
        p { "It asks for these permissions:" }
        table {
            @for (name, level) in permissions.into_iter().flatten() {
                tr {
                    th { (name.replace('_', " ")) }
                    td { (level.as_str().unwrap_or_default()) }
                }
            }
        }
        @if !services.settings.writes_contents() {
            p.muted {
                "No backup or reports repository is set, so contents stay read-only. "
                "To add one later, raise that permission in the App's settings."
            }
        }
        form.bar method="post" action=(action) {
            input type="hidden" name="manifest" value=(manifest);
            button { "Register for " (owner_name) " on GitHub" }
            a href=(start_link(&site, progress)) { "Choose another owner" }
        }
    };
    site.page("Set up", &content)
}

fn manifest(services: &Services, owner: &str) -> Value {
    let url = &services.links.public_url;
    json!({
        "name": text::shorten(format!("benchwarden {owner}").trim(), MAX_NAME_CHARS),
        "url": url,
        "hook_attributes": {"url": format!("{url}/webhook"), "active": true},
        "redirect_url": format!("{url}/setup/done"),
        "public": false,
        "default_permissions": requirements::permissions(&services.settings),
        "default_events": requirements::EVENTS,
    })
}

pub fn registered(server: &Server, progress: &Progress) -> Markup {
    let site = Site::anonymous(server);
    let content = html! {
        p { "The credentials are stored, and the server is running with them." }
        ol {
            li {
                @if let Some(url) = &progress.install_url {
                    a href=(url) { "Install the App" }
                } @else {
                    "Install the App, from its page on GitHub,"
                }
                " on your repositories, and on the backup repository."
            }
            li {
                "Run " code { "benchwarden init" }
                " in a repository, and commit the config that it writes."
            }
            li { "Follow its runs on " a href=(site.to("/")) { "the dashboard" } "." }
        }
    };
    site.page("The App is registered", &content)
}

pub fn failed(server: &Server, progress: &Progress, error: &anyhow::Error) -> Markup {
    let site = Site::anonymous(server);
    let content = html! {
        p role="alert" { "❌ " (format!("{error:#}")) "." }
        p {
            "Reload this page to try again. GitHub's code lasts an hour and works once. "
            "If it is used up, delete the App in the owner's developer settings on GitHub, and "
            a href=(start_link(&site, progress)) { "start again" } "."
        }
    };
    site.page("The App's credentials did not arrive", &content)
}
