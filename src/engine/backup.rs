//! Keeps a merged pull request's results for good: in the backup repository or, without one, in
//! the store's archive.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::json;

use super::dossier::Dossier;
use super::keys;
use super::look::Look;
use crate::github::types::Pull;
use crate::report::sheet::{self, Column};
use crate::store::Batch;
use crate::verdict::Outcome;

const FORMAT: u32 = 1;

impl Look<'_> {
    pub(super) async fn back_up(&self, pull: &Pull, dossier: &Dossier) -> anyhow::Result<()> {
        let view = self.engine.view_of(self.repo.clone(), dossier.clone()).await?;
        let folder = format!("{}/pulls/{}", self.repo.name, pull.number);
        let json_file = |head: &crate::model::Sha, key: &str, content: serde_json::Value| {
            let accepted = dossier.record.orders.accepted.as_ref().filter(|_| *head == dossier.record.facts.head.sha);
            let file = json!({
                "format": FORMAT,
                "repository": self.repo.name,
                "repository_id": self.repo.id,
                "pull_request": pull.number,
                "base_branch": pull.base.branch,
                "merged_at": pull.merged_at,
                "merge_commit": pull.merge_commit_sha,
                "accepted": accepted,
                key: content,
            });
            format!("{file:#}\n").into_bytes()
        };
        let mut files = BTreeMap::new();
        for outcome in view.outcomes.values() {
            let name = format!("{folder}/{}", file_name(&outcome.title()));
            files.insert(format!("{name}.json"), json_file(&outcome.head.sha, "run", json!(without_output(outcome))));
            if outcome.gives_results {
                files.insert(
                    format!("{name}.csv"),
                    sheet::write(&outcome.comparison.lines, &sheet::COLUMNS.map(Column::Known), b',')?,
                );
            }
        }
        // After closing and reopening, the comment is all that is left of a stage that passed.
        for (carried, _) in view.report().carried {
            let name = format!("{folder}/{}+{}.json", file_name(&carried.title), carried.kind.as_str());
            let mut carried = carried.clone();
            carried.markdown = carried.markdown.replace(view.link.rsplit('?').next().unwrap_or_default(), "");
            files.insert(name, json_file(&carried.head, "comment", json!(carried)));
        }
        let Some(name) = self.engine.settings.backup_repo(&self.repo.name).filter(|_| !files.is_empty()) else {
            let mut batch = Batch::default();
            for (path, content) in &files {
                batch.put(keys::archive(path), &String::from_utf8_lossy(content));
            }
            return self.engine.store.commit(batch).await;
        };
        // `owner/name#1` in the message would leave a backlink on the pull request.
        let message = format!("Back up pull request {} of {}", pull.number, self.repo.name);
        let _one_at_a_time = self.engine.committing.lock().await;
        let commit = async { self.app.find_repo(name).await?.commit_files(&files, &message).await };
        commit.await.with_context(|| format!("the backup to {name} failed, so the results stay"))?;
        tracing::info!(backup = %name, files = files.len(), "backed up");
        Ok(())
    }
}

/// `perf (gfx942)` becomes `perf@gfx942`. Git takes no name that starts with `.git`.
fn file_name(title: &str) -> String {
    let name = title.replace(" (", "@").replace(')', "");
    if name.starts_with('.') { format!("_{name}") } else { name }
}

/// A backup holds results. What the jobs printed is deleted with their logs.
fn without_output(outcome: &Outcome) -> Outcome {
    let mut outcome = outcome.clone();
    outcome.comparison.excerpts.clear();
    for case in &mut outcome.cases {
        let reruns = case.pairs.iter_mut().flat_map(|pair| [&mut pair.base, &mut pair.head]);
        case.head.iter_mut().chain(&mut case.base).chain(reruns).for_each(|measurement| measurement.tail.clear());
    }
    outcome
}
