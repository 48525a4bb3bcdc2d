//! The whole store with types on it. Its reads and writes are private to `state`, and services
//! reach them only through a `State`, which checks their rights.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::anyhow;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::{Key, Prefix, Stored};
use super::quarantine::{self, DamagedRecord};
use super::readiness::Readiness;
use super::signals::{Signal, Signals};
use crate::clock::Clock;
use crate::error::{Error, Result, Transient};
use crate::metrics::Metrics;
use crate::store::{Batch, Record, Scan, Store, Version};

#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    store: Store,
    clock: Clock,
    metrics: Metrics,
    signals: Signals,
    readiness: Readiness,
    /// The keys of the records that could not be decoded, so that each is reported once.
    unreadable: Mutex<HashSet<String>>,
}

impl Database {
    pub fn new(store: Store, clock: Clock, metrics: Metrics) -> Self {
        Self(Arc::new(Shared {
            store,
            clock,
            metrics,
            signals: Signals::default(),
            readiness: Readiness::default(),
            unreadable: Mutex::default(),
        }))
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// Whether other servers may write to the store too.
    pub fn is_shared(&self) -> bool {
        self.store().is_shared()
    }

    /// Writes a record to show that this works. Returns the ways in which the store's own settings
    /// could lose data.
    pub async fn diagnose(&self) -> Result<Vec<&'static str>> {
        let mut changes = self.begin();
        changes.put(Key::new("doctor"), &self.clock().now());
        changes.commit().await?;
        self.store().risks().await
    }

    pub(super) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(super) fn signals(&self) -> &Signals {
        &self.0.signals
    }

    pub(super) fn failed_at(&self) -> Option<Instant> {
        self.store().failed_at()
    }

    pub(super) async fn is_writable(&self) -> bool {
        self.0.readiness.check(self.store(), self.clock()).await
    }

    /// A record that cannot be decoded is set aside, and so is missing.
    pub(super) async fn get<T: DeserializeOwned>(&self, key: &Key<T>) -> Result<Option<Stored<T>>> {
        while let Some(record) = self.store().get(&key.text).await? {
            let error = match record.decode() {
                Ok(value) => return Ok(Some(stored(record, value))),
                Err(error) => error,
            };
            if self.set_aside(record, &error).await? {
                break;
            }
        }
        Ok(None)
    }

    /// Moves a record out of the way. Returns false if it has been changed since it was read.
    async fn set_aside(&self, record: Record, error: &Error) -> Result<bool> {
        let original: Key<()> = Key::new(&record.key);
        let kept = DamagedRecord {
            at: self.clock().now(),
            error: error.to_string(),
            content: String::from_utf8_lossy(&record.json).into_owned(),
        };

        let mut changes = self.begin();
        changes.check(&original, Some(record.version));
        changes.delete(original);
        changes.put(quarantine::key(&record.key), &kept);
        if !changes.try_commit().await? {
            return Ok(false);
        }

        // A listing may have reported it before, when it was not yet missing.
        self.signals().send(Signal::Damage);
        self.report_unreadable(record.key, error);
        Ok(true)
    }

    /// Fails on a record that cannot be decoded, and leaves it where it is.
    pub(super) async fn value_or_fail<T: DeserializeOwned>(
        &self,
        key: &Key<T>,
    ) -> Result<Option<T>> {
        let record = self.store().get(&key.text).await?;
        record.as_ref().map(Record::decode).transpose()
    }

    /// Takes a record that cannot be decoded for a missing one, and leaves it where it is.
    pub(super) async fn value_or_skip<T: DeserializeOwned>(
        &self,
        key: &Key<T>,
    ) -> Result<Option<T>> {
        let record = self.store().get(&key.text).await?;
        let stored = record.and_then(|record| self.decode_or_skip(record));
        Ok(stored.map(|stored| stored.value))
    }

