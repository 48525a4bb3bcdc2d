//! Sends GitHub the difference between what it should show and what it was sent.
//!
//! Comments, statuses and the check are each sent by themselves, so that one which fails holds up
//! no other. After an attempt that failed, GitHub is read before anything is created, since the
//! write may have happened although its answer was lost.

mod comments;
mod commits;
mod problems;

pub use commits::{Listed, newest_check};

use super::context::{Context, Failure};
use crate::error::{Error, Result};
use crate::github;
use crate::model::{Kind, Sha};
use crate::plan::Gate;
use crate::report::status;
use crate::state::Stored;
use crate::state::inbox::Reason;
use crate::state::subjects::{self, SentCommit, SubjectState};
use commits::CommitPublisher;
use problems::Problems;

/// How a publication ended. What was sent has been stored, whether or not that was everything.
#[must_use]
pub struct Published {
    pub saved: Stored<SubjectState>,
    /// Why something has to be sent again.
    unsent: Option<github::Error>,
}

impl Published {
    /// Whether all that is left to send is waiting for room under GitHub's limits.
    pub fn is_deferred(&self) -> bool {
        matches!(self.unsent, Some(github::Error::Deferred(_)))
    }

    pub fn into_result(self) -> Result<Stored<SubjectState>, Failure> {
        match self.unsent {
            None => Ok(self.saved),
            Some(error) => Err(Failure::Unpublished(
                Error::from(error).context("not everything could be published"),
            )),
        }
    }
}

/// Publishes a subject's comments, statuses and check, and ends what is pending on earlier heads.
/// `listed` is what GitHub shows on the head, if that has just been read.
pub async fn publish(
    cx: &Context<'_>,
    stored: &Stored<SubjectState>,
    listed: Option<Listed>,
) -> Result<Published> {
    let mut subject = stored.value.clone();
    let mut problems = Problems::default();
    let login = cx.app.info().await?.login();
    let in_doubt = cx.failures > 0 || cx.reasons().any(|reason| *reason == Reason::Tampered);

    // Nothing is posted while it is not known which comments there are, or there could be two.
    let mut knows_comments = subject.sent.searched && !in_doubt;
    if !knows_comments && let Some(number) = cx.subject.number() {
        let search = comments::search(&cx.api, number, &login, &mut subject.sent).await;
        knows_comments = problems.note(search).is_some();
    }

    let view = cx.views.gather(&cx.repo, &subject).await?;
    let sent = &mut subject.sent;
    if knows_comments && let Some(number) = cx.subject.number() {
        for kind in Kind::ALL {
            problems.note(comments::send(&cx.api, number, kind, &view, sent).await);
        }
        problems.note(comments::delete_replaced(&cx.api, sent).await);
    }

    let publisher = CommitPublisher {
        cx,
        view: &view,
        login: &login,
    };
    let head = &view.pipeline.facts.head.sha;
    let mut on_head = sent.commits.remove(head).unwrap_or_default();
    if let Some(listed) = &listed {
        publisher.adopt(&mut on_head, listed);
    } else if in_doubt {
        publisher.read_back(head, &mut on_head).await;
    }
    publish_head(&publisher, &mut on_head, &mut problems).await?;

    for (commit, mut on_commit) in std::mem::take(&mut sent.commits) {
        if in_doubt {
            publisher.read_back(&commit, &mut on_commit).await;
        }
        if problems
            .note(publisher.supersede(&commit, &mut on_commit).await)
            .is_none()
        {
            sent.commits.insert(commit, on_commit);
        }
    }

    sent.commits.insert(head.clone(), on_head);
    sent.refused = problems.refused;
    let saved = cx
        .state
        .begin()
        .commit_subject(Some(stored), subject)
        .await?;
    Ok(Published {
        saved,
        unsent: problems.unsent(),
    })
}

async fn publish_head(
    publisher: &CommitPublisher<'_>,
    sent: &mut SentCommit,
    problems: &mut Problems,
) -> Result<()> {
    let view = publisher.view;
    let head = &view.pipeline.facts.head.sha;
    let purpose = view.pipeline.facts.purpose();

    if purpose.posts_statuses() {
        let changes = status::changes(&view.pipeline, &view.notes, &sent.statuses);
        publisher.send_statuses(head, changes, sent, problems).await;
    }

    if purpose.posts_check() {
        let check = view.check();
        let before = sent.check.clone();
        problems.note(publisher.send_check(head, &check, sent).await);
        if sent.check != before && matches!(check.gate, Gate::Success | Gate::Skipped) {
            remind_siblings(publisher.cx, head, |gate| gate == Gate::Failure).await?;
        }
    }
    Ok(())
}

/// Pull requests with the same head share its statuses and check. This has those of the others
/// whose gate is `selected` post theirs again, so that one's pass does not cover another's failure.
pub async fn remind_siblings(
    cx: &Context<'_>,
    head: &Sha,
    selected: fn(Gate) -> bool,
) -> Result<()> {
    let mut tx = cx.state.begin();
    for other in cx.state.subjects_at(cx.subject.repo, head).await? {
        if other != *cx.subject
            && other.number().is_some()
            && let Some(sibling) = cx.state.value(&subjects::key(&other)).await?
            && selected(sibling.pipeline.gate())
        {
            tx.request(&other, Reason::Tampered);
        }
    }
    tx.commit().await
}
