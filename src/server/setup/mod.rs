//! Registers the App through GitHub's manifest flow, so that nobody copies a key.

mod files;
mod steps;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::error::{HttpError, Result};
use super::options::Options;
use super::{Server, Shared, cookie};
use crate::app::Services;
use crate::error::Error;
use crate::github::{self, App, Credentials};
use crate::model::RepoName;
use crate::token::{random_token, same_secret};
use files::Progress;
pub use files::load_credentials;

/// The lock lets one request at a time register the App.
pub struct Setup(Arc<Mutex<Progress>>);

impl Setup {
    /// Takes up the set-up that was begun in this folder, or begins one if there is no App.
    pub fn open(data_dir: &Path, has_app: bool) -> anyhow::Result<Option<Self>> {
        let known = files::load_progress(data_dir)?;
        let progress = match known {
            _ if has_app => known,
            Some(unfinished) if unfinished.install_url.is_none() => Some(unfinished),
            // The secrets of a finished set-up must not open the next one.
            _ => {
                let fresh = Progress {
                    token: random_token()?,
                    state: random_token()?,
                    install_url: None,
                };
                files::save_progress(data_dir, &fresh).context("cannot store the set-up's link")?;
                Some(fresh)
            }
        };
        Ok(progress.map(|progress| Self(Arc::new(Mutex::new(progress)))))
    }

    pub async fn link(&self, public_url: &str) -> String {
        format!("{public_url}/setup?token={}", self.0.lock().await.token)
    }
}

fn has_app(server: &Server) -> bool {
    server.services.installations.try_app().is_some()
}

/// Lets a request in only if `given` is the secret that `secret` picks.
async fn authorize(
    server: &Server,
    given: &str,
    secret: fn(&Progress) -> &str,
) -> Result<OwnedMutexGuard<Progress>> {
    if let Some(Setup(progress)) = &server.setup {
        let progress = progress.clone().lock_owned().await;
        if same_secret(secret(&progress), given) {
            return Ok(progress);
        }
    }

    Err(if has_app(server) {
        HttpError::user(StatusCode::NOT_FOUND, "The App has been set up already.")
    } else {
        let advice = "Open the link that the server printed when it started.";
        HttpError::user(StatusCode::FORBIDDEN, advice)
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StartQuery {
    token: String,
    /// This is `None` until the owner has been chosen, and empty for a personal account.
    org: Option<String>,
}

pub async fn start(
    State(server): Shared,
    Options(StartQuery { token, org }): Options<StartQuery>,
) -> Result<Response> {
    let progress = authorize(&server, &token, |progress| &progress.token).await?;
    if has_app(&server) {
        return Ok(steps::registered(&server, &progress).into_response());
    }
    let Some(org) = org.as_deref().map(str::trim) else {
        return Ok(steps::owner(&server, &progress, None).into_response());
    };

    if !org.is_empty() && format!("{org}/app").parse::<RepoName>().is_err() {
        let page = steps::owner(&server, &progress, Some(org));
        return Ok((StatusCode::BAD_REQUEST, page).into_response());
    }
    Ok(steps::registration(&server, &progress, org).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FinishQuery {
    code: String,
    state: String,
}

pub async fn finish(
    State(server): Shared,
    Options(FinishQuery { code, state }): Options<FinishQuery>,
) -> Result<Response> {
    let mut progress = authorize(&server, &state, |progress| &progress.state).await?;

    // GitHub hands the key over once. This must therefore finish even if the browser goes away, and
    // hold the lock until then.
    let answer = tokio::spawn(async move {
        if !has_app(&server)
            && let Err(error) = register(&server.services, &code, &mut progress).await
        {
            let page = steps::failed(&server, &progress, &error);
            return (StatusCode::BAD_GATEWAY, page).into_response();
        }

        // Back must not offer to register a second App.
        (
            cookie::forget_pages(),
            steps::registered(&server, &progress),
        )
            .into_response()
    });
    Ok(answer.await.map_err(Error::internal)?)
}

/// Fetches the new App's credentials, stores them, and starts to use them.
async fn register(services: &Services, code: &str, progress: &mut Progress) -> anyhow::Result<()> {
    let urls = &services.settings.github;
    let data_dir = &services.settings.data_dir;
    let registration = github::register(&urls.api, code, services.clock.clone()).await?;
    let webhook_secret = registration
        .webhook_secret
        .context("GitHub gave the App no webhook secret")?;
    let credentials = Credentials {
        id: registration.id,
        pem: registration.pem,
        webhook_secret,
    };

    files::save_credentials(data_dir, &credentials).context("They cannot be stored")?;
    services
        .installations
        .set_app(App::new(&urls.api, credentials, services.clock.clone())?);
    tracing::info!(app = registration.slug, "registered");

    let page = registration
        .html_url
        .filter(|url| url.starts_with(&format!("{}/", urls.web)))
        .unwrap_or_else(|| format!("{}/apps/{}", urls.web, registration.slug));
    progress.install_url = Some(format!("{page}/installations/new"));
    if let Err(error) = files::save_progress(data_dir, progress) {
        tracing::warn!("after a restart, the set-up page will lack its last link: {error}");
    }
    Ok(())
}
