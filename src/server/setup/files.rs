//! What the set-up keeps in the data folder: the App's credentials, and its own progress.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::github::Credentials;

const CREDENTIALS: &str = "app.json";
const PROGRESS: &str = "setup.json";

#[derive(Serialize, Deserialize)]
struct StoredCredentials {
    id: u64,
    pem: String,
    webhook_secret: String,
}

/// It outlasts a restart, so that neither the printed link nor the way back from GitHub breaks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    /// This secret is in the link that the server prints when it starts.
    pub token: String,
    /// This secret goes to GitHub and back, and ties the answer to a form that this server gave
    /// out.
    pub state: String,
    /// This is the page on GitHub that installs the App, once that has been registered.
    pub install_url: Option<String>,
}

/// Returns the credentials that the set-up page stored, if it has stored any.
pub fn load_credentials(data_dir: &Path) -> anyhow::Result<Option<Credentials>> {
    let stored: Option<StoredCredentials> = load(data_dir, CREDENTIALS)?;
    Ok(stored.map(|stored| Credentials {
        id: stored.id,
        pem: stored.pem.into(),
        webhook_secret: stored.webhook_secret.into(),
    }))
}

pub fn save_credentials(data_dir: &Path, credentials: &Credentials) -> anyhow::Result<()> {
    let stored = StoredCredentials {
        id: credentials.id,
        pem: credentials.pem.expose_secret().to_owned(),
        webhook_secret: credentials.webhook_secret.expose_secret().to_owned(),
    };
    save(data_dir, CREDENTIALS, &stored)
}

pub fn load_progress(data_dir: &Path) -> anyhow::Result<Option<Progress>> {
    load(data_dir, PROGRESS)
}

pub fn save_progress(data_dir: &Path, progress: &Progress) -> anyhow::Result<()> {
    save(data_dir, PROGRESS, progress)
}

fn load<T: DeserializeOwned>(data_dir: &Path, name: &str) -> anyhow::Result<Option<T>> {
    let path = data_dir.join(name);
    if !path.exists() {
        return Ok(None);
    }

    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Writes through a temporary file. Only its owner can read that from the start, and the rename
/// makes the write all or nothing.
fn save(data_dir: &Path, name: &str, value: &impl Serialize) -> anyhow::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.as_file().sync_all()?;
    file.persist(data_dir.join(name))?;
    Ok(std::fs::File::open(data_dir)?.sync_all()?)
}
