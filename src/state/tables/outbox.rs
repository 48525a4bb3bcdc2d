//! Mails and commits that wait to be delivered, and the archive that stands in for a backup
//! repository.
//!
//! A message is committed together with whatever caused it. Each is a task of its own, so one
//! that fails is retried by itself.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::inbox::WorkItem;
use crate::model::{RepoId, RunId, Subject, TaskId};
use crate::state::handle::Transaction;
use crate::state::key::{Key, Prefix};
use crate::state::service::Submits;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutboxMessage {
    Mail(Mail),
    Commit(Commit),
}

#[derive(Serialize, Deserialize)]
pub struct Mail {
    pub subject: String,
    pub text: String,
    pub html: String,
    #[serde(rename = "name")]
    pub workbook_name: String,
    pub workbook: Bytes,
    /// The addresses that have the mail already.
    pub reached: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Commit {
    #[serde(rename = "shelf")]
    pub destination: Destination,
    /// The content of each file, by its path.
    pub files: BTreeMap<String, Bytes>,
    pub message: String,
    /// A subject that keeps its data until the commit is made, and is then reconciled again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited_by: Option<Subject>,
}

/// The repository that this stands for is looked up at each attempt, so that a mended setting
/// reaches a message that is waiting.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Backup,
    Reports,
}

/// The content of a file, which is stored as base64.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Bytes(pub Vec<u8>);

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

/// A file that would have gone to the backup repository, had there been one.
#[derive(Serialize, Deserialize)]
pub struct ArchivedFile(pub String);

pub fn message(repo: RepoId, id: &RunId) -> Key<OutboxMessage> {
    Key::new(format!("parcel/{repo}/{id}"))
}

pub(in crate::state) fn archive(folder: &str) -> Prefix<ArchivedFile> {
    Prefix::new(format!("archive/{folder}"))
}

pub fn archived(path: &str) -> Key<ArchivedFile> {
    archive("").key(path)
}

impl<S: Submits<OutboxMessage> + Submits<WorkItem>> Transaction<S> {
    /// Puts a message in the outbox, and returns its id.
    pub fn post(&mut self, repo: RepoId, content: &OutboxMessage) -> RunId {
        let id = self.clock().new_id();
        self.changes.put(message(repo, &id), content);
        self.request_task(repo, TaskId::Delivery(id.clone()));
        id
    }
}
