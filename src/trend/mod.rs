//! Turns a branch's history into series, and finds the lasting changes in them.
//!
//! `track` lines the runs up, `changes` finds the steps and drifts in one environment's values,
//! `analysis` puts the environments together, and `announced` keeps a change from being reported
//! twice. `review` does all of that for one night. Before runs are lined up, `renames` finds the
//! rows that have changed their names, and `relabel` gives them their present ones.
//! `accepted` finds the merged pull requests in which a change was accepted.

mod accepted;
mod analysis;
mod ancestry;
mod announced;
mod changes;
pub mod order;
mod relabel;
mod renames;
pub mod review;
mod track;

pub use accepted::{AcceptedChange, AcceptedMerge, Explainer, Explanation};
pub use analysis::{Analysis, Cause, Shift};
pub use ancestry::Ancestry;
pub use relabel::{Relabeler, follow_renames};
pub use renames::{RenameFinder, Renames};
pub use track::{Packed, Series, SeriesFilter, Track};

#[cfg(test)]
mod tests;
