//! Links to pages. They are signed, so that whoever can read a private pull request can open its
//! page and logs, and from there its repository's history, but no other pull request's page.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Engine, RepoRecord, keys, random_token};
use crate::model::{RepoId, Subject};

const SIGNATURE_BYTES: usize = 16;

/// What a key opens.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Subject(&'a Subject),
    History(RepoId),
}

impl Engine {
    async fn mac(&self, scope: Scope<'_>) -> anyhow::Result<Hmac<Sha256>> {
        let key = self
            .link_key
            .get_or_try_init(async || {
                self.store
                    .get_or_insert(keys::LINK_KEY, random_token()?)
                    .await
            })
            .await?;

        Ok(
            Hmac::new_from_slice(key.as_bytes())?.chain_update(match scope {
                Scope::Subject(subject) => subject.to_string(),
                Scope::History(repo) => format!("{repo}/history"),
            }),
        )
    }

    pub async fn key(&self, scope: Scope<'_>) -> anyhow::Result<String> {
        Ok(hex::encode(
            &self.mac(scope).await?.finalize().into_bytes()[..SIGNATURE_BYTES],
        ))
    }

    pub async fn opens(&self, key: &str, scope: Scope<'_>) -> anyhow::Result<bool> {
        let mac = self.mac(scope).await?;
        Ok(hex::decode(key).is_ok_and(|key| {
            key.len() == SIGNATURE_BYTES && mac.verify_truncated_left(&key).is_ok()
        }))
    }

    pub(super) async fn link(
        &self,
        repo: &RepoRecord,
        subject: &Subject,
    ) -> anyhow::Result<String> {
        let key = self.key(Scope::Subject(subject)).await?;
        Ok(format!(
            "{}/repos/{}/{}?key={key}",
            self.public_url, repo.name, subject.target
        ))
    }

    pub(super) async fn history_link(&self, repo: &RepoRecord) -> anyhow::Result<String> {
        Ok(format!(
            "{}/repos/{}?key={}",
            self.public_url,
            repo.name,
            self.key(Scope::History(repo.id)).await?
        ))
    }
}
