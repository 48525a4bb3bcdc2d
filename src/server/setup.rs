//! Registers the App through GitHub's manifest flow, so that nobody copies a key.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{HttpError, Result};
use super::pages::Site;
use super::{Server, Shared};
use crate::app::Services;
use crate::config::settings::is_loopback;
use crate::error::Error;
use crate::github::{self, App, Credentials, requirements};
use crate::model::RepoName;
use crate::token::{random_token, same_secret};

const FILE: &str = "app.json";

pub struct Setup {
    /// This secret is in the link that the server prints when it starts.
    token: String,
    /// This secret goes to GitHub and back, and ties the answer to a form that this server gave
    /// out.
    state: String,
    registering: tokio::sync::Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct StoredCredentials {
    id: u64,
    pem: String,
    webhook_secret: String,
}

/// Returns the credentials that the set-up page stored, if it has stored any.
pub fn load(data_dir: &Path) -> anyhow::Result<Option<Credentials>> {
    let path = data_dir.join(FILE);
    if !path.exists() {
        return Ok(None);
    }

    let read = || {
        anyhow::Ok(serde_json::from_slice::<StoredCredentials>(
            &std::fs::read(&path)?,
        )?)
    };
    let saved = read().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(Credentials {
        id: saved.id,
        pem: saved.pem.into(),
        webhook_secret: saved.webhook_secret.into(),
    }))
}

/// Stores the credentials through a temporary file. Only its owner can read that from the start,
/// and the rename makes the write all or nothing.
fn save(data_dir: &Path, credentials: &Credentials) -> anyhow::Result<()> {
    let Credentials {
        id,
        pem,
        webhook_secret,
    } = credentials;
    let saved = StoredCredentials {
        id: *id,
        pem: pem.expose_secret().to_owned(),
        webhook_secret: webhook_secret.expose_secret().to_owned(),
    };

    let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
    file.write_all(&serde_json::to_vec(&saved)?)?;
    file.as_file().sync_all()?;
    file.persist(data_dir.join(FILE))?;
    Ok(std::fs::File::open(data_dir)?.sync_all()?)
}

impl Setup {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            token: random_token()?,
            state: random_token()?,
            registering: tokio::sync::Mutex::default(),
        })
    }

    pub fn link(&self, public_url: &str) -> String {
        format!("{public_url}/setup?token={}", self.token)
    }
}

/// Lets a request in only if the App has yet to be set up and `given` is the secret that `secret`
/// picks.
fn authorize<'a>(server: &'a Server, given: &str, secret: fn(&Setup) -> &str) -> Result<&'a Setup> {
    let already_done =
        || HttpError::user(StatusCode::NOT_FOUND, "The App has been set up already.");
    let Some(setup) = &server.setup else {
        return Err(already_done());
    };
    if server.services.installations.try_app().is_some() {
        return Err(already_done());
    }
    if !same_secret(secret(setup), given) {
        return Err(HttpError::user(
            StatusCode::FORBIDDEN,
            "Open the link that the server printed when it last started.",
        ));
    }
    Ok(setup)
}

