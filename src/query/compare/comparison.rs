//! What is asked of a comparison, and what it answers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::model::point::RunMeta;
use crate::model::{Environment, Sha, StageKey, Testbed};
use crate::trend::contrast::{Mean, Row};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Question {
    /// Each side is a commit, a tag, a date or a branch. An empty head is the newest run.
    pub base: String,
    pub head: String,
    /// Dates refer to this branch.
    pub branch: Option<String>,
    pub stage: String,
    /// This serves both sides, unless one names its own.
    pub testbed: String,
    pub base_testbed: String,
    pub head_testbed: String,
}

impl Question {
    /// Returns the testbed of each side. One that is given alone serves both.
    pub fn testbeds(&self) -> [&str; 2] {
        let own = [&self.base_testbed, &self.head_testbed];
        let [base, head] = own.map(|own| if own.is_empty() { &self.testbed } else { own });
        either(base, head)
    }

    pub fn has_two_testbeds(&self) -> bool {
        let [base, head] = self.testbeds();
        base != head
    }

    /// Returns the text of each side. Between two testbeds, one that is given alone serves both.
    pub(super) fn revisions(&self) -> [&str; 2] {
        if self.has_two_testbeds() {
            either(self.base.trim(), self.head.trim())
        } else {
            [self.base.trim(), self.head.trim()]
        }
    }
}

fn either<'a>(base: &'a str, head: &'a str) -> [&'a str; 2] {
    match (base, head) {
        (only, "") | ("", only) => [only, only],
        _ => [base, head],
    }
}

#[derive(Serialize)]
pub struct Comparison {
    /// This is the geometric mean over all stages.
    pub mean: Option<Mean>,
    pub stages: Vec<StageComparison>,
    /// Each of these sentences says why a stage is not compared.
    pub left_out: Vec<String>,
}

#[derive(Serialize)]
pub struct StageComparison {
    pub base: ComparedRun,
    pub head: ComparedRun,
    /// If this is false, the machine or the stage's definition may have made the differences.
    pub same_environment: bool,
    pub mean: Option<Mean>,
    /// The worst row comes first.
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct ComparedRun {
    pub branch: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    pub commit: Sha,
    /// This commit was asked for. The stage has not measured it, so an ancestor stands in.
    pub in_place_of: Option<Sha>,
    pub measured_at: Timestamp,
    pub environment: Environment,
}

impl ComparedRun {
    pub(super) fn of(run: &RunMeta, asked_for: Option<&Sha>) -> Self {
        Self {
            branch: run.branch.clone(),
            stage: run.stage.clone(),
            testbed: run.testbed.clone(),
            commit: run.commit.sha.clone(),
            in_place_of: asked_for.filter(|sha| **sha != run.commit.sha).cloned(),
            measured_at: run.measured_at,
            environment: run.environment.clone(),
        }
    }

    pub fn stage_key(&self) -> StageKey {
        StageKey::new(&self.stage, self.testbed.as_ref())
    }
}

/// Says why there is no comparison. All but `Service` are worded for the viewer.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("Name a base to compare with, or two testbeds.")]
    NoBase,
    #[error("\"{0}\" is no known commit, tag or branch, and no date such as 2026-01-31.")]
    Unknown(String),
    #[error("Several measured commits start with {0}. Give more of the id.")]
    Ambiguous(String),
    #[error("Neither \"{0}\" nor one of the 300 commits before it has been measured.")]
    Unmeasured(String),
    #[error("The branch {0} has no runs of such a stage or testbed.")]
    NoTrack(String),
    #[error("Nothing can be compared. {0}")]
    Nothing(String),
    #[error("GitHub does not answer what \"{0}\" is. Try again, or give a measured commit.")]
    NoAnswer(String),
    #[error("Too many tags have been looked up this hour. Sign in, or give a measured commit.")]
    TooManyLookups,
    #[error("{0}")]
    Service(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Service(error)
    }
}
