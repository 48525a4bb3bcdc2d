//! Takes a delivery: checks its signature, stores it, and only then says so.

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;

use super::spool::Spool;
use super::{Refusal, Shared};
use crate::github::event::{self, Signature};

/// GitHub sends nothing larger.
const MAX_BYTES: usize = 25 << 20;
/// GitHub itself gives up after 10 s, and an Enterprise Server after 30 s.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

fn too_large() -> Refusal {
    Refusal::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "A delivery has at most 25 MB.",
    )
}

pub async fn receive(
    State(server): Shared,
    headers: HeaderMap,
    mut body: Body,
) -> Result<StatusCode, Refusal> {
    let engine = &server.engine;
    let header = |name: &str| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    let app = engine.app().ok_or_else(|| {
        Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The App has not been set up yet.",
        )
    })?;

    if header(header::CONTENT_LENGTH.as_str())
        .parse()
        .is_ok_and(|length: u64| length > MAX_BYTES as u64)
    {
        return Err(too_large());
    }

    let mut signature = Signature::new(
        [&app.webhook_secret]
            .into_iter()
            .chain(&engine.settings.previous_webhook_secret),
    );
    let mut spool = Spool::default();
    let broke_off = || Refusal::new(StatusCode::BAD_REQUEST, "The body did not arrive.");
    let read = async {
        while let Some(frame) = body.frame().await {
            let bytes = frame
                .map_err(|_| broke_off())?
                .into_data()
                .unwrap_or_default();
            if spool.length + bytes.len() > MAX_BYTES {
                return Err(too_large());
            }
            signature.update(&bytes);
            spool
                .push(&bytes, &engine.settings.data_dir)
                .await
                .map_err(anyhow::Error::from)?;
        }
        Ok(())
    };

    tokio::time::timeout(BODY_TIMEOUT, read)
        .await
        .map_err(|_| broke_off())??;
    if !signature.matches(header("x-hub-signature-256")) {
        return Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "The signature does not match the webhook secret.",
        ));
    }

    let (bytes, permit) = spool.into_bytes().await?;
    let event = event::read(header("x-github-event"), &bytes, app.id);
    drop((bytes, permit));
    if let Some(event) = event.map_err(|error| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("The payload cannot be read: {error}."),
        )
    })? {
        engine.accept(event, header("x-github-delivery")).await?;
    }

    Ok(StatusCode::ACCEPTED)
}
