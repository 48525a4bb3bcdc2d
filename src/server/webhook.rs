//! Takes a delivery: it checks the signature, stores the event, and only then answers.

use std::path::Path;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;

use super::Shared;
use super::error::{HttpError, Result};
use super::spool::Spool;
use crate::error::Error;
use crate::github::event::{self, Signature};

/// GitHub sends nothing larger.
const MAX_BYTES: usize = 25 << 20;
/// GitHub itself gives up after 10 s, and an Enterprise Server after 30 s.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn receive(State(server): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode> {
    let services = &server.services;
    let header = |name: &str| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };

    let Some(app) = services.installations.try_app() else {
        return Err(HttpError::user(
            StatusCode::SERVICE_UNAVAILABLE,
            "The App has not been set up yet.",
        ));
    };
    if header("content-length")
        .parse()
        .is_ok_and(|length: u64| length > MAX_BYTES as u64)
    {
        return Err(too_large());
    }

    let secrets =
        std::iter::once(&app.webhook_secret).chain(&services.settings.previous_webhook_secret);
    let blank_signature = server
        .blank_signature
        .get_or_init(|| Signature::new(secrets));
    let mut signature = blank_signature.clone();
    let reading = read_body(body, &mut signature, &services.settings.data_dir);
    let spool = tokio::time::timeout(BODY_TIMEOUT, reading)
        .await
        .map_err(|_| broke_off())??;
    if !signature.matches(header("x-hub-signature-256")) {
        return Err(HttpError::user(
            StatusCode::UNAUTHORIZED,
            "The signature does not match the webhook secret.",
        ));
    }

    // The body is freed before the wait for the disk.
    let event = {
        let (bytes, _permit) = spool.into_bytes().await.map_err(Error::internal)?;
        event::read(header("x-github-event"), &bytes, app.id)
    };
    let event = event.map_err(|error| {
        HttpError::user(
            StatusCode::BAD_REQUEST,
            format!("The payload cannot be read: {error}."),
        )
    })?;

    if let Some(event) = event {
        services
            .intake
            .accept(event, header("x-github-delivery"))
            .await?;
    }
    Ok(StatusCode::ACCEPTED)
}

/// Spools the body, and feeds it to the signature as it arrives.
async fn read_body(mut body: Body, signature: &mut Signature, folder: &Path) -> Result<Spool> {
    let mut spool = Spool::default();
    while let Some(frame) = body.frame().await {
        let bytes = frame
            .map_err(|_| broke_off())?
            .into_data()
            .unwrap_or_default();
        if spool.length + bytes.len() > MAX_BYTES {
            return Err(too_large());
        }
        signature.update(&bytes);
        spool.push(bytes, folder).await.map_err(Error::internal)?;
    }
    Ok(spool)
}

fn too_large() -> HttpError {
    HttpError::user(
        StatusCode::PAYLOAD_TOO_LARGE,
        "A delivery has at most 25 MB.",
    )
}

fn broke_off() -> HttpError {
    HttpError::user(StatusCode::BAD_REQUEST, "The body did not arrive.")
}
