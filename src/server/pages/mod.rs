//! These are the dashboard's pages. They need no script and no outside asset, and say nothing by
//! colour alone.

pub mod branch;
mod carried;
mod chart;
pub mod compare;
pub mod error;
mod figures;
pub mod home;
mod layout;
mod list;
pub mod log;
pub mod queue;
mod results;
mod site;
pub mod subject;
mod summary;
pub mod trend;
mod waivers;

use axum::extract::Path;
use serde::Deserialize;

pub use site::Site;

/// A subject's path holds the owner, the repository, and the two parts of the subject's target.
pub type SubjectPath = Path<(String, String, String, String)>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paging {
    /// Pages are counted from 1.
    page: usize,
}
