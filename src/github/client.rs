//! Sends requests to GitHub. It follows pages, obeys rate limits, and caches responses.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use hashlink::LruCache;
use http::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, DATE, ETAG, HeaderName, IF_NONE_MATCH, LINK, RETRY_AFTER,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use octocrab::Octocrab;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::pacing::{Pacer, Priority};
use super::{Error, Result};
use crate::clock::Clock;
use crate::model::{Digest, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 64 << 20;
const MAX_CACHED_RESPONSES: usize = 4096;
const MAX_PAGES: usize = 1000;
/// No rate limit pauses a client for longer than this.
pub const MAX_PAUSE: Duration = Duration::from_secs(2 * 3600);

#[async_trait]
pub(super) trait Auth: Send + Sync {
    async fn token(&self) -> Result<Option<SecretString>>;
    /// Is called when GitHub has answered this token with 401. Returns whether another token can be
    /// had.
    async fn reject(&self, _token: &SecretString) -> bool {
        false
    }
}

#[async_trait]
impl Auth for Option<SecretString> {
    async fn token(&self) -> Result<Option<SecretString>> {
        Ok(self.clone())
    }
}

/// The cache keeps the decoded value of a response, which is far smaller than its JSON.
#[derive(Clone)]
struct Cached {
    etag: Option<HeaderValue>,
    /// The digest of the token that it was read with. An ETag holds only for that token.
    token: Option<Digest>,
    next: Option<String>,
    value: Arc<dyn Any + Send + Sync>,
}

struct Transport {
    octocrab: Octocrab,
    base: String,
    clock: Clock,
    cache: Mutex<LruCache<(u64, String), Cached>>,
}

struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    /// The digest of the token that the request had.
    token: Option<Digest>,
}

/// A client makes requests as one identity. A rate limit pauses all of its requests, and nobody
/// else's.
#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    /// This is part of each cache key, so that one installation never sees another's responses.
    identity: u64,
    auth: Arc<dyn Auth>,
    paused_until: Arc<Mutex<Option<Instant>>>,
    remaining: Arc<Mutex<Option<i64>>>,
    pacer: Arc<Pacer>,
}

impl Client {
    pub fn new(api_url: &str, token: Option<SecretString>, clock: Clock) -> anyhow::Result<Self> {
        // Unlike octocrab's own client, reqwest obeys `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
        // Redirects are left to octocrab.
        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        let octocrab = Octocrab::builder()
            .base_uri(api_url)?
            .build_with_reqwest(http)?;

        let transport = Transport {
            octocrab,
            base: api_url.to_owned(),
            clock,
            cache: Mutex::new(LruCache::new(MAX_CACHED_RESPONSES)),
        };

        Ok(Self {
            transport: Arc::new(transport),
            identity: 0,
            auth: Arc::new(token),
            paused_until: Arc::default(),
            remaining: Arc::default(),
            pacer: Arc::default(),
        })
    }

    pub(super) fn acting_as(&self, identity: u64, auth: Arc<dyn Auth>) -> Self {
        Self {
            transport: self.transport.clone(),
            identity,
            auth,
            paused_until: Arc::default(),
            remaining: Arc::default(),
            pacer: Arc::default(),
        }
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.transport.clock
    }

    /// Returns how much longer requests must wait because of a rate limit, if they must.
    pub fn pause(&self) -> Option<Duration> {
        self.paused_until
            .lock()
            .and_then(|until| until.checked_duration_since(self.clock().instant()))
    }

