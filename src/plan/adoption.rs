//! Lets a pull request run with its own config, once somebody with write access has said so.

use serde::{Deserialize, Serialize};

use super::command::Refusal;
use super::{ConfigSource, Facts};
use crate::config::{Config, Recipe};
use crate::model::Digest;

/// It outlives a push, until the pull request's config changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adoption {
    pub by: String,
    /// This is the digest of the config that was adopted.
    pub config: Digest,
}

impl Adoption {
    /// Adopts the config that the facts propose, or says why it cannot be.
    pub(super) fn of(facts: &Facts, by: &str) -> Result<Self, Refusal> {
        let config = facts.config_edit.clone().ok_or(Refusal::NoConfigEdit)?;
        if let Some(fault) = &facts.proposed_fault {
            return Err(Refusal::FaultyConfig(fault.clone()));
        }
        let proposal = facts.proposal.as_ref().ok_or(Refusal::Outdated)?;
        let proposed = proposal.config().map_err(Refusal::FaultyConfig)?;
        if !facts.trusted && has_new_image(&proposed, facts.config().ok().as_ref()) {
            return Err(Refusal::ForkImage);
        }

        Ok(Self {
            by: by.to_owned(),
            config,
        })
    }

    pub fn holds_for(&self, facts: &Facts) -> bool {
        facts.config_edit.as_ref() == Some(&self.config)
    }
}

impl Facts {
    /// Puts the change's own config in the place of the base branch's.
    pub fn with_config(self, own: ConfigSource) -> Self {
        Self {
            replaced_config: Some(Digest::of(&self.config_text)),
            config_text: own.text,
            config_fault: own.fault,
            ..self
        }
    }

    /// Returns the facts that hold with this adoption, or without one.
    pub fn under(&self, adoption: Option<&Adoption>) -> Self {
        let facts = match &self.proposal {
            Some(proposal) if adoption.is_some() => proposal,
            _ => self,
        };
        Self {
            proposal: None,
            ..facts.clone()
        }
    }
}

/// Returns whether some stage would run in an image that no stage of the base's config has, or
/// would leave the image that it has there.
fn has_new_image(proposed: &Config, base: Option<&Config>) -> bool {
    let is_same = |one: &Recipe, other: &Recipe| {
        one.image == other.image
            && one.dockerfile == other.dockerfile
            && one.build_args == other.build_args
    };
    let Some(base) = base else {
        return proposed.stages.iter().any(|stage| stage.recipe.has_image());
    };

    proposed.stages.iter().any(|stage| {
        let mut known = base.stages.iter();
        match known.clone().find(|own| own.name() == stage.name()) {
            Some(own) => !is_same(&own.recipe, &stage.recipe),
            None => !known.any(|own| is_same(&own.recipe, &stage.recipe)),
        }
    })
}
