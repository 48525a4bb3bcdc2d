//! Reads from the statuses and check runs of a commit what has passed on it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::config::OtherCheck;
use crate::model::Digest;

/// This starts the description of a green status that only clears an earlier one. Such a status is
/// no pass.
pub const NOT_RUN: &str = "Not run:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reported {
    Success,
    Failure,
    Pending,
    /// The entry is an error, or a check run that was skipped, neutral or cancelled.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    ThisApp,
    Other,
}

/// A commit status or a check run.
#[derive(Clone, Debug)]
pub struct Entry {
    pub id: u64,
    pub context: String,
    pub state: Reported,
    pub description: String,
    /// This is a user's login, or an App's `slug[bot]`.
    pub login: String,
    pub writer: Writer,
    pub at: Option<Timestamp>,
}

/// The newest entry of each context, by its name in lower case.
#[derive(Debug, Default)]
pub struct Passes {
    statuses: BTreeMap<String, Entry>,
    checks: BTreeMap<String, Entry>,
}

impl Passes {
    /// `statuses` come newest first, as GitHub lists them.
    pub fn new(statuses: Vec<Entry>, mut checks: Vec<Entry>) -> Self {
        checks.sort_by_key(|check| check.id);
        let keyed = |entry: Entry| (entry.context.to_lowercase(), entry);
        Self {
            statuses: statuses.into_iter().rev().map(keyed).collect(),
            checks: checks.into_iter().map(keyed).collect(),
        }
    }

    /// Returns the fingerprint in the form in which a status's description carries it.
    pub fn stamp(fingerprint: &Digest) -> String {
        format!("[{}]", &fingerprint.as_str()[..16])
    }

    /// Returns what this App last reported under a context, if that was for this very stage
    /// definition and merge base.
    pub fn own(&self, context: &str, fingerprint: &Digest) -> Option<Reported> {
        let status = self.statuses.get(&context.to_lowercase())?;
        if status.writer != Writer::ThisApp {
            return None;
        }
        if !status.description.ends_with(&Self::stamp(fingerprint)) {
            return None;
        }
        Some(status.state)
    }

    /// Returns the context of the first of these checks that has passed.
    pub fn any_of(&self, others: &[OtherCheck]) -> Option<String> {
        let passed = |other: &&OtherCheck| {
            let bare = |login: &str| login.trim_end_matches("[bot]").to_lowercase();
            // A user and an App can have the same name, so `[bot]` in the config must be matched
            // too.
            let wrote = |by: &String, entry: &Entry| {
                by.eq_ignore_ascii_case(&entry.login) || by.to_lowercase() == bare(&entry.login)
            };
            self.pass(&other.context.to_lowercase())
                .is_some_and(|entry| other.by.as_ref().is_none_or(|by| wrote(by, entry)))
        };

        others
            .iter()
            .find(passed)
            .map(|other| other.context.clone())
    }

    pub fn contexts(&self) -> Vec<&str> {
        let names: std::collections::BTreeSet<&String> =
            self.statuses.keys().chain(self.checks.keys()).collect();
        names
            .into_iter()
            .filter_map(|name| self.pass(name))
            .map(|entry| entry.context.as_str())
            .collect()
    }

    /// Returns the entry of this name if it is a pass. A status and a check run may share a name.
    /// The newer decides, and a check run under way counts as the newer.
    fn pass(&self, name: &str) -> Option<&Entry> {
        let is_pass = |entry: &Entry| {
            entry.state == Reported::Success
                && !(name.starts_with("benchwarden/") && entry.description.starts_with(NOT_RUN))
        };

        let running = self
            .checks
            .get(name)
            .filter(|check| check.state == Reported::Pending);
        let both = self
            .statuses
            .get(name)
            .into_iter()
            .chain(self.checks.get(name));
        running
            .or_else(|| both.max_by_key(|entry| (entry.at, !is_pass(entry))))
            .filter(|entry| is_pass(entry))
    }
}
