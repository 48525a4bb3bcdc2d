//! The cookies. One holds a sign-in's ticket, since a browser sends no bearer token.

use axum::http::HeaderMap;
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};

use crate::state::sign_ins::LIFETIME;

const NAME: &str = "benchwarden";

/// Where a browser is to send the cookie.
pub struct CookieScope {
    pub path: String,
    pub https_only: bool,
}

pub fn ticket(headers: &HeaderMap) -> Option<String> {
    let jar = CookieJar::from_headers(headers);
    jar.get(NAME).map(|cookie| cookie.value().to_owned())
}

pub fn set(ticket: String, scope: CookieScope) -> CookieJar {
    jar_with(ticket, time::Duration::seconds(LIFETIME.as_secs()), scope)
}

pub fn clear(scope: CookieScope) -> CookieJar {
    jar_with(String::new(), time::Duration::ZERO, scope)
}

/// Returns a cookie that means nothing. Chromium keeps pages for its Back button in spite of
/// `no-store`, until a cookie of their site changes.
pub fn forget_pages() -> CookieJar {
    let cookie = Cookie::build(("benchwarden-changed", "1"))
        .max_age(time::Duration::minutes(1))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax);
    CookieJar::new().add(cookie)
}

fn jar_with(value: String, lifetime: time::Duration, scope: CookieScope) -> CookieJar {
    let cookie = Cookie::build((NAME, value))
        .max_age(lifetime)
        .path(scope.path)
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(scope.https_only);
    CookieJar::new().add(cookie)
}
