//! The secret that signs links to pages.

use serde::{Deserialize, Serialize};

use crate::state::key::Key;

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinkKey(pub String);

pub fn key() -> Key<LinkKey> {
    Key::new("link-key")
}