    pub fn remaining(&self) -> Option<i64> {
        *self.remaining.lock()
    }

    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    pub fn pause_for(&self, wait: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Some(self.clock().instant() + wait));
    }

    /// Reads a resource. If it is cached, GitHub is only asked whether it has changed, which costs
    /// no quota.
    pub(super) async fn get<T: DeserializeOwned + Clone + Send + Sync + 'static>(
        &self,
        path: &str,
    ) -> Result<T> {
        Ok(self.fetch(path, true).await?.0)
    }

    /// Reads a resource that is named by a commit's id. It cannot change, so a cached copy is used
    /// without a request.
    pub(super) async fn get_immutable<T: DeserializeOwned + Clone + Send + Sync + 'static>(
        &self,
        path: &str,
    ) -> Result<T> {
        Ok(self.fetch(path, false).await?.0)
    }

    /// Reads a resource without the cache, for responses that are too large to keep.
    pub(super) async fn get_uncached<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        json(path, &self.send(Method::GET, path, None, None).await?.body)
    }

    /// Reads every page of a list. `items` takes a page's items out of it.
    pub(super) async fn list<P, T>(&self, path: &str, items: impl Fn(P) -> Vec<T>) -> Result<Vec<T>>
    where
        P: DeserializeOwned + Clone + Send + Sync + 'static,
    {
        pages(
            path,
            items,
            |path| async move { self.fetch(&path, true).await },
        )
        .await
    }

    /// Whether the cache has the first page of a list, with an ETag of the present token.
    pub(super) async fn can_revalidate(&self, list: &str) -> Result<bool> {
        let token = self.auth.token().await?.as_ref().map(digest);
        let key = (self.identity, first_page(list));
        let cache = self.transport.cache.lock();
        Ok(cache.peek(&key).is_some_and(|cached| cached.token == token))
    }

    /// Reads every page without the cache, for lists that grow at their end. A full last page keeps
    /// its ETag when a further one appears, so the cache would hide what is new.
    pub(super) async fn list_uncached<P: DeserializeOwned, T>(
        &self,
        path: &str,
        items: impl Fn(P) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let page = |path: String| async move {
            let response = self.send(Method::GET, &path, None, None).await?;
            Ok((
                json(&path, &response.body)?,
                self.next_page(&response.headers),
            ))
        };
        pages(path, items, page).await
    }

    /// Returns the items that are `wanted`, and reads no page beyond the first item that is not.
    pub(super) async fn list_while<T: DeserializeOwned>(
        &self,
        path: &str,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let wanted = &wanted;
        let page = |path: String| async move {
            let response = self.send(Method::GET, &path, None, None).await?;
            let items: Vec<T> = json(&path, &response.body)?;
            if !items.iter().all(wanted) {
                return Ok((items, None));
            }
            Ok((items, self.next_page(&response.headers)))
        };

        let keep_wanted = |items: Vec<T>| items.into_iter().filter(wanted).collect();
        pages(path, keep_wanted, page).await
    }

    pub(super) async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<T> {
        json(path, &self.send(method, path, Some(body), None).await?.body)
    }

    pub(super) async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None, None).await.map(drop)
    }

    /// Makes a write that counts towards GitHub's secondary limits, unless it has to wait.
    pub(super) async fn write_paced<T: DeserializeOwned>(
        &self,
        priority: Priority,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<T> {
        if let Some(wait) = self.pause() {
            return Err(Error::Paused(wait));
        }
        self.pacer
            .admit(priority, self.clock().now())
            .map_err(Error::Deferred)?;
        self.write(method, path, body).await
    }

    /// Reads one page through the cache, and returns it with the path of the next. With
    /// `revalidate`, a cached page is used only if GitHub confirms its ETag.
    async fn fetch<T: DeserializeOwned + Clone + Send + Sync + 'static>(
        &self,
        path: &str,
        revalidate: bool,
    ) -> Result<(T, Option<String>)> {
        let key = (self.identity, path.to_owned());
        let cache = &self.transport.cache;
        let cached = cache
            .lock()
            .get(&key)
            .cloned()
            .filter(|cached| cached.value.is::<T>());

        let reuse = |cached: &Cached| {
            let value = cached.value.downcast_ref::<T>()?.clone();
            Some((value, cached.next.clone()))
        };
        if !revalidate && let Some(known) = cached.as_ref().and_then(reuse) {
            return Ok(known);
        }

        let etag = cached.as_ref().and_then(|cached| cached.etag.clone());
        let response = self.send(Method::GET, path, None, etag).await?;
        let next = self.next_page(&response.headers);
        if response.status == StatusCode::NOT_MODIFIED
            && let Some((value, known_next)) = cached.as_ref().and_then(reuse)
        {
            return Ok((value, next.or(known_next)));
        }

        let value: T = json(path, &response.body)?;
        let fresh = Cached {
            etag: response.headers.get(ETAG).cloned(),
            token: response.token,
            next: next.clone(),
            value: Arc::new(value.clone()),
        };
        cache.lock().insert(key, fresh);
        Ok((value, next))
    }

    /// Returns the next page as a path below the API's base, so that the token goes to no other
    /// host.
    fn next_page(&self, headers: &HeaderMap) -> Option<String> {
        let link = headers
            .get(LINK)?
            .to_str()
            .ok()?
            .split(',')
            .find(|link| link.contains("rel=\"next\""))?;
        let url = url::Url::parse(link.split_once('<')?.1.split_once('>')?.0).ok()?;
        let prefix = url::Url::parse(&self.transport.base)
            .ok()?
            .path()
            .trim_end_matches('/')
            .to_owned();

        let path = &url[url::Position::BeforePath..];
        Some(path.strip_prefix(&prefix).unwrap_or(path).to_owned())
    }

    /// Makes one request, unless a rate limit has paused this client. After a 401 the token is
    /// given up, and the request is repeated once with a new one. Any status other than a success
    /// or 304 becomes an error.
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        etag: Option<HeaderValue>,
    ) -> Result<Response> {
        // The code in a manifest's conversion is a secret until it has been used.
        let shown = if path.starts_with("/app-manifests/") {
            "/app-manifests"
        } else {
            path.split('?').next().unwrap_or(path)
        };
        let request = format!("{method} {shown}");
        let mut renewed = false;

        let response = loop {
            if let Some(wait) = self.pause() {
                return Err(Error::Paused(wait));
            }

            let token = self.auth.token().await?;
            let exchange = tokio::time::timeout(
                REQUEST_TIMEOUT,
                self.exchange(&method, path, body, etag.clone(), token.as_ref()),
            )
            .await;
            let response = exchange
                .map_err(|_| {
                    Error::Unavailable(format!("GitHub did not answer {request} in time"))
                })?
                .map_err(|error| {
                    Error::Unavailable(format!(
                        "GitHub could not be reached for {request}: {}",
                        error.root_cause()
                    ))
                })?;

            let Some(token) = token else {
                break response;
            };
            if response.status != StatusCode::UNAUTHORIZED {
                break response;
            }
            let can_renew = self.auth.reject(&token).await;
            if !can_renew || renewed {
                break response;
            }
            renewed = true;
        };

        if let Some(remaining) = response
            .headers
            .get("x-ratelimit-remaining")
            .and_then(|left| left.to_str().ok()?.parse().ok())
        {
            *self.remaining.lock() = Some(remaining);
        }

        if response.status.is_success() || response.status == StatusCode::NOT_MODIFIED {
            return Ok(response);
        }

        Err(self.handle_failure(request, &response))
    }

    /// Returns the error for a response that is no success. If the response signals a rate limit,
    /// this also starts the pause.
    fn handle_failure(&self, request: String, response: &Response) -> Error {
        #[derive(Default, Deserialize)]
        struct Body {
            message: String,
        }

        let body: Body = serde_json::from_slice(&response.body).unwrap_or_default();
        let mut message = text::shorten(&text::one_line(&body.message), 300).into_owned();

        let now = self.clock().now().as_second();
        if let Some(wait) = rate_limit_pause(response.status, &response.headers, &message, now) {
            self.pause_for(wait);
            return Error::Paused(wait);
        }

        let status = response.status.as_u16();
        if matches!(status, 401 | 408 | 500..) {
            let message = format!("GitHub answered {request} with {status}: {message}");
            return Error::Unavailable(message);
        }

        if status == 403
            && let Some(needs) = response.headers.get("x-accepted-github-permissions")
            && let Ok(needs) = needs.to_str()
        {
            message = format!("{message} (it needs {needs})");
        }
        Error::Refused {
            request,
            status,
            message,
        }
    }

    async fn exchange(
        &self,
        method: &Method,
        path: &str,
        body: Option<&Value>,
        etag: Option<HeaderValue>,
        token: Option<&SecretString>,
    ) -> anyhow::Result<Response> {
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.transport.base))
            .header(ACCEPT, "application/vnd.github+json")
            .header(
                HeaderName::from_static("x-github-api-version"),
                "2022-11-28",
            );

        if let Some(token) = token {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
            bearer.set_sensitive(true);
            request = request.header(AUTHORIZATION, bearer);
        }

        if let Some(etag) = etag {
            request = request.header(IF_NONE_MATCH, etag);
        }

        let octocrab = &self.transport.octocrab;
        let (parts, body) = octocrab
            .execute(octocrab.build_request(request, body)?)
            .await?
            .into_parts();
        if let Some(time) = date_of(&parts.headers) {
            self.clock().synchronize(time);
        }

        let body = Limited::new(body, MAX_BYTES)
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?
            .to_bytes();

        Ok(Response {
            status: parts.status,
            headers: parts.headers,
            body,
            token: token.map(digest),
        })
    }
}

