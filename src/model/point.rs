//! A point in a branch's history is one run of one stage, with the values that it measured.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Better, Commit, Digest, Environment, RowId, RunId, StageKey, Testbed, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provenance {
    #[default]
    Push,
    Nightly,
    /// Another tool measured the point, so neither its environment nor its method is known for
    /// sure.
    Import,
}

/// Describes what was run, where and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunMeta {
    pub run: RunId,
    pub branch: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    pub commit: Commit,
    pub measured_at: Timestamp,
    pub origin: Provenance,
    pub environment: Environment,
    /// The digest of the recipe and harness. Values under another digest measure something else.
    pub method: Digest,
}

impl RunMeta {
    pub fn stage_key(&self) -> StageKey {
        StageKey::new(&self.stage, self.testbed.as_ref())
    }

    pub fn track(&self) -> Digest {
        track(&self.branch, &self.stage, self.testbed.as_ref())
    }

    /// Returns a key that sorts the run within its track: by the commit's date, and then by the
    /// run's.
    pub fn position(&self) -> String {
        format!("{}-{}", position_at(self.commit.date.as_second()), self.run)
    }
}

/// Returns the id of a track, which is all the runs of one stage on one testbed and branch.
pub fn track(branch: &str, stage: &str, testbed: Option<&Testbed>) -> Digest {
    Digest::of(&(branch, stage, testbed))
}

/// Returns the id of a series, which is one metric of one row within a track.
pub fn series(row: &RowId, metric: &str) -> Digest {
    Digest::of(&(row, metric))
}

/// Returns the prefix that the positions of all commits from this second share.
pub fn position_at(second: i64) -> String {
    format!("{second:012}")
}

/// Says which row and metric a value belongs to, and how to interpret it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label {
    #[serde(flatten)]
    pub id: RowId,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    /// A secondary value is stored and can be viewed, but is not judged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secondary: bool,
}

impl Label {
    pub fn series(&self) -> Digest {
        series(&self.id, &self.metric)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PointRow {
    #[serde(flatten)]
    pub label: Label,
    pub value: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    #[serde(flatten)]
    pub meta: RunMeta,
    pub rows: Vec<PointRow>,
}
