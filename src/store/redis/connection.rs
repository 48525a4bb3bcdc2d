//! The one connection to Redis that all requests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, RedisResult, ScriptInvocation,
};

use crate::clock::Clock;

/// This limits connecting and answering together. GitHub waits 10 s for a delivery's answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// Callers that need a socket at the same time share one attempt to connect.
type Socket = Arc<tokio::sync::OnceCell<MultiplexedConnection>>;

pub struct Connection {
    client: Client,
    socket: Mutex<Socket>,
    failed_at: Mutex<Option<Instant>>,
    clock: Clock,
}

impl Connection {
    /// Checks the URL, but does not connect yet. No error shows the URL, which may hold a password.
    pub fn new(url: &str, clock: Clock) -> anyhow::Result<Self> {
        let client = Client::open(url)
            .ok()
            .context("REDIS_URL is not a redis:// or rediss:// URL")?;
        Ok(Self {
            client,
            socket: Mutex::default(),
            failed_at: Mutex::default(),
            clock,
        })
    }

    /// When a request last failed.
    pub fn failed_at(&self) -> Option<Instant> {
        *self.failed_at.lock()
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> anyhow::Result<T> {
        self.request(async |socket| command.query_async(socket).await)
            .await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> anyhow::Result<T> {
        self.request(async |socket| pipeline.query_async(socket).await)
            .await
    }

    pub async fn script<T: FromRedisValue>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> anyhow::Result<T> {
        self.request(async |socket| call.invoke_async(socket).await)
            .await
    }

    /// Makes a request on the shared socket, which is replaced after any failure. A stalled socket,
    /// or one to a server that has become a read-only replica, would otherwise be kept for ever.
    async fn request<T>(
        &self,
        request: impl AsyncFnOnce(&mut MultiplexedConnection) -> RedisResult<T>,
    ) -> anyhow::Result<T> {
        let shared = self.socket.lock().clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);

        let attempt = async {
            let socket = shared
                .get_or_try_init(|| {
                    self.client
                        .get_multiplexed_async_connection_with_config(&config)
                })
                .await?;
            request(&mut socket.clone()).await
        };

        let result = tokio::time::timeout(REQUEST_TIMEOUT, attempt)
            .await
            .context("Redis did not answer in time")
            .and_then(|result| result.context("Redis failed"));

        let mut current = self.socket.lock();
        if result.is_err() && Arc::ptr_eq(&current, &shared) {
            *current = Socket::default();
            *self.failed_at.lock() = Some(self.clock.instant());
        }

        result
    }
}
