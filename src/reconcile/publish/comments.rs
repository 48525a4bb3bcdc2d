//! Keeps one comment of each kind on a pull request.

use crate::config::Commenting;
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

    let before = std::mem::take(&mut sent.comments);
    sent.replaced.clear();
    for kind in Kind::ALL {
        let marker = comment::marker(kind);
        let mut found: Vec<(u64, &String)> = own
            .iter()
            .filter_map(|own| Some((own.id, own.body.as_ref()?)))
            .filter(|(_, body)| body.starts_with(&marker))
            .collect();

        // There are two if a comment was posted anew and GitHub's answer was lost.
        found.sort();
        let Some((id, body)) = found.pop() else {
            continue;
        };
        sent.replaced.extend(found.iter().map(|(id, _)| id));

        let known = before.get(&kind).filter(|known| known.id == id);
        let comment = SentComment {
            id,
            content: digest(body),
            red: known.and_then(|known| known.red),
        };
        sent.comments.insert(kind, comment);
        if !sent.searched {
            sent.carried.extend(Carried::all_in(body));
        }
    }

    sent.searched = true;
    Ok(())
}

/// Edits the comment of this kind if it has changed, or posts it if there is none. One that turns
/// red is posted anew, since an edit notifies nobody.
pub async fn send(api: &Repo, number: u64, kind: Kind, view: &View, sent: &mut Sent) -> Result<()> {
    let report = view.report();
    let commenting = view.commenting();
    let known = sent.comments.get(&kind).cloned();
    let is_wanted = match commenting {
        Commenting::Always => report.has(kind),
        Commenting::Changes => report.has_change(kind),
        Commenting::Never => false,
    };
    if known.is_none() && !is_wanted {
        return Ok(());
    }

    // A comment stays red for this purpose while the next commit is measured.
    let gate = view.pipeline.gate();
    let is_red = report.is_red(kind);
    let was_red = known.as_ref().and_then(|known| known.red);
    let red = is_red || (was_red == Some(true) && !gate.is_final());
    let turns_red = is_red && was_red == Some(false) && commenting != Commenting::Never;

    let body = report.comment(kind);
    let content = digest(&body);
    let priority = if gate == Gate::Running && !turns_red {
        Priority::Progress
    } else {
        Priority::Report
    };

    let id = match known {
        None => api.post_comment(number, &body, priority).await?,
        Some(known) if turns_red => match api.post_comment(number, &body, priority).await {
            Ok(id) => {
                sent.replaced.push(known.id);
                id
            }
            // A locked conversation takes no new comment, but its comment must still be true.
            Err(github::Error::Refused { .. }) => {
                api.edit_comment(known.id, &body, priority).await?;
                known.id
            }
            Err(error) => return Err(error),
        },
        Some(known) if known.content == content => known.id,
        Some(known) => match github::optional(api.edit_comment(known.id, &body, priority).await)? {
            Some(()) => known.id,
            None => api.post_comment(number, &body, priority).await?,
        },
    };

    let red = Some(red);
    sent.comments.insert(kind, SentComment { id, content, red });
    Ok(())
}

pub async fn delete_replaced(api: &Repo, sent: &mut Sent) -> Result<()> {
    while let Some(id) = sent.replaced.last() {
        github::optional(api.delete_comment(*id).await)?;
        sent.replaced.pop();
    }
    Ok(())
}

/// GitHub may change a comment's line ends and trims it, so neither counts.
fn digest(body: &str) -> Digest {
    Digest::of(&body.replace("\r\n", "\n").trim())
}
