//! Describes a run that builds on an earlier one of the same stage and commit.

use serde::{Deserialize, Serialize};

use crate::model::RunId;
use crate::verdict::{DeviceTime, Part};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FollowUp {
    /// The pull request's own harness runs, after the base's has.
    OwnHarness(Prior),
    /// Each side runs its own harness, after neither has worked on both.
    SeparateHarnesses(Prior),
    /// A part runs again. The rest keeps the results of the `previous` run, if there is one.
    Part { part: Part, previous: Option<RunId> },
}

/// What has gone before a run with the pull request's own harness.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prior {
    /// This is the run with the base's harness.
    pub run: RunId,
    /// This is the time of all runs so far.
    pub time: DeviceTime,
}
