//! Decides what a change did. Pull requests, `try` and `compare` all come through [`compare`].
//!
//! `rows` follows each row through the measurements of both sides, a rule in `rules` judges its
//! numbers, and `session` turns what is still in doubt into the next measurements to take.

pub mod backtest;
mod comparison;
mod history;
mod outcome;
mod rows;
pub mod rules;
pub mod session;
mod values;

pub use comparison::{Comparison, Excerpt, Figures, Finding, Line, Recheck, Tally};
pub use history::History;
pub use outcome::{DeviceTime, Outcome};
pub use rows::{CompareInput, compare};

#[cfg(test)]
mod tests;
