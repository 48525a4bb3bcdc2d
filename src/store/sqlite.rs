//! Keeps the store in one SQLite file.
//!
//! One thread writes. It puts all the batches that are waiting into one transaction, so that many
//! deliveries share one flush to disk. Another thread reads, and never waits for a flush.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use rusqlite::{CachedStatement, Connection, OptionalExtension, TransactionBehavior, params};
use tokio::sync::oneshot;

use super::{Backend, Batch, MAX_PAGE_BYTES, Record, Scan, Version};

const MAX_BATCHES_AT_ONCE: usize = 512;

type ReadRequest = Box<dyn FnOnce(&Connection) + Send>;
type WriteRequest = (Batch, oneshot::Sender<anyhow::Result<bool>>);

pub struct Sqlite {
    reads: mpsc::Sender<ReadRequest>,
    writes: mpsc::Sender<WriteRequest>,
}

impl Sqlite {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let connect = || {
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
                 PRAGMA journal_size_limit = 16777216",
            )?;
            anyhow::Ok(connection)
        };

        let mut writer = connect()?;
        writer.execute_batch(
            "CREATE TABLE IF NOT EXISTS records \
             (key TEXT PRIMARY KEY, version INTEGER NOT NULL, value BLOB NOT NULL) STRICT",
        )?;
        let reader = connect()?;

        let (reads, to_read) = mpsc::channel::<ReadRequest>();
        std::thread::Builder::new()
            .name("store-read".into())
            .spawn(move || to_read.iter().for_each(|read| read(&reader)))?;

        let (writes, to_write) = mpsc::channel::<WriteRequest>();
        std::thread::Builder::new()
            .name("store-write".into())
            .spawn(move || write_in_groups(&mut writer, &to_write))?;

        Ok(Self { reads, writes })
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (reply, receiver) = oneshot::channel();
        let request: ReadRequest = Box::new(move |connection| drop(reply.send(read(connection))));
        drop(self.reads.send(request));

        receiver
            .await
            .context("the store has stopped")?
            .context("the store cannot be read")
    }
}

/// This is the writing thread. It takes the batches that are waiting as one group, and tells each
/// sender the outcome once the group is on disk.
fn write_in_groups(connection: &mut Connection, requests: &mpsc::Receiver<WriteRequest>) {
    while let Ok(first) = requests.recv() {
        let mut group = vec![first];
        group.extend(requests.try_iter().take(MAX_BATCHES_AT_ONCE));
        let written = write(connection, &group);

        for (index, (_, reply)) in group.into_iter().enumerate() {
            let outcome = match &written {
                Ok(applied) => Ok(applied[index]),
                Err(error) => Err(anyhow!("the store cannot be written: {error}")),
            };
            drop(reply.send(outcome));
        }
    }
}

fn write(connection: &mut Connection, group: &[WriteRequest]) -> rusqlite::Result<Vec<bool>> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let applied = {
        let mut statements = Statements::prepare(&transaction)?;
        group
            .iter()
            .map(|(batch, _)| statements.apply(batch))
            .collect::<Result<_, _>>()?
    };
    transaction.commit()?;
    Ok(applied)
}

/// The statements that write batches. They are looked up once for a whole group.
struct Statements<'a> {
    select_version: CachedStatement<'a>,
    put: CachedStatement<'a>,
    delete: CachedStatement<'a>,
}

impl<'a> Statements<'a> {
    fn prepare(connection: &'a Connection) -> rusqlite::Result<Self> {
        Ok(Self {
            select_version: connection
                .prepare_cached("SELECT version FROM records WHERE key = ?")?,
            put: connection.prepare_cached(
                "INSERT INTO records VALUES (?1, ?2, ?3) \
                 ON CONFLICT (key) DO UPDATE SET version = ?2, value = ?3",
            )?,
            delete: connection.prepare_cached("DELETE FROM records WHERE key = ?")?,
        })
    }

    /// Writes the batch if every version that it checks is as expected. Returns whether it did.
    fn apply(&mut self, batch: &Batch) -> rusqlite::Result<bool> {
        for (key, expected) in &batch.checks {
            let current = self
                .select_version
                .query_row([key], |row| row.get(0).map(Version))
                .optional()?;
            if current != *expected {
                return Ok(false);
            }
        }

        for (key, value) in &batch.writes {
            match value {
                Some(value) => self.put.execute(params![key, batch.version.0, value])?,
                None => self.delete.execute([key])?,
            };
        }

        Ok(true)
    }
}

fn record(row: &rusqlite::Row) -> rusqlite::Result<Record> {
    Ok(Record {
        key: row.get(0)?,
        version: Version(row.get(1)?),
        json: row.get(2)?,
    })
}

#[async_trait]
impl Backend for Sqlite {
    async fn get(&self, key: String) -> anyhow::Result<Option<Record>> {
        let sql = "SELECT key, version, value FROM records WHERE key = ?";
        self.read(move |connection| {
            connection
                .prepare_cached(sql)?
                .query_row([key], record)
                .optional()
        })
        .await
    }

    async fn scan(&self, scan: Scan) -> anyhow::Result<Vec<Record>> {
        let value = if scan.keys_only { "x''" } else { "value" };
        let order = if scan.backwards { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT key, version, {value} FROM records WHERE key >= ? AND key < ? \
             ORDER BY key {order} LIMIT ?"
        );

        self.read(move |connection| {
            let mut statement = connection.prepare_cached(&sql)?;
            let mut rows = statement.query(params![scan.from, scan.to, scan.limit as i64])?;

            let mut page = Vec::new();
            let mut bytes = 0;
            while bytes < MAX_PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let record = record(row)?;
                bytes += record.json.len();
                page.push(record);
            }
            Ok(page)
        })
        .await
    }

    async fn commit(&self, batch: Batch) -> anyhow::Result<bool> {
        let (reply, receiver) = oneshot::channel();
        drop(self.writes.send((batch, reply)));
        receiver.await.context("the store has stopped")?
    }
}
