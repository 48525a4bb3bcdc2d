//! The dashboard. It needs no script and no outside asset, and says nothing by colour alone.

pub mod branch;
mod chart;
pub mod home;
mod layout;
pub mod log;
pub mod queue;
pub mod subject;
pub mod trend;

use axum::extract::Path;
use serde::Deserialize;

pub use layout::Site;

/// The owner, the repository, and the two parts of a subject's target.
pub type SubjectPath = Path<(String, String, String, String)>;

#[derive(Deserialize)]
#[serde(default)]
pub struct Length {
    pub runs: usize,
}

impl Default for Length {
    fn default() -> Self {
        Self { runs: 200 }
    }
}
