//! Who may see what.

use axum::http::{HeaderMap, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Refusal, Server};
use crate::engine::RepoRecord;
use crate::model::Subject;

/// Compares digests, so that the time it takes shows neither the content nor the length.
pub fn same(secret: &str, given: &str) -> bool {
    Sha256::digest(secret).ct_eq(&Sha256::digest(given)).into()
}

/// A route whose token is unset is closed.
pub fn require(token: Option<&SecretString>, headers: &HeaderMap) -> Result<(), Refusal> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match (token, given) {
        (Some(token), Some((scheme, given)))
            if scheme.eq_ignore_ascii_case("bearer") && same(token.expose_secret(), given.trim()) =>
        {
            Ok(())
        }
        _ => Err(Refusal::new(StatusCode::UNAUTHORIZED, "This needs the right bearer token.")),
    }
}

#[derive(Deserialize)]
pub struct Signed {
    pub key: Option<String>,
}

impl Server {
    pub(super) fn require_admin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        require(self.engine.settings.admin_token.as_ref(), headers)
    }

    /// A private repository and one that does not exist get the same answer.
    pub(super) async fn visible(
        &self,
        name: &str,
        target: &str,
        signed: &Signed,
        headers: &HeaderMap,
    ) -> Result<(RepoRecord, Subject), Refusal> {
        let found = match (name.parse(), target.parse()) {
            (Ok(name), Ok(target)) => {
                self.engine.repo_named(&name).await?.map(|repo| (Subject { repo: repo.id, target }, repo))
            }
            _ => None,
        };
        let (subject, repo) = found.ok_or_else(not_found)?;
        let open = !repo.private || self.require_admin(headers).is_ok();
        if open || self.engine.is_link_to(&subject, signed.key.as_deref().unwrap_or_default()).await? {
            Ok((repo, subject))
        } else {
            Err(not_found())
        }
    }
}

pub fn not_found() -> Refusal {
    let words = "Nothing is held here. The data of a closed pull request is deleted, and a private repository needs the link from its comment.";
    Refusal::new(StatusCode::NOT_FOUND, words)
}
