//! JSON for scripts, under `/api/v1`.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use serde_json::Value;

use super::access::{Signed, not_found};
use super::{Refusal, Shared};

pub async fn pull(
    State(server): Shared,
    Path((owner, repo, number)): Path<(String, String, String)>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    server.require_admin(&headers)?;
    let (repo, subject) =
        server.visible(&format!("{owner}/{repo}"), &format!("pulls/{number}"), &Signed { key: None }, &headers).await?;
    Ok(Json(server.engine.view(repo, &subject).await?.ok_or_else(not_found)?.json()))
}