fn manifest(services: &Services, owner: &str) -> Value {
    let url = &services.links.public_url;
    json!({
        "name": crate::model::text::shorten(format!("benchwarden {owner}").trim(), 34),
        "url": url,
        "hook_attributes": {"url": format!("{url}/webhook"), "active": true},
        "redirect_url": format!("{url}/setup/done"),
        "public": false,
        "default_permissions": requirements::permissions(&services.settings),
        "default_events": requirements::EVENTS,
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StartQuery {
    token: String,
    org: String,
}

pub async fn start(
    State(server): Shared,
    Query(StartQuery { token, org }): Query<StartQuery>,
) -> Result<Markup> {
    let setup = authorize(&server, &token, |setup| &setup.token)?;
    let services = &server.services;
    let org = org.trim();
    if !org.is_empty() && format!("{org}/app").parse::<RepoName>().is_err() {
        return Err(HttpError::user(
            StatusCode::BAD_REQUEST,
            "Give the organisation's name as it stands in its URL on GitHub.",
        ));
    }

    let owner = if org.is_empty() {
        String::new()
    } else {
        format!("/organizations/{org}")
    };
    let web = &services.settings.github.web;
    let action = format!("{web}{owner}/settings/apps/new?state={}", setup.state);
    let owner_name = if org.is_empty() {
        "my personal account"
    } else {
        org
    };

    let manifest = manifest(services, org);
    let permissions = manifest["default_permissions"].as_object();
    let public_url = &services.links.public_url;
    let is_unreachable = url::Url::parse(public_url).is_ok_and(|url| is_loopback(&url));

    let content = html! {
        @if is_unreachable {
            p {
                "⚠️ GitHub cannot send webhooks to " code { (public_url) } ". "
                "Set " code { "BENCHWARDEN_PUBLIC_URL" } " to an address that it can reach, "
                "and start the server again."
            }
        }

        h2 { "1. Choose the owner" }
        p {
            "The App can be installed on its owner's repositories. "
            "Leave this empty for your personal account."
        }
        form method="get" action="setup" {
            input type="hidden" name="token" value=(token);
            label { "Organisation " input name="org" value=(org); } " "
            button { "Use this owner" }
        }

        h2 { "2. Register the App" }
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
        form method="post" action=(action) {
            input type="hidden" name="manifest" value=(manifest);
            button { "Register for " (owner_name) " on GitHub" }
        }
    };

    Ok(Site::anonymous(&server).page("Set up", &content))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FinishQuery {
    code: String,
    state: String,
}

pub async fn finish(
    State(server): Shared,
    Query(FinishQuery { code, state }): Query<FinishQuery>,
) -> Result<Markup> {
    let setup = authorize(&server, &state, |setup| &setup.state)?;
    let _guard = setup.registering.lock().await;
    // Another request may have registered the App while this one waited for the lock.
    authorize(&server, &state, |setup| &setup.state)?;

    let registrar = server.clone();
    // GitHub hands the key over once, so this must finish even if the browser goes away.
    let registered = tokio::spawn(async move { register(&registrar.services, &code).await })
        .await
        .map_err(Error::internal)?;
    let install = registered.map_err(|error| {
        HttpError::user(
            StatusCode::BAD_GATEWAY,
            format!("The App was not registered: {error:#}."),
        )
    })?;

    let content = html! {
        p { "The credentials are stored, and the server is running with them." }
        ol {
            li {
                a href=(install) { "Install the App" }
                " on your repositories, and on the backup repository."
            }
            li {
                "Run " code { "benchwarden init" }
                " in a repository, and commit the config that it writes."
            }
        }
    };

    Ok(Site::anonymous(&server).page("The App is registered", &content))
}

/// Fetches the new App's credentials, stores them, and starts to use them. Returns the address of
/// the page that installs the App.
async fn register(services: &Services, code: &str) -> anyhow::Result<String> {
    let urls = &services.settings.github;
    let registration = github::register(&urls.api, code, services.clock.clone()).await?;
    let webhook_secret = registration
        .webhook_secret
        .context("GitHub gave it no webhook secret; delete it there, and try again")?;
    let credentials = Credentials {
        id: registration.id,
        pem: registration.pem,
        webhook_secret,
    };

    save(&services.settings.data_dir, &credentials).context("its credentials cannot be stored")?;
    services
        .installations
        .set_app(App::new(&urls.api, credentials, services.clock.clone())?);
    tracing::info!(app = registration.slug, "registered");

    let page = registration
        .html_url
        .filter(|url| url.starts_with(&format!("{}/", urls.web)))
        .unwrap_or_else(|| format!("{}/apps/{}", urls.web, registration.slug));
    Ok(format!("{page}/installations/new"))
}
