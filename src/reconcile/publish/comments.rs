//! Keeps one comment of each kind on a pull request.

use crate::github::{self, Priority, Repo, Result};
use crate::model::{Digest, Kind};
use crate::plan::Gate;
use crate::report::{Carried, comment};
use crate::state::subjects::{Sent, SentComment};
use crate::view::View;

/// Finds this App's comments by their marker and their author, since anyone can copy a marker. The
/// first search also reads their sections back, in case the pull request has been reopened.
pub async fn search(api: &Repo, number: u64, login: &str, sent: &mut Sent) -> Result<()> {
    let own = api.comments_by(number, login).await?;

    sent.comments.clear();
    for kind in Kind::ALL {
        let marker = comment::marker(kind);
        let mut bodies = own
            .iter()
            .filter_map(|own| Some((own.id, own.body.as_ref()?)));
        let Some((id, body)) = bodies.find(|(_, body)| body.starts_with(&marker)) else {
            continue;
        };

        sent.comments.insert(
            kind,
            SentComment {
                id,
                content: digest(body),
            },
        );
        if !sent.searched {
            sent.carried.extend(Carried::all_in(body));
        }
    }

    sent.searched = true;
    Ok(())
}

/// Edits the comment of this kind if it has changed, or posts it if there is none.
pub async fn send(api: &Repo, number: u64, kind: Kind, view: &View, sent: &mut Sent) -> Result<()> {
    let report = view.report();
    let known = sent.comments.get(&kind);
    if known.is_none() && !report.has(kind) {
        return Ok(());
    }

    let body = report.comment(kind);
    let content = digest(&body);
    if known.is_some_and(|known| known.content == content) {
        return Ok(());
    }

    let priority = if view.pipeline.gate() == Gate::Running {
        Priority::Progress
    } else {
        Priority::Report
    };
    let id = if let Some(known) = known
        && github::optional(api.edit_comment(known.id, &body, priority).await)?.is_some()
    {
        known.id
    } else {
        api.post_comment(number, &body, priority).await?
    };
    sent.comments.insert(kind, SentComment { id, content });
    Ok(())
}

/// GitHub may change a comment's line ends and trims it, so neither counts.
fn digest(body: &str) -> Digest {
    Digest::of(&body.replace("\r\n", "\n").trim())
}
