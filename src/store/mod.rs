//! Durable state, behind a contract small enough for any back end: read a versioned record, scan
//! keys in order, and commit a batch if the versions still hold. Queues, leases and retention are
//! written once, above it.

mod redis;
mod sqlite;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

/// Of all keys and records together. `docs/storage.md` describes them.
const FORMAT: u32 = 2;
pub const FORMAT_KEY: &str = "format";
const PAGE: usize = 1000;

/// Drawn at random for each batch, so a record that is deleted and written again never gets an
/// old version back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Version(i64);

#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub key: String,
    pub version: Version,
    pub value: T,
}

/// A record that a batch depended on has changed. Read again, and decide again.
#[derive(Debug, thiserror::Error)]
#[error("a record was changed meanwhile")]
pub struct Conflict;

#[derive(Debug)]
pub struct Batch {
    version: Version,
    /// None asks that there be no such record.
    checks: Vec<(String, Option<Version>)>,
    /// None deletes.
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

    pub fn unchanged<T>(&mut self, record: &Stored<T>) -> &mut Self {
        self.check(&record.key, Some(record.version))
    }

    pub fn put(&mut self, key: impl Into<String>, value: &impl Serialize) -> &mut Self {
        let json = serde_json::to_vec(value).expect("stored types have string keys");
        self.writes.push((key.into(), Some(json)));
        self
    }

    pub fn delete(&mut self, key: impl Into<String>) -> &mut Self {
        self.writes.push((key.into(), None));
        self
    }
}

/// The keys from `from` up to, but without, `to`.
#[derive(Clone, Debug)]
pub struct Scan {
    pub from: String,
    pub to: String,
    pub backwards: bool,
    pub limit: usize,
    /// Leave the values empty.
    pub keys_only: bool,
    /// The values are large, so that copying them costs more than a second request.
    pub bulky: bool,
}

impl Scan {
    pub fn prefix(prefix: &str) -> Self {
        Self {
            from: prefix.to_owned(),
            to: format!("{prefix}{}", char::MAX),
            backwards: false,
            limit: PAGE,
            keys_only: false,
            bulky: false,
        }
    }

    /// Moves on past a key that has been read.
    pub fn advance(&mut self, last: &str) {
        if self.backwards {
            self.to = last.to_owned()
        } else {
            self.from = format!("{last}\u{1}")
        }
    }
}

#[async_trait]
trait Backend: Send + Sync {
    async fn get(&self, key: String) -> anyhow::Result<Option<Stored<Vec<u8>>>>;
    async fn scan(&self, scan: Scan) -> anyhow::Result<Vec<Stored<Vec<u8>>>>;
    /// All or nothing, and on disk before it returns. False if a check failed.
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

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    /// Set once the stored format is known to be this release's.
    checked: Arc<OnceCell<()>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the store has format {0}, and this release reads format {FORMAT}; use a newer release")]
struct OtherFormat(u32);

impl Store {
    pub async fn sqlite(path: &Path) -> anyhow::Result<Self> {
        let backend = sqlite::Sqlite::open(path)
            .with_context(|| format!("cannot open the store {}", path.display()))?;
        let store = Self {
            backend: Arc::new(backend),
            checked: Arc::default(),
        };
        store.backend().await?;
        Ok(store)
    }

    /// Redis may be down at this point. Its format is then checked on first use.
    pub async fn redis(url: &str) -> anyhow::Result<Self> {
        let store = Self {
            backend: Arc::new(redis::Redis::new(url)?),
            checked: Arc::default(),
        };
        match store.backend().await {
            Err(error) if error.is::<OtherFormat>() => return Err(error),
            Err(error) => tracing::warn!("{error:#}"),
            Ok(_) => {}
        }

        Ok(store)
    }

    async fn backend(&self) -> anyhow::Result<&dyn Backend> {
        if !self.checked.initialized() {
            // Not inside the cell, where callers would queue up for one timeout each.
            loop {
                let stored = self
                    .backend
                    .get(FORMAT_KEY.to_owned())
                    .await?
                    .map(decode::<u32>)
                    .transpose()?;
                let format = stored.as_ref().map_or(0, |stored| stored.value);
                ensure!(format <= FORMAT, OtherFormat(format));
                // Every earlier record can be read as it is. The number keeps earlier releases out.
                let mut batch = Batch::default();
                batch
                    .check(FORMAT_KEY, stored.map(|stored| stored.version))
                    .put(FORMAT_KEY, &FORMAT);
                if format == FORMAT || self.backend.commit(batch).await? {
                    break;
                }
            }

            self.checked.get_or_init(async || {}).await;
        }

        Ok(&*self.backend)
    }

