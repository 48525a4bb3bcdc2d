//! Durable records, behind a contract that is small enough for any back end: read a versioned
//! record, scan keys in order, and commit a batch if the versions still hold.
//!
//! The store does not know what it holds. Types, queues, leases and retention are written once,
//! above it, in `state`.

mod redis;
mod sqlite;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::clock::Clock;
use crate::error::{Error, ErrorKind, Result, Transient};

/// The version of all keys and records together. `docs/storage.md` describes them.
const FORMAT: u32 = 3;
pub const FORMAT_KEY: &str = "format";
const PAGE: usize = 1000;
/// A page ends with the record that brings its values to this size.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// A version is drawn at random for each batch, so a record that is deleted and written again
/// never gets an old version back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Version(i64);

#[derive(Clone, Debug)]
pub struct Record {
    pub key: String,
    pub version: Version,
    pub json: Vec<u8>,
}

impl Record {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.json)
            .with_context(|| format!("the stored record {} cannot be read", self.key))
            .map_err(Error::internal)
    }
}

/// Writes that are applied all together, and only if every check holds.
#[derive(Debug)]
pub struct Batch {
    version: Version,
    /// The version that each key must have. `None` asks that there be no such record.
    checks: Vec<(String, Option<Version>)>,
    /// The new value of each key. `None` deletes the record.
    writes: Vec<(String, Option<Vec<u8>>)>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            version: Version(fastrand::i64(1..1 << 53)),
            checks: Vec::new(),
            writes: Vec::new(),
        }
    }
}

impl Batch {
    /// The version that this batch gives to what it writes.
    pub fn version(&self) -> Version {
        self.version
    }

    pub fn check(&mut self, key: impl Into<String>, version: Option<Version>) -> &mut Self {
        self.checks.push((key.into(), version));
        self
    }

    pub fn put(&mut self, key: impl Into<String>, value: &impl Serialize) -> &mut Self {
        let mut json = serde_json::to_vec(value).expect("stored types have string keys");
        // A buffer grows by doubling, and a batch may hold many megabytes.
        json.shrink_to_fit();
        self.writes.push((key.into(), Some(json)));
        self
    }

    pub fn delete(&mut self, key: impl Into<String>) -> &mut Self {
        self.writes.push((key.into(), None));
        self
    }

    /// Each key that the batch writes, and whether it deletes that record.
    pub fn changes(&self) -> impl Iterator<Item = (&str, bool)> {
        self.writes
            .iter()
            .map(|(key, value)| (key.as_str(), value.is_none()))
    }
}

/// Selects the keys from `from` up to, but not including, `to`.
#[derive(Clone, Debug)]
pub struct Scan {
    pub from: String,
    pub to: String,
    pub backwards: bool,
    pub limit: usize,
    /// The values are left empty.
    pub keys_only: bool,
}

impl Scan {
    pub fn prefix(prefix: &str) -> Self {
        Self {
            from: prefix.to_owned(),
            to: format!("{prefix}{}", char::MAX),
            backwards: false,
            limit: PAGE,
            keys_only: false,
        }
    }

    /// The scan that continues after `page`, or `None` if that page was the last.
    pub fn after(self, page: &[Record]) -> Option<Self> {
        let bytes: usize = page.iter().map(|record| record.json.len()).sum();
        if page.len() < self.limit && bytes < MAX_PAGE_BYTES {
            return None;
        }
        Some(self.beyond(&page.last()?.key))
    }

    fn beyond(mut self, last: &str) -> Self {
        if self.backwards {
            self.to = last.to_owned();
        } else {
            self.from = format!("{last}\u{1}");
        }
        self
    }
}

/// Any error of a back end means that the store is down.
#[async_trait]
trait Backend: Send + Sync {
    /// Rearranges what an earlier release has stored. It is called before the first use, and may be
    /// called again, also by several servers at once.
    async fn migrate(&self) -> anyhow::Result<()> {
        Ok(())
    }

    async fn get(&self, key: String) -> anyhow::Result<Option<Record>>;

    /// Returns the keys of a scan's records, up to its limit.
    async fn keys(&self, scan: Scan) -> anyhow::Result<Vec<String>> {
        let keys_only = Scan {
            keys_only: true,
            ..scan
        };
        let records = self.scan(keys_only).await?;
        Ok(records.into_iter().map(|record| record.key).collect())
    }

    /// Returns records up to the scan's limit, or up to [`MAX_PAGE_BYTES`]. Each is whole, but they
    /// need not all be read at one instant.
    async fn scan(&self, scan: Scan) -> anyhow::Result<Vec<Record>>;

    /// Writes all or nothing, and returns once that is on disk. It returns false if a check failed.
    async fn commit(&self, batch: Batch) -> anyhow::Result<bool>;

    fn is_shared(&self) -> bool {
        false
    }

    fn failed_at(&self) -> Option<Instant> {
        None
    }