async fn pages<P, T, F>(
    path: &str,
    items: impl Fn(P) -> Vec<T>,
    page: impl Fn(String) -> F,
) -> Result<Vec<T>>
where
    F: Future<Output = Result<(P, Option<String>)>>,
{
    let mut next = first_page(path);
    let mut all = Vec::new();
    for _ in 0..MAX_PAGES {
        let (page, link) = page(next).await?;
        all.extend(items(page));
        match link {
            Some(link) => next = link,
            None => return Ok(all),
        }
    }

    Err(Error::Unavailable(format!(
        "{path} has more than {MAX_PAGES} pages"
    )))
}

fn first_page(list: &str) -> String {
    let separator = if list.contains('?') { '&' } else { '?' };
    format!("{list}{separator}per_page=100")
}

fn digest(token: &SecretString) -> Digest {
    Digest::of(&token.expose_secret())
}

/// Returns the time at which a response was made. Only GitHub's own responses count, and not the
/// error page of a proxy in between.
fn date_of(headers: &HeaderMap) -> Option<Timestamp> {
    let is_json = headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if !is_json && !headers.contains_key(ETAG) {
        return None;
    }
    DateTimeParser::new()
        .parse_timestamp(headers.get(DATE)?)
        .ok()
}

fn json<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T> {
    let body = if body.is_empty() { b"null" } else { body };
    serde_json::from_slice(body).map_err(|error| {
        Error::Unavailable(format!(
            "GitHub's answer for {path} cannot be read: {error}"
        ))
    })
}

