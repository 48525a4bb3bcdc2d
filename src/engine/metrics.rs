//! What `/metrics` shows. Counters are this server's own, and gauges are read from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Engine, keys};
use crate::verdict::DeviceTime;

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Metrics {
    pub deliveries: Counter,
    pub sweeps: Counter,
    pub failed_looks: Counter,
    device_seconds: Family<Labels, Counter<f64, AtomicU64>>,
}

impl Metrics {
    pub fn count(&self, time: DeviceTime) {
        for (purpose, seconds) in [
            ("first", time.spent - time.reruns),
            ("rerun", time.reruns),
            ("saved", time.saved),
        ] {
            self.device_seconds
                .get_or_create(&vec![("use", purpose.to_owned())])
                .inc_by(seconds.max(0.0));
        }
    }
}

impl Engine {
    /// In the OpenMetrics text format. No label names a repository, since the route is open.
    pub async fn metrics(&self) -> anyhow::Result<String> {
        let own = &self.metrics;
        let mut registry = Registry::with_prefix("benchwarden");
        registry.register(
            "deliveries",
            "Webhook deliveries that called for a look",
            own.deliveries.clone(),
        );
        registry.register("sweeps", "Sweeps that were completed", own.sweeps.clone());
        registry.register(
            "failed_looks",
            "Looks that failed and will be repeated",
            own.failed_looks.clone(),
        );
        registry.register(
            "device_seconds",
            "Device time on first measurements, on re-runs, and saved",
            own.device_seconds.clone(),
        );

        let jobs = Family::<Labels, Gauge>::default();
        let waits = Family::<Labels, Gauge>::default();
        let mut longest: BTreeMap<String, i64> = BTreeMap::new();
        for ticket in self
            .store
            .list::<super::dispatch::QueuedJob>(keys::QUEUE)
            .await?
            .into_iter()
            .map(|stored| stored.value)
        {
            let testbed = ticket
                .requirements
                .testbed
                .map_or_else(|| "any".to_owned(), |testbed| testbed.to_string());
            let state = if ticket.holder.is_some() {
                "running"
            } else {
                "queued"
            };

            jobs.get_or_create(&vec![
                ("testbed", testbed.clone()),
                ("state", state.to_owned()),
            ])
            .inc();

            if ticket.holder.is_none() {
                let wait = longest.entry(testbed).or_default();
                *wait = Timestamp::now()
                    .duration_since(ticket.run.made_at())
                    .as_secs()
                    .max(*wait);
            }
        }
        for (testbed, seconds) in longest {
            waits
                .get_or_create(&vec![("testbed", testbed)])
                .set(seconds);
        }
        registry.register("jobs", "Jobs in the queue", jobs);
        registry.register(
            "longest_wait_seconds",
            "How long the oldest queued job has waited",
            waits,
        );

        let hints = self.store.keys(keys::INBOX).await?;
        let subjects: BTreeSet<_> = hints
            .iter()
            .filter_map(|key| Some(key.rsplit_once('/')?.0))
            .collect();
        let inbox = Gauge::<i64>::default();
        inbox.set(subjects.len() as i64);
        registry.register("inbox", "Pull requests and commits that need a look", inbox);

        let quotas = Family::<Labels, Gauge>::default();
        for (installation, remaining) in self
            .app()
            .map(crate::github::App::quotas)
            .unwrap_or_default()
        {
            quotas
                .get_or_create(&vec![("installation", installation.to_string())])
                .set(remaining);
        }
        registry.register(
            "github_remaining",
            "Requests that GitHub still allows this hour",
            quotas,
        );

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
