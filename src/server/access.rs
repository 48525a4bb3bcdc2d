//! Who may see what.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum_extra::extract::CookieJar;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::error::{HttpError, Result};
use super::{Server, session};
use crate::links::Scope;
use crate::model::Subject;
use crate::state::repos::RepoRecord;
use crate::token::same_secret;

/// Requires a bearer token. A route whose token is unset is closed.
pub fn require(token: Option<&SecretString>, headers: &HeaderMap) -> Result<()> {
    if let Some(token) = token
        && has_bearer(token, headers)
    {
        return Ok(());
    }
    Err(HttpError::unauthorized())
}

fn has_bearer(token: &SecretString, headers: &HeaderMap) -> bool {
    let value = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let Some((scheme, given)) = value.and_then(|value| value.split_once(' ')) else {
        return false;
    };
    scheme.eq_ignore_ascii_case("bearer") && same_secret(token.expose_secret(), given.trim())
}

/// Whoever asks for a page, or for its JSON.
pub struct Viewer {
    /// The viewer has sent the admin token, or the cookie that signing in with it gives. Routes
    /// that change something ask for the token itself, so the cookie only ever reads.
    pub admin: bool,
    /// The key of the signed link that the viewer came by, which is empty if there was none.
    key: String,
}

impl FromRequestParts<Arc<Server>> for Viewer {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        server: &Arc<Server>,
    ) -> Result<Self, Infallible> {
        #[derive(Deserialize)]
        struct Signed {
            key: String,
        }

        let services = &server.services;
        let admin = services.settings.admin_token.as_ref().is_some_and(|token| {
            let cookies = CookieJar::from_headers(&parts.headers);
            has_bearer(token, &parts.headers)
                || session::is_signed_in(token, &cookies, services.clock.now())
        });
        let signed = Query::<Signed>::try_from_uri(&parts.uri);
        Ok(Self {
            admin,
            key: signed.map(|signed| signed.0.key).unwrap_or_default(),
        })
    }
}

impl Viewer {
    /// Whether the viewer sees all of a repository, and not only what one link opens.
    pub fn sees(&self, repo: &RepoRecord) -> bool {
        self.admin || !repo.private
    }
}

impl Server {
    /// Returns the repository, if the viewer may see its history.
    pub(super) async fn history_of(
        &self,
        owner: &str,
        name: &str,
        viewer: &Viewer,
    ) -> Result<RepoRecord> {
        let repo = self.named(owner, name).await?;
        self.admit(viewer, &repo, Scope::History(repo.id)).await?;
        Ok(repo)
    }

    /// Returns the subject that a path names, if the viewer may see it.
    pub(super) async fn subject_of(
        &self,
        (owner, name, kind, id): &(String, String, String, String),
        viewer: &Viewer,
    ) -> Result<(RepoRecord, Subject)> {
        let repo = self.named(owner, name).await?;
        let target = format!("{kind}/{id}")
            .parse()
            .map_err(|_| HttpError::not_found())?;
        let subject = Subject {
            repo: repo.id,
            target,
        };

        self.admit(viewer, &repo, Scope::Subject(&subject)).await?;
        Ok((repo, subject))
    }

    async fn named(&self, owner: &str, name: &str) -> Result<RepoRecord> {
        let name = format!("{owner}/{name}")
            .parse()
            .map_err(|_| HttpError::not_found())?;
        self.services
            .catalog
            .find(&name)
            .await?
            .ok_or_else(HttpError::not_found)
    }

    /// A private repository gets the same answer as one that does not exist.
    async fn admit(&self, viewer: &Viewer, repo: &RepoRecord, scope: Scope<'_>) -> Result<()> {
        if viewer.sees(repo) || self.services.links.verify(&viewer.key, scope).await? {
            return Ok(());
        }
        Err(HttpError::not_found())
    }
}
