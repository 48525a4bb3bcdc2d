//! Authenticates as the App, and mints the tokens of its installations.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use async_trait::async_trait;
use http::Method;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::client::Auth;
use super::types::{AppInfo, Delivery, Installation, Registration, Repository};
use super::{Client, Error, Repo, Result};
use crate::clock::Clock;
use crate::config::settings::WriteLimits;
use crate::model::{RepoId, RepoName};

/// A token lasts an hour, and is replaced once it is older than this. Its age is counted on our own
/// clock, so GitHub's need not agree.
const MAX_TOKEN_AGE: Duration = Duration::from_secs(45 * 60);

pub struct Credentials {
    pub id: u64,
    pub pem: SecretString,
    pub webhook_secret: SecretString,
}

/// A read-only token is for one installation and these of its repositories.
type ReadScope = (u64, Vec<RepoId>);

pub struct App {
    pub id: u64,
    pub webhook_secret: SecretString,
    client: Client,
    write_limits: WriteLimits,
    info: OnceCell<AppInfo>,
    installations: Mutex<HashMap<u64, Client>>,
    read_tokens: Mutex<HashMap<ReadScope, Arc<Tokens>>>,
}

struct Signer {
    id: u64,
    key: EncodingKey,
    clock: Clock,
}

impl Signer {
    fn sign(&self) -> jsonwebtoken::errors::Result<String> {
        // GitHub allows ten minutes, and both ends leave room for a clock that is off.
        let now = self.clock.now().as_second();
        let claims = json!({"iat": now - 60, "exp": now + 540, "iss": self.id.to_string()});
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &self.key)
    }
}

#[async_trait]
impl Auth for Signer {
    async fn token(&self) -> Result<Option<SecretString>> {
        self.sign()
            .map(|jwt| Some(jwt.into()))
            .map_err(|error| Error::Unavailable(format!("the App's key cannot sign: {error}")))
    }

    /// The token may have been dated by a wrong clock, which the refusal itself has set right.
    async fn reject(&self, _token: &SecretString) -> bool {
        true
    }
}

/// Mints an installation's tokens, one at a time, and keeps the newest.
struct Tokens {
    app: Client,
    installation: u64,
    /// This is the body of the request for a token, which can narrow it to some repositories and
    /// permissions.
    scope: Value,
    newest: tokio::sync::Mutex<Option<(SecretString, Instant)>>,
}

#[async_trait]
impl Auth for Tokens {
    async fn token(&self) -> Result<Option<SecretString>> {
        #[derive(Deserialize)]
        struct Minted {
            token: SecretString,
        }

        let mut newest = self.newest.lock().await;
        let needs_minting = newest
            .as_ref()
            .is_none_or(|(_, minted)| self.app.clock().elapsed(*minted) > MAX_TOKEN_AGE);
        if needs_minting {
            let path = format!("/app/installations/{}/access_tokens", self.installation);
            let minted: Minted = self
                .app
                .write(Method::POST, &path, &self.scope)
                .await
                .map_err(|error| match error.status() {
                    Some(403 | 404) => Error::Uninstalled,
                    _ => error,
                })?;
            *newest = Some((minted.token, self.app.clock().instant()));
        }

        Ok(newest.as_ref().map(|(token, _)| token.clone()))
    }

    async fn reject(&self, token: &SecretString) -> bool {
        self.newest
            .lock()
            .await
            .take_if(|(newest, _)| newest.expose_secret() == token.expose_secret());
        true
    }
}

impl App {
    /// Makes no request to GitHub. It signs once, since only that shows whether the key is usable.
    pub fn new(api_url: &str, credentials: Credentials, clock: Clock) -> anyhow::Result<Self> {
        let unusable = "the App's private key is not an RSA key in PEM form";
        let key = EncodingKey::from_rsa_pem(credentials.pem.expose_secret().as_bytes())
            .context(unusable)?;
        let signer = Signer {
            id: credentials.id,
            key,
            clock: clock.clone(),
        };
        signer.sign().context(unusable)?;

        Ok(Self {
            id: credentials.id,
            webhook_secret: credentials.webhook_secret,
            client: Client::new(api_url, None, clock)?.acting_as(0, Arc::new(signer)),
            write_limits: WriteLimits::default(),
            info: OnceCell::new(),
            installations: Mutex::default(),
            read_tokens: Mutex::default(),
        })
    }

    /// Paces each installation's writes to these limits.
    pub fn paced(self, write_limits: WriteLimits) -> Self {
        Self {
            write_limits,
            ..self
        }
    }

    pub async fn info(&self) -> Result<&AppInfo> {
        self.info
            .get_or_try_init(|| self.client.get_uncached("/app"))
            .await
    }

    pub async fn installations(&self) -> Result<Vec<Installation>> {
        self.client
            .list_uncached("/app/installations", |page| page)
            .await
    }

