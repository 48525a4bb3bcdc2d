//! Brings a repository's history into the order of its branches.
//!
//! A new run finds its own place. This is for what changes the place of stored runs: a force-push,
//! an import, and a history that an earlier release has sorted by its commits' dates.

use std::sync::Arc;

use async_trait::async_trait;

use super::Task;
use crate::error::{ErrorKind, Permanent, Result};
use crate::installations::Installations;
use crate::model::point::{Point, RunMeta};
use crate::model::{RepoId, TaskId};
use crate::state::history::{self, Ordered};
use crate::state::repos::RepoRecord;
use crate::state::{State, service};
use crate::trend::order;

pub struct HistoryOrder {
    state: State<service::Ordering>,
    installations: Arc<Installations>,
}

#[async_trait]
impl Task for &HistoryOrder {
    async fn run(&self, repo: &RepoRecord) -> Result<()> {
        // The mark comes first, so that an import which deletes it meanwhile earns another run.
        self.state.put(history::ordered(repo.id), &Ordered).await?;

        for tracks in self
            .state
            .tracks(repo.id)
            .await?
            .chunk_by(|a, b| a.branch == b.branch)
        {
            match self
                .installations
                .follow_branch(repo, &tracks[0].branch)
                .await
            {
                // What is known of a repository that has gone is all that there will be.
                Err(error) if error.kind() == ErrorKind::Permanent(Permanent::Gone) => {}
                followed => followed?,
            }
            for newest in tracks {
                self.sort_track(repo.id, newest).await?;
            }
        }
        Ok(())
    }
}

impl HistoryOrder {
    pub fn new(state: State<service::Ordering>, installations: Arc<Installations>) -> Self {
        Self {
            state,
            installations,
        }
    }

    /// Each run is moved in a commit of its own, which fails if the branch has moved meanwhile.
    async fn sort_track(&self, repo: RepoId, newest: &RunMeta) -> Result<()> {
        let key = history::ancestry(repo, &newest.branch);
        let stored = self.state.get(&key).await?;
        let version = stored.as_ref().map(|stored| stored.version);
        let ancestry = stored.map(|stored| stored.value).unwrap_or_default();

        let mut runs = Vec::new();
        let mut reader = self
            .state
            .points_backwards(repo, &newest.track(), "")
            .with_dropped();
        while let Some(packed) = reader.next().await? {
            runs.push(packed.meta);
        }
        runs.reverse();

        let corrections = order::corrections(&runs, &ancestry);
        for (old, meta) in &corrections {
            let Some(packed) = self.state.point_at(repo, old).await? else {
                continue;
            };
            let point = Point {
                meta: meta.clone(),
                rows: packed.point().rows,
            };

            let mut tx = self.state.begin();
            tx.check(&key, version).move_point(repo, old, point);
            tx.request_task(repo, TaskId::HistoryBackup);
            tx.request_task(repo, TaskId::HistorySurvey);
            tx.commit().await?;
        }

        if !corrections.is_empty() {
            tracing::info!(
                branch = newest.branch,
                stage = %newest.stage_key(),
                runs = corrections.len(),
                "the history now follows the branch"
            );
        }
        Ok(())
    }
}
