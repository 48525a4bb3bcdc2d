//! Reads records from Redis, in replies of a bounded size.

use futures_util::future::try_join_all;

use super::super::{MAX_PAGE_BYTES, Record, Scan, Version};
use super::connection::Connection;
use super::layout::{self, CHUNK_BYTES, INDEX, MAX_INLINE_BYTES, MAX_REQUEST_BYTES};

/// The heads of this many records fit in one reply, whatever their values are.
const HEADS_PER_REQUEST: usize = MAX_REQUEST_BYTES / MAX_INLINE_BYTES;

/// A record's fields `version` and `size` and, unless its value is in chunks, `value`.
type HeadFields = (Option<i64>, Option<usize>, Option<Vec<u8>>);

/// What the first request for a record tells of it.
struct Head {
    version: i64,
    size: usize,
    value: Option<Vec<u8>>,
}

impl Head {
    fn request(key: &str) -> redis::Cmd {
        let mut command = redis::cmd("HMGET");
        command.arg((layout::record(key), "version", "size", "value"));
        command
    }

    /// Returns `None` if there is no such record.
    fn of((version, size, value): HeadFields) -> Option<Self> {
        Some(Self {
            version: version?,
            size: size.unwrap_or_default(),
            value,
        })
    }
}

pub async fn get(redis: &Connection, key: String) -> anyhow::Result<Option<Record>> {
    let head = Head::of(redis.command(&Head::request(&key)).await?);
    complete(redis, key, head).await
}

pub async fn keys(redis: &Connection, scan: &Scan) -> anyhow::Result<Vec<String>> {
    let from = format!("[{}", scan.from);
    let to = format!("({}", scan.to);
    let (name, first, last) = if scan.backwards {
        ("ZREVRANGEBYLEX", to, from)
    } else {
        ("ZRANGEBYLEX", from, to)
    };

    let mut command = redis::cmd(name);
    command.arg((INDEX, first, last, "LIMIT", 0, scan.limit));
    redis.command(&command).await
}

/// Lists the keys, and then reads their records. Some may have been deleted in between, and then it
/// lists further keys, since a short page would mean the end of the scan.
pub async fn scan(redis: &Connection, mut scan: Scan) -> anyhow::Result<Vec<Record>> {
    let limit = scan.limit;
    let mut page = Vec::new();
    let mut bytes = 0;

    loop {
        let keys = keys(redis, &scan).await?;
        let mut unread = keys.as_slice();
        while !unread.is_empty() && bytes < MAX_PAGE_BYTES {
            let (count, records) = if scan.keys_only {
                (unread.len(), versions(redis, unread).await?)
            } else {
                some_records(redis, unread, MAX_PAGE_BYTES - bytes).await?
            };

            unread = &unread[count..];
            let sizes = records.iter().map(|record| record.json.len());
            bytes += sizes.sum::<usize>();
            page.extend(records);
        }

        let is_full = page.len() == limit || bytes >= MAX_PAGE_BYTES;
        match keys.get(scan.limit - 1) {
            Some(last) if !is_full => scan = scan.beyond(last),
            _ => return Ok(page),
        }
        scan.limit = limit - page.len();
    }
}

/// Returns the records without their values.
async fn versions(redis: &Connection, keys: &[String]) -> anyhow::Result<Vec<Record>> {
    let mut pipeline = redis::pipe();
    for key in keys {
        pipeline.cmd("HGET").arg((layout::record(key), "version"));
    }
    let versions: Vec<Option<i64>> = redis.pipeline(&pipeline).await?;

    let record = |(key, version): (&String, Option<i64>)| {
        Some(Record {
            key: key.clone(),
            version: Version(version?),
            json: Vec::new(),
        })
    };
    Ok(keys.iter().zip(versions).filter_map(record).collect())
}

/// Reads the first few of these records, up to the one that brings their size to `room` at most.
/// Returns the number of keys that it has dealt with, and the records that it found.
async fn some_records(
    redis: &Connection,
    keys: &[String],
    room: usize,
) -> anyhow::Result<(usize, Vec<Record>)> {
    let mut pipeline = redis::pipe();
    for key in keys.iter().take(HEADS_PER_REQUEST) {
        pipeline.add_command(Head::request(key));
    }
    let heads: Vec<HeadFields> = redis.pipeline(&pipeline).await?;

    let mut readings = Vec::new();
    let mut bytes = 0;
    for (key, fields) in keys.iter().zip(heads) {
        let head = Head::of(fields);
        bytes += head.as_ref().map_or(0, |head| head.size);
        readings.push(complete(redis, key.clone(), head));
        if bytes >= room {
            break;
        }
    }

    let count = readings.len();
    let records = try_join_all(readings).await?;
    Ok((count, records.into_iter().flatten().collect()))
}

/// Fetches what a head lacks of its record. It starts again if the record is replaced meanwhile.
async fn complete(
    redis: &Connection,
    key: String,
    mut next: Option<Head>,
) -> anyhow::Result<Option<Record>> {
    while let Some(head) = next {
        let value = match head.value {
            Some(value) => Some(value),
            None => chunks(redis, &key, &head).await?,
        };
        if let Some(json) = value {
            let version = Version(head.version);
            return Ok(Some(Record { key, version, json }));
        }

        next = Head::of(redis.command(&Head::request(&key)).await?);
    }
    Ok(None)
}

/// Joins a value's chunks. Returns `None` if the record no longer has the head's version.
async fn chunks(redis: &Connection, key: &str, head: &Head) -> anyhow::Result<Option<Vec<u8>>> {
    let mut value = Vec::new();
    value.try_reserve_exact(head.size)?;

    for number in 0..head.size.div_ceil(CHUNK_BYTES) {
        let mut command = redis::cmd("HMGET");
        command.arg((layout::record(key), "version", number));
        let (version, chunk): (Option<i64>, Option<Vec<u8>>) = redis.command(&command).await?;
        if version != Some(head.version) {
            return Ok(None);
        }

        // A record that has lost a chunk fails to decode, as any damaged record does.
        let Some(chunk) = chunk else {
            break;
        };
        value.extend(chunk);
    }
    Ok(Some(value))
}
