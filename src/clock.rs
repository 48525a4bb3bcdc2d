//! The only place where the server reads the time, so that tests can cross its time limits
//! without waiting for them.
//!
//! A machine's clock can be wrong, and a wrong time that is stored outlasts its cause. Every answer
//! of GitHub says what time it is, so while the machine disagrees with that, the time is counted on
//! from GitHub's.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::model::RunId;

/// The machine's clock is believed while it is this close to GitHub's.
pub const TOLERANCE: Duration = Duration::from_secs(10);
/// GitHub's time has whole seconds and takes a moment to arrive. A smaller difference than this
/// from its last answer is ignored, so that the time does not jitter.
const JITTER: Duration = Duration::from_secs(3);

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

/// What time GitHub said it was at one instant.
#[derive(Clone, Copy)]
struct Reference {
    time: Timestamp,
    at: Instant,
}

#[derive(Clone)]
pub struct Clock {
    source: Arc<dyn TimeSource>,
    reference: Arc<Mutex<Option<Reference>>>,
}

impl Clock {
    /// The machine's clock. All of a process share what GitHub has said of it.
    pub fn system() -> Self {
        static SYSTEM: LazyLock<Clock> = LazyLock::new(|| Clock::new(Arc::new(SystemTime)));
        SYSTEM.clone()
    }

    fn new(source: Arc<dyn TimeSource>) -> Self {
        Self {
            source,
            reference: Arc::default(),
        }
    }

    /// The date and time, for whatever is stored or shared with other servers.
    pub fn now(&self) -> Timestamp {
        let own = self.source.now();
        match self.reference_time() {
            Some(reference) if differ(own, reference, TOLERANCE) => reference,
            _ => own,
        }
    }

    /// The later of the machine's time and GitHub's, for what must not be missed. The count from
    /// GitHub's last answer stands still while a machine is suspended.
    pub fn latest(&self) -> Timestamp {
        self.now().max(self.source.now())
    }

    /// Takes in the time that GitHub has just given.
    pub fn synchronize(&self, time: Timestamp) {
        if self
            .reference_time()
            .is_some_and(|known| !differ(known, time, JITTER))
        {
            return;
        }

        let own = self.source.now();
        if differ(own, time, TOLERANCE) {
            tracing::warn!("this machine's clock says {own:.0}, so GitHub's {time:.0} is used");
        }
        let at = self.instant();
        *self.reference.lock() = Some(Reference { time, at });
    }

    /// Whether GitHub has said what time it is. Until then, nothing should be deleted for its age.
    pub fn is_synchronized(&self) -> bool {
        self.reference.lock().is_some()
    }

    fn reference_time(&self) -> Option<Timestamp> {
        let Reference { time, at } = (*self.reference.lock())?;
        time.checked_add(self.elapsed(at)).ok()
    }

    /// Returns how long it is until a deadline that was set at most `longest` ahead, or `None` if
    /// it has passed. One that lies further ahead was set by a wrong clock, and counts as passed.
    pub fn until(&self, deadline: Timestamp, longest: Duration) -> Option<Duration> {
        let left = Duration::try_from(deadline.duration_since(self.now())).ok()?;
        (left <= longest + TOLERANCE).then_some(left)
    }

    /// How long ago `then` was. The age of a time in the future is negative.
    pub fn age(&self, then: Timestamp) -> SignedDuration {
        self.now().duration_since(then)
    }

    /// A reading that never jumps, for spans of time within this process.
    pub fn instant(&self) -> Instant {
        self.source.instant()
    }

    pub fn elapsed(&self, since: Instant) -> Duration {
        self.instant().saturating_duration_since(since)
    }

    /// A new id, which carries the present time.
    pub fn new_id(&self) -> RunId {
        RunId::new(self.now(), fastrand::u32(..))
    }
}

fn differ(one: Timestamp, other: Timestamp, by: Duration) -> bool {
    one.duration_since(other).unsigned_abs() > by
}

#[cfg(test)]
pub use test_clock::TestClock;

#[cfg(test)]
mod test_clock {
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
            Clock::new(self.clone())
        }

        /// Moves on by a span such as `"29 days 23 hours"`.
        pub fn advance(&self, span: &str) {
            let span = humantime::parse_duration(span).unwrap();
            let mut time = self.0.lock();
            *time = (time.0 + span, time.1 + span);
        }

        /// Changes the date by this many hours, although no time passes.
        pub fn jump(&self, hours: i64) {
            self.0.lock().0 += SignedDuration::from_hours(hours);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_either_way_does_not_move_a_synchronized_clock() {
        for hours in [-9000, -1, 1, 9000] {
            let time = TestClock::new();
            let clock = time.clock();
            let start = clock.now();
            clock.synchronize(start);

            time.jump(hours);
            time.advance("1 minute");
            assert_eq!(clock.age(start).as_secs(), 60);

            time.jump(-hours);
            assert_eq!(clock.age(start).as_secs(), 60);
        }
    }

    #[test]
    fn a_clock_that_starts_wrong_takes_githubs_time_but_keeps_its_own_if_that_is_close() {
        let time = TestClock::new();
        let clock = time.clock();
        let right = clock.now();

        time.jump(9000);
        clock.synchronize(right - Duration::from_secs(2));
        assert_eq!(clock.now(), right - Duration::from_secs(2));

        time.jump(-9000);
        assert_eq!(clock.now(), right);
    }
}
