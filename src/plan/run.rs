//! Describes a run as the planner starts it and the server stores it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Contents, Purpose, StoredPurpose};
use crate::config::Policy;
use crate::model::point::RunMeta;
use crate::model::{Environment, Rows, RunId, Side, is_default};
use crate::protocol::Spec;
use crate::verdict::session::Baseline;

/// A job, with what the server needs to judge it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub spec: Spec,
    #[serde(rename = "trigger")]
    pub purpose: StoredPurpose,
    /// This is `None` unless the stage ignores some files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub contents: Option<Contents>,
    pub policy: Policy,
    /// These are the rows of the `baseline` file. All runs that name the file share them.
    #[serde(serialize_with = "Rows::serialize_packed")]
    pub reference: Rows,
    /// The run was asked for by a command or is part of a night, so earlier measurements of the
    /// head are not reused.
    pub forced: bool,
}

impl Run {
    pub fn purpose(&self) -> Purpose {
        self.purpose.of(&self.spec.subject)
    }

    /// Names the files from which a side is measured. That is the digest of those that the stage
    /// does not ignore or, if it ignores none, the commit's tree.
    pub fn source(&self, side: Side) -> Option<&str> {
        match &self.contents {
            Some(contents) => Some(contents.of(side)?.as_str()),
            None => Some(self.spec.commit(side)?.tree.as_str()),
        }
    }

    /// Returns what the run's point in a branch's history says about it, or `None` if it joins no
    /// history.
    pub fn meta(&self, environment: &Environment, measured_at: Timestamp) -> Option<RunMeta> {
        Some(RunMeta {
            run: self.id.clone(),
            branch: self.spec.branch.clone(),
            stage: self.spec.recipe.stage.clone(),
            testbed: self.spec.testbed.clone(),
            commit: self.spec.head.clone(),
            measured_at,
            origin: self.purpose().joins_history_as()?,
            environment: environment.clone(),
            method: self.spec.lineage(),
            sorts_at: None,
            dropped: false,
        })
    }

    pub fn baseline(&self) -> Baseline {
        if !self.purpose().has_base() {
            Baseline::NotWanted
        } else if self.spec.base.is_some() {
            Baseline::Present
        } else {
            Baseline::Missing
        }
    }
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// `done` of the `cases` that a side has to run have been measured.
    Measuring {
        side: Side,
        done: usize,
        cases: usize,
    },
    /// This many rows are in doubt, and `done` re-runs have been taken.
    Rerunning { rows: usize, done: usize },
}
