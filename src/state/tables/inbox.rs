//! Work items, each of which says that a subject needs attention, and the leases under which
//! workers give it.
//!
//! An item is keyed by its subject and the kind of its reason. A burst of events therefore leaves
//! one item, and an event that comes during a reconciliation causes one more.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::github::event::MergeGroup;
use crate::model::{Digest, RepoId, RepoName, Sha, Subject, TaskId};
use crate::plan::Facts;
use crate::plan::command::Command;
use crate::state::handle::{State, Transaction};
use crate::state::key::{Key, Prefix};
use crate::state::service::{Owns, Reads, Submits};
use crate::state::signals::{INBOX, Lane};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkItem {
    pub subject: Subject,
    pub at: Timestamp,
    /// This is `None` unless the item stems from a webhook delivery.
    #[serde(rename = "place")]
    pub origin: Option<Origin>,
    #[serde(rename = "news")]
    pub reason: Reason,
}

/// Where an event came from. It lets the server reach a repository that it has not met before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub installation: u64,
    pub name: RepoName,
    /// The head as the event had it. It serves only to say in the check why reconciling fails.
    #[serde(default)]
    pub head: Option<Sha>,
    /// The id of the delivery, which is logged.
    #[serde(default)]
    pub delivery: String,
}

/// Why a subject needs attention.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Something has happened that calls for reading the subject from GitHub again.
    Event,
    /// This commit was pushed to the pull request, at this time by GitHub's clock.
    NewHead(Sha, Timestamp),
    /// The commit was pushed to this branch.
    Push(String),
    /// What this App posted may have been edited, deleted or covered.
    Tampered,
    Commands(CommandRequest),
    /// The commit has entered the merge queue.
    Queued(MergeGroup),
    /// The commit has left the merge queue. The value says whether it was merged.
    Dequeued(bool),
    /// A night has begun, and these are the facts of one of its branches.
    Night(Box<Facts>),
    /// A sweep found that the subject differs from what is stored.
    Sweep,
    /// A run has begun or ended, or another CI has reported. The pull request need not be read
    /// again. This is also the reason of every task.
    Progress,
}

impl Reason {
    /// The last part of its item's key. A newer item replaces an older one of the same kind.
    fn kind(&self) -> &str {
        match self {
            Self::Event => "event",
            Self::NewHead(..) => "head",
            Self::Push(_) => "push",
            Self::Tampered => "tampered",
            Self::Commands(request) => &request.id,
            Self::Queued(_) => "queued",
            Self::Dequeued(_) => "dequeued",
            Self::Night(_) => "night",
            Self::Sweep => "sweep",
            Self::Progress => "progress",
        }
    }
}

/// The commands of one comment, or a press of the check's Re-run button.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandRequest {
    /// This is the same however often the request is delivered.
    pub id: String,
    pub comment: Option<u64>,
    /// The commit whose button was pressed.
    pub commit: Option<Sha>,
    pub by: String,
    pub when: Moment,
    pub commands: Vec<Command>,
}

/// When an event took place. GitHub's time for an event has whole seconds, so the time of its
/// delivery breaks ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    pub happened: Timestamp,
    pub delivered: Timestamp,
}

/// The lease on a subject while a worker attends to it, and its back-off between attempts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    /// The server that is at work on it. This is `None` during a back-off.
    pub holder: Option<String>,
    /// The end of the lease, or of the back-off.
    pub until: Timestamp,
    /// The number of attempts that have not ended well since the last one that did.
    pub failures: u32,
    /// The digest of the items that the last attempt had. Any other items cut the back-off short.
    /// It is `None` if nothing may do so, as during GitHub's rate limit.
    pub tried: Option<Digest>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

const LEASES: &str = "turn/";

pub fn all_items() -> Prefix<WorkItem> {
    Prefix::new(INBOX)
}

pub fn items(subject: &Subject) -> Prefix<WorkItem> {
    Prefix::new(format!("{INBOX}{subject}/"))
}

pub fn lease(subject: &Subject) -> Key<Lease> {
    Key::new(format!("{LEASES}{subject}"))
}

impl<S: Submits<WorkItem>> Transaction<S> {
    pub fn add_item(&mut self, item: &WorkItem) {
        self.changes
            .put(items(&item.subject).key(item.reason.kind()), item);
    }

    /// Asks for a subject of a known repository to be reconciled.
    pub fn request(&mut self, subject: &Subject, reason: Reason) {
        let at = self.clock().now();
        self.add_item(&WorkItem {
            subject: subject.clone(),
            at,
            origin: None,
            reason,
        });
    }

    pub fn request_task(&mut self, repo: RepoId, task: TaskId) {
        self.request(&Subject::task(repo, task), Reason::Progress);
    }
}

impl<S: Reads<WorkItem>> State<S> {
    /// The number of subjects that have a work item.
    pub async fn inbox_size(&self) -> Result<usize> {
        let keys = self.keys(&all_items()).await?;
        let subjects: BTreeSet<&str> = keys
            .iter()
            .filter_map(|key| Some(key.text.rsplit_once('/')?.0))
            .collect();
        Ok(subjects.len())
    }
}

impl<S: Owns<WorkItem> + Owns<Lease>> State<S> {
    /// Returns once this server has committed a work item for the lane.
    pub async fn new_work(&self, lane: Lane) {
        self.database.signals().lane(lane).notified().await;
    }

    /// Returns all leases and back-offs, with their subjects.
    pub async fn leases(&self) -> Result<Vec<(Subject, Lease)>> {
        let prefix = Prefix::new(LEASES);
        let leases = self.list::<Lease>(&prefix).await?.into_iter();
        let with_subject = leases.filter_map(|lease| {
            let subject = prefix.rest(&lease.key).to_owned().try_into().ok()?;
            Some((subject, lease.value))
        });
        Ok(with_subject.collect())
    }
}
