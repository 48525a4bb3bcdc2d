//! These types hold the fields of GitHub's objects that benchwarden uses. Whatever has been seen to
//! be null or absent is optional.

use std::collections::BTreeMap;

use jiff::Timestamp;
use secrecy::SecretString;
use serde::Deserialize;

use crate::model::{Commit, RepoId, RepoName, Sha};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Account {
    /// An enterprise has a slug instead.
    #[serde(alias = "slug")]
    pub login: String,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct AppInfo {
    pub slug: String,
    pub owner: Option<Account>,
    #[serde(default)]
    pub permissions: BTreeMap<String, String>,
    #[serde(default)]
    pub events: Vec<String>,
}

impl AppInfo {
    /// Returns the login under which the App's comments and statuses appear.
    pub fn login(&self) -> String {
        format!("{}[bot]", self.slug)
    }
}

#[derive(Deserialize)]
pub struct Registration {
    pub id: u64,
    pub slug: String,
    pub html_url: Option<String>,
    pub pem: SecretString,
    pub webhook_secret: Option<SecretString>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Installation {
    pub id: u64,
    pub account: Option<Account>,
    pub suspended_at: Option<String>,
    #[serde(default)]
    pub permissions: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Repository {
    pub id: RepoId,
    pub full_name: RepoName,
    pub private: bool,
    pub default_branch: String,
    #[serde(default)]
    pub archived: bool,
    /// When any of its branches was last pushed to.
    pub pushed_at: Option<String>,
    /// This counts the open pull requests too.
    pub open_issues_count: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pull {
    pub number: u64,
    pub state: String,
    #[serde(default)]
    pub draft: bool,
    pub user: Option<Account>,
    #[serde(default)]
    labels: Vec<Label>,
    pub updated_at: Timestamp,
    /// GitHub's lists of pull requests have this field, but lack `merged`.
    pub merged_at: Option<Timestamp>,
    pub merged: Option<bool>,
    pub merge_commit_sha: Option<String>,
    pub head: Head,
    pub base: Base,
}

impl Pull {
    pub fn labels(&self) -> Vec<String> {
        self.labels.iter().map(|label| label.name.clone()).collect()
    }

    pub fn is_merged(&self) -> bool {
        self.merged.unwrap_or(self.merged_at.is_some())
    }
}

#[derive(Clone, Debug, Deserialize)]
struct Label {
    name: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Head {
    #[serde(rename = "ref")]
    pub branch: String,
    pub sha: Sha,
    /// This is `None` if the fork has been deleted.
    pub repo: Option<Identified>,
}

/// The base's `sha` is left out, because it is neither the branch's tip nor the merge base.
#[derive(Clone, Debug, Deserialize)]
pub struct Base {
    #[serde(rename = "ref")]
    pub branch: String,
    pub repo: Repository,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Identified {
    pub id: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Object {
    pub sha: Sha,
}

#[derive(Clone, Debug, Deserialize)]
pub struct GitCommit {
    pub tree: Object,
    #[serde(default)]
    pub parents: Vec<Object>,
    committer: Option<Signature>,
}

#[derive(Clone, Debug, Deserialize)]
struct Signature {
    date: Option<String>,
}

impl GitCommit {
    /// Makes a [`Commit`] with this id. Its date is whatever its author's clock said, so one that
    /// is missing or before 1970 becomes the Unix epoch.
    pub fn named(self, sha: Sha) -> Commit {
        let date = self
            .committer
            .and_then(|committer| committer.date?.parse().ok());
        Commit {
            sha,
            tree: self.tree.sha,
            date: date
                .unwrap_or(Timestamp::UNIX_EPOCH)
                .max(Timestamp::UNIX_EPOCH),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ChangedFile {
    pub filename: String,
    pub previous_filename: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct TreeEntry {
    pub path: String,
    pub mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub sha: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct CommitStatus {
    pub id: u64,
    pub context: String,
    pub state: String,
    pub description: Option<String>,
    pub creator: Option<Account>,
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct CheckRun {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub conclusion: Option<String>,
    pub external_id: Option<String>,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub app: Option<CheckApp>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct CheckApp {
    pub id: u64,
    pub slug: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Comment {
    pub id: u64,
    pub body: Option<String>,
    pub user: Option<Account>,
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
    pub display_title: String,
    pub status: Option<String>,
    pub conclusion: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Delivery {
    pub id: u64,
    /// This is the same for every attempt to deliver one event.
    pub guid: String,
    pub event: String,
    pub action: Option<String>,
    pub repository_id: Option<RepoId>,
    /// This is 0 if the server did not answer.
    pub status_code: u16,
    pub delivered_at: Timestamp,
}
