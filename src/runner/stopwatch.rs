//! Counts the device time that the server does not yet know of from any measurement. It would be
//! missing from the totals if the job were cancelled, or handed back after a fault.

use std::time::Instant;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Stopwatch(Mutex<Times>);

#[derive(Default)]
struct Times {
    /// The seconds of the executions that have ended.
    ended: f64,
    running_since: Option<Instant>,
}

impl Times {
    fn running(&self) -> f64 {
        self.running_since
            .map_or(0.0, |since| since.elapsed().as_secs_f64())
    }
}

impl Stopwatch {
    pub fn start(&self) {
        self.0.lock().running_since = Some(Instant::now());
    }

    /// `seconds` is how long the execution took, unless it was stopped before its end.
    pub fn stop(&self, seconds: Option<f64>) {
        let mut times = self.0.lock();
        times.ended += seconds.unwrap_or_else(|| times.running());
        times.running_since = None;
    }

    /// Takes off the time of a measurement that the server has received.
    pub fn recorded(&self, seconds: f64) {
        self.0.lock().ended -= seconds;
    }

    /// It is rounded to milliseconds, which also drops what is left over from adding floats.
    pub fn unrecorded_seconds(&self) -> f64 {
        let times = self.0.lock();
        ((times.ended + times.running()) * 1000.0).round().max(0.0) / 1000.0
    }
}
