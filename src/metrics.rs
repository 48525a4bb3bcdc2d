//! The counts that this server keeps of its own work. `query::metrics` serves them.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::verdict::DeviceTime;

pub type Labels = Vec<(&'static str, String)>;

/// A clone counts into the same counters.
#[derive(Clone, Default)]
pub struct Metrics {
    pub deliveries: Counter,
    pub sweeps: Counter,
    /// Reconciliations and tasks that failed and will be tried again.
    pub failed_attempts: Counter,
    pub unreadable_records: Counter,
    pub judging_seconds: Counter<f64, AtomicU64>,
    pub device_seconds: Family<Labels, Counter<f64, AtomicU64>>,
}

impl Metrics {
    pub fn count_device_time(&self, time: DeviceTime) {
        let uses = [
            ("first", time.spent - time.reruns),
            ("rerun", time.reruns),
            ("saved", time.saved),
        ];
        for (name, seconds) in uses {
            let labels = vec![("use", name.to_owned())];
            self.device_seconds
                .get_or_create(&labels)
                .inc_by(seconds.max(0.0));
        }
    }
}
