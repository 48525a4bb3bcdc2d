//! Keeps the store in Redis, which several servers can share. It needs one endpoint, and knows
//! neither Sentinel nor Cluster.

mod connection;
mod layout;
mod migration;
mod read;
mod write;

use std::time::Instant;

use async_trait::async_trait;

use super::{Backend, Batch, Record, Scan};
use crate::clock::Clock;
use connection::Connection;

pub struct Redis(Connection);

impl Redis {
    /// Checks the URL, but does not connect yet.
    pub fn new(url: &str, clock: Clock) -> anyhow::Result<Self> {
        Connection::new(url, clock).map(Self)
    }
}

#[async_trait]
impl Backend for Redis {
    async fn migrate(&self) -> anyhow::Result<()> {
        migration::run(&self.0).await
    }

    async fn get(&self, key: String) -> anyhow::Result<Option<Record>> {
        read::get(&self.0, key).await
    }

    async fn keys(&self, scan: Scan) -> anyhow::Result<Vec<String>> {
        read::keys(&self.0, &scan).await
    }

    async fn scan(&self, scan: Scan) -> anyhow::Result<Vec<Record>> {
        read::scan(&self.0, scan).await
    }

    async fn commit(&self, batch: Batch) -> anyhow::Result<bool> {
        write::commit(&self.0, &batch).await
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn failed_at(&self) -> Option<Instant> {
        self.0.failed_at()
    }

    /// Reads the server's settings from `INFO`, because hosted services refuse `CONFIG`.
    async fn risks(&self) -> anyhow::Result<Vec<&'static str>> {
        let info: String = self.0.command(&redis::cmd("INFO")).await?;
        let field = |name: &str| {
            info.lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        };

        let mut risks = Vec::new();
        if field("maxmemory_policy").is_some_and(|policy| policy.starts_with("allkeys")) {
            risks.push("Redis may evict all data at once; set maxmemory-policy noeviction");
        }
        if field("aof_enabled") == Some("0") {
            risks.push(
                "Redis loses its latest writes in a crash; \
                 set appendonly yes and appendfsync always",
            );
        }
        Ok(risks)
    }
}

#[cfg(test)]
mod tests;
