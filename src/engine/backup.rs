//! Keeps results for good, such as a merged pull request's: in the backup repository or, without
//! one, in the store's archive.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::json;

use super::dossier::SubjectState;
use super::look::Reconciliation;
use super::{Engine, keys};
use crate::github::types::Pull;
use crate::model::{RepoName, text};
use crate::report::sheet::{self, Column};
use crate::store::Batch;
use crate::verdict::Outcome;

const FORMAT: u32 = 1;

type Files = BTreeMap<String, Vec<u8>>;

impl Reconciliation<'_> {
    pub(super) async fn back_up(&self, pull: &Pull, dossier: &SubjectState) -> anyhow::Result<()> {
        let view = self
            .engine
            .view_of(self.repo.clone(), dossier.clone())
            .await?;
        let folder = format!("{}/pulls/{}", self.repo.name, pull.number);
        let json_file = |head: &crate::model::Sha, key: &str, content: serde_json::Value| {
            let accepted = dossier
                .pipeline
                .orders
                .accepted
                .as_ref()
                .filter(|_| *head == dossier.pipeline.facts.head.sha);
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
            let name = format!("{folder}/{}", file_name(&outcome.stage_key()));
            files.insert(
                format!("{name}.json"),
                json_file(&outcome.head.sha, "run", json!(without_output(outcome))),
            );
            if outcome.gives_results {
                files.insert(
                    format!("{name}.csv"),
                    sheet::write(
                        &outcome.comparison.lines,
                        &sheet::COLUMNS.map(Column::Known),
                        b',',
                    )?,
                );
            }
        }

        // After closing and reopening, the comment is all that is left of a stage that passed.
        for (carried, _) in view.report().carried {
            let name = format!(
                "{folder}/{}+{}.json",
                file_name(&carried.stage),
                carried.kind.as_str()
            );
            let mut carried = carried.clone();
            carried.markdown = carried
                .markdown
                .replace(view.link.rsplit('?').next().unwrap_or_default(), "");
            files.insert(name, json_file(&carried.head, "comment", json!(carried)));
        }

        // `owner/name#1` in the message would leave a backlink on the pull request.
        let message = format!("Back up pull request {} of {}", pull.number, self.repo.name);
        self.engine
            .keep_for_good(&self.repo.name, &files, &message)
            .await
            .context("the backup failed, so the results stay")
    }
}

impl Engine {
    pub(super) async fn keep_for_good(
        &self,
        repo: &RepoName,
        files: &Files,
        message: &str,
    ) -> anyhow::Result<()> {
        if let Some(backup) = self.settings.backup_repo(repo) {
            return self.commit_to(backup, files, message).await;
        }
        let mut batch = Batch::default();
        for (path, content) in files {
            batch.put(keys::archive(path), &String::from_utf8_lossy(content));
        }
        self.store.commit(batch).await
    }

    pub(super) async fn commit_to(
        &self,
        name: &RepoName,
        files: &Files,
        message: &str,
    ) -> anyhow::Result<()> {
        if files.is_empty() {
            return Ok(());
        }

        let _one_at_a_time = self.committing.lock().await;
        let commit = async {
            self.app
                .wait()
                .await
                .find_repo(name)
                .await?
                .commit_files(files, message)
                .await
        };

        commit
            .await
            .with_context(|| format!("cannot commit to {name}"))?;
        tracing::info!(to = %name, files = files.len(), "committed");
        Ok(())
    }
}

/// One part of a path. `perf (gfx942)` becomes `perf@gfx942`, and `release/7` becomes
/// `release%2F7`. Git takes no name that starts with `.git`.
pub(super) fn file_name(title: &impl ToString) -> String {
    let plain = |c: char| c.is_alphanumeric() || " ._-@".contains(c);
    let escape = |c: char| {
        percent_encoding::utf8_percent_encode(&c.to_string(), percent_encoding::NON_ALPHANUMERIC)
            .to_string()
    };
    let name = text::shorten(&title.to_string(), 110)
        .replace(" (", "@")
        .replace(')', "");

    let name: String = name
        .chars()
        .map(|c| if plain(c) { c.to_string() } else { escape(c) })
        .collect();
    if name.starts_with('.') || name.is_empty() {
        format!("_{name}")
    } else {
        name
    }
}

/// A backup holds results. What the jobs printed is deleted with their logs.
pub(super) fn without_output(outcome: &Outcome) -> Outcome {
    let mut outcome = outcome.clone();
    outcome.comparison.excerpts.clear();
    for case in &mut outcome.cases {
        let reruns = case
            .pairs
            .iter_mut()
            .flat_map(|pair| [&mut pair.base, &mut pair.head]);
        case.head
            .iter_mut()
            .chain(&mut case.base)
            .chain(reruns)
            .for_each(|measurement| measurement.tail.clear());
    }

    outcome
}
