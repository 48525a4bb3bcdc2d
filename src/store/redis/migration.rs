//! Moves the records of formats 1 and 2, which kept all values in one hash, to keys of their own.
//!
//! Each step is one script, which does nothing where its work has been done. A crash therefore
//! loses nothing, and several servers can migrate at once. None of them uses the store before the
//! last record has moved. Values never leave Redis.

use std::sync::LazyLock;

use redis::Script;

use super::super::{FORMAT, FORMAT_KEY};
use super::connection::Connection;
use super::layout::{self, CHUNK_BYTES, INDEX, MAX_INLINE_BYTES, MAX_REQUEST_BYTES};

pub const OLD_VALUES: &str = "{benchwarden}:values";
pub const OLD_VERSIONS: &str = "{benchwarden}:versions";
pub const OLD_ORDER: &str = "{benchwarden}:order";

/// The two old hashes have these names while their records are being moved.
const MOVING_VALUES: &str = "{benchwarden}:moving:values";
const MOVING_VERSIONS: &str = "{benchwarden}:moving:versions";

const KEYS_PER_STEP: usize = 200;

/// Takes the old keys away from earlier releases. One that starts afterwards reads the format in
/// the old hashes, and refuses the store. One that still runs finds a string in place of its sorted
/// set, so that it can commit nothing and acknowledges no delivery.
static TAKE_OVER: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local values, versions, order, moving_values, moving_versions, index = unpack(KEYS)
        local kind = redis.call('TYPE', order).ok
        if kind == 'string' then
          return
        end

        if kind == 'zset' then
          redis.call('ZUNIONSTORE', index, 2, index, order)
          redis.call('RENAME', values, moving_values)
          redis.call('RENAME', versions, moving_versions)
        end
        redis.call('SET', order, 'replaced by ' .. index)
        redis.call('HSET', values, ARGV[1], ARGV[2])
        redis.call('HSET', versions, ARGV[1], 1)",
    )
});

/// Moves records until it has copied a request's worth of bytes, so that Redis is never held for
/// long. Returns the number of keys that it has dealt with.
static MOVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local max_inline, chunk, room = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
        for at = 3, #KEYS do
          local record, key = KEYS[at], ARGV[at + 1]
          local version = redis.call('HGET', KEYS[2], key)
          if version then
            local value = redis.call('HGET', KEYS[1], key) or ''
            redis.call('HSET', record, 'version', version, 'size', #value)
            if #value <= max_inline then
              redis.call('HSET', record, 'value', value)
            else
              for start = 0, #value - 1, chunk do
                redis.call('HSET', record, start / chunk, value:sub(start + 1, start + chunk))
              end
            end

            redis.call('HDEL', KEYS[1], key)
            redis.call('HDEL', KEYS[2], key)
            room = room - #value
          end
          if room <= 0 then
            return at - 2
          end
        end
        return #KEYS - 2",
    )
});

pub async fn run(redis: &Connection) -> anyhow::Result<()> {
    take_over(redis).await?;

    // A scan meets every field that stays in the hash until it is met, so one pass is enough.
    let mut cursor = "0".to_owned();
    loop {
        let mut scan = redis::cmd("HSCAN");
        scan.arg((MOVING_VERSIONS, &cursor, "COUNT", KEYS_PER_STEP));
        let (next, fields): (String, Vec<(String, Vec<u8>)>) = redis.command(&scan).await?;

        let mut keys: Vec<String> = fields.into_iter().map(|(key, _)| key).collect();
        while !keys.is_empty() {
            keys.drain(..move_some(redis, &keys).await?);
        }

        if next == "0" {
            return Ok(());
        }
        cursor = next;
    }
}

pub async fn take_over(redis: &Connection) -> anyhow::Result<()> {
    let mut call = TAKE_OVER.key(&[OLD_VALUES, OLD_VERSIONS, OLD_ORDER]);
    call.key(&[MOVING_VALUES, MOVING_VERSIONS, INDEX]);
    call.arg((FORMAT_KEY, FORMAT));
    redis.script(&call).await
}

pub async fn move_some(redis: &Connection, keys: &[String]) -> anyhow::Result<usize> {
    let mut call = MOVE.key(&[MOVING_VALUES, MOVING_VERSIONS]);
    call.arg((MAX_INLINE_BYTES, CHUNK_BYTES, MAX_REQUEST_BYTES));
    for key in keys {
        call.key(layout::record(key)).arg(key);
    }
    redis.script(&call).await
}