    /// Whether other servers may write to it too, so that it has to be polled.
    pub fn is_shared(&self) -> bool {
        self.backend.is_shared()
    }

    /// When it last could not be reached.
    pub fn failed_at(&self) -> Option<Instant> {
        self.backend.failed_at()
    }

    /// How its own settings could lose data, each with the remedy.
    pub async fn risks(&self) -> anyhow::Result<Vec<&'static str>> {
        self.backend.risks().await
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<Stored<T>>> {
        self.backend()
            .await?
            .get(key.to_owned())
            .await?
            .map(decode)
            .transpose()
    }

    pub async fn value<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        Ok(self.get(key).await?.map(|stored| stored.value))
    }

    pub async fn contains(&self, key: &str) -> anyhow::Result<bool> {
        let scan = Scan {
            to: format!("{key}\u{1}"),
            limit: 1,
            keys_only: true,
            ..Scan::prefix(key)
        };
        Ok(!self.backend().await?.scan(scan).await?.is_empty())
    }

    /// Of two writers that race, both get the first one's value.
    pub async fn get_or_insert<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        value: T,
    ) -> anyhow::Result<T> {
        loop {
            if let Some(stored) = self.value(key).await? {
                return Ok(stored);
            }
            let mut batch = Batch::default();
            batch.check(key, None).put(key, &value);
            if self.try_commit(batch).await? {
                return Ok(value);
            }
        }
    }

    pub async fn scan<T: DeserializeOwned>(&self, scan: Scan) -> anyhow::Result<Vec<Stored<T>>> {
        self.backend()
            .await?
            .scan(scan)
            .await?
            .into_iter()
            .map(decode)
            .collect()
    }

    pub async fn list<T: DeserializeOwned>(&self, prefix: &str) -> anyhow::Result<Vec<Stored<T>>> {
        self.all(Scan::prefix(prefix), decode).await
    }

    pub async fn keys(&self, prefix: &str) -> anyhow::Result<Vec<String>> {
        self.all(
            Scan {
                keys_only: true,
                ..Scan::prefix(prefix)
            },
            |stored| Ok(stored.key),
        )
        .await
    }

    async fn all<T>(
        &self,
        mut scan: Scan,
        read: fn(Stored<Vec<u8>>) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let page = self.backend().await?.scan(scan.clone()).await?;
            let last = page.get(scan.limit - 1).map(|last| last.key.clone());
            for stored in page {
                all.push(read(stored)?);
            }
            match last {
                Some(last) => scan.advance(&last),
                None => return Ok(all),
            }
        }
    }

    /// Fails with [`Conflict`] if a check does not hold.
    pub async fn commit(&self, batch: Batch) -> anyhow::Result<()> {
        if self.try_commit(batch).await? {
            Ok(())
        } else {
            Err(Conflict.into())
        }
    }

    /// False if a check does not hold.
    pub async fn try_commit(&self, batch: Batch) -> anyhow::Result<bool> {
        if batch.writes.is_empty() {
            Ok(true)
        } else {
            self.backend().await?.commit(batch).await
        }
    }

    pub async fn put(&self, key: impl Into<String>, value: &impl Serialize) -> anyhow::Result<()> {
        let mut batch = Batch::default();
        batch.put(key, value);
        self.commit(batch).await
    }

    /// Adds the deletion of everything under a prefix to a batch.
    pub async fn purge(&self, prefix: &str, batch: &mut Batch) -> anyhow::Result<()> {
        batch
            .writes
            .extend(self.keys(prefix).await?.into_iter().map(|key| (key, None)));
        Ok(())
    }
}

fn decode<T: DeserializeOwned>(
    Stored {
        key,
        version,
        value,
    }: Stored<Vec<u8>>,
) -> anyhow::Result<Stored<T>> {
    let value = serde_json::from_slice(&value)
        .with_context(|| format!("the stored record {key} cannot be read"))?;
    Ok(Stored {
        key,
        version,
        value,
    })
}

#[cfg(test)]
mod tests;
