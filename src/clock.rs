//! The only place where the server reads the time, so that tests can cross its time limits
//! without waiting for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use crate::model::RunId;

trait TimeSource: Send + Sync {
    fn now(&self) -> Timestamp;
    fn instant(&self) -> Instant;
}

struct SystemTime;

impl TimeSource for SystemTime {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }
}

#[derive(Clone)]
pub struct Clock(Arc<dyn TimeSource>);

impl Clock {
    pub fn system() -> Self {
        Self(Arc::new(SystemTime))
    }

    /// The date and time, for whatever is stored or shared with other servers.
    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// How long ago `then` was. The age of a time in the future is negative.
    pub fn age(&self, then: Timestamp) -> SignedDuration {
        self.now().duration_since(then)
    }

    /// A reading that never jumps, for spans of time within this process.
    pub fn instant(&self) -> Instant {
        self.0.instant()
    }

    pub fn elapsed(&self, since: Instant) -> Duration {
        self.instant().saturating_duration_since(since)
    }

    /// A new id, which carries the present time.
    pub fn new_id(&self) -> RunId {
        RunId::new(self.now(), fastrand::u32(..))
    }
}

#[cfg(test)]
pub use test_clock::TestClock;

#[cfg(test)]
mod test_clock {
    use parking_lot::Mutex;

    use super::*;

    /// A clock that stands still until a test advances it.
    pub struct TestClock(Mutex<(Timestamp, Instant)>);

    impl TestClock {
        /// It starts at noon UTC on Monday, 5 January 2026.
        pub fn new() -> Arc<Self> {
            let start = "2026-01-05T12:00:00Z".parse().unwrap();
            Arc::new(Self(Mutex::new((start, Instant::now()))))
        }

        pub fn clock(self: &Arc<Self>) -> Clock {
            Clock(self.clone())
        }

        /// Moves on by a span such as `"29 days 23 hours"`.
        pub fn advance(&self, span: &str) {
            let span = humantime::parse_duration(span).unwrap();
            let mut time = self.0.lock();
            *time = (time.0 + span, time.1 + span);
        }
    }

    impl TimeSource for TestClock {
        fn now(&self) -> Timestamp {
            self.0.lock().0
        }

        fn instant(&self) -> Instant {
            self.0.lock().1
        }
    }
}
