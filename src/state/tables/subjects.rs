//! What is stored about a pull request, a push or a merge group, and an index of them by commit.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::inbox::Moment;
use crate::error::Result;
use crate::model::{Digest, Kind, RepoId, RunId, Sha, Subject};
use crate::plan::{Facts, Pipeline};
use crate::report::Carried;
use crate::report::status::Status;
use crate::state::handle::{State, Transaction};
use crate::state::key::{Key, Prefix, Stored};
use crate::state::service::{Owns, Reads};
use crate::state::signals::SUBJECTS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubjectState {
    #[serde(rename = "record")]
    pub pipeline: Pipeline,
    /// When this record was first stored.
    pub opened_at: Timestamp,
    /// When the head was pushed. This is `None` if the head was there from the start.
    pub head_since: Option<Moment>,
    /// The pull request's `updated_at` when it was last read, which lets a sweep pass it by.
    pub updated_at: Option<Timestamp>,
    /// Since when GitHub has denied that the subject exists.
    pub gone_since: Option<Timestamp>,
    pub sent: Sent,
    /// This is set once a merged pull request's backup has been put in the outbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<PostedBackup>,
}

impl SubjectState {
    pub fn facts(&self) -> &Facts {
        &self.pipeline.facts
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PostedBackup {
    /// The backup is complete once this message, and each of the `others`, has left the outbox.
    pub message: RunId,
    /// Only a large backup has more than one message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<RunId>,
    /// The digest of the names of the stages and sections that it has files for.
    pub paths: Digest,
}

/// What GitHub has been told. Publishing sends the difference from this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sent {
    /// This holds the head, and each earlier head until its pending statuses have been ended.
    pub commits: BTreeMap<Sha, SentCommit>,
    pub comments: BTreeMap<Kind, SentComment>,
    /// These comments have been posted anew, and are yet to be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<u64>,
    /// The conversation has been searched for this App's comments.
    pub searched: bool,
    /// The sections that the first search found in those comments.
    pub carried: Vec<Carried>,
    /// GitHub refused something, so a sweep should offer it again.
    pub refused: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SentCommit {
    /// The newest status of each context.
    pub statuses: BTreeMap<String, Status>,
    pub check: Option<SentCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentCheck {
    pub id: u64,
    /// This is `None` for a check run that was found on GitHub, whose content is not known.
    pub content: Option<Digest>,
    pub completed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentComment {
    pub id: u64,
    pub content: Digest,
    /// Whether its last verdict was red. This is `None` for a comment that was only found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub red: Option<bool>,
}

pub fn key(subject: &Subject) -> Key<SubjectState> {
    Key::new(format!("{SUBJECTS}{subject}"))
}

/// The subjects whose head is this commit.
fn with_head(repo: RepoId, commit: &Sha) -> Prefix<Subject> {
    Prefix::new(format!("head/{repo}/{commit}/"))
}

pub(super) fn index_key(facts: &Facts) -> Key<Subject> {
    with_head(facts.subject.repo, &facts.head.sha).key(&facts.subject)
}

/// What the keys of everything start with that is deleted together with the subject.
pub(super) fn data_prefix(subject: &Subject) -> String {
    format!("data/{subject}/")
}

impl<S: Reads<SubjectState>> State<S> {
    /// Returns every subject that has a stored state.
    pub async fn subjects(&self) -> Result<Vec<Subject>> {
        let prefix = Prefix::<SubjectState>::new(SUBJECTS);
        let keys = self.keys(&prefix).await?;
        let subjects = keys
            .iter()
            .filter_map(|key| prefix.rest(key).to_owned().try_into().ok());
        Ok(subjects.collect())
    }

    /// Returns the subjects whose head is this commit.
    pub async fn subjects_at(&self, repo: RepoId, commit: &Sha) -> Result<Vec<Subject>> {
        let entries = self.database.list(&with_head(repo, commit)).await?;
        Ok(entries.into_iter().map(|entry| entry.value).collect())
    }

    /// Returns the numbers of a repository's stored pull requests, newest first.
    pub async fn pull_numbers(&self, repo: RepoId) -> Result<Vec<u64>> {
        let prefix = Prefix::<SubjectState>::new(format!("{SUBJECTS}{repo}/pulls/"));
        let keys = self.keys(&prefix).await?;

        let mut numbers: Vec<u64> = keys
            .iter()
            .filter_map(|key| prefix.rest(key).parse().ok())
            .collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        Ok(numbers)
    }
}

impl<S: Owns<SubjectState>> Transaction<S> {
    /// Commits the transaction together with a subject's new state, if nobody else has changed that
    /// since `old` was read. A state that is the same as before is not written again.
    pub async fn commit_subject(
        mut self,
        old: Option<&Stored<SubjectState>>,
        new: SubjectState,
    ) -> Result<Stored<SubjectState>> {
        if let Some(old) = old {
            if old.value == new {
                self.unchanged(old);
                self.commit().await?;
                return Ok(old.clone());
            }
            self.changes.delete(index_key(old.value.facts()));
        }

        let subject = &new.facts().subject;
        self.changes.put(index_key(new.facts()), subject);
        let saved = self.swap(key(subject), old.map(|old| old.version), new);
        self.commit().await?;
        Ok(saved)
    }
}
