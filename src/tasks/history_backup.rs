//! Backs up the history, with a file for each run and several files in a commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::Task;
use crate::config::settings::Settings;
use crate::error::Result;
use crate::exchange::lines;
use crate::installations::Installations;
use crate::model::point::RunMeta;
use crate::model::{RepoId, RepoName, TaskId, text};
use crate::report::backup::file_name;
use crate::state::history::{self, Repacked};
use crate::state::repos::RepoRecord;
use crate::state::{State, service};
use crate::worker::Resource;

/// These bound one commit.
const MAX_FILES: usize = 100;
const MAX_BYTES: usize = 4 << 20;

pub struct HistoryBackup {
    state: State<service::Backup>,
    installations: Arc<Installations>,
    settings: Arc<Settings>,
}

#[async_trait]
impl Task for &HistoryBackup {
    async fn run(&self, repo: &RepoRecord) -> Result<()> {
        self.repack_format_1(repo.id).await?;
        match self.settings.backup_repo(&repo.name) {
            Some(backup) => self.commit_some(repo, backup).await,
            None => Ok(()),
        }
    }

    async fn resource(&self, repo: &RepoRecord) -> Option<Resource> {
        self.settings
            .backup_repo(&repo.name)
            .cloned()
            .map(Resource::Repository)
    }
}

impl HistoryBackup {
    pub fn new(
        state: State<service::Backup>,
        installations: Arc<Installations>,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            state,
            installations,
            settings,
        }
    }

    /// Makes one commit. If more points are waiting, it asks for the task to be run again.
    async fn commit_some(&self, repo: &RepoRecord, backup: &RepoName) -> Result<()> {
        let marks = self.state.unsaved(repo.id, MAX_FILES).await?;

        let mut tx = self.state.begin();
        let mut files = BTreeMap::new();
        let mut bytes = 0;
        for mark in &marks {
            if let Some(packed) = self.state.marked_point(repo.id, mark).await? {
                let line = lines::run(&repo.home(), &packed.point());
                bytes += line.len();
                files.insert(path(&repo.name, &packed.meta), line.into_bytes());
            }
            tx.remove(mark);
            if bytes > MAX_BYTES {
                break;
            }
        }
        if marks.len() == MAX_FILES || bytes > MAX_BYTES {
            tx.request_task(repo.id, TaskId::HistoryBackup);
        }

        let message = format!(
            "Back up {} of {}",
            text::count(files.len(), "run"),
            repo.name
        );
        self.installations
            .commit_to(backup, &files, &message)
            .await?;
        tx.commit().await
    }

    /// Points of format 1 can be read as they are, but they are large, and were never backed up.
    async fn repack_format_1(&self, repo: RepoId) -> Result<()> {
        if self.state.contains(&history::repacked(repo)).await? {
            return Ok(());
        }

        let mut reader = self.state.all_points(repo);
        while let Some(packed) = reader.next().await? {
            if reader.was_format_1() {
                let mut tx = self.state.begin();
                tx.add_point(repo, packed.point());
                tx.commit().await?;
            }
        }
        self.state.put(history::repacked(repo), &Repacked).await
    }
}

fn path(repo: &RepoName, meta: &RunMeta) -> String {
    let branch = file_name(&meta.branch);
    let stage = file_name(&meta.stage_key());
    let day = meta.measured_at.strftime("%Y-%m/%F");
    let commit = meta.commit.sha.short();
    format!(
        "{repo}/history/{branch}/{stage}/{day}-{commit}-{}.jsonl",
        meta.run
    )
}
