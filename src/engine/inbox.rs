//! Hints: "this subject needs a look". They are keyed by subject and kind, so a burst of events
//! leaves one hint, and a hint that comes during a look earns another.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::dossier::{Moment, SubjectState};
use super::{Engine, keys};
use crate::github::event::{Event, EventKind, MergeGroup};
use crate::model::{RepoId, RepoName, Sha, Subject, Target, Task};
use crate::plan::command::{self, Command};
use crate::plan::{Facts, Gate};
use crate::store::Batch;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkItem {
    pub subject: Subject,
    pub at: Timestamp,
    /// None where the repository is known already.
    pub place: Option<Origin>,
    pub news: Reason,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub installation: u64,
    pub name: RepoName,
    /// As the event had it. It serves only to say why a look fails.
    #[serde(default)]
    pub head: Option<Sha>,
    /// For the log.
    #[serde(default)]
    pub delivery: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Something happened on GitHub.
    Event,
    NewHead(Sha, Timestamp),
    /// To this branch.
    Push(String),
    /// What this App posted may have been edited, deleted or covered.
    Tampered,
    Commands(CommandRequest),
    Queued(MergeGroup),
    /// With whether it was merged.
    Dequeued(bool),
    /// A night has begun, and these are the facts of one of its branches.
    Night(Box<Facts>),
    Sweep,
    /// A run has begun or ended, or another CI has reported. The pull request need not be read
    /// again.
    Progress,
}

/// The commands of one comment, or a press of the Re-run button.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandRequest {
    /// The same however often it is delivered.
    pub id: String,
    pub comment: Option<u64>,
    /// The commit whose button was pressed.
    pub commit: Option<Sha>,
    pub by: String,
    pub when: Moment,
    pub commands: Vec<Command>,
}

impl WorkItem {
    pub fn new(subject: &Subject, place: Option<Origin>, news: Reason) -> Self {
        Self {
            subject: subject.clone(),
            at: Timestamp::now(),
            place,
            news,
        }
    }

    pub fn chore(repo: RepoId, chore: Task) -> Self {
        Self::new(
            &Subject {
                repo,
                target: Target::Task(chore),
            },
            None,
            Reason::Progress,
        )
    }

    pub fn add_to(&self, batch: &mut Batch) {
        let kind = match &self.news {
            Reason::Event => "event",
            Reason::NewHead(..) => "head",
            Reason::Push(_) => "push",
            Reason::Tampered => "tampered",
            Reason::Commands(said) => &said.id,
            Reason::Queued(_) => "queued",
            Reason::Dequeued(_) => "dequeued",
            Reason::Night(_) => "night",
            Reason::Sweep => "sweep",
            Reason::Progress => "progress",
        };

        batch.put(format!("{}{kind}", keys::inbox(&self.subject)), self);
    }
}

impl Engine {
    /// Returns once the event is on disk.
    pub async fn accept(&self, event: Event, delivery: &str) -> anyhow::Result<()> {
        self.metrics.deliveries.inc();
        let Event::In {
            repo,
            name,
            installation,
            what,
        } = event
        else {
            // Nothing to store: there is a sweep at every start too.
            self.sweep_now.notify_one();
            return Ok(());
        };

        let now = Timestamp::now();
        let pull = |number| vec![Subject::pull(repo, number)];
        let head = if let EventKind::Pull(_, head, _) = &what {
            head.clone()
        } else {
            None
        };
        let (subjects, news) = match what {
            EventKind::Pull(number, Some(head), Some(at)) => {
                (pull(number), Reason::NewHead(head, at))
            }
            EventKind::Pull(number, ..) => (pull(number), Reason::Event),
            EventKind::Tampered(number) => (pull(number), Reason::Tampered),
            EventKind::Pushed(branch, commit) => (
                vec![Subject::push(repo, commit, &branch)],
                Reason::Push(branch),
            ),
            EventKind::Queued(commit, group) => (
                vec![Subject {
                    repo,
                    target: Target::Queue(commit),
                }],
                Reason::Queued(group),
            ),
            EventKind::Dequeued(commit, merged) => (
                vec![Subject {
                    repo,
                    target: Target::Queue(commit),
                }],
                Reason::Dequeued(merged),
            ),
            EventKind::Reported(commit) => {
                (self.subjects_at(repo, &commit).await?, Reason::Progress)
            }
            EventKind::Commented(number, comment) => {
                let commands = command::read(comment.body.as_deref().unwrap_or_default());
                let subjects = if commands.is_empty() {
                    Vec::new()
                } else {
                    pull(number)
                };
                let when = Moment {
                    happened: comment.created_at.unwrap_or(now),
                    delivered: now,
                };

                let by = comment.user.unwrap_or_default().login;
                (
                    subjects,
                    Reason::Commands(CommandRequest {
                        id: format!("comment-{}", comment.id),
                        comment: Some(comment.id),
                        commit: None,
                        by,
                        when,
                        commands,
                    }),
                )
            }
            EventKind::Rerun {
                commit,
                subject,
                by,
            } => {
                let subjects = match subject.filter(|subject| subject.repo == repo) {
                    Some(subject) => vec![subject],
                    None => self.subjects_at(repo, &commit).await?,
                };
                let id = format!("button-{}", crate::model::Digest::of(&delivery));
                let when = Moment {
                    happened: now,
                    delivered: now,
                };

                (
                    subjects,
                    Reason::Commands(CommandRequest {
                        id,
                        comment: None,
                        commit: Some(commit),
                        by,
                        when,
                        commands: vec![Command::Run(None)],
                    }),
                )
            }
        };

        let place = Origin {
            installation,
            name,
            head,
            delivery: crate::model::text::shorten(delivery, 64).into_owned(),
        };

        self.hint(
            subjects
                .iter()
                .map(|subject| WorkItem::new(subject, Some(place.clone()), news.clone()))
                .collect(),
        )
        .await
    }

    pub(super) async fn hint(&self, hints: Vec<WorkItem>) -> anyhow::Result<()> {
        if !hints.is_empty() {
            let mut batch = Batch::default();
            hints.iter().for_each(|hint| hint.add_to(&mut batch));
            self.commit_hints(batch).await?;
        }
        Ok(())
    }

    /// For a batch that has hints in it.
    pub(super) async fn commit_hints(&self, batch: Batch) -> anyhow::Result<()> {
        self.store.commit(batch).await?;
        self.hinted.notify_one();
        Ok(())
    }

    /// Pull requests with the same head share its statuses and check. This has some of the others
    /// post theirs again, so that one's pass does not cover another's failure.
    pub(super) async fn remind_siblings(
        &self,
        subject: &Subject,
        head: &Sha,
        which: fn(Gate) -> bool,
    ) -> anyhow::Result<()> {
        let mut hints = Vec::new();
        for other in self
            .subjects_at(subject.repo, head)
            .await?
            .iter()
            .filter(|other| *other != subject && other.number().is_some())
        {
            let dossier = self
                .store
                .value::<SubjectState>(&keys::dossier(other))
                .await?;
            hints.extend(
                dossier
                    .filter(|dossier| which(dossier.pipeline.gate()))
                    .map(|_| WorkItem::new(other, None, Reason::Tampered)),
            );
        }

        self.hint(hints).await
    }

    async fn subjects_at(&self, repo: RepoId, commit: &Sha) -> anyhow::Result<Vec<Subject>> {
        Ok(self
            .store
            .list(&keys::heads(repo, commit))
            .await?
            .into_iter()
            .map(|stored| stored.value)
            .collect())
    }
}
