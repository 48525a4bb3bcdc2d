//! Backs up the history: a file for each run, several to a commit. Until that has worked a point
//! has a mark in the store, so one that is older than the backup repository gets there too.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::{Reader, add};
use crate::engine::backup::file_name;
use crate::engine::inbox::WorkItem;
use crate::engine::{Engine, RepoRecord, keys};
use crate::exchange::lines;
use crate::model::{RepoId, Task};
use crate::store::{Batch, Scan};

const MAX_FILES: usize = 100;
const MAX_BYTES: usize = 4 << 20;

pub fn ask_to_save(repo: RepoId, batch: &mut Batch) {
    WorkItem::chore(repo, Task::History).add_to(batch);
}

impl Engine {
    /// One commit's worth. If there is more, that earns another look.
    pub(in crate::engine) async fn save_history(&self, repo: &RepoRecord) -> anyhow::Result<()> {
        let Some(backup) = self.settings.backup_repo(&repo.name) else {
            return Ok(());
        };

        let prefix = keys::all_unsaved(repo.id);
        let marks = self
            .store
            .scan::<IgnoredAny>(Scan {
                limit: MAX_FILES,
                ..Scan::prefix(&prefix)
            })
            .await?;

        let mut files = BTreeMap::new();
        let mut bytes = 0;
        let mut batch = Batch::default();
        for mark in &marks {
            let key = keys::histories(repo.id) + &mark.key[prefix.len()..];
            if let Some(packed) = Reader::under(&self.store, repo.id, &key).next().await? {
                let run = &packed.meta;
                let branch = file_name(&run.branch);
                let stage = file_name(&run.stage_key());
                let day = run.measured_at.strftime("%Y-%m/%F");
                let path = format!(
                    "{}/history/{branch}/{stage}/{day}-{}-{}.jsonl",
                    repo.name,
                    run.commit.sha.short(),
                    run.run
                );
                let line = lines::run(&repo.home(), &packed.point());
                bytes += line.len();
                files.insert(path, line.into_bytes());
            }

            batch.unchanged(mark).delete(&mark.key);
            if bytes > MAX_BYTES {
                break;
            }
        }

        if marks.len() == MAX_FILES || bytes > MAX_BYTES {
            ask_to_save(repo.id, &mut batch);
        }

        let message = format!(
            "Back up {} of {}",
            crate::model::text::count(files.len(), "run"),
            repo.name
        );
        self.commit_to(backup, &files, &message).await?;
        self.store.commit(batch).await
    }

    /// For a sweep, since an import cannot wake a server.
    pub(in crate::engine) async fn remind_to_save(&self, repo: &RepoRecord) -> anyhow::Result<()> {
        self.pack_format_1(repo.id).await?;
        let any = Scan {
            limit: 1,
            ..Scan::prefix(&keys::all_unsaved(repo.id))
        };
        if self.settings.backup_repo(&repo.name).is_none()
            || self.store.scan::<IgnoredAny>(any).await?.is_empty()
        {
            return Ok(());
        }

        self.hint(vec![WorkItem::chore(repo.id, Task::History)])
            .await
    }

    /// Points of format 1 can be read as they are, but are large, and were never backed up.
    async fn pack_format_1(&self, repo: RepoId) -> anyhow::Result<()> {
        if self.store.contains(&keys::packed(repo)).await? {
            return Ok(());
        }

        let mut reader = Reader::all(&self.store, repo);
        while let Some(packed) = reader.next().await? {
            if reader.was_format_1() {
                let mut batch = Batch::default();
                add(repo, packed.point(), &mut batch);
                self.store.commit(batch).await?;
            }
        }

        self.store.put(keys::packed(repo), &()).await
    }
}
