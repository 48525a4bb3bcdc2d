//! Holds the rows that a repository has muted for a while, because they are flaky.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::config::RowPattern;
use crate::model::RowId;

pub const MUTE_DAYS: i64 = 14;
pub const MAX_MUTES: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mute {
    pub pattern: RowPattern,
    pub by: String,
    pub reason: String,
    /// The command was given on the pull request with this number.
    pub pull: Option<u64>,
    pub until: Timestamp,
}

impl Mute {
    /// Returns when a mute ends that begins now.
    pub fn end(now: Timestamp) -> Timestamp {
        now + SignedDuration::from_hours(24 * MUTE_DAYS)
    }
}

/// A repository's mutes, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mutes(pub Vec<Mute>);

impl Mutes {
    /// Leaves out the mutes that have ended.
    pub fn at(mut self, now: Timestamp) -> Self {
        self.0.retain(|mute| now < mute.until);
        self
    }

    /// Leaves out the mutes of a user who may not let a pull request past its rules.
    pub fn without(&self, barred: Option<&String>) -> Self {
        let is_barred = |mute: &&Mute| barred.is_some_and(|by| by.eq_ignore_ascii_case(&mute.by));
        Self(
            self.0
                .iter()
                .filter(|mute| !is_barred(mute))
                .cloned()
                .collect(),
        )
    }

    /// Returns the mute that covers a row for the longest time.
    pub fn find(&self, row: &RowId) -> Option<&Mute> {
        self.0.iter().rfind(|mute| mute.pattern.matches(row))
    }

    /// Adds a mute in place of any with the same glob. Returns false if there is no room for it.
    pub fn add(&mut self, mute: Mute) -> bool {
        self.0.retain(|known| known.pattern != mute.pattern);
        let has_room = self.0.len() < MAX_MUTES;
        if has_room {
            self.0.push(mute);
        }
        has_room
    }

    /// Ends the mutes whose glob is this one or is matched by it. Returns whether there were any.
    pub fn remove(&mut self, pattern: &RowPattern) -> bool {
        let before = self.0.len();
        self.0.retain(|mute| {
            mute.pattern != *pattern && !pattern.matches(&RowId::named(mute.pattern.as_str()))
        });
        self.0.len() < before
    }
}
