//! Takes a delivery: checks its signature, stores it, and only then says so.

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use secrecy::ExposeSecret;

use super::{Refusal, Shared};
use crate::github::event;

/// GitHub sends nothing larger.
const MOST_BYTES: usize = 25 << 20;
/// GitHub itself gives up after 10 s, and an Enterprise Server after 30 s.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn receive(State(server): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let too_large = || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "A delivery has at most 25 MB.");
    let app = server
        .engine
        .app()
        .ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The App has not been set up yet."))?;
    if header(header::CONTENT_LENGTH.as_str()).parse().is_ok_and(|length: u64| length > MOST_BYTES as u64) {
        return Err(too_large());
    }
    let body = match tokio::time::timeout(PATIENCE, Limited::new(body, MOST_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(_)) | Err(_) => return Err(Refusal::new(StatusCode::BAD_REQUEST, "The body did not arrive.")),
    };
    if !event::is_signed(app.webhook_secret.expose_secret(), &body, header("x-hub-signature-256")) {
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "The signature does not match the webhook secret."));
    }
    let event = event::read(header("x-github-event"), &body, app.id);
    if let Some(event) =
        event.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, format!("The payload cannot be read: {error}.")))?
    {
        tracing::debug!(delivery = header("x-github-delivery"), event = header("x-github-event"), "received");
        server.engine.accept(event, header("x-github-delivery")).await?;
    }
    Ok(StatusCode::ACCEPTED)
}
