//! Links to a subject's page. They are signed, so that whoever can read a private pull request
//! can open its page and logs, and those of no other.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Engine, RepoRecord, keys, random_token};
use crate::model::Subject;

const SIGNATURE_BYTES: usize = 16;

impl Engine {
    async fn mac(&self, subject: &Subject) -> anyhow::Result<Hmac<Sha256>> {
        let key = self
            .link_key
            .get_or_try_init(async || self.store.get_or_insert(keys::LINK_KEY, random_token()?).await)
            .await?;
        Ok(Hmac::new_from_slice(key.as_bytes())?.chain_update(subject.to_string()))
    }

    pub(super) async fn link(&self, repo: &RepoRecord, subject: &Subject) -> anyhow::Result<String> {
        let signature = hex::encode(&self.mac(subject).await?.finalize().into_bytes()[..SIGNATURE_BYTES]);
        Ok(format!("{}/repos/{}/{}?key={signature}", self.public_url, repo.name, subject.target))
    }

    pub async fn is_link_to(&self, subject: &Subject, key: &str) -> anyhow::Result<bool> {
        let mac = self.mac(subject).await?;
        Ok(hex::decode(key).is_ok_and(|key| key.len() == SIGNATURE_BYTES && mac.verify_truncated_left(&key).is_ok()))
    }
}