    pub(super) async fn value<T: DeserializeOwned>(&self, key: &Key<T>) -> Result<Option<T>> {
        Ok(self.get(key).await?.map(|stored| stored.value))
    }

    pub(super) async fn contains<T>(&self, key: &Key<T>) -> Result<bool> {
        self.store().contains(&key.text).await
    }

    pub(super) async fn keys<T>(&self, prefix: &Prefix<T>) -> Result<Vec<Key<T>>> {
        let keys = self.store().keys(&prefix.text).await?;
        Ok(keys.into_iter().map(Key::new).collect())
    }

    /// Returns the records under a prefix in the order of their keys, without any that cannot be
    /// decoded.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        prefix: &Prefix<T>,
    ) -> Result<Vec<Stored<T>>> {
        let mut all = Vec::new();
        let mut next = Some(Scan::prefix(&prefix.text));
        while let Some(scan) = next {
            let page = self.store().scan(scan.clone()).await?;
            next = scan.after(&page);
            all.extend(
                page.into_iter()
                    .filter_map(|record| self.decode_or_skip(record)),
            );
        }
        Ok(all)
    }

    /// One damaged record must not stop the queue or the inbox for everybody. It stays in the
    /// store, and is logged and counted the first time that it is met.
    pub(super) fn decode_or_skip<T: DeserializeOwned>(&self, record: Record) -> Option<Stored<T>> {
        match record.decode() {
            Ok(value) => Some(stored(record, value)),
            Err(error) => {
                self.report_unreadable(record.key, &error);
                None
            }
        }
    }

    pub(super) fn report_unreadable(&self, key: String, error: &Error) {
        let is_new = self.0.unreadable.lock().insert(key);
        if is_new {
            self.metrics().unreadable_records.inc();
            self.signals().send(Signal::Damage);
            error.log("a record is skipped");
        }
    }

    pub(super) fn begin(&self) -> Changes {
        Changes {
            database: self.clone(),
            batch: Batch::default(),
        }
    }
}

fn stored<T>(record: Record, value: T) -> Stored<T> {
    Stored {
        key: Key::new(record.key),
        version: record.version,
        value,
    }
}

/// A transaction that may write any record.
pub(super) struct Changes {
    pub database: Database,
    batch: Batch,
}

impl Changes {
    pub fn version(&self) -> Version {
        self.batch.version()
    }

    pub fn check<T>(&mut self, key: &Key<T>, version: Option<Version>) -> &mut Self {
        self.batch.check(&key.text, version);
        self
    }

    pub fn unchanged<T>(&mut self, stored: &Stored<T>) -> &mut Self {
        self.check(&stored.key, Some(stored.version))
    }

    pub fn put<T: Serialize>(&mut self, key: Key<T>, value: &T) -> &mut Self {
        self.batch.put(key.text, value);
        self
    }

    pub fn delete<T>(&mut self, key: Key<T>) -> &mut Self {
        self.batch.delete(key.text);
        self
    }

    /// Deletes the records, of whatever type, that are now under a prefix.
    pub async fn delete_all(&mut self, prefix: &str) -> Result<()> {
        for key in self.database.store().keys(prefix).await? {
            self.batch.delete(key);
        }
        Ok(())
    }

    pub async fn try_commit(self) -> Result<bool> {
        let signals = Signal::after(&self.batch);
        let committed = self.database.store().commit(self.batch).await?;
        if committed {
            for signal in signals {
                self.database.signals().send(signal);
            }
        }
        Ok(committed)
    }

    /// Commits without waking anybody, for a change that matters to no loop.
    pub async fn try_commit_quietly(self) -> Result<bool> {
        self.database.store().commit(self.batch).await
    }

    pub async fn commit(self) -> Result<()> {
        if self.try_commit().await? {
            return Ok(());
        }
        Err(Error::transient(
            Transient::Conflict,
            anyhow!("a record was changed meanwhile"),
        ))
    }
}
