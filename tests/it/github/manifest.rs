//! GitHub's page for registering an App from a manifest. Its visitor confirms at once.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::Value;

use super::{Request, State};

pub fn register(state: &mut State, request: &Request) -> Response {
    let mut fields = form_urlencoded::parse(&request.body);
    let manifest = fields.find(|(name, _)| name == "manifest");
    let manifest = manifest.and_then(|(_, text)| text.parse::<Value>().ok());
    let Some(manifest) = manifest.filter(|manifest| manifest["url"].is_string()) else {
        return StatusCode::UNPROCESSABLE_ENTITY.into_response();
    };

    let way_back = format!(
        "{}?code=good-code&state={}",
        manifest["redirect_url"].as_str().unwrap(),
        request.query["state"]
    );
    state.manifests.push((request.path.clone(), manifest));
    Redirect::to(&way_back).into_response()
}
