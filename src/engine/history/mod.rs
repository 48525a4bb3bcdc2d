//! The runs of tracked branches. `records` has their stored form, `learning` feeds them to the
//! rules, `saving` backs them up, and `transfer` moves them in and out of a store.

mod learning;
mod records;
mod saving;
pub mod transfer;

pub use records::{Reader, add, tracks};
pub(super) use saving::ask_to_save;
