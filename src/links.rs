//! Links to pages. They are signed, so that whoever can read a private pull request can open its
//! page and logs, and from there its repository's history, but no other pull request's page.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::sync::OnceCell;

use crate::error::{Error, Result};
use crate::model::{RepoId, Subject};
use crate::state::links::{self, LinkKey};
use crate::state::repos::RepoRecord;
use crate::state::{State, service};
use crate::token::random_token;

const SIGNATURE_BYTES: usize = 16;

/// What a signature opens.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Subject(&'a Subject),
    History(RepoId),
}

pub struct Links {
    state: State<service::Links>,
    /// The base of every link, without a slash at its end.
    pub public_url: String,
    /// The base of the repositories' addresses on GitHub.
    github_url: String,
    /// This is read from the store when it is first needed.
    secret: OnceCell<LinkKey>,
}

impl Links {
    pub fn new(state: State<service::Links>, public_url: String, github_url: String) -> Self {
        Self {
            state,
            public_url,
            github_url,
            secret: OnceCell::new(),
        }
    }

    pub async fn to_subject(&self, repo: &RepoRecord, subject: &Subject) -> Result<String> {
        let key = self.sign(Scope::Subject(subject)).await?;
        Ok(format!(
            "{}/repos/{}/{}?key={key}",
            self.public_url, repo.name, subject.target
        ))
    }

    pub async fn to_history(&self, repo: &RepoRecord) -> Result<String> {
        let key = self.sign(Scope::History(repo.id)).await?;
        Ok(format!("{}/repos/{}?key={key}", self.public_url, repo.name))
    }

    /// The repository's address on GitHub.
    pub fn to_source(&self, repo: &RepoRecord) -> String {
        format!("{}/{}", self.github_url, repo.name)
    }

    /// Returns the value of a link's parameter `key`.
    pub async fn sign(&self, scope: Scope<'_>) -> Result<String> {
        let signature = self.mac(scope).await?.finalize().into_bytes();
        Ok(hex::encode(&signature[..SIGNATURE_BYTES]))
    }

    pub async fn verify(&self, key: &str, scope: Scope<'_>) -> Result<bool> {
        let mac = self.mac(scope).await?;
        let Ok(signature) = hex::decode(key) else {
            return Ok(false);
        };
        Ok(signature.len() == SIGNATURE_BYTES && mac.verify_truncated_left(&signature).is_ok())
    }

    async fn mac(&self, scope: Scope<'_>) -> Result<Hmac<Sha256>> {
        let LinkKey(secret) = self
            .secret
            .get_or_try_init(|| self.load_or_create_secret())
            .await?;
        let mac = Hmac::new_from_slice(secret.as_bytes()).map_err(Error::internal)?;

        Ok(mac.chain_update(match scope {
            Scope::Subject(subject) => subject.to_string(),
            Scope::History(repo) => format!("{repo}/history"),
        }))
    }

    /// Of two servers that race, both get the first one's secret.
    async fn load_or_create_secret(&self) -> Result<LinkKey> {
        loop {
            if let Some(secret) = self.state.value(&links::key()).await? {
                return Ok(secret);
            }

            let secret = LinkKey(random_token().map_err(Error::internal)?);
            let mut tx = self.state.begin();
            let created = tx.swap(links::key(), None, secret);
            if tx.try_commit().await? {
                return Ok(created.value);
            }
        }
    }
}
