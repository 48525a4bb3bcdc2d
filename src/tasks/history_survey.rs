//! Finds the lasting changes of each track that has changed, so that its pages need not.

use async_trait::async_trait;

use super::Task;
use crate::error::Result;
use crate::state::repos::RepoRecord;
use crate::state::{State, service};
use crate::worker::Resource;

pub struct HistorySurvey {
    state: State<service::Surveys>,
}

impl HistorySurvey {
    pub fn new(state: State<service::Surveys>) -> Self {
        Self { state }
    }
}

#[async_trait]
impl Task for &HistorySurvey {
    async fn run(&self, repo: &RepoRecord) -> Result<()> {
        self.state.renew_surveys(repo.id).await
    }

    async fn resource(&self, _repo: &RepoRecord) -> Option<Resource> {
        Some(Resource::WholeHistory)
    }
}
