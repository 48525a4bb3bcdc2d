//! Signing in with the admin token, since a browser sends no bearer token. The cookie is an end
//! date signed with that token, so it needs no store, and changing the token signs everybody out.

use axum::Form;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use maud::{Markup, html};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sha2::Sha256;

use super::access::{Viewer, same};
use super::pages::Site;
use super::{Server, Shared};

const COOKIE: &str = "benchwarden=";
const SECONDS: i64 = 14 * 86_400;

fn pass(token: &SecretString, until: i64) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(token.expose_secret().as_bytes())
        .expect("any length is a key");
    format!(
        "{until}.{}",
        hex::encode(
            mac.chain_update(format!("signed in until {until}"))
                .finalize()
                .into_bytes()
        )
    )
}

pub fn holds(token: &SecretString, headers: &HeaderMap) -> bool {
    let lines = headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|line| line.to_str().ok());

    lines
        .flat_map(|line| line.split(';'))
        .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE))
        .any(|given| {
            let until = given.split('.').next().and_then(|until| until.parse().ok());
            until.is_some_and(|until| {
                until > Timestamp::now().as_second() && same(&pass(token, until), given)
            })
        })
}

fn home_with(server: &Server, site: &Site, value: &str, seconds: i64) -> Response {
    let secure = if server.engine.public_url.starts_with("https:") {
        "; Secure"
    } else {
        ""
    };
    let cookie = format!(
        "{COOKIE}{value}; Max-Age={seconds}; Path={}; HttpOnly; SameSite=Lax{secure}",
        site.to("/")
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(&site.to("/"))).into_response()
}

fn form(server: &Server, site: &Site, wrong: bool) -> Markup {
    let content = html! {
        @if server.engine.settings.admin_token.is_none() {
            p { "The server has no " code { "BENCHWARDEN_ADMIN_TOKEN" } ", so nobody can sign in. The links in comments and mails still work." }
        } @else {
            p { "The admin token opens every repository, and shows the runners." }
            @if wrong { p role="alert" { "❌ That is not the token." } }
            form.bar method="post" action=(site.to("/login")) {
                label { "Admin token " input type="password" name="token" autocomplete="current-password" required; }
                button { "Sign in" }
            }
        }
    };

    site.page("Sign in", &content)
}

pub async fn show(State(server): Shared, viewer: Viewer) -> Markup {
    form(&server, &Site::new(&server, &viewer), false)
}

#[derive(Deserialize)]
pub struct Given {
    token: String,
}

pub async fn enter(State(server): Shared, viewer: Viewer, Form(given): Form<Given>) -> Response {
    let site = Site::new(&server, &viewer);
    match server
        .engine
        .settings
        .admin_token
        .as_ref()
        .filter(|token| same(token.expose_secret(), given.token.trim()))
    {
        Some(token) => home_with(
            &server,
            &site,
            &pass(token, Timestamp::now().as_second() + SECONDS),
            SECONDS,
        ),
        None => (StatusCode::UNAUTHORIZED, form(&server, &site, true)).into_response(),
    }
}

pub async fn leave(State(server): Shared, viewer: Viewer) -> Response {
    home_with(&server, &Site::new(&server, &viewer), "", 0)
}
