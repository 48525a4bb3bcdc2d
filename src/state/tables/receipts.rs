//! Receipts for what must take effect once, however often GitHub delivers it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::inbox::CommandRequest;
use crate::model::{Digest, Subject};
use crate::state::key::{Key, Prefix};

const RECEIPTS: &str = "obeyed/";

/// It says only that something was dealt with, and when.
#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub at: Timestamp,
}

/// It is committed together with the command's effect.
#[derive(Debug, Serialize, Deserialize)]
pub struct CommandReceipt {
    pub at: Timestamp,
    /// The text to reply with. Without one, a reaction is the answer.
    pub reply: Option<String>,
    /// The reply or the reaction has been posted.
    pub answered: bool,
}

/// The receipts of all kinds. A [`CommandReceipt`] can be read as a [`Receipt`].
pub fn all() -> Prefix<Receipt> {
    Prefix::new(RECEIPTS)
}

pub fn command(subject: &Subject, request: &CommandRequest) -> Key<CommandReceipt> {
    Key::new(format!("{RECEIPTS}{subject}/{}", request.id))
}

/// The merge group has left its queue.
pub fn dequeued(subject: &Subject) -> Key<Receipt> {
    Key::new(format!("{RECEIPTS}{subject}/dequeued"))
}

/// A delivery that failed has been fetched from GitHub.
pub fn recovered_delivery(guid: &str) -> Key<Receipt> {
    Key::new(format!("{RECEIPTS}delivery/{}", Digest::of(&guid)))
}
