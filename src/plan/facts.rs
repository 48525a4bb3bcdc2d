//! What GitHub says about a pull request or a pushed commit, as far as planning needs it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Purpose, StoredPurpose};
use crate::config::{Config, ConfigError};
use crate::model::{Commit, RepoId, Row, Sha, StageKey, Subject};
use crate::protocol::{Extras, Harness};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub subject: Subject,
    #[serde(rename = "trigger")]
    pub purpose: StoredPurpose,
    pub branch: String,
    /// The branch that it is to be merged into. For a push, `branch` again.
    pub base_branch: String,
    /// The commit that the config was read from.
    pub tip: Sha,
    pub head: Commit,
    /// The merge base.
    pub base: Option<Commit>,
    pub labels: Vec<String>,
    pub draft: bool,
    pub trusted: bool,
    /// As written, so that a later release reads it by its own rules.
    pub config_text: String,
    /// What is wrong beyond the text itself, such as a `baseline` file that is not there.
    pub config_fault: Option<ConfigError>,
    /// What is wrong with the pull request's own version of the config.
    pub proposed_fault: Option<ConfigError>,
    /// The stages with `paths` that the change does not touch.
    pub untouched: BTreeSet<String>,
    pub harness: Option<Harness>,
    #[serde(default)]
    pub extras: Extras,
    /// The rows of each `baseline` file.
    pub references: BTreeMap<String, Vec<Row>>,
}

impl Facts {
    /// A trusted commit on a branch, with its config and nothing else.
    pub fn bare(
        subject: &Subject,
        purpose: Purpose,
        branch: &str,
        tip: Sha,
        head: Commit,
        (config_text, config_fault): (String, Option<ConfigError>),
    ) -> Self {
        Self {
            subject: subject.clone(),
            purpose: purpose.into(),
            branch: branch.to_owned(),
            base_branch: branch.to_owned(),
            tip,
            head,
            base: None,
            labels: Vec::new(),
            draft: false,
            trusted: true,
            config_text,
            config_fault,
            proposed_fault: None,
            untouched: BTreeSet::new(),
            harness: None,
            extras: Extras::default(),
            references: BTreeMap::new(),
        }
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose.of(&self.subject)
    }

    pub fn config(&self) -> Result<Config, ConfigError> {
        self.config_fault
            .clone()
            .map_or_else(|| Config::parse(&self.config_text), Err)
    }

    /// GitHub ignores the letter case of labels.
    pub fn has_label(&self, label: &str) -> bool {
        self.labels
            .iter()
            .any(|own| own.to_lowercase() == label.to_lowercase())
    }

    /// The skip label, if it is on.
    pub fn skip_label(&self) -> Option<String> {
        Some(Config::skip_label_of(&self.config_text)).filter(|label| self.has_label(label))
    }

    /// The context of a stage's commit status, such as `benchwarden/perf`.
    pub fn context(&self, stage: &StageKey) -> String {
        format!("{}{stage}", self.purpose().context_prefix())
    }

    /// `changed` is None where GitHub would not list every file, and then everything counts as
    /// touched.
    pub fn untouched_stages(config: &Config, changed: Option<&[String]>) -> BTreeSet<String> {
        let Some(changed) = changed else {
            return BTreeSet::new();
        };

        config
            .stages
            .iter()
            .filter(|stage| !stage.paths.is_empty())
            .filter(|stage| !changed.iter().any(|path| stage.paths.matches(path)))
            .map(|stage| stage.name().to_owned())
            .collect()
    }
}

/// `source` is None for a fork that has been deleted.
pub fn is_trusted(home: RepoId, source: Option<RepoId>, author_may_write: bool) -> bool {
    source == Some(home) && author_may_write
}
