//! Turns a page's failure into a page, which says what went wrong and offers a way on.

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::Site;
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::{Explanation, HttpError};

/// Answers an address that has no route.
pub async fn unknown_address() -> HttpError {
    HttpError::user(StatusCode::NOT_FOUND, "There is nothing at this address.")
}

/// Wraps the routes that browsers use.
pub async fn as_page(State(server): Shared, request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let uri = request.uri().clone();
    let headers = request.headers().clone();

    let response = next.run(request).await;
    let status = response.status();
    let content_type = response.headers().get(header::CONTENT_TYPE);
    let is_page = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    let has_failed = status.is_client_error() || status.is_server_error();
    if !has_failed || is_page || uri.path().starts_with("/api/") {
        return response;
    }

    // If the store is down, nobody can be shown to have signed in.
    let viewer = Viewer::of(&server, &uri, &headers).await;
    let viewer = viewer.unwrap_or_else(|_| Viewer::anonymous(&uri));
    let mut site = Site::new(&server, &viewer);
    if method != Method::GET || !uri.path().starts_with("/repos/") {
        site = site.returning_to("/");
    }

    let (mut parts, _) = response.into_parts();
    let explanation = parts.extensions.get::<Explanation>();
    let (title, usual_words) = describe(status);
    let content = html! {
        p role="alert" { (explanation.map_or(usual_words, |words| &words.0)) }
        (ways_on(&site, &viewer, status, &uri))
    };

    let page = site.page(title, &content);
    parts.headers.remove(header::CONTENT_LENGTH);
    let html = HeaderValue::from_static("text/html; charset=utf-8");
    parts.headers.insert(header::CONTENT_TYPE, html);
    (parts, page.into_string()).into_response()
}

/// Returns a title, and the words for a failure that has none of its own.
fn describe(status: StatusCode) -> (&'static str, &'static str) {
    match status {
        StatusCode::NOT_FOUND => ("Not found", "There is nothing at this address."),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ("Not allowed", "This is not open."),
        StatusCode::METHOD_NOT_ALLOWED => (
            "That cannot be done here",
            "This address cannot be used in that way.",
        ),
        _ if status.is_client_error() => (
            "That request cannot be used",
            "The address or the form is not complete.",
        ),
        _ => ("Something went wrong", "The server could not answer."),
    }
}

/// These depend only on the request, so a private repository still looks like none at all.
fn ways_on(site: &Site, viewer: &Viewer, status: StatusCode, uri: &Uri) -> Markup {
    let path = uri.path();
    let is_in_repo = path.starts_with("/repos/");
    let repo = path.match_indices('/').nth(3).map(|(end, _)| &path[..end]);
    let has_options = viewer.address != path;

    html! {
        ul {
            @if status.is_server_error() {
                li { a href="" { "Try again" } }
            }
            @if status == StatusCode::NOT_FOUND && is_in_repo && !viewer.admin {
                li { a href=(site.sign_in_link()) { "Sign in" } ", and come back here" }
            }
            @if status.is_client_error() && is_in_repo && has_options {
                li {
                    a href=(site.to(&viewer.with_own_key(path))) { "Open it without its options" }
                }
            }
            @if is_in_repo && let Some(repo) = repo {
                li { a href=(site.to(&viewer.with_own_key(repo))) { "Go to the repository" } }
            }
            li { a href=(site.to("/")) { "Go to the list of repositories" } }
        }
    }
}
