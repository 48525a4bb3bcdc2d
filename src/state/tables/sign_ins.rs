//! The browsers that have signed in with the admin token.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::Digest;
use crate::state::key::{Key, Prefix};

pub const LIFETIME: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(Serialize, Deserialize)]
pub struct SignIn {
    pub at: Timestamp,
}

pub fn all() -> Prefix<SignIn> {
    Prefix::new("sign-in/")
}

pub fn key(digest: &Digest) -> Key<SignIn> {
    all().key(digest)
}
