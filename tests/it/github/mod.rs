//! This is a stateful GitHub on loopback, with App authentication, REST under `/api/v3`, git over
//! HTTP, and signed webhooks. It pages at 30, enforces GitHub's limits, and can lose a reply after
//! it has applied a request.

pub mod git;
mod manifest;
mod routes;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::KeyPair;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::header::{DATE, RETRY_AFTER};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hmac::{KeyInit, Mac};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use git::Git;

pub const APP_ID: u64 = 1234;
pub const INSTALLATION: u64 = 56;
pub const BOT: &str = "warden[bot]";
pub const SECRET: &str = "the-webhook-secret";

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// This pair holds the App's private key as PEM, and its public key.
pub static KEY: LazyLock<(String, Vec<u8>)> = LazyLock::new(|| {
    let key = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    let text = BASE64_STANDARD.encode(key.as_der().unwrap().as_ref());
    let lines: Vec<&str> = text
        .as_bytes()
        .chunks(64)
        .map(|line| str::from_utf8(line).unwrap())
        .collect();

    let pem = format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
        lines.join("\n")
    );
    (pem, key.public_key().as_ref().to_vec())
});

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pull {
    pub head: String,
    pub branch: String,
    pub base: String,
    pub author: String,
    pub fork: bool,
    pub closed: bool,
    pub merge_commit: Option<String>,
    pub draft: bool,
    pub locked: bool,
    pub labels: Vec<String>,
    pub updated_at: jiff::Timestamp,
}

pub struct Repo {
    pub id: u64,
    pub name: String,
    pub private: bool,
    pub git: Git,
    pub pulls: BTreeMap<u64, Pull>,
    /// Comments, statuses and check runs are kept as GitHub would send them, oldest first. A
    /// comment has its pull request's `number` added, and a status its commit's `sha`.
    pub comments: Vec<Value>,
    pub statuses: Vec<Value>,
    pub checks: Vec<Value>,
    /// Every conclusion that a check run has had is kept here, after its commit.
    pub conclusions: Vec<(String, String)>,
    pub reactions: Vec<u64>,
}

/// A grant says what an installation token may do.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// The token reaches only the repositories with these ids, or all if this is `None`.
    pub repos: Option<Vec<u64>>,
    pub read_only: bool,
}

/// A fault makes the next `times` requests that match it fail with `status`.
pub struct Fault {
    /// This is matched against a request's `METHOD /path`.
    pub pattern: Regex,
    pub status: u16,
    pub times: usize,
    /// If this is true, the request takes effect and only its reply is lost.
    pub applied: bool,
    pub retry_after: Option<u64>,
}

#[derive(Clone)]
pub struct Call {
    /// This names the request as `METHOD /path`.
    pub line: String,
    pub status: u16,
    pub grant: Option<Grant>,
    pub at: std::time::Instant,
}

#[derive(Default)]
pub struct State {
    pub url: String,
    folder: PathBuf,
    pub repos: Vec<Repo>,
    pub tokens: HashMap<String, Grant>,
    pub faults: Vec<Fault>,
    pub calls: Vec<Call>,
    /// These are the manifests that a browser has posted, each with the path that it went to.
    pub manifests: Vec<(String, Value)>,
    /// The failed deliveries are kept oldest first, each with its payload.
    pub deliveries: Vec<Value>,
    pub uninstalled: bool,
    /// GitHub's clock is ahead of this machine's by this much.
    pub clock_offset: jiff::SignedDuration,
    pub workflow_runs: Vec<Value>,
    /// The files in Git LFS are keyed by their SHA-256.
    pub large_files: HashMap<String, String>,
    /// This runs once before the next update of a ref, so that the App can lose a race.
    pub before_ref_update: Option<fn(&Git)>,
    last_id: u64,
}

#[derive(Clone)]
pub struct GitHub {
    state: Arc<Mutex<State>>,
    pub url: String,
}

pub struct Request {
    method: Method,
    path: String,
    query: HashMap<String, String>,
    headers: HeaderMap,
    body: Bytes,
}

impl GitHub {
    pub fn start(folder: &Path) -> Self {
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = State {
            url: url.clone(),
            folder: folder.to_owned(),
            last_id: 100,
            ..State::default()
        };

        let github = Self {
            state: Arc::new(Mutex::new(state)),
            url,
        };

        // The server must not keep the state alive once its test is over.
        let weak = Arc::downgrade(&github.state);
        let handler = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let path = percent_encoding::percent_decode_str(uri.path())
                .decode_utf8_lossy()
                .into_owned();
            let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
            let Some(state) = weak.upgrade() else {
                return StatusCode::GONE.into_response();
            };

            let answer = move || {
                lock(&state).answer(&Request {
                    method,
                    path,
                    query,
                    headers,
                    body,
                })
            };

            tokio::task::spawn_blocking(answer)
                .await
                .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
        };

        let router = axum::Router::new()
            .fallback(handler)
            .layer(DefaultBodyLimit::disable());
        RUNTIME.spawn(axum::serve(listener, router).into_future());
        github
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn fail(&self, pattern: &str, status: u16, times: usize) {
        let pattern = Regex::new(pattern).unwrap();
        self.state().faults.push(Fault {
            pattern,
            status,
            times,
            applied: false,
            retry_after: None,
        });
    }

    /// Applies the next requests that match, but answers them with 502.
    pub fn lose_reply(&self, pattern: &str, times: usize) {
        self.fail(pattern, 502, times);
        self.state().faults.last_mut().unwrap().applied = true;
    }

