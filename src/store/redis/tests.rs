//! These tests start a Redis that refuses any request over Upstash's limit.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::super::tests::{contract, text_of, value, write};
use super::super::{Batch, FORMAT, FORMAT_KEY, Scan, Store, Version};
use super::connection::Connection;
use super::migration::{self, OLD_ORDER, OLD_VALUES, OLD_VERSIONS};
use crate::clock::Clock;

const MAX_REQUEST: &str = "10000000";

struct Server {
    url: String,
    redis: Connection,
    _process: Child,
    _folder: TempDir,
}

impl Server {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let process = Command::new("redis-server")
            .args(["--port", "0", "--save", ""])
            .args(["--client-query-buffer-limit", MAX_REQUEST])
            .args(["--proto-max-bulk-len", MAX_REQUEST])
            .args([
                "--client-output-buffer-limit",
                "normal",
                MAX_REQUEST,
                "0",
                "0",
            ])
            .arg("--unixsocket")
            .arg(&socket)
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();

        let url = format!("unix://{}", socket.display());
        let redis = Connection::new(&url, Clock::system()).unwrap();
        for _ in 0..500 {
            if redis.command::<String>(&redis::cmd("PING")).await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }

        Self {
            url,
            redis,
            _process: process,
            _folder: folder,
        }
    }

    async fn store(&self) -> Store {
        Store::redis(&self.url, Clock::system()).await.unwrap()
    }

    async fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut command = redis::cmd(words[0]);
        self.redis.command(command.arg(&words[1..])).await.unwrap()
    }

    async fn keys(&self, pattern: &str) -> Vec<String> {
        self.ask(&["KEYS", pattern]).await
    }

    /// Returns the number of bytes that Redis has received since it started.
    async fn bytes_received(&self) -> usize {
        let info: String = self.ask(&["INFO", "stats"]).await;
        let field = |line: &str| line.strip_prefix("total_net_input_bytes:")?.parse().ok();
        info.lines().find_map(field).unwrap()
    }

    /// Fills it as format 2 did, and returns the keys and values. Each version is 7.
    async fn fill_as_format_2(&self) -> Vec<(String, String)> {
        let small = (0..1500).map(|n| (format!("old/{n:04}"), n.to_string()));
        let large = [40_000, 1 << 20, 3 << 20, 5 << 20].map(|bytes| {
            (
                format!("old/large/{bytes}"),
                format!("{:?}", text_of(bytes)),
            )
        });
        let mut records: Vec<_> = small.chain(large).collect();
        records.sort();

        let format = (FORMAT_KEY.to_owned(), "2".to_owned());
        for (key, value) in records.iter().chain([&format]) {
            self.ask::<()>(&["HSET", OLD_VALUES, key, value]).await;
            self.ask::<()>(&["HSET", OLD_VERSIONS, key, "7"]).await;
            self.ask::<()>(&["ZADD", OLD_ORDER, "0", key]).await;
        }
        records
    }
}

