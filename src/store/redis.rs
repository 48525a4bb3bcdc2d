//! Keeps the store in Redis, which several servers can share.
//!
//! Three keys hold everything: the values, their versions, and the sorted set that orders them.
//! Each operation is one script or transaction, and so atomic. It needs one endpoint: no Sentinel,
//! no Cluster.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ::redis::aio::MultiplexedConnection;
use ::redis::{AsyncConnectionConfig, Client, FromRedisValue, Script, ScriptInvocation};
use anyhow::Context;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Backend, Batch, Record, Scan, Version};
use crate::clock::Clock;

/// A range is the command that lists keys in order, and its two bounds.
type Range = (&'static str, String, String);
/// `HMGET` answers with one value for each field, which is `None` if the field is absent.
type Fields<T> = Vec<Option<T>>;

const KEYS: [&str; 3] = [
    "{benchwarden}:values",
    "{benchwarden}:versions",
    "{benchwarden}:order",
];
/// This limits connecting and answering together. GitHub waits 10 s for a delivery's answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

static GET: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "return {redis.call('HGET', KEYS[2], ARGV[1]), redis.call('HGET', KEYS[1], ARGV[1])}",
    )
});

/// This script takes the command, its two bounds, the limit, and whether to leave the values out.
static SCAN: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local found = {}
        for at, key in ipairs(redis.call(ARGV[1], KEYS[3], ARGV[2], ARGV[3], 'LIMIT', 0, \
            ARGV[4])) do
          found[at] = {key, redis.call('HGET', KEYS[2], key), \
            ARGV[5] == '1' and '' or redis.call('HGET', KEYS[1], key)}
        end
        return found",
    )
});

/// This script takes the new version and the number of checks, then pairs of key and version, then
/// pairs of key and value. An empty version or value stands for no record.
static COMMIT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local writes = 3 + 2 * ARGV[2]
        for at = 3, writes - 1, 2 do
          if (redis.call('HGET', KEYS[2], ARGV[at]) or '') ~= ARGV[at + 1] then return 0 end
        end
        for at = writes, #ARGV, 2 do
          local key, value = ARGV[at], ARGV[at + 1]
          if value == '' then
            redis.call('HDEL', KEYS[1], key) redis.call('HDEL', KEYS[2], key) \
            redis.call('ZREM', KEYS[3], key)
          else
            redis.call('HSET', KEYS[1], key, value) redis.call('HSET', KEYS[2], key, ARGV[1]) \
            redis.call('ZADD', KEYS[3], 0, key)
          end
        end
        return 1",
    )
});

/// Callers that need a connection at the same time share one attempt to connect.
type Connection = Arc<tokio::sync::OnceCell<MultiplexedConnection>>;

pub struct Redis {
    client: Client,
    connection: Mutex<Connection>,
    failed_at: Mutex<Option<Instant>>,
    clock: Clock,
}

impl Redis {
    /// Checks the URL, but does not connect yet. No error shows the URL, which may hold a password.
    pub fn new(url: &str, clock: Clock) -> anyhow::Result<Self> {
        let client = Client::open(url)
            .ok()
            .context("REDIS_URL is not a redis:// or rediss:// URL")?;
        Ok(Self {
            client,
            connection: Mutex::default(),
            failed_at: Mutex::default(),
            clock,
        })
    }

    /// Makes a request on the shared connection, which is replaced after any failure. A stalled
    /// socket, or one to a server that has become a read-only replica, would otherwise be kept for
    /// ever.
    async fn request<T>(
        &self,
        request: impl AsyncFnOnce(&mut MultiplexedConnection) -> ::redis::RedisResult<T>,
    ) -> anyhow::Result<T> {
        let shared = self.connection.lock().clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);

        let attempt = async {
            let connection = shared
                .get_or_try_init(|| {
                    self.client
                        .get_multiplexed_async_connection_with_config(&config)
                })
                .await?;
            request(&mut connection.clone()).await
        };

