//! Where things are in Redis. `docs/storage.md` describes the same for operators.
//!
//! Upstash, which is Fly's Redis, refuses a key that holds more than 100 MB, and a request or a
//! reply of more than 10 MB. So each record has a key of its own, and a large value travels in
//! chunks.

/// The sorted set of the keys of all records.
pub const INDEX: &str = "{benchwarden}:index";

/// A record is the hash with this prefix before its key. Its fields are `version`, `size`, and
/// either `value` or the chunks of the value, which are numbered from 0.
pub const RECORD_PREFIX: &str = "{benchwarden}:record:";

/// What is too large for the request that commits it is uploaded under this prefix first.
pub const STAGED_PREFIX: &str = "{benchwarden}:staged:";

/// A longer value is stored in chunks.
pub const MAX_INLINE_BYTES: usize = 32 << 10;
pub const CHUNK_BYTES: usize = 1 << 20;

/// No request or reply carries much more than this.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;

pub fn record(key: &str) -> String {
    format!("{RECORD_PREFIX}{key}")
}
