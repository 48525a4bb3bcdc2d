//! Loads a trend for its page and for its JSON alike.

use axum::http::StatusCode;

use super::Server;
use super::error::{HttpError, Result};
use crate::model::Subject;
use crate::query::{Trend, TrendOptions};
use crate::state::repos::RepoRecord;

/// `pull` is the pull request whose value is to be added. The viewer must be allowed to see it.
pub async fn load(
    server: &Server,
    repo: &RepoRecord,
    id: &str,
    options: &TrendOptions,
    pull: Option<&Subject>,
) -> Result<Trend> {
    let services = &server.services;
    let Some(mut trend) = services.trends.trend(repo, id, options).await? else {
        let message = match options.runs {
            Some(runs) => format!("This benchmark is not in the last {runs} runs of its branch."),
            None => "No recent run of its branch has this benchmark.".to_owned(),
        };
        return Err(HttpError::user(StatusCode::NOT_FOUND, message));
    };

    if !options.overlay.is_empty() && trend.overlay.is_none() {
        let message = "This benchmark has no such parameter to overlay.";
        return Err(HttpError::user(StatusCode::BAD_REQUEST, message));
    }

    if let Some(pull) = pull {
        let _turn = services.catalog.turn_to_report().await;
        let view = services.views.load(repo, pull).await?;
        trend.pull = view.and_then(|view| trend.value_in(&view));
    }
    Ok(trend)
}
