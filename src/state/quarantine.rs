//! Where a damaged record is set aside when somebody needs it.
//!
//! Every service copes with a record that is missing: it measures again, reads GitHub again, or
//! does without. A record that stayed in its place would fail all work that needs it, for ever.
//! A listing only skips a damaged record, since nobody waits for it there.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::key::Key;

/// What a damaged record held, which is kept so that a person can still mend it.
#[derive(Serialize, Deserialize)]
pub struct DamagedRecord {
    pub at: Timestamp,
    pub error: String,
    /// Bytes that are not UTF-8 are replaced.
    pub content: String,
}

pub fn key(original: &str) -> Key<DamagedRecord> {
    Key::new(format!("damaged/{original}"))
}
