//! What every route is wrapped in.

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, header};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::trace::TraceLayer;
use tracing::Level;

use super::error::answer_panic;

const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

/// Adds the headers that keep a browser from running or leaking anything. Links carry keys, and
/// logs are other people's text.
///
/// It also does the work of [`catch_panics`], because each further call of `Router::layer` would
/// cost every delivery some allocations.
pub fn protect<S: Clone + Send + Sync + 'static>(routes: Router<S>) -> Router<S> {
    let set = |name: HeaderName, value: &'static str| {
        SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value))
    };
    routes.layer((
        set(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        set(header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        set(header::REFERRER_POLICY, "no-referrer"),
        set(header::CACHE_CONTROL, "no-store"),
        CatchPanicLayer::custom(answer_panic),
    ))
}

/// Answers a panic with status 500.
pub fn catch_panics<S: Clone + Send + Sync + 'static>(routes: Router<S>) -> Router<S> {
    routes.layer(CatchPanicLayer::custom(answer_panic))
}

/// Logs each request at the debug level of `tower_http`.
pub fn trace(routes: Router) -> Router {
    // Tracing costs a delivery some time even while it logs nothing.
    if !tracing::enabled!(target: "tower_http", Level::DEBUG) {
        return routes;
    }

    // The query may hold a link's key or the set-up token, so only the path is logged.
    let span = |request: &Request| {
        let path = request.uri().path();
        tracing::debug_span!(target: "tower_http", "request", method = %request.method(), path)
    };
    // `HttpError` logs a failure itself, with its cause.
    let trace = TraceLayer::new_for_http()
        .make_span_with(span)
        .on_failure(());
    routes.layer(trace)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anyhow::anyhow;
    use axum::routing::get;

    use super::*;
    use crate::error::{Error, Transient};
    use crate::server::error::HttpError;

    async fn panics() {
        panic!("the secret detail");
    }

    fn fails(error: fn() -> Error) -> axum::routing::MethodRouter {
        get(move || async move { HttpError::from(error()) })
    }

    #[tokio::test]
    async fn each_kind_of_failure_has_its_own_answer() {
        let routes = Router::new()
            .route("/panic", get(panics))
            .route(
                "/internal",
                fails(|| Error::internal(anyhow!("the secret detail"))),
            )
            .route(
                "/store",
                fails(|| Error::transient(Transient::StoreDown, anyhow!("Redis failed"))),
            )
            .route(
                "/github",
                fails(|| crate::github::Error::Paused(Duration::from_secs(7)).into()),
            );
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, protect(routes)).into_future());

        let internal = "An internal error occurred. The server's log has the details.\n";
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        for (path, status, text) in [
            ("panic", 500, internal),
            ("internal", 500, internal),
            ("store", 503, "The store cannot be reached.\n"),
            ("github", 502, "GitHub asks for a pause of 7 s\n"),
        ] {
            let answer = client
                .get(format!("http://{address}/{path}"))
                .send()
                .await
                .unwrap();
            assert_eq!(answer.status(), status, "{path}");
            assert_eq!(answer.text().await.unwrap(), text);
        }
    }
}
