//! Says which of the config's stages apply to a commit. The planner and the `run` command share
//! these rules.

use std::collections::BTreeSet;

use super::{Facts, SkipReason};
use crate::config::{Config, Stage};
use crate::model::StageKey;

/// Returns why a stage does not run for this pull request or commit unless somebody asks for it, or
/// `None` if it applies.
pub(super) fn not_needed(stage: &Stage, facts: &Facts) -> Option<SkipReason> {
    let purpose = facts.purpose();
    if !stage.on.contains(&purpose.trigger()) {
        Some(SkipReason::Trigger)
    } else if let Some(label) = &stage.if_label
        && purpose.has_labels()
        && !facts.has_label(label)
    {
        Some(SkipReason::Label(label.clone()))
    } else if facts.untouched.contains(stage.name()) {
        Some(SkipReason::Paths)
    } else if facts.changes_only_ignored(stage.name()) {
        Some(SkipReason::Ignored)
    } else {
        None
    }
}

/// Returns the stages that a command for `stage` runs: itself, and those it needs that apply
/// anyway.
pub(super) fn with_needs(stage: &Stage, config: &Config, facts: &Facts) -> BTreeSet<String> {
    let mut names = BTreeSet::from([stage.name().to_owned()]);
    for other in config.stages.iter().rev() {
        if names.contains(other.name()) {
            let applies = |need: &&Stage| {
                other.needs.iter().any(|name| name == need.name())
                    && not_needed(need, facts).is_none()
            };
            names.extend(
                config
                    .stages
                    .iter()
                    .filter(applies)
                    .map(|need| need.name().to_owned()),
            );
        }
    }

    names
}

pub(super) fn stage_keys(stage: &Stage) -> impl Iterator<Item = StageKey> {
    stage
        .testbeds
        .iter()
        .map(|testbed| StageKey::new(stage.name(), testbed.as_ref()))
}
