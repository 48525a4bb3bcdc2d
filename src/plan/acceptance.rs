//! Remembers which red rows somebody has accepted, and at what sizes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{StageKey, is_default};
use crate::verdict::RedRow;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub by: String,
    pub reason: String,
    /// These are the rows of each stage, worst first. An acceptance of one whole commit has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: BTreeMap<StageKey, Vec<RedRow>>,
}
