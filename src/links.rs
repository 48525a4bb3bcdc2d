//! Links to pages. They are signed, so that whoever can read a private pull request can open its
//! page and logs, and from there its repository's history, but no other pull request's page.

use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::Sha256;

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
    /// The secret as it was last read, which is put back if the store loses it.
    last_secret: Mutex<Option<LinkKey>>,
}

impl Links {
    pub fn new(state: State<service::Links>, public_url: String, github_url: String) -> Self {
        Self {
            state,
            public_url,
            github_url,
            last_secret: Mutex::default(),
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
        let LinkKey(secret) = self.secret().await?;
        let mac = Hmac::new_from_slice(secret.as_bytes()).map_err(Error::internal)?;

        Ok(mac.chain_update(match scope {
            Scope::Subject(subject) => subject.to_string(),
            Scope::History(repo) => format!("{repo}/history"),
        }))
    }

    /// Puts the secret back if the store has lost it, so that links outlast the next restart.
    pub async fn restore_secret(&self) -> Result<()> {
        if self.last_secret.lock().is_none() && !self.state.contains(&links::key()).await? {
            return Ok(());
        }
        self.secret().await.map(drop)
    }

    /// The store is asked each time, so that all servers agree on one secret also after it has lost
    /// its data. Of two servers that race, both get the first one's.
    async fn secret(&self) -> Result<LinkKey> {
        loop {
            if let Some(secret) = self.state.value(&links::key()).await? {
                *self.last_secret.lock() = Some(secret.clone());
                return Ok(secret);
            }

            let known = self.last_secret.lock().clone();
            let secret = match known {
                Some(known) => known,
                None => LinkKey(random_token().map_err(Error::internal)?),
            };
            let mut tx = self.state.begin();
            tx.swap(links::key(), None, secret);
            tx.try_commit().await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Fixture, REPO};

    const SCOPE: Scope = Scope::History(REPO);

    fn server(fixture: &Fixture) -> Links {
        Links::new(fixture.state(), String::new(), String::new())
    }

    async fn lose_secret(fixture: &Fixture) {
        let mut tx = fixture.state::<service::Links>().begin();
        tx.delete(links::key());
        tx.commit().await.unwrap();
    }

    #[tokio::test]
    async fn an_old_link_outlasts_a_loss_of_data_and_the_restart_after_it() {
        let fixture = Fixture::new().await;
        let key = server(&fixture).sign(SCOPE).await.unwrap();
        let idle = server(&fixture);
        idle.restore_secret().await.unwrap();

        lose_secret(&fixture).await;
        idle.restore_secret().await.unwrap();
        assert!(server(&fixture).verify(&key, SCOPE).await.unwrap());
    }

    #[tokio::test]
    async fn all_servers_take_the_secret_that_was_first_stored_after_a_loss() {
        let fixture = Fixture::new().await;
        let old = server(&fixture);
        old.sign(SCOPE).await.unwrap();

        lose_secret(&fixture).await;
        let key = server(&fixture).sign(SCOPE).await.unwrap();
        assert_eq!(old.sign(SCOPE).await.unwrap(), key);
    }
}
