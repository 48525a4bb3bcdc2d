//! Commits a batch to Redis, in one script however large it is.
//!
//! What does not fit in the script's request is uploaded first, under keys that no reader looks at
//! and that expire. A crash before the script therefore changes no record, and leaves no waste.

use std::borrow::Cow;
use std::sync::LazyLock;

use redis::Script;

use super::super::{Batch, Version};
use super::connection::Connection;
use super::layout::{
    self, CHUNK_BYTES, INDEX, MAX_INLINE_BYTES, MAX_REQUEST_BYTES, RECORD_PREFIX, STAGED_PREFIX,
};

/// An upload that is not committed is deleted after this many seconds.
const UPLOAD_SECONDS: u32 = 600;
/// This is more than a write adds to a request beside its key and its operand.
const WRITE_OVERHEAD_BYTES: usize = 100;

static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("commit.lua")));

/// One write, as `commit.lua` takes it.
struct Write<'a> {
    /// `put` has the value as its operand, `rename` the key of an uploaded record, and `list` the
    /// key of an uploaded list of further writes. `delete` has none.
    kind: &'static str,
    key: &'a str,
    operand: Cow<'a, [u8]>,
}

impl Write<'_> {
    /// A request names a key twice, since a script declares the keys that it touches.
    fn bytes(&self) -> usize {
        2 * self.key.len() + self.operand.len() + WRITE_OVERHEAD_BYTES
    }

    fn arguments(&self) -> (&str, &str, &[u8]) {
        (self.kind, self.key, &self.operand)
    }
}

/// The uploads of one batch.
struct Uploads<'a> {
    redis: &'a Connection,
    version: Version,
    /// Each has its key, the command that gives its length, and that length.
    done: Vec<(String, &'static str, usize)>,
}

impl Uploads<'_> {
    fn next_key(&self) -> String {
        format!("{STAGED_PREFIX}{}:{}", self.version.0, self.done.len())
    }

    /// Sends a command that adds to an upload, and renews the upload's time to live.
    async fn send(&self, key: &str, command: redis::Cmd) -> anyhow::Result<()> {
        let mut transaction = redis::pipe();
        transaction.atomic().add_command(command);
        transaction.cmd("EXPIRE").arg((key, UPLOAD_SECONDS));
        self.redis.pipeline(&transaction).await
    }

    /// Uploads a record with a large value, and returns the key under which it waits.
    async fn record(&mut self, value: &[u8]) -> anyhow::Result<String> {
        let key = self.next_key();
        let head = [("version", self.version.0), ("size", value.len() as i64)];
        let chunks = value.chunks(CHUNK_BYTES);
        let fields = head.len() + chunks.len();

        for (number, chunk) in chunks.enumerate() {
            let mut command = redis::cmd("HSET");
            command.arg(&key).arg(&head).arg((number, chunk));
            self.send(&key, command).await?;
        }

        self.done.push((key.clone(), "HLEN", fields));
        Ok(key)
    }

    /// Uploads writes, and returns the one that stands for them all.
    async fn list(&mut self, writes: &[Write<'_>]) -> anyhow::Result<Write<'static>> {
        let key = self.next_key();
        let mut command = redis::cmd("RPUSH");
        command.arg(&key);
        for write in writes {
            command.arg(write.arguments());
        }
        self.send(&key, command).await?;

        self.done.push((key.clone(), "LLEN", 3 * writes.len()));
        Ok(Write {
            kind: "list",
            key: "",
            operand: key.into_bytes().into(),
        })
    }
}

pub async fn commit(redis: &Connection, batch: &Batch) -> anyhow::Result<bool> {
    let mut uploads = Uploads {
        redis,
        version: batch.version,
        done: Vec::new(),
    };
    let writes = upload_the_excess(batch, &mut uploads).await?;

    let mut call = COMMIT.key(INDEX);
    call.arg((RECORD_PREFIX, batch.version.0));
    call.arg((batch.checks.len(), uploads.done.len()));

    for (key, version) in &batch.checks {
        let version = version.map(|version| version.0.to_string());
        call.key(layout::record(key));
        call.arg((key, version.unwrap_or_default()));
    }
    for upload in &uploads.done {
        call.key(&upload.0).arg(upload);
    }

    // The keys in an uploaded list go undeclared, since they are what would not fit. That is safe,
    // because all keys share one hash tag and the script does not ask for key locking.
    for write in &writes {
        call.key(layout::record(write.key)).arg(write.arguments());
    }

    redis.script(&call).await
}

/// Returns writes that fit in one request and that do all that the batch does, in its order.
async fn upload_the_excess<'a>(
    batch: &'a Batch,
    uploads: &mut Uploads<'_>,
) -> anyhow::Result<Vec<Write<'a>>> {
    let mut lists = Vec::new();
    let mut writes = Vec::new();
    let mut bytes = 0;

    for (key, value) in &batch.writes {
        let (kind, operand) = match value {
            None => ("delete", Cow::default()),
            Some(value) if value.len() <= MAX_INLINE_BYTES => ("put", value.into()),
            Some(value) => ("rename", uploads.record(value).await?.into_bytes().into()),
        };
        let write = Write { kind, key, operand };
        bytes += write.bytes();
        writes.push(write);

        if bytes > MAX_REQUEST_BYTES {
            lists.push(uploads.list(&writes).await?);
            writes.clear();
            bytes = 0;
        }
    }

    lists.append(&mut writes);
    Ok(lists)
}