    pub fn heal(&self) {
        self.state().faults.clear();
    }

    pub fn calls(&self, pattern: &str) -> Vec<Call> {
        let pattern = Regex::new(pattern).unwrap();
        self.state()
            .calls
            .iter()
            .filter(|call| pattern.is_match(&call.line))
            .cloned()
            .collect()
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn sign(secret: &str, body: &[u8]) -> String {
    let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes())
        .unwrap()
        .chain_update(body);
    format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
}

pub fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string()
}

pub fn user(login: &str) -> Value {
    let kind = if login.ends_with("[bot]") {
        "Bot"
    } else {
        "User"
    };
    json!({"login": login, "type": kind})
}

impl State {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn time(&self) -> jiff::Timestamp {
        jiff::Timestamp::now() + self.clock_offset
    }

    pub fn add_repo(&mut self, name: &str) -> Git {
        let id = self.next_id();
        let git = Git::bare(self.folder.join(format!("{name}.git")));

        self.repos.push(Repo {
            id,
            name: name.to_owned(),
            private: true,
            git: git.clone(),
            pulls: BTreeMap::new(),
            comments: Vec::new(),
            statuses: Vec::new(),
            checks: Vec::new(),
            conclusions: Vec::new(),
            reactions: Vec::new(),
        });

        git
    }

    pub fn add_comment(&mut self, repo: usize, number: u64, login: &str, body: &str) -> Value {
        let comment = json!({
            "id": self.next_id(),
            "number": number,
            "user": user(login),
            "body": body,
            "created_at": now(),
        });
        self.repos[repo].comments.push(comment.clone());
        comment
    }

    pub fn add_status(&mut self, repo: usize, sha: &str, login: &str, mut status: Value) -> Value {
        status["id"] = json!(self.next_id());
        status["sha"] = json!(sha);
        status["creator"] = user(login);
        status["created_at"] = json!(now());
        self.repos[repo].statuses.push(status.clone());
        status
    }

    /// Answers a request and notes the call. The first fault that matches replaces the response,
    /// and also keeps the request from taking effect unless it is marked `applied`.
    fn answer(&mut self, request: &Request) -> Response {
        let line = format!(
            "{} {}",
            request.method,
            request.path.trim_start_matches("/api/v3")
        );
        let fault = self
            .faults
            .iter_mut()
            .find(|fault| fault.times > 0 && fault.pattern.is_match(&line));

        let fault = fault.map(|fault| {
            fault.times -= 1;
            (fault.status, fault.applied, fault.retry_after)
        });
        let grant = self.tokens.get(&request.credential()).cloned();

        let mut response = StatusCode::OK.into_response();
        if fault.is_none_or(|(_, applied, _)| applied) {
            response = match request.path.strip_prefix("/api/v3/") {
                Some(path) => routes::rest(self, request, path, grant.as_ref()),
                None if request.path.ends_with("/apps/new") => manifest::register(self, request),
                None => git::over_http(self, request, grant.as_ref()),
            };
        }

        if let Some((status, _, retry_after)) = fault {
            response = routes::error_response(status, "Injected fault");
            if let Some(seconds) = retry_after {
                response.headers_mut().insert(RETRY_AFTER, seconds.into());
            }
        }

        let date = self.time().strftime("%a, %d %b %Y %T GMT").to_string();
        response.headers_mut().insert(DATE, date.parse().unwrap());

        self.calls.push(Call {
            line,
            status: response.status().as_u16(),
            grant,
            at: std::time::Instant::now(),
        });
        response
    }
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    fn credential(&self) -> String {
        match self.header("authorization").split_once(' ') {
            Some(("Basic", login)) => String::from_utf8(BASE64_STANDARD.decode(login).unwrap())
                .unwrap()
                .replace("x-access-token:", ""),
            other => other.unwrap_or_default().1.to_owned(),
        }
    }

    fn is_from_the_app(&self, now: jiff::Timestamp) -> bool {
        let mut rules = jsonwebtoken::Validation::new(jsonwebtoken::Algorithm::RS256);
        rules.set_issuer(&[APP_ID]);
        rules.validate_exp = false;
        let token = jsonwebtoken::decode::<Value>(
            self.credential(),
            &jsonwebtoken::DecodingKey::from_rsa_der(&KEY.1),
            &rules,
        );
        token.is_ok_and(|token| {
            let left = token.claims["exp"].as_i64().unwrap() - now.as_second();
            (1..=600).contains(&left)
        })
    }
}

impl Repo {
    pub fn json(&self) -> Value {
        json!({
            "id": self.id,
            "full_name": self.name,
            "private": self.private,
            "default_branch": "main",
        })
    }

    pub fn pull_json(&self, number: u64) -> Option<Value> {
        let pull = self.pulls.get(&number)?;
        let head_repo = if pull.fork { 999_999 } else { self.id };

        Some(json!({
            "number": number,
            "state": if pull.closed { "closed" } else { "open" },
            "draft": pull.draft,
            "user": user(&pull.author),
            "labels": pull.labels.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "updated_at": pull.updated_at.strftime("%FT%TZ").to_string(),
            "merged_at": pull.merge_commit.as_ref().map(|_| pull.updated_at),
            "merge_commit_sha": pull.merge_commit,
            "head": {"ref": pull.branch, "sha": pull.head, "repo": {"id": head_repo}},
            "base": {"ref": pull.base, "repo": self.json()},
        }))
    }
}