    /// Lists the App's webhook deliveries from this time on, newest first.
    pub async fn deliveries_since(&self, since: jiff::Timestamp) -> Result<Vec<Delivery>> {
        self.client
            .list_while("/app/hook/deliveries", |delivery: &Delivery| {
                delivery.delivered_at >= since
            })
            .await
    }

    pub async fn payload(&self, delivery: u64) -> Result<Value> {
        let path = format!("/app/hook/deliveries/{delivery}");
        let mut details: Value = self.client.get_uncached(&path).await?;
        Ok(details["request"]["payload"].take())
    }

    /// Returns how many requests each installation has left this hour, as GitHub last reported.
    pub fn quotas(&self) -> Vec<(u64, i64)> {
        self.installations
            .lock()
            .iter()
            .filter_map(|(id, client)| Some((*id, client.remaining()?)))
            .collect()
    }

    pub async fn repositories(&self, installation: u64) -> Result<Vec<Repository>> {
        #[derive(Clone, Deserialize)]
        struct Page {
            repositories: Vec<Repository>,
        }

        self.installation(installation)
            .list("/installation/repositories", |page: Page| page.repositories)
            .await
    }

    /// Returns the installation's client. All callers share its token and its rate limit.
    pub fn installation(&self, installation: u64) -> Client {
        let mut known = self.installations.lock();
        known
            .entry(installation)
            .or_insert_with(|| {
                let tokens = self.tokens(installation, json!({}));
                let client = self.client.acting_as(installation, tokens);
                client.pacer().set_limits(self.write_limits);
                client
            })
            .clone()
    }

    pub fn repo(&self, installation: u64, name: &RepoName) -> Repo {
        Repo::new(self.installation(installation), name)
    }

    /// Looks up the repository's installation first, because a backup repository may belong to
    /// another one.
    pub async fn find_repo(&self, name: &RepoName) -> Result<Repo> {
        Ok(self.repo(self.installation_of(name).await?, name))
    }

    pub async fn installation_of(&self, name: &RepoName) -> Result<u64> {
        let path = format!("/repos/{name}/installation");
        let installation: Installation = self.client.get(&path).await?;
        Ok(installation.id)
    }

    /// Returns a token that reads the contents of these repositories and can do nothing else. With
    /// `renew`, the last one is not handed out again.
    pub async fn read_token(
        &self,
        installation: u64,
        repos: Vec<RepoId>,
        renew: bool,
    ) -> Result<Option<SecretString>> {
        if let Some(wait) = self.installation(installation).pause() {
            return Err(Error::Paused(wait));
        }

        let scope = json!({"repository_ids": repos, "permissions": {"contents": "read"}});
        let tokens = {
            let mut known = self.read_tokens.lock();
            known
                .entry((installation, repos))
                .or_insert_with(|| self.tokens(installation, scope))
                .clone()
        };

        if renew {
            *tokens.newest.lock().await = None;
        }
        tokens.token().await
    }

    fn tokens(&self, installation: u64, scope: Value) -> Arc<Tokens> {
        Arc::new(Tokens {
            app: self.client.clone(),
            installation,
            scope,
            newest: tokio::sync::Mutex::default(),
        })
    }
}

/// Trades the manifest flow's code for the new App's credentials, which is that flow's last step.
pub async fn register(api_url: &str, code: &str, clock: Clock) -> anyhow::Result<Registration> {
    let path = format!("/app-manifests/{}/conversions", super::repo::segment(code));
    Ok(Client::new(api_url, None, clock)?
        .write(Method::POST, &path, &json!({}))
        .await?)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use axum::routing::post;
    use axum::{Json, Router};

    use super::*;
    use crate::clock::TestClock;

    /// Starts a server that mints `token-1`, `token-2` and so on, and returns its address.
    async fn start_github() -> String {
        let minted = Arc::new(AtomicUsize::new(0));
        let mint = move |_body: String| {
            let number = minted.fetch_add(1, Ordering::SeqCst) + 1;
            async move { Json(json!({"token": format!("token-{number}")})) }
        };
        let router = Router::new().route("/app/installations/7/access_tokens", post(mint));

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        url
    }

    #[tokio::test]
    async fn a_token_is_reused_for_45_minutes_and_then_minted_anew() {
        let time = TestClock::new();
        let tokens = Tokens {
            app: Client::new(&start_github().await, None, time.clock()).unwrap(),
            installation: 7,
            scope: json!({}),
            newest: tokio::sync::Mutex::default(),
        };
        let token = async || tokens.token().await.unwrap().unwrap();
        assert_eq!(token().await.expose_secret(), "token-1");

        time.advance("44 minutes");
        assert_eq!(token().await.expose_secret(), "token-1");

        time.advance("61 seconds");
        assert_eq!(token().await.expose_secret(), "token-2");

        time.advance("44 minutes");
        assert_eq!(token().await.expose_secret(), "token-2");
    }
}