    async fn risks(&self) -> anyhow::Result<Vec<&'static str>> {
        Ok(Vec::new())
    }
}

fn store_down(error: anyhow::Error) -> Error {
    Error::transient(Transient::StoreDown, error)
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    /// This is set once the stored format is known to be this release's.
    format_checked: Arc<OnceCell<()>>,
    failed_commits: Arc<AtomicU64>,
}

impl Store {
    fn new(backend: impl Backend + 'static) -> Self {
        Self {
            backend: Arc::new(backend),
            format_checked: Arc::default(),
            failed_commits: Arc::default(),
        }
    }

    pub async fn sqlite(path: &Path) -> anyhow::Result<Self> {
        let backend = sqlite::Sqlite::open(path)
            .with_context(|| format!("cannot open the store {}", path.display()))?;
        let store = Self::new(backend);
        store.backend().await?;
        Ok(store)
    }

    /// Redis may be down at this point. Its format is then checked on first use.
    pub async fn redis(url: &str, clock: Clock) -> anyhow::Result<Self> {
        let store = Self::new(redis::Redis::new(url, clock)?);
        if let Err(error) = store.backend().await {
            match error.kind() {
                ErrorKind::Transient(_) => tracing::warn!("{error}"),
                ErrorKind::Permanent(_) => return Err(error.into()),
            }
        }
        Ok(store)
    }

    async fn backend(&self) -> Result<&dyn Backend> {
        if !self.format_checked.initialized() {
            // This is not done inside the cell, where callers would queue up for one timeout each.
            self.backend.migrate().await.map_err(store_down)?;
            self.upgrade_format().await?;
            self.format_checked.get_or_init(async || {}).await;
        }
        Ok(&*self.backend)
    }

    /// Refuses a later format, and raises an earlier one. Every earlier record can be read as it
    /// is, so the number serves only to keep earlier releases out.
    async fn upgrade_format(&self) -> Result<()> {
        loop {
            let record = self
                .backend
                .get(FORMAT_KEY.to_owned())
                .await
                .map_err(store_down)?;
            let format: u32 = record.as_ref().map_or(Ok(0), Record::decode)?;
            if format == FORMAT {
                return Ok(());
            }
            if format > FORMAT {
                return Err(Error::internal(anyhow!(
                    "the store has format {format}, and this release reads format {FORMAT}; \
                     use a newer release"
                )));
            }

            let mut batch = Batch::default();
            batch.check(FORMAT_KEY, record.map(|record| record.version));
            batch.put(FORMAT_KEY, &FORMAT);
            if self.backend.commit(batch).await.map_err(store_down)? {
                return Ok(());
            }
        }
    }

    /// Whether other servers may write to it too, so that it has to be polled.
    pub fn is_shared(&self) -> bool {
        self.backend.is_shared()
    }

    /// When it last could not be reached.
    pub fn failed_at(&self) -> Option<Instant> {
        self.backend.failed_at()
    }

    /// The number of batches that the back end has failed to write. A conflict is no failure.
    pub fn failed_commits(&self) -> u64 {
        self.failed_commits.load(Ordering::Relaxed)
    }

    /// The ways in which the back end's own settings could lose data, each with its remedy.
    pub async fn risks(&self) -> Result<Vec<&'static str>> {
        self.backend.risks().await.map_err(store_down)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Record>> {
        self.backend()
            .await?
            .get(key.to_owned())
            .await
            .map_err(store_down)
    }

    pub async fn contains(&self, key: &str) -> Result<bool> {
        let scan = Scan {
            to: format!("{key}\u{1}"),
            limit: 1,
            ..Scan::prefix(key)
        };
        let keys = self.backend().await?.keys(scan).await;
        Ok(!keys.map_err(store_down)?.is_empty())
    }

    /// Returns one page of records. [`Scan::after`] gives the scan for the next.
    pub async fn scan(&self, scan: Scan) -> Result<Vec<Record>> {
        self.backend().await?.scan(scan).await.map_err(store_down)
    }

    /// Returns all keys that start with `prefix`, in order.
    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let backend = self.backend().await?;
        let mut keys = Vec::new();
        let mut next = Some(Scan::prefix(prefix));
        while let Some(scan) = next {
            let page = backend.keys(scan.clone()).await.map_err(store_down)?;
            next = page.get(scan.limit - 1).map(|last| scan.beyond(last));
            keys.extend(page);
        }
        Ok(keys)
    }

    /// Returns false, and writes nothing, if a check does not hold.
    pub async fn commit(&self, batch: Batch) -> Result<bool> {
        if batch.writes.is_empty() {
            return Ok(true);
        }

        let committed = self.backend().await?.commit(batch).await;
        if committed.is_err() {
            self.failed_commits.fetch_add(1, Ordering::Relaxed);
        }
        committed.map_err(store_down)
    }
}

#[cfg(test)]
mod tests;
