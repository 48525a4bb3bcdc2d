//! Turns a webhook's event into work items. It never calls GitHub.

use jiff::Timestamp;
use tokio::sync::Notify;

use crate::error::Result;
use crate::github::event::{Event, EventKind};
use crate::github::types::Comment;
use crate::model::{Digest, RepoId, Sha, Subject, Target, text};
use crate::plan::command::{self, Command};
use crate::state::inbox::{CommandRequest, Moment, Origin, Reason, WorkItem};
use crate::state::{State, service};

const MAX_DELIVERY_ID_CHARS: usize = 64;

pub struct Intake {
    state: State<service::Intake>,
    installations_changed: Notify,
}

impl Intake {
    pub fn new(state: State<service::Intake>) -> Self {
        Self {
            state,
            installations_changed: Notify::new(),
        }
    }

    /// Returns once the event is on disk.
    pub async fn accept(&self, event: Event, delivery: &str) -> Result<()> {
        self.state.metrics().deliveries.inc();
        let Event::In {
            repo,
            name,
            installation,
            what,
        } = event
        else {
            // Nothing need be stored for this, since there is a sweep at every start too.
            self.installations_changed.notify_one();
            return Ok(());
        };

        let head = match &what {
            EventKind::Pull(_, head, _) => head.clone(),
            _ => None,
        };
        let origin = Origin {
            installation,
            name,
            head,
            delivery: text::shorten(delivery, MAX_DELIVERY_ID_CHARS).into_owned(),
        };

        let now = self.state.clock().now();
        let (subjects, reason) = self.route(repo, what, delivery, now).await?;

        let mut tx = self.state.begin();
        for subject in subjects {
            tx.add_item(&WorkItem {
                subject,
                at: now,
                origin: Some(origin.clone()),
                reason: reason.clone(),
            });
        }
        tx.commit().await
    }

    /// Returns when the App has been installed or removed somewhere, or a repository has changed.
    pub(super) async fn installations_changed(&self) {
        self.installations_changed.notified().await;
    }

    /// Says which subjects an event concerns, and why.
    async fn route(
        &self,
        repo: RepoId,
        what: EventKind,
        delivery: &str,
        now: Timestamp,
    ) -> Result<(Vec<Subject>, Reason)> {
        let pull = |number: u64| vec![Subject::pull(repo, number)];
        let merge_group = |commit: Sha| {
            vec![Subject {
                repo,
                target: Target::Queue(commit),
            }]
        };

        Ok(match what {
            EventKind::Pull(number, Some(head), Some(at)) => {
                (pull(number), Reason::NewHead(head, at))
            }
            EventKind::Pull(number, ..) => (pull(number), Reason::Event),
            EventKind::Tampered(number) => (pull(number), Reason::Tampered),
            EventKind::Pushed(branch, commit) => (
                vec![Subject::push(repo, commit, &branch)],
                Reason::Push(branch),
            ),
            EventKind::Queued(commit, group) => (merge_group(commit), Reason::Queued(group)),
            EventKind::Dequeued(commit, merged) => (merge_group(commit), Reason::Dequeued(merged)),
            EventKind::Reported(commit) => (
                self.state.subjects_at(repo, &commit).await?,
                Reason::Progress,
            ),
            EventKind::Commented(number, comment) => {
                let request = comment_request(comment, now);
                let subjects = if request.commands.is_empty() {
                    Vec::new()
                } else {
                    pull(number)
                };
                (subjects, Reason::Commands(request))
            }
            EventKind::Rerun {
                commit,
                subject,
                by,
            } => {
                let subjects = match subject {
                    Some(subject) if subject.repo == repo => vec![subject],
                    _ => self.state.subjects_at(repo, &commit).await?,
                };
                (
                    subjects,
                    Reason::Commands(button_request(commit, by, delivery, now)),
                )
            }
        })
    }
}

fn comment_request(comment: Comment, now: Timestamp) -> CommandRequest {
    CommandRequest {
        id: format!("comment-{}", comment.id),
        comment: Some(comment.id),
        commit: None,
        commands: command::read(comment.body.as_deref().unwrap_or_default()),
        by: comment.user.unwrap_or_default().login,
        when: Moment {
            happened: comment.created_at.unwrap_or(now),
            delivered: now,
        },
    }
}

fn button_request(commit: Sha, by: String, delivery: &str, now: Timestamp) -> CommandRequest {
    CommandRequest {
        id: format!("button-{}", Digest::of(&delivery)),
        comment: None,
        commit: Some(commit),
        by,
        when: Moment {
            happened: now,
            delivered: now,
        },
        commands: vec![Command::Run(None)],
    }
}
