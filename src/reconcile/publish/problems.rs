//! Collects what goes wrong during one publication, so that the rest of it can go on.

use std::time::Duration;

use crate::github::{Error, Result};

#[derive(Default)]
pub struct Problems {
    /// GitHub refused something. Trying again at once would not help, so that is left to a sweep.
    pub refused: bool,
    /// The failure that calls for another attempt. A rate limit beats any other.
    retry: Option<Error>,
    /// The shortest wait of the writes that were put off.
    deferred: Option<Duration>,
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
            Err(Error::Deferred(wait)) => {
                self.deferred = Some(self.deferred.map_or(wait, |known| known.min(wait)));
            }
            Err(error @ Error::Unavailable(_)) => {
                self.retry.get_or_insert(error);
            }
        }
        None
    }

    /// Returns why something has to be sent again, if it has to.
    pub fn unsent(self) -> Option<Error> {
        self.retry.or(self.deferred.map(Error::Deferred))
    }
}
