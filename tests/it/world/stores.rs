//! These methods reach into the server's store from outside, whether it is SQLite or Redis.

use std::collections::HashMap;

use super::World;

const REDIS_INDEX: &str = "{benchwarden}:index";

fn redis_key(key: &str) -> String {
    format!("{{benchwarden}}:record:{key}")
}

impl World {
    /// Starts Redis for the server, or starts it again on the same files.
    pub fn start_redis(&mut self) {
        self.redis = None;
        let socket = self.path("redis.socket");
        let mut command = std::process::Command::new("redis-server");
        command.args([
            "--port",
            "0",
            "--save",
            "",
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--loglevel",
            "warning",
            "--unixsocket",
        ]);

        command.arg(&socket).current_dir(self.path(""));
        self.redis = Some(self.spawn(command));
        self.env
            .insert("REDIS_URL", format!("unix://{}", socket.display()));

        // A server that was killed keeps its work for this long.
        self.env
            .entry("BENCHWARDEN_LEASE")
            .or_insert("10s".to_owned());
        self.wait("Redis answers", || {
            self.ask_redis::<String>(&redis::cmd("PING")).is_ok()
        });
    }

    pub fn ask_redis<T: redis::FromRedisValue>(
        &self,
        command: &redis::Cmd,
    ) -> redis::RedisResult<T> {
        let client = redis::Client::open(self.env["REDIS_URL"].as_str())?;
        command.query(&mut client.get_connection()?)
    }

    /// Returns a record's value, whether it is in one field or in chunks.
    fn value_in_redis(&self, key: &str) -> Vec<u8> {
        let mut fields: HashMap<String, Vec<u8>> = self
            .ask_redis(redis::cmd("HGETALL").arg(redis_key(key)))
            .unwrap();

        fields.remove("value").unwrap_or_else(|| {
            let chunks = (0..).map_while(|number: usize| fields.remove(&number.to_string()));
            chunks.flatten().collect()
        })
    }

    fn sqlite(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("data/benchwarden.sqlite")).unwrap()
    }

    pub fn record(&self, key: &str) -> serde_json::Value {
        let text: Vec<u8> = match self.redis {
            Some(_) => self.value_in_redis(key),
            None => self
                .sqlite()
                .query_row("SELECT value FROM records WHERE key = ?", [key], |row| {
                    row.get(0)
                })
                .unwrap(),
        };

        serde_json::from_slice(&text).unwrap()
    }

    /// Writes a record as it is given. A SQLite store must exist already.
    pub fn put_record(&self, key: &str, value: &str) {
        if self.redis.is_none() {
            self.sqlite()
                .execute(
                    "REPLACE INTO records VALUES (?, 1, ?)",
                    (key, value.as_bytes()),
                )
                .unwrap();
            return;
        }

        let mut put = redis::cmd("HSET");
        put.arg(redis_key(key));
        put.arg(("version", 1, "size", value.len(), "value", value));
        self.ask_redis::<()>(&put).unwrap();
        self.ask_redis::<()>(redis::cmd("ZADD").arg((REDIS_INDEX, 0, key)))
            .unwrap();
    }

    /// Writes a record where formats 1 and 2 had it.
    pub fn put_old_record(&self, key: &str, value: &str) {
        if self.redis.is_none() {
            return self.put_record(key, value);
        }

        for words in [
            ["HSET", "{benchwarden}:values", key, value],
            ["HSET", "{benchwarden}:versions", key, "1"],
            ["ZADD", "{benchwarden}:order", "0", key],
        ] {
            self.ask_redis::<()>(redis::cmd(words[0]).arg(&words[1..]))
                .unwrap();
        }
    }

    /// Returns the keys of the stored records whose value holds this text.
    pub fn stored(&self, text: &str) -> Vec<String> {
        if self.redis.is_some() {
            let mut keys: Vec<String> = self
                .ask_redis(redis::cmd("ZRANGE").arg((REDIS_INDEX, 0, -1)))
                .unwrap();
            keys.retain(|key| String::from_utf8_lossy(&self.value_in_redis(key)).contains(text));
            return keys;
        }

        let store = self.sqlite();
        let mut query = store
            .prepare("SELECT key FROM records WHERE instr(CAST(value AS TEXT), ?)")
            .unwrap();
        query
            .query_map([text], |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// Stops the server, and deletes everything that it has stored.
    pub fn lose_all_data(&mut self) {
        self.server = None;
        std::fs::remove_dir_all(self.path("data")).unwrap();
        if self.redis.is_some() {
            self.ask_redis::<()>(&redis::cmd("FLUSHALL")).unwrap();
        }
    }
}
