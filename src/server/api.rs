//! JSON for scripts, under `/api/v1`. Each page has its twin here, open to the same viewers.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::access::{Viewer, not_found, unauthorized};
use super::pages::{Length, SubjectPath};
use super::{Refusal, Shared};
use crate::engine::Started;
use crate::engine::dashboard::{Queue, Selection, Trend};
use crate::github;

/// Without the token it cannot be said whether something is there, so the token is what is missing.
fn for_scripts(viewer: &Viewer) -> impl Fn(Refusal) -> Refusal {
    |refusal| {
        if refusal.0 == StatusCode::NOT_FOUND && !viewer.admin {
            unauthorized()
        } else {
            refusal
        }
    }
}

pub async fn repositories(
    State(server): Shared,
    viewer: Viewer,
    headers: http::HeaderMap,
) -> Result<Json<Value>, Refusal> {
    // The public ones alone would look like all there is. A proxy's own login is no attempt at the
    // token.
    if !viewer.admin
        && headers
            .get(http::header::AUTHORIZATION)
            .is_some_and(|sent| sent.as_bytes().starts_with(b"Bearer "))
    {
        return Err(unauthorized());
    }

    Ok(Json(
        json!({"repositories": server.engine.repositories(|repo| viewer.sees(repo)).await?}),
    ))
}

pub async fn repository(
    State(server): Shared,
    Path((owner, name)): Path<(String, String)>,
    Query(selection): Query<Selection>,
    viewer: Viewer,
) -> Result<Json<Value>, Refusal> {
    let engine = &server.engine;
    let repo = server
        .history_of(&owner, &name, &viewer)
        .await
        .map_err(for_scripts(&viewer))?;
    let about = engine.repository(&repo).await?;
    let mut answer = json!(engine.branch(&repo, &about, &selection).await?);
    answer["repository"] = json!(about);

    if viewer.sees(&repo) {
        answer["pulls"] = json!(engine.open_pulls(&repo).await?);
    }

    Ok(Json(answer))
}

pub async fn benchmark(
    State(server): Shared,
    Path((owner, name, id)): Path<(String, String, String)>,
    Query(Length { runs }): Query<Length>,
    viewer: Viewer,
) -> Result<Json<Trend>, Refusal> {
    let repo = server
        .history_of(&owner, &name, &viewer)
        .await
        .map_err(for_scripts(&viewer))?;

    Ok(Json(
        server
            .engine
            .trend(&repo, &id, runs)
            .await?
            .ok_or_else(not_found)?,
    ))
}

pub async fn queue(State(server): Shared, viewer: Viewer) -> Result<Json<Queue>, Refusal> {
    Ok(Json(server.engine.queue(viewer.admin).await?))
}

/// It has signed links in it, and needs the token for a public repository too.
pub async fn subject(
    State(server): Shared,
    Path(path): SubjectPath,
    viewer: Viewer,
) -> Result<Json<Value>, Refusal> {
    if !viewer.admin {
        return Err(unauthorized());
    }

    let (repo, subject) = server.subject_of(&path, &viewer).await?;
    Ok(Json(
        server
            .engine
            .view(repo, &subject)
            .await?
            .ok_or_else(not_found)?
            .json(),
    ))
}

pub async fn nightly(
    State(server): Shared,
    Path((owner, name)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    server.require_admin(&headers)?;
    let unknown = || {
        Refusal::new(
            StatusCode::NOT_FOUND,
            "The App does not serve such a repository.",
        )
    };

    match server
        .engine
        .start_night(&format!("{owner}/{name}").parse().map_err(|_| unknown())?)
        .await
    {
        Ok(Started::NoSuchRepository) => Err(unknown()),
        Ok(started) => Ok((
            StatusCode::ACCEPTED,
            Json(json!({"started": started == Started::Now})),
        )),
        Err(error) if error.is::<github::Error>() => {
            Err(Refusal::new(StatusCode::BAD_GATEWAY, format!("{error:#}")))
        }
        Err(error) => Err(error.into()),
    }
}
