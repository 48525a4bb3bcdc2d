//! Makes and compares secrets.

use anyhow::anyhow;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Returns 256 random bits, in hexadecimal.
pub fn random_token() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}

/// Compares digests, so that the time it takes shows neither the secret's content nor its length.
pub fn same_secret(secret: &str, given: &str) -> bool {
    Sha256::digest(secret).ct_eq(&Sha256::digest(given)).into()
}
