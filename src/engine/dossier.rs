//! What is stored about a subject.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Engine, keys};
use crate::model::{Digest, Kind, Sha};
use crate::plan::Pipeline;
use crate::report::Carried;
use crate::report::status::Status;
use crate::store::{Batch, Stored};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubjectState {
    #[serde(rename = "record")]
    pub pipeline: Pipeline,
    pub opened_at: Timestamp,
    /// When the head was pushed, unless it was there from the start.
    pub head_since: Option<Moment>,
    /// The pull request's `updated_at` at the last look, which lets a sweep pass it by.
    pub updated_at: Option<Timestamp>,
    /// Since when GitHub has denied that it exists.
    pub gone_since: Option<Timestamp>,
    pub sent: Sent,
}

/// GitHub's time for an event has whole seconds, so the time of its delivery breaks ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    pub happened: Timestamp,
    pub delivered: Timestamp,
}

/// What GitHub has been told. Publishing sends the difference from this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sent {
    /// The head, and earlier heads until their pending statuses have been ended.
    pub commits: BTreeMap<Sha, SentCommit>,
    pub comments: BTreeMap<Kind, SentComment>,
    /// The conversation has been searched for this App's comments.
    pub searched: bool,
    pub carried: Vec<Carried>,
    /// GitHub refused something, so a sweep should offer it again.
    pub refused: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SentCommit {
    pub statuses: BTreeMap<String, Status>,
    pub check: Option<SentCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentCheck {
    pub id: u64,
    /// None for one that was found on GitHub.
    pub content: Option<Digest>,
    pub completed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentComment {
    pub id: u64,
    pub content: Digest,
}

impl Engine {
    /// Commits a batch together with a dossier's new state, if nobody else has changed it.
    pub(super) async fn save(
        &self,
        old: Option<&Stored<SubjectState>>,
        new: SubjectState,
        mut batch: Batch,
    ) -> anyhow::Result<Stored<SubjectState>> {
        let facts = &new.pipeline.facts;
        let key = keys::dossier(&facts.subject);
        batch.check(&key, old.map(|old| old.version));

        let mut version = batch.version();
        match old {
            Some(old) if old.value == new => version = old.version,
            _ => {
                let index = |head: &Sha| {
                    format!("{}{}", keys::heads(facts.subject.repo, head), facts.subject)
                };
                if let Some(old) = old {
                    batch.delete(index(&old.value.pipeline.facts.head.sha));
                }
                batch
                    .put(&key, &new)
                    .put(index(&facts.head.sha), &facts.subject);
            }
        }

        self.store.commit(batch).await?;
        Ok(Stored {
            key,
            version,
            value: new,
        })
    }
}
