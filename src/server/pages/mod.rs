//! These are the dashboard's pages. They need no script and no outside asset, and say nothing by
//! colour alone.

pub mod branch;
mod chart;
pub mod home;
mod layout;
pub mod log;
pub mod queue;
pub mod subject;
pub mod trend;
mod waivers;

use axum::extract::Path;
use serde::Deserialize;

pub use layout::Site;

/// A subject's path holds the owner, the repository, and the two parts of the subject's target.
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
