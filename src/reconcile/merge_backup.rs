//! Writes a merged pull request's results as files, and hands them to the outbox.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::context::Context;
use crate::error::{Error, Result};
use crate::github::types::Pull;
use crate::model::{Digest, Sha, TaskId};
use crate::report::backup::{self, file_name};
use crate::report::sheet::{self, Column};
use crate::state::Stored;
use crate::state::outbox::{self, Bytes, Commit, Destination, OutboxMessage};
use crate::state::subjects::{PostedBackup, SubjectState};
use crate::view::View;

/// Returns true once the backup has been made. Until then it sees to it that the backup is in the
/// outbox.
pub async fn ensure(cx: &Context<'_>, pull: &Pull, stored: &Stored<SubjectState>) -> Result<bool> {
    let view = cx.views.gather(&cx.repo, &stored.value).await?;
    let files = files(&view, pull)?;
    if files.is_empty() {
        return Ok(true);
    }
    // A stopped run's results do not change, but a search of the comments can still add files.
    let paths = Digest::of(&Vec::from_iter(files.keys()));

    let mut tx = cx.state.begin();
    if let Some(posted) = &stored.value.backup
        && posted.paths == paths
    {
        if !cx
            .state
            .contains(&outbox::message(cx.repo.id, &posted.message))
            .await?
        {
            return Ok(true);
        }
        // Whatever prompted this reconciliation also cuts the delivery's back-off short.
        tx.request_task(cx.repo.id, TaskId::Delivery(posted.message.clone()));
        tx.commit().await?;
        return Ok(false);
    }

    let commit = Commit {
        destination: Destination::Backup,
        files,
        // `owner/name#1` in the message would leave a backlink on the pull request.
        message: format!("Back up pull request {} of {}", pull.number, cx.repo.name),
        awaited_by: Some(cx.subject.clone()),
    };
    let message = tx.post(cx.repo.id, &OutboxMessage::Commit(commit));
    let waiting = SubjectState {
        backup: Some(PostedBackup { message, paths }),
        ..stored.value.clone()
    };
    tx.commit_subject(Some(stored), waiting).await?;
    Ok(false)
}

fn files(view: &View, pull: &Pull) -> Result<BTreeMap<String, Bytes>> {
    let folder = format!("{}/pulls/{}", view.repo.name, pull.number);

    let mut files = BTreeMap::new();
    for outcome in view.outcomes.values() {
        let name = format!("{folder}/{}", file_name(&outcome.stage_key()));
        let run = json!(backup::without_output(outcome));
        files.insert(
            format!("{name}.json"),
            json_file(view, pull, &outcome.head.sha, "run", run),
        );

        if outcome.gives_results {
            let columns = sheet::COLUMNS.map(Column::Known);
            let table =
                sheet::write(&outcome.comparison.lines, &columns, b',').map_err(Error::internal)?;
            files.insert(format!("{name}.csv"), Bytes(table));
        }
    }

    // After closing and reopening, the comment is all that is left of a stage that passed. The key
    // of its signed links stays out of the backup.
    let link_key = view.link.rsplit('?').next().unwrap_or_default();
    for (carried, _) in view.report().carried {
        let mut section = carried.clone();
        section.markdown = section.markdown.replace(link_key, "");

        let name = format!(
            "{folder}/{}+{}.json",
            file_name(&section.stage),
            section.kind.as_str()
        );
        files.insert(
            name,
            json_file(view, pull, &section.head, "comment", json!(section)),
        );
    }
    Ok(files)
}

/// A file with `content` under `key`, after what is known of the merge. `head` is the commit that
/// the content is about.
fn json_file(view: &View, pull: &Pull, head: &Sha, key: &str, content: Value) -> Bytes {
    let pipeline = &view.pipeline;
    // An acceptance holds only for the commit that it was given on.
    let accepted = if *head == pipeline.facts.head.sha {
        pipeline.orders.accepted.as_ref()
    } else {
        None
    };

    let file = json!({
        "format": backup::FORMAT,
        "repository": view.repo.name,
        "repository_id": view.repo.id,
        "pull_request": pull.number,
        "base_branch": pull.base.branch,
        "merged_at": pull.merged_at,
        "merge_commit": pull.merge_commit_sha,
        "accepted": accepted,
        key: content,
    });
    Bytes(format!("{file:#}\n").into_bytes())
}