        let result = tokio::time::timeout(REQUEST_TIMEOUT, attempt)
            .await
            .context("Redis did not answer in time")
            .and_then(|result| result.context("Redis failed"));

        let mut current = self.connection.lock();
        if result.is_err() && Arc::ptr_eq(&current, &shared) {
            *current = Connection::default();
            *self.failed_at.lock() = Some(self.clock.instant());
        }

        result
    }

    async fn run<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> anyhow::Result<T> {
        self.request(async |connection| call.invoke_async(connection).await)
            .await
    }

    /// Scans with two plain requests, because a script copies each value twice. Returns `None` if
    /// the range changed between them.
    async fn scan_unscripted(
        &self,
        (command, first, last): &Range,
        limit: usize,
    ) -> anyhow::Result<Option<Vec<(String, i64, Vec<u8>)>>> {
        let mut range = ::redis::cmd(command);
        range.arg((KEYS[2], first, last, "LIMIT", 0, limit));
        let keys: Vec<String> = self
            .request(async |connection| range.query_async(connection).await)
            .await?;
        if keys.is_empty() {
            return Ok(Some(Vec::new()));
        }

        let mut transaction = ::redis::pipe();
        transaction.atomic().add_command(range);
        transaction
            .cmd("HMGET")
            .arg(KEYS[1])
            .arg(&keys)
            .cmd("HMGET")
            .arg(KEYS[0])
            .arg(&keys);

        let (keys_now, versions, values): (Vec<String>, Fields<i64>, Fields<Vec<u8>>) = self
            .request(async |connection| transaction.query_async(connection).await)
            .await?;
        if keys_now != keys {
            return Ok(None);
        }

        let found = keys
            .into_iter()
            .zip(versions)
            .zip(values)
            .map(|((key, version), value)| Some((key, version?, value?)));
        Ok(found.collect())
    }
}

#[async_trait]
impl Backend for Redis {
    async fn get(&self, key: String) -> anyhow::Result<Option<Record>> {
        let (version, value): (Option<i64>, Option<Vec<u8>>) =
            self.run(GET.key(&KEYS).arg(&key)).await?;
        Ok(version.zip(value).map(|(version, value)| Record {
            key,
            version: Version(version),
            json: value,
        }))
    }

    async fn scan(&self, scan: Scan) -> anyhow::Result<Vec<Record>> {
        let from = format!("[{}", scan.from);
        let to = format!("({}", scan.to);
        let range = if scan.backwards {
            ("ZREVRANGEBYLEX", to, from)
        } else {
            ("ZRANGEBYLEX", from, to)
        };
        let unscripted = if scan.bulky {
            self.scan_unscripted(&range, scan.limit).await?
        } else {
            None
        };

        let found = match unscripted {
            Some(found) => found,
            None => {
                let mut call = SCAN.key(&KEYS);
                call.arg(range).arg(scan.limit).arg(scan.keys_only);
                self.run(&call).await?
            }
        };

        Ok(found
            .into_iter()
            .map(|(key, version, value)| Record {
                key,
                version: Version(version),
                json: value,
            })
            .collect())
    }

    async fn commit(&self, batch: Batch) -> anyhow::Result<bool> {
        let mut call = COMMIT.key(&KEYS);
        call.arg(batch.version.0).arg(batch.checks.len());
        for (key, version) in &batch.checks {
            let version = version.map(|version| version.0.to_string());
            call.arg(key).arg(version.unwrap_or_default());
        }

        for (key, value) in &batch.writes {
            call.arg(key).arg(value.as_deref().unwrap_or_default());
        }

        self.run(&call).await
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn failed_at(&self) -> Option<Instant> {
        *self.failed_at.lock()
    }

    /// Reads the server's settings from `INFO`, because hosted services refuse `CONFIG`.
    async fn risks(&self) -> anyhow::Result<Vec<&'static str>> {
        let info: String = self
            .request(async |connection| ::redis::cmd("INFO").query_async(connection).await)
            .await?;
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