async fn assert_holds(store: &Store, records: &[(String, String)]) {
    let mut found = Vec::new();
    let mut next = Some(Scan::prefix("old/"));
    while let Some(scan) = next {
        let page = store.scan(scan.clone()).await.unwrap();
        next = scan.after(&page);
        for record in page {
            assert_eq!(record.version, Version(7));
            found.push((record.key, String::from_utf8(record.json).unwrap()));
        }
    }
    assert!(found == records, "{} of {}", found.len(), records.len());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_keeps_the_contract() {
    let server = Server::start().await;
    contract(server.store().await).await;
    assert_eq!(server.keys("*staged*").await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_batch_far_over_the_size_of_a_request_is_written_whole_or_not_at_all() {
    let server = Server::start().await;
    let store = server.store().await;
    let key = |n: usize| format!("many/{n:0200}");
    let batch = |expected: Option<Version>| {
        let mut batch = Batch::default();
        batch.check("guard", expected).put("many/0", &"deleted");
        batch.put("many/large", &text_of(11 << 20));
        for n in 0..60_000 {
            batch.put(key(n), &n);
        }
        batch.delete("many/0");
        batch
    };

    assert!(!store.commit(batch(Some(Version(1)))).await.unwrap());
    assert_eq!(server.keys("*many*").await, [""; 0]);
    assert_eq!(server.keys("*staged*").await, [""; 0]);

    assert!(store.commit(batch(None)).await.unwrap());
    let keys = store.keys("many/").await.unwrap();
    assert_eq!(keys.len(), 60_001);
    assert_eq!(value::<usize>(&store, &key(12_345)).await, 12_345);
    let time_to_live = ["TTL", "{benchwarden}:record:many/large"];
    assert_eq!(server.ask::<i64>(&time_to_live).await, -1);

    let mut deletion = Batch::default();
    for key in keys {
        deletion.delete(key);
    }
    assert!(store.commit(deletion).await.unwrap());
    assert_eq!(server.keys("*many*").await, [""; 0]);
    assert_eq!(server.keys("*staged*").await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_batch_whose_upload_is_lost_writes_nothing() {
    let server = Server::start().await;
    let store = server.store().await;
    let mut batch = Batch::default();
    batch.put("small", &1).put("large", &text_of(60 << 20));

    let lose_the_upload = async {
        loop {
            if let Some(key) = server.keys("*staged*").await.pop() {
                assert!(server.ask::<i64>(&["TTL", &key]).await > 0);
                return server.ask::<()>(&["DEL", &key]).await;
            }
        }
    };
    let (committed, ()) = tokio::join!(store.commit(batch), lose_the_upload);

    assert!(committed.unwrap_err().to_string().contains("was lost"));
    assert_eq!(store.keys("").await.unwrap(), [FORMAT_KEY]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_reader_never_joins_the_chunks_of_two_values() {
    let server = Server::start().await;
    let writer = server.store().await;
    let reader = server.store().await;
    let values = ["a", "b"].map(|letter| letter.repeat(4 << 20));
    write(&writer, "large", &values[0]).await;

    let writes = async {
        for value in values.iter().cycle().take(8) {
            write(&writer, "large", value).await;
        }
    };
    let reads = async {
        for _ in 0..8 {
            assert!(values.contains(&value(&reader, "large").await));
        }
    };
    tokio::join!(writes, reads);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn servers_that_start_together_all_find_the_records_of_format_2() {
    let server = Server::start().await;
    let records = server.fill_as_format_2().await;
    let received = server.bytes_received().await;

    let start = async |_| assert_holds(&server.store().await, &records).await;
    join_all((0..3).map(start)).await;

    assert_eq!(server.keys("*moving*").await, [""; 0]);
    let sent = server.bytes_received().await - received;
    assert!(sent < 3 << 20, "the values stay in Redis");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_migration_that_was_cut_short_is_finished_by_the_next_server() {
    for moved in [0, 700] {
        let server = Server::start().await;
        let records = server.fill_as_format_2().await;
        let keys: Vec<String> = records.iter().map(|(key, _)| key.clone()).collect();

        let redis = &server.redis;
        migration::take_over(redis).await.unwrap();
        migration::move_some(redis, &keys[..moved]).await.unwrap();

        assert_holds(&server.store().await, &records).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_slow_migration_does_not_undo_what_a_faster_server_has_written() {
    let server = Server::start().await;
    server.fill_as_format_2().await;
    let store = server.store().await;
    write(&store, "old/0001", "newer").await;

    let late = ["old/0001".to_owned()];
    migration::take_over(&server.redis).await.unwrap();
    migration::move_some(&server.redis, &late).await.unwrap();

    assert_eq!(value::<String>(&store, "old/0001").await, "newer");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_earlier_release_finds_a_later_format_and_cannot_commit() {
    let server = Server::start().await;
    server.fill_as_format_2().await;
    server.store().await;

    let format: u32 = server.ask(&["HGET", OLD_VALUES, FORMAT_KEY]).await;
    assert_eq!(format, FORMAT);

    let mut put = redis::cmd("ZADD");
    put.arg((OLD_ORDER, 0, "inbox/late"));
    assert!(server.redis.command::<()>(&put).await.is_err());
}
