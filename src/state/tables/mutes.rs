//! The rows that each repository has muted.

use crate::error::Result;
use crate::model::RepoId;
use crate::plan::Mutes;
use crate::state::handle::State;
use crate::state::key::Key;
use crate::state::service::Reads;

pub fn key(repo: RepoId) -> Key<Mutes> {
    Key::new(format!("mutes/{repo}"))
}

impl<S: Reads<Mutes>> State<S> {
    /// Returns the mutes that are in force.
    pub async fn mutes(&self, repo: RepoId) -> Result<Mutes> {
        let stored = self.value(&key(repo)).await?;
        Ok(stored.unwrap_or_default().at(self.clock().now()))
    }
}
