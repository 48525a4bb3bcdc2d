//! What a repository has let past its check: the accepted changes and the mutes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::catalog::OpenPull;
use crate::model::{RowId, Sha, StageKey, Testbed};
use crate::plan::{self, Mutes};
use crate::trend::AcceptedMerge;
use crate::verdict::RedRow;

const MAX_MERGES: usize = 50;
const MAX_ROWS: usize = 10;

#[derive(Serialize)]
pub struct Waivers {
    /// Those of open pull requests come first, and then those of the last merges.
    pub accepted: Vec<Accepted>,
    /// The newest comes first.
    pub mutes: Vec<Mute>,
}

#[derive(Serialize)]
pub struct Accepted {
    pub pull: u64,
    pub by: String,
    pub reason: String,
    /// These are the first of `row_count` rows. An acceptance of a whole commit has none until it
    /// is merged.
    pub rows: Vec<Row>,
    pub row_count: usize,
    /// This is `None` while the pull request is open.
    pub merge: Option<Merge>,
}

#[derive(Serialize)]
pub struct Row {
    pub stage: String,
    pub testbed: Option<Testbed>,
    #[serde(flatten)]
    pub id: RowId,
    pub metric: String,
}

#[derive(Serialize)]
pub struct Merge {
    pub branch: String,
    pub commit: Option<Sha>,
    pub at: Timestamp,
}

#[derive(Serialize)]
pub struct Mute {
    pub pattern: String,
    pub by: String,
    pub reason: String,
    /// The command was given on this pull request. Only a viewer who sees the open ones is told.
    pub pull: Option<u64>,
    pub until: Timestamp,
}

impl Waivers {
    /// `pulls` is `None` for a viewer who may not see the open pull requests.
    pub(super) fn of(merges: &[AcceptedMerge], pulls: Option<&[OpenPull]>, mutes: Mutes) -> Self {
        let mut accepted = Vec::new();
        for pull in pulls.unwrap_or_default() {
            // A merged pull request is still stored until its backup has been made.
            if merges.iter().any(|merge| merge.pull == pull.number) {
                continue;
            }
            for one in pull.acceptances.iter().rev() {
                accepted.push(Accepted::new(pull.number, &one.by, &one.reason, &one.rows));
            }
        }

        for merge in merges.iter().take(MAX_MERGES) {
            for one in merge.changes.iter().rev() {
                accepted.push(Accepted {
                    merge: Some(Merge {
                        branch: merge.branch.clone(),
                        commit: merge.commit.clone(),
                        at: merge.merged_at,
                    }),
                    ..Accepted::new(merge.pull, &one.by, &one.reason, &one.rows)
                });
            }
        }

        let shown = |mute: plan::Mute| Mute {
            pattern: mute.pattern.as_str().to_owned(),
            by: mute.by,
            reason: mute.reason,
            pull: if pulls.is_some() { mute.pull } else { None },
            until: mute.until,
        };
        Self {
            accepted,
            mutes: mutes.0.into_iter().rev().map(shown).collect(),
        }
    }
}

impl Accepted {
    fn new(pull: u64, by: &str, reason: &str, rows: &BTreeMap<StageKey, Vec<RedRow>>) -> Self {
        let all = rows.iter().flat_map(|(key, rows)| {
            rows.iter().map(move |row| Row {
                stage: key.stage.clone(),
                testbed: key.testbed.clone(),
                id: row.id.clone(),
                metric: row.metric.clone(),
            })
        });

        Self {
            pull,
            by: by.to_owned(),
            reason: reason.to_owned(),
            rows: all.take(MAX_ROWS).collect(),
            row_count: rows.values().map(Vec::len).sum(),
            merge: None,
        }
    }
}