/// Returns how long to pause if the response signals a rate limit. The signs are tested in the
/// order that GitHub documents.
fn rate_limit_pause(
    status: StatusCode,
    headers: &HeaderMap,
    message: &str,
    now: i64,
) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<i64>().ok();
    let limited = matches!(status.as_u16(), 403 | 429);
    let seconds = match number(RETRY_AFTER.as_str()) {
        Some(seconds) => seconds,
        None if limited && number("x-ratelimit-remaining") == Some(0) => {
            number("x-ratelimit-reset").map_or(60, |reset| reset - now + 1)
        }
        None if status == StatusCode::TOO_MANY_REQUESTS
            || (limited && message.to_lowercase().contains("rate limit")) =>
        {
            60
        }
        None => return None,
    };

    Some(Duration::from_secs(seconds.max(1).unsigned_abs()).min(MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause(status: u16, headers: &[(&'static str, &str)], message: &str) -> Option<u64> {
        let headers = headers
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()))
            .collect();

        rate_limit_pause(
            StatusCode::from_u16(status).unwrap(),
            &headers,
            message,
            1000,
        )
        .map(|wait| wait.as_secs())
    }

    #[tokio::test]
    async fn a_pause_ends_with_its_time_and_is_never_shortened() {
        let time = crate::clock::TestClock::new();
        let client = Client::new("http://127.0.0.1:1", None, time.clock()).unwrap();
        client.pause_for(Duration::from_secs(600));
        client.pause_for(Duration::from_secs(1));

        time.advance("9 minutes");
        assert_eq!(client.pause(), Some(Duration::from_secs(60)));

        time.advance("61 seconds");
        assert_eq!(client.pause(), None);
    }

    #[test]
    fn only_a_rate_limit_pauses() {
        let spent = [
            ("x-ratelimit-remaining", "0"),
            ("x-ratelimit-reset", "1100"),
        ];
        assert_eq!(
            pause(403, &[("retry-after", "7"), spent[0], spent[1]], ""),
            Some(7)
        );

        assert_eq!(pause(403, &spent, ""), Some(101));
        assert_eq!(
            pause(403, &[], "You have exceeded a secondary rate limit"),
            Some(60)
        );
        assert_eq!(
            pause(
                403,
                &[],
                "Unable to create comment because issue is locked."
            ),
            None
        );

        assert_eq!(pause(404, &spent, ""), None);
    }
}
