//! Mails and commits that wait to be delivered. Each is a chore of its own, so one that fails is
//! retried by itself. Where it goes is looked up at each try, so that a mended setting reaches it.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::inbox::WorkItem;
use super::{Engine, RepoRecord, keys};
use crate::mail::Letter;
use crate::model::{RepoId, RunId, Task};
use crate::report::night::WORKBOOK_TYPE;
use crate::store::{Batch, Stored};

/// By then there are newer ones. A commit is never given up.
const GIVE_UP_MAIL: SignedDuration = SignedDuration::from_hours(72);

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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutboxMessage {
    Mail(Mail),
    Commit {
        shelf: Destination,
        files: BTreeMap<String, Bytes>,
        message: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Backup,
    Reports,
}

#[derive(Serialize, Deserialize)]
pub struct Mail {
    pub subject: String,
    pub text: String,
    pub html: String,
    /// The workbook's.
    pub name: String,
    pub workbook: Bytes,
    /// The addresses that have it already.
    pub reached: Vec<String>,
}

impl OutboxMessage {
    pub fn post(&self, repo: RepoId, batch: &mut Batch) {
        let id = RunId::new(Timestamp::now(), fastrand::u32(..));
        batch.put(keys::parcel(repo, &id), self);
        WorkItem::chore(repo, Task::OutboxMessage(id)).add_to(batch);
    }
}

impl Engine {
    pub(super) async fn deliver(&self, repo: &RepoRecord, id: &RunId) -> anyhow::Result<()> {
        let Some(Stored { key, value, .. }) = self.store.get(&keys::parcel(repo.id, id)).await?
        else {
            return Ok(());
        };

        match value {
            OutboxMessage::Commit {
                shelf,
                files,
                message,
            } => {
                let files = files
                    .into_iter()
                    .map(|(path, bytes)| (path, bytes.0))
                    .collect();
                match (shelf, self.settings.reports_repo(&repo.name)) {
                    (Destination::Backup, _) => {
                        self.keep_for_good(&repo.name, &files, &message).await?
                    }
                    (Destination::Reports, Some(reports)) => {
                        self.commit_to(reports, &files, &message).await?
                    }
                    (Destination::Reports, None) => {}
                }
            }
            OutboxMessage::Mail(mut mail) => match self.send(repo, id, &mut mail).await {
                Err(error) if Timestamp::now().duration_since(id.made_at()) < GIVE_UP_MAIL => {
                    self.store.put(key, &OutboxMessage::Mail(mail)).await?;
                    return Err(error.context("the mail could not be sent"));
                }
                Err(error) => {
                    tracing::error!(subject = mail.subject, "the mail is given up: {error:#}")
                }
                Ok(()) => {}
            },
        }

        let mut batch = Batch::default();
        batch.delete(key);
        self.store.commit(batch).await
    }

    async fn send(&self, repo: &RepoRecord, id: &RunId, mail: &mut Mail) -> anyhow::Result<()> {
        let (to, cc) = self.settings.recipients(&repo.name);
        let Some(mailer) = self.mailer.as_ref().filter(|_| to.len() + cc.len() > 0) else {
            return Ok(());
        };

        let Mail {
            subject,
            text,
            html,
            name,
            workbook,
            reached,
        } = mail;

        let attachment = (name.as_str(), WORKBOOK_TYPE, workbook.0.clone());
        let date = id.made_at();
        mailer
            .send(
                &Letter {
                    id: id.as_str(),
                    date,
                    to,
                    cc,
                    subject,
                    text,
                    html,
                    attachment,
                },
                reached,
            )
            .await?;

        tracing::info!(recipients = reached.len(), "mailed");
        Ok(())
    }
}
