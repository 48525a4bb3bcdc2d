//! Collects what goes wrong during one publication, so that the rest of it can go on.

use crate::github::{Error, Result};

#[derive(Default)]
pub struct Problems {
    /// GitHub refused something. Trying again at once would not help, so that is left to a sweep.
    pub refused: bool,
    /// The failure that calls for another attempt. A rate limit beats any other.
    pub retry: Option<Error>,
}

impl Problems {
    /// Returns the value of a call that worked, and notes the failure of one that did not.
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error @ (Error::Refused { .. } | Error::Uninstalled)) => {
                tracing::warn!("{error}");
                self.refused = true;
            }
            Err(error @ Error::Paused(_)) => self.retry = Some(error),
            Err(error @ Error::Unavailable(_)) => {
                self.retry.get_or_insert(error);
            }
        }
        None
    }
}
