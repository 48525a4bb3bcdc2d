//! Typed tables over the store. This is the only module that builds keys, which are part of the
//! stored format (see `docs/storage.md`).
//!
//! Each file below `tables` holds some kinds of record and their keys. A service holds a
//! [`State`] with its own name on it, and `access` says which records that name may read and
//! write, so reaching for another service's records does not compile. Committing a
//! [`Transaction`] wakes the loops that have an interest in what it wrote.

mod access;
mod database;
mod handle;
mod key;
mod quarantine;
mod readiness;
pub mod service;
mod signals;
mod tables;
pub mod transfer;

pub use database::Database;
pub use handle::{State, Transaction};
pub use key::{Key, Stored};
pub use signals::Lane;
pub use tables::*;

#[cfg(test)]
mod tests;
