//! A branch's history as series, and what has changed in them for good.
//!
//! `track` lines the runs up, `changes` finds the steps and drifts in one environment's values,
//! `analysis` puts the environments together, and `announced` keeps a finding from being told twice.
//! `review` is all of that for one night.

mod analysis;
mod announced;
mod changes;
pub mod review;
mod track;

pub use analysis::{Analysis, Cause, Shift};
pub use track::{Packed, Series, Sieve, Track};

#[cfg(test)]
mod tests;
