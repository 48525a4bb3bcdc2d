//! Writes a merged pull request's results as files, and hands them to the outbox.

use regex::Regex;
use serde_json::{Value, json};

use super::context::Context;
use crate::error::{Error, Result};
use crate::github::types::Pull;
use crate::model::{Digest, RunId, Sha, TaskId};
use crate::plan::Acceptance;
use crate::report::Carried;
use crate::report::backup::{self, File, file_name};
use crate::report::sheet::{self, Column};
use crate::state::subjects::{PostedBackup, SubjectState};
use crate::state::{Stored, outbox};
use crate::verdict::Outcome;
use crate::view::View;

/// Returns true once the backup has been made. Until then it sees to it that the backup is in the
/// outbox.
pub async fn ensure(cx: &Context<'_>, pull: &Pull, stored: &Stored<SubjectState>) -> Result<bool> {
    let mut view = cx.views.gather(&cx.repo, &stored.value).await?;
    let mut files = section_files(&view, pull);

    // A stopped run's results do not change, but a search of the comments can still add files.
    let stages = Vec::from_iter(view.outcomes.values().map(Outcome::stage_key));
    let sections = Vec::from_iter(files.iter().map(|(path, _)| path));
    let paths = Digest::of(&(stages, sections));
    if let Some(posted) = &stored.value.backup
        && posted.paths == paths
        && !is_damaged(cx, posted).await?
    {
        return is_delivered(cx, posted).await;
    }

    for (run, mut outcome) in std::mem::take(&mut view.outcomes) {
        cx.state.load_cases(cx.subject, &run, &mut outcome).await?;
        files.extend(stage_files(&view, pull, outcome)?);
    }

    // `owner/name#1` in the message would leave a backlink on the pull request.
    let text = format!("Back up pull request {} of {}", pull.number, cx.repo.name);
    let mut tx = cx.state.begin();
    let mut others = tx.post_backup(cx.repo.id, files, &text, Some(cx.subject));
    let Some(message) = others.pop() else {
        return Ok(true);
    };

    let waiting = SubjectState {
        backup: Some(PostedBackup {
            message,
            others,
            paths,
        }),
        ..stored.value.clone()
    };
    tx.commit_subject(Some(stored), waiting).await?;
    Ok(false)
}

/// A damaged message has left the outbox without being delivered.
async fn is_damaged(cx: &Context<'_>, posted: &PostedBackup) -> Result<bool> {
    for id in messages(posted) {
        let key = outbox::message(cx.repo.id, id);
        if cx.state.was_set_aside(&key).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn messages(posted: &PostedBackup) -> impl Iterator<Item = &RunId> {
    posted.others.iter().chain([&posted.message])
}

async fn is_delivered(cx: &Context<'_>, posted: &PostedBackup) -> Result<bool> {
    let mut waiting: Vec<&RunId> = Vec::new();
    for id in messages(posted) {
        if cx.state.contains(&outbox::message(cx.repo.id, id)).await? {
            waiting.push(id);
        }
    }

    // Whatever prompted this reconciliation also cuts the deliveries' back-off short.
    let mut tx = cx.state.begin();
    for id in &waiting {
        tx.request_task(cx.repo.id, TaskId::Delivery((*id).clone()));
    }
    tx.commit().await?;
    Ok(waiting.is_empty())
}

fn folder(view: &View, pull: &Pull) -> String {
    format!("{}/pulls/{}", view.repo.name, pull.number)
}

fn stage_files(view: &View, pull: &Pull, outcome: Outcome) -> Result<Vec<File>> {
    let stem = format!("{}/{}", folder(view, pull), file_name(&outcome.stage_key()));

    let mut files = Vec::new();
    if outcome.gives_results {
        let columns = sheet::COLUMNS.map(Column::Known);
        let table =
            sheet::write(&outcome.comparison.lines, &columns, b',').map_err(Error::internal)?;
        let text = String::from_utf8(table).map_err(Error::internal)?;
        files = backup::pieces(format!("{stem}.csv"), text);
    }

    let about = about(view, pull, &outcome.head.sha);
    files.extend(backup::run_files(&stem, &about, outcome));
    Ok(files)
}

/// After closing and reopening, the comment is all that is left of a stage that passed. The key of
/// its signed links stays out of the backup.
fn section_files(view: &View, pull: &Pull) -> Vec<File> {
    #[derive(serde::Serialize)]
    struct SectionFile {
        format: u32,
        #[serde(flatten)]
        about: Value,
        comment: Carried,
    }

    // The repository may have gone public since the comment was written.
    let link_key = Regex::new(r"\bkey=[0-9a-f]{32}\b").expect("the pattern is valid");
    let mut files = Vec::new();
    for (carried, _) in view.report().carried {
        let stage = file_name(&carried.stage);
        let kind = carried.kind.as_str();
        let path = format!("{}/{stage}+{kind}.json", folder(view, pull));

        let file = json!(SectionFile {
            format: backup::FORMAT,
            about: about(view, pull, &carried.head),
            comment: Carried {
                markdown: link_key.replace_all(&carried.markdown, "").into_owned(),
                ..carried.clone()
            },
        });
        files.push((path, format!("{file:#}\n")));
    }
    files
}

/// Returns what a file says of the merge. `head` is the commit that its content is about.
fn about(view: &View, pull: &Pull, head: &Sha) -> Value {
    let pipeline = &view.pipeline;
    let mut all = Vec::new();
    if *head == pipeline.facts.head.sha {
        let brief = |own: Acceptance| json!({"by": own.by, "reason": own.reason});
        all.extend(pipeline.accepted().into_iter().map(brief));
    }
    let mut accepted = all.pop();
    if let Some(accepted) = &mut accepted
        && !all.is_empty()
    {
        accepted["others"] = json!(all);
    }

    json!({
        "repository": view.repo.name,
        "repository_id": view.repo.id,
        "pull_request": pull.number,
        "base_branch": pull.base.branch,
        "merged_at": pull.merged_at,
        "merge_commit": pull.merge_commit_sha,
        "accepted": accepted,
    })
}
