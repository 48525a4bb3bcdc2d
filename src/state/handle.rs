//! One service's way to the state. Each method asks for the right that it needs.

use std::marker::PhantomData;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::{Changes, Database};
use super::key::{Key, Prefix, Stored};
use super::quarantine;
use super::service::{Owns, Reads};
use crate::clock::Clock;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::store::Version;

/// The records that the service `S` may reach.
pub struct State<S> {
    pub(super) database: Database,
    service: PhantomData<fn() -> S>,
}

impl<S> Clone for State<S> {
    fn clone(&self) -> Self {
        Self::new(&self.database)
    }
}

impl<S> State<S> {
    /// A `State` does not give its database away, so no service can make itself another one.
    pub fn new(database: &Database) -> Self {
        Self {
            database: database.clone(),
            service: PhantomData,
        }
    }

    pub fn clock(&self) -> &Clock {
        self.database.clock()
    }

    pub fn metrics(&self) -> &Metrics {
        self.database.metrics()
    }

    /// Whether other servers may write to the store too. Their commits wake nobody here.
    pub fn is_shared(&self) -> bool {
        self.database.is_shared()
    }

    /// When the store last could not be reached.
    pub fn failed_at(&self) -> Option<Instant> {
        self.database.failed_at()
    }

    /// Whether the store takes writes. The answer is at most a second old.
    pub async fn is_writable(&self) -> bool {
        self.database.is_writable().await
    }

    /// Returns a record with its version. One that cannot be decoded is set aside, logged and
    /// counted, and is missing from then on.
    pub async fn get<T: DeserializeOwned>(&self, key: &Key<T>) -> Result<Option<Stored<T>>>
    where
        S: Reads<T>,
    {
        self.database.get(key).await
    }

    pub async fn value<T: DeserializeOwned>(&self, key: &Key<T>) -> Result<Option<T>>
    where
        S: Reads<T>,
    {
        self.database.value(key).await
    }

    /// Returns a record's version and value, for a record that its owner can do without. One that
    /// cannot be decoded has only a version, so that it can be replaced and blocks nothing for
    /// ever.
    pub async fn get_replaceable<T: DeserializeOwned>(
        &self,
        key: &Key<T>,
    ) -> Result<(Option<Version>, Option<T>)>
    where
        S: Owns<T>,
    {
        let Some(record) = self.database.store().get(&key.text).await? else {
            return Ok((None, None));
        };
        let version = record.version;
        let value = self
            .database
            .decode_or_skip(record)
            .map(|stored| stored.value);
        Ok((Some(version), value))
    }

    /// Whether a record with this key was ever found damaged, and set aside.
    pub async fn was_set_aside<T>(&self, key: &Key<T>) -> Result<bool>
    where
        S: Reads<T>,
    {
        self.database.contains(&quarantine::key(&key.text)).await
    }

    /// Returns once this server has met a damaged record.
    pub async fn damage_found(&self) {
        self.database.signals().damage.notified().await;
    }

    pub async fn contains<T>(&self, key: &Key<T>) -> Result<bool>
    where
        S: Reads<T>,
    {
        self.database.contains(key).await
    }

    /// Returns the records under a prefix, in the order of their keys. A record that cannot be
    /// decoded is skipped, logged and counted.
    pub async fn list<T: DeserializeOwned>(&self, prefix: &Prefix<T>) -> Result<Vec<Stored<T>>>
    where
        S: Reads<T>,
    {
        self.database.list(prefix).await
    }

    /// The same as [`Self::list`], without keys and versions.
    pub async fn values<T: DeserializeOwned>(&self, prefix: &Prefix<T>) -> Result<Vec<T>>
    where
        S: Reads<T>,
    {
        let all = self.list(prefix).await?;
        Ok(all.into_iter().map(|stored| stored.value).collect())
    }

    pub async fn keys<T>(&self, prefix: &Prefix<T>) -> Result<Vec<Key<T>>>
    where
        S: Reads<T>,
    {
        self.database.keys(prefix).await
    }

    /// Writes one record, whatever was there.
    pub async fn put<T: Serialize>(&self, key: Key<T>, value: &T) -> Result<()>
    where
        S: Owns<T>,
    {
        let mut tx = self.begin();
        tx.put(key, value);
        tx.commit().await
    }

    pub fn begin(&self) -> Transaction<S> {
        Transaction {
            changes: self.database.begin(),
            service: PhantomData,
        }
    }
}

/// Writes that are applied all together, and only if the records that they depend on are as they
/// were read. Nothing is locked or written before the commit.
#[must_use = "nothing is written until it is committed"]
pub struct Transaction<S> {
    pub(super) changes: Changes,
    service: PhantomData<fn() -> S>,
}

impl<S> Transaction<S> {
    pub fn clock(&self) -> &Clock {
        self.changes.database.clock()
    }

    /// Requires that a record has this version or, with `None`, that there is no such record.
    pub fn check<T>(&mut self, key: &Key<T>, version: Option<Version>) -> &mut Self
    where
        S: Reads<T>,
    {
        self.changes.check(key, version);
        self
    }

    /// Requires that a record is still as it was read.
    pub fn unchanged<T>(&mut self, stored: &Stored<T>) -> &mut Self
    where
        S: Reads<T>,
    {
        self.changes.unchanged(stored);
        self
    }

    pub fn put<T: Serialize>(&mut self, key: Key<T>, value: &T) -> &mut Self
    where
        S: Owns<T>,
    {
        self.changes.put(key, value);
        self
    }

    pub fn delete<T>(&mut self, key: Key<T>) -> &mut Self
    where
        S: Owns<T>,
    {
        self.changes.delete(key);
        self
    }

    /// Writes a record in place of the one with the version `old` or, with `None`, where there is
    /// none. Returns the record as it will be after the commit.
    pub fn swap<T: Serialize>(&mut self, key: Key<T>, old: Option<Version>, value: T) -> Stored<T>
    where
        S: Owns<T>,
    {
        self.check(&key, old).put(key.clone(), &value);
        Stored {
            key,
            version: self.changes.version(),
            value,
        }
    }

    /// Replaces a record that must still be as it was read.
    pub fn update<T: Serialize>(&mut self, old: &Stored<T>, value: T) -> Stored<T>
    where
        S: Owns<T>,
    {
        self.swap(old.key.clone(), Some(old.version), value)
    }

    /// Deletes a record that must still be as it was read.
    pub fn remove<T>(&mut self, old: &Stored<T>) -> &mut Self
    where
        S: Owns<T>,
    {
        self.unchanged(old).delete(old.key.clone())
    }

    /// Commits, and wakes the loops that wait for such a change. It fails with a conflict if a
    /// record that it depends on has changed.
    pub async fn commit(self) -> Result<()> {
        self.changes.commit().await
    }

    /// The same as [`Self::commit`], but it returns false for a conflict.
    pub async fn try_commit(self) -> Result<bool> {
        self.changes.try_commit().await
    }
}
