//! The HTTP routes. Each is thin: it checks who asks, and calls the engine.

mod access;
mod api;
mod login;
mod pages;
mod runners;
pub mod setup;
mod spool;
mod webhook;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use crate::engine::Engine;
use setup::Setup;

pub struct Server {
    pub engine: Arc<Engine>,
    /// None if there were credentials at the start.
    pub setup: Option<Setup>,
    pub stop: tokio_util::sync::CancellationToken,
}

type Shared = State<Arc<Server>>;

impl Server {
    pub fn metrics_router(self: Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(metrics))
            .with_state(self)
    }

    pub fn router(self: Arc<Self>) -> Router {
        let metrics = if self.engine.settings.metrics_listen.is_some() {
            Router::new()
        } else {
            self.clone().metrics_router()
        };

        Router::new()
            .route("/webhook", post(webhook::receive))
            .route(crate::protocol::ROUTE, post(runners::call))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/setup", get(setup::start))
            .route("/setup/done", get(setup::finish))
            .route("/api/v1/queue", get(api::queue))
            .route("/api/v1/repos", get(api::repositories))
            .route("/api/v1/repos/{owner}/{repo}", get(api::repository))
            .route("/api/v1/repos/{owner}/{repo}/nightly", post(api::nightly))
            .route(
                "/api/v1/repos/{owner}/{repo}/benchmarks/{id}",
                get(api::benchmark),
            )
            .route(
                "/api/v1/repos/{owner}/{repo}/{kind}/{id}",
                get(api::subject),
            )
            .route("/", get(pages::home::show))
            .route("/login", get(login::show).post(login::enter))
            .route("/logout", post(login::leave))
            .route("/queue", get(pages::queue::show))
            .route("/repos/{owner}/{repo}", get(pages::branch::show))
            .route(
                "/repos/{owner}/{repo}/workbook",
                get(pages::branch::workbook),
            )
            .route(
                "/repos/{owner}/{repo}/benchmarks/{id}",
                get(pages::trend::show),
            )
            .route(
                "/repos/{owner}/{repo}/{kind}/{id}",
                get(pages::subject::show),
            )
            .route(
                "/repos/{owner}/{repo}/{kind}/{id}/runs/{run}/log",
                get(pages::log::whole),
            )
            .route(
                "/repos/{owner}/{repo}/{kind}/{id}/runs/{run}/live",
                get(pages::log::live),
            )
            .layer(axum::middleware::map_response(protect))
            .with_state(self)
            .merge(metrics)
    }
}

async fn ready(State(server): Shared) -> (StatusCode, &'static str) {
    if server.engine.is_ready().await {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store is down\n")
    }
}

async fn metrics(State(server): Shared) -> Result<impl IntoResponse, Refusal> {
    Ok((
        [(
            "content-type",
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        server.engine.metrics().await?,
    ))
}

/// Links carry keys, and logs are other people's text.
async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (
            "content-security-policy",
            "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
        ),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-store"),
    ] {
        response
            .headers_mut()
            .entry(HeaderName::from_static(name))
            .or_insert(HeaderValue::from_static(value));
    }

    response
}

/// An answer for the caller. What the operator needs to know goes to the log instead.
pub struct Refusal(StatusCode, String);

impl Refusal {
    fn new(status: StatusCode, words: impl Into<String>) -> Self {
        Self(status, words.into())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("a request failed: {error:#}");
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The store cannot be reached.",
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}
