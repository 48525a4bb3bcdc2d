//! Says which of the runners that are there could take a job.

use crate::model::RunId;
use crate::protocol::{Capabilities, Feature, Requirements};

/// All that could take a job.
#[derive(Default)]
pub struct Fleet {
    /// The runners that are waiting or working, with those that have stood down.
    pub runners: Vec<Capabilities>,
    /// The runners that each launcher would start.
    pub launchers: Vec<Capabilities>,
}

impl Fleet {
    pub fn can_take(&self, run: &RunId, requirements: &Requirements) -> bool {
        let mut all = self.runners.iter().chain(&self.launchers);
        all.any(|runner| runner.can_take(run, requirements))
    }

    /// Returns whether a runner that is not one of `tried` could take the job. It may be busy.
    pub fn has_other(&self, tried: &[String], run: &RunId, requirements: &Requirements) -> bool {
        self.runners
            .iter()
            .any(|runner| !tried.contains(&runner.runner) && runner.can_take(run, requirements))
    }

    /// Returns what a runner that is meant for the job is too old for, if one is.
    pub fn missing_feature(&self, requirements: &Requirements) -> Option<Feature> {
        self.runners
            .iter()
            .filter(|runner| runner.only.is_none() && runner.is_meant_for(requirements))
            .find_map(|runner| runner.missing_feature(requirements))
    }

    /// Returns what the runner that was launched for the job is too old for, if it is.
    pub fn missing_in_launched(&self, run: &RunId, requirements: &Requirements) -> Option<Feature> {
        self.runners
            .iter()
            .filter(|runner| runner.only.as_ref() == Some(run))
            .find_map(|runner| runner.missing_feature(requirements))
    }

    /// Returns why a runner that would otherwise take the job has stood down, if one has.
    pub fn stand_down_reason(&self, requirements: &Requirements) -> Option<&str> {
        self.runners
            .iter()
            .filter(|runner| runner.only.is_none() && runner.suits(requirements))
            .find_map(|runner| Some(runner.stood_down.as_ref()?.reason.as_str()))
    }
}
