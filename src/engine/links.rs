//! Links to a subject's page. They are signed, so that whoever can read a private pull request
//! can open its page and logs, and those of no other.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Engine, RepoRecord};
use crate::model::Subject;

const SIGNATURE_BYTES: usize = 16;

impl Engine {
    fn mac(&self, subject: &Subject) -> Hmac<Sha256> {
        Hmac::new_from_slice(self.link_key.as_bytes())
            .expect("HMAC takes a key of any length")
            .chain_update(subject.to_string())
    }

    pub(super) fn link(&self, repo: &RepoRecord, subject: &Subject) -> String {
        let signature = hex::encode(&self.mac(subject).finalize().into_bytes()[..SIGNATURE_BYTES]);
        format!("{}/repos/{}/{}?key={signature}", self.public_url, repo.name, subject.target)
    }

    pub fn is_link_to(&self, subject: &Subject, key: &str) -> bool {
        hex::decode(key)
            .is_ok_and(|key| key.len() == SIGNATURE_BYTES && self.mac(subject).verify_truncated_left(&key).is_ok())
    }
}
