//! Remembers which red rows somebody has accepted, and at what sizes.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::model::{RowId, StageKey, is_default};
use crate::verdict::RedRow;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub by: String,
    pub reason: String,
    /// These are the rows of each stage, worst first. An acceptance of one whole commit has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: BTreeMap<StageKey, Vec<RedRow>>,
}

/// The accepted rows of one stage, by what tells them apart.
pub(super) struct Accepted<'a> {
    rows: HashMap<(&'a RowId, &'a str), Vec<(&'a RedRow, &'a Acceptance)>>,
    pub whole_commit: Option<&'a Acceptance>,
}

impl<'a> Accepted<'a> {
    pub fn new(
        stage: &StageKey,
        lasting: &'a [Acceptance],
        whole_commit: Option<&'a Acceptance>,
    ) -> Self {
        let mut rows: HashMap<_, Vec<_>> = HashMap::new();
        for acceptance in lasting {
            for row in acceptance.rows.get(stage).into_iter().flatten() {
                rows.entry(row.key()).or_default().push((row, acceptance));
            }
        }
        Self { rows, whole_commit }
    }

    /// Returns the newest acceptance that covers a red row.
    pub fn find(&self, row: &RedRow) -> Option<&'a Acceptance> {
        let mut known = self.rows.get(&row.key()).into_iter().flatten();
        let covering = known.rfind(|(accepted, _)| accepted.covers(row));
        covering.map(|(_, own)| *own).or(self.whole_commit)
    }
}
