//! Who may see what.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Refusal, Server, login};
use crate::engine::{RepoRecord, Scope};
use crate::model::Subject;

/// Compares digests, so that the time it takes shows neither the content nor the length.
pub fn same(secret: &str, given: &str) -> bool {
    Sha256::digest(secret).ct_eq(&Sha256::digest(given)).into()
}

/// A route whose token is unset is closed.
pub fn require(token: Option<&SecretString>, headers: &HeaderMap) -> Result<(), Refusal> {
    let given = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    match (token, given) {
        (Some(token), Some((scheme, given)))
            if scheme.eq_ignore_ascii_case("bearer")
                && same(token.expose_secret(), given.trim()) =>
        {
            Ok(())
        }
        _ => Err(unauthorized()),
    }
}

/// Whoever asks for a page, or for its JSON.
pub struct Viewer {
    /// By the token, or by the cookie that signing in with it gives. The cookie only ever reads.
    pub admin: bool,
    /// From a signed link.
    key: String,
}

impl FromRequestParts<Arc<Server>> for Viewer {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        server: &Arc<Server>,
    ) -> Result<Self, Self::Rejection> {
        #[derive(Deserialize)]
        struct Signed {
            key: String,
        }

        let token = server.engine.settings.admin_token.as_ref();
        Ok(Self {
            admin: require(token, &parts.headers).is_ok()
                || token.is_some_and(|token| login::holds(token, &parts.headers)),
            key: Query::<Signed>::try_from_uri(&parts.uri)
                .map(|signed| signed.0.key)
                .unwrap_or_default(),
        })
    }
}

impl Viewer {
    /// All of a repository, and not only what one link opens.
    pub fn sees(&self, repo: &RepoRecord) -> bool {
        self.admin || !repo.private
    }
}

impl Server {
    pub(super) fn require_admin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        require(self.engine.settings.admin_token.as_ref(), headers)
    }

    async fn named(&self, owner: &str, name: &str) -> Result<RepoRecord, Refusal> {
        let name = format!("{owner}/{name}").parse().map_err(|_| not_found())?;
        self.engine.repo_named(&name).await?.ok_or_else(not_found)
    }

    /// A private repository and one that does not exist get the same answer, here and below.
    pub(super) async fn history_of(
        &self,
        owner: &str,
        name: &str,
        viewer: &Viewer,
    ) -> Result<RepoRecord, Refusal> {
        let repo = self.named(owner, name).await?;
        let open = viewer.sees(&repo)
            || self
                .engine
                .opens(&viewer.key, Scope::History(repo.id))
                .await?;
        if open { Ok(repo) } else { Err(not_found()) }
    }

    pub(super) async fn subject_of(
        &self,
        (owner, name, kind, id): &(String, String, String, String),
        viewer: &Viewer,
    ) -> Result<(RepoRecord, Subject), Refusal> {
        let repo = self.named(owner, name).await?;
        let subject = Subject {
            repo: repo.id,
            target: format!("{kind}/{id}").parse().map_err(|_| not_found())?,
        };
        let open = viewer.sees(&repo)
            || self
                .engine
                .opens(&viewer.key, Scope::Subject(&subject))
                .await?;

        if open {
            Ok((repo, subject))
        } else {
            Err(not_found())
        }
    }
}

pub fn unauthorized() -> Refusal {
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        "This needs the right bearer token.",
    )
}

pub fn not_found() -> Refusal {
    let words = "Nothing is held here. The data of a closed pull request is deleted, and a private repository needs the admin token or the link from a comment or mail.";
    Refusal::new(StatusCode::NOT_FOUND, words)
}
