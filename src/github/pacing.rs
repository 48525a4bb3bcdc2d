//! Keeps an installation's writes within GitHub's secondary limits, which cannot be queried and
//! whose breach pauses all of its requests.
//!
//! Nothing waits while there is room. As the limits fill up, the less important writes are put off
//! first, so that there is still room for the verdicts.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::settings::WriteLimits;

/// GitHub counts a request a little later than it is admitted here, so both windows have a margin.
pub const MINUTE: Duration = Duration::from_secs(63);
const HOUR: Duration = Duration::from_secs(3610);
/// Progress may take this percentage of a limit. Each pending status has to be ended by another.
const PROGRESS_SHARE: usize = 40;
/// Beyond this percentage of a limit, reports are spread evenly over the window. A burst would
/// otherwise be followed by a whole window in which nobody gets any.
const REPORT_BURST: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    /// The check that gates a merge ends, or is opened again.
    Verdict,
    /// Somebody is waiting for this: a report, a stage's result, or the answer to a command.
    Report,
    /// This must be written at some time, such as a backup.
    Background,
    /// A later write makes this one needless.
    Progress,
}

impl Priority {
    /// The percentage of a limit up to which such a write is admitted.
    fn ceiling(self) -> usize {
        match self {
            Self::Verdict => 100,
            Self::Report => 90,
            Self::Background => 75,
            Self::Progress => 70,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Write(Timestamp, Priority);

/// The writes of one installation in the last hour.
#[derive(Default)]
pub struct Pacer(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    limits: WriteLimits,
    own: Vec<Write>,
    /// Those of other servers, and of this one before its last start.
    others: Vec<Write>,
    has_unshared: bool,
}

impl Pacer {
    pub fn set_limits(&self, limits: WriteLimits) {
        self.0.lock().limits = limits;
    }

    /// Counts a write that is about to be made, or returns how long it has to wait at least.
    pub fn admit(&self, priority: Priority, now: Timestamp) -> Result<(), Duration> {
        let mut ledger = self.0.lock();
        if ledger.limits == WriteLimits::default() {
            return Ok(());
        }

        ledger.own.retain(|write| write.age(now) < HOUR);
        if let Some(wait) = ledger.wait(priority, now) {
            return Err(wait);
        }

        ledger.own.push(Write(now, priority));
        ledger.has_unshared = true;
        Ok(())
    }

    /// Returns how long such a write would have to wait, and counts nothing.
    pub fn wait(&self, priority: Priority, now: Timestamp) -> Option<Duration> {
        self.0.lock().wait(priority, now)
    }

    /// Returns this server's writes, if there has been one since the last call.
    pub fn take_unshared(&self) -> Option<Vec<Write>> {
        let mut ledger = self.0.lock();
        std::mem::take(&mut ledger.has_unshared).then(|| ledger.own.clone())
    }

    pub fn set_others(&self, writes: Vec<Write>) {
        self.0.lock().others = writes;
    }
}

impl Write {
    /// A write that a wrong clock has dated far ahead counts as old.
    fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.0).unsigned_abs()
    }
}

impl Ledger {
    fn wait(&self, priority: Priority, now: Timestamp) -> Option<Duration> {
        let windows = [
            (MINUTE, self.limits.per_minute),
            (HOUR, self.limits.per_hour),
        ];
        let writes = || self.own.iter().chain(&self.others);
        let ages = || writes().map(|write| write.age(now));

        let mut wait = None;
        for (window, limit) in windows {
            if limit == 0 {
                continue;
            }
            let share = |percent: usize| limit.saturating_mul(percent).div_ceil(100);

            wait = wait.max(until_fewer(ages(), share(priority.ceiling()), window));

            let alike = writes().filter(|write| write.1 == priority);
            let own_ages = alike.map(|write| write.age(now));
            wait = wait.max(match priority {
                Priority::Progress => until_fewer(own_ages, share(PROGRESS_SHARE), window),
                Priority::Report => {
                    let spread = share(priority.ceiling()) - share(REPORT_BURST);
                    let gap = window.div_f64(spread.max(1) as f64);
                    let until_burst = until_fewer(ages(), share(REPORT_BURST), window);
                    until_burst.min(until_fewer(own_ages, 1, gap))
                }
                Priority::Verdict | Priority::Background => None,
            });
        }
        wait
    }
}

/// Returns how long it takes until fewer than `count` writes are left in the window, or `None` if
/// that is so already.
fn until_fewer(
    ages: impl Iterator<Item = Duration>,
    count: usize,
    window: Duration,
) -> Option<Duration> {
    let mut ages: Vec<Duration> = ages.filter(|age| *age < window).collect();
    ages.sort_unstable();
    Some(window - *ages.get(count - 1)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pacer() -> Pacer {
        let pacer = Pacer::default();
        pacer.set_limits(WriteLimits::GITHUB);
        pacer
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Writes until that is refused, and returns how many writes were admitted.
    fn drain(pacer: &Pacer, priority: Priority, second: i64) -> usize {
        (0..1000)
            .take_while(|_| pacer.admit(priority, at(second)).is_ok())
            .count()
    }

    #[test]
    fn each_priority_leaves_room_for_those_above_it() {
        let pacer = pacer();
        let order = [
            Priority::Progress,
            Priority::Background,
            Priority::Report,
            Priority::Verdict,
        ];
        assert_eq!(
            order.map(|priority| drain(&pacer, priority, 0)),
            [32, 28, 4, 16]
        );

        assert_eq!(
            pacer.admit(Priority::Verdict, at(60)),
            Err(Duration::from_secs(3))
        );
        assert_eq!(pacer.admit(Priority::Verdict, at(63)), Ok(()));
    }

    #[test]
    fn endless_demand_gets_all_that_the_limits_allow_and_no_more() {
        let pacer = pacer();
        let admitted: Vec<usize> = (0..7200)
            .map(|second| drain(&pacer, Priority::Verdict, second))
            .collect();
        let most_in = |seconds| {
            admitted
                .windows(seconds)
                .map(|window| window.iter().sum::<usize>())
                .max()
        };

        assert_eq!(most_in(60), Some(80));
        assert_eq!(most_in(3600), Some(500));
        assert_eq!(most_in(7200), Some(1000));
    }

    #[test]
    fn after_a_burst_a_report_still_gets_through_every_eight_seconds() {
        let pacer = pacer();
        assert_eq!(drain(&pacer, Priority::Report, 0), 64);

        let admitted: Vec<i64> = (1..63)
            .filter(|second| drain(&pacer, Priority::Report, *second) > 0)
            .collect();
        assert_eq!(admitted, [8, 16, 24, 32, 40, 48, 56]);
    }

    #[test]
    fn the_writes_of_another_server_count_too() {
        let first = pacer();
        drain(&first, Priority::Report, 0);

        let second = pacer();
        second.set_others(first.take_unshared().unwrap());
        assert_eq!(drain(&second, Priority::Verdict, 1), 16);
        assert!(first.take_unshared().is_none());
    }
}
