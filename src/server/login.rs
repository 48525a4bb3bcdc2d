//! The pages for signing in with the admin token, and for signing out.

use axum::Form;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::access::Viewer;
use super::pages::Site;
use super::session::{self, CookieScope};
use super::{Server, Shared};
use crate::token::same_secret;

#[derive(Deserialize)]
pub struct LoginForm {
    token: String,
}

pub async fn show(State(server): Shared, viewer: Viewer) -> Markup {
    page(&server, &Site::new(&server, &viewer), false)
}

pub async fn enter(State(server): Shared, viewer: Viewer, Form(form): Form<LoginForm>) -> Response {
    let site = Site::new(&server, &viewer);
    if let Some(token) = &server.services.settings.admin_token
        && same_secret(token.expose_secret(), form.token.trim())
    {
        let jar = session::sign_in(token, server.services.clock.now(), scope(&server, &site));
        return (jar, Redirect::to(&site.to("/"))).into_response();
    }
    (StatusCode::UNAUTHORIZED, page(&server, &site, true)).into_response()
}

pub async fn leave(State(server): Shared, viewer: Viewer) -> Response {
    let site = Site::new(&server, &viewer);
    (
        session::sign_out(scope(&server, &site)),
        Redirect::to(&site.to("/")),
    )
        .into_response()
}

fn scope(server: &Server, site: &Site) -> CookieScope {
    CookieScope {
        path: site.to("/"),
        https_only: server.services.links.public_url.starts_with("https:"),
    }
}

fn page(server: &Server, site: &Site, was_wrong: bool) -> Markup {
    let content = html! {
        @if server.services.settings.admin_token.is_none() {
            p {
                "The server has no " code { "BENCHWARDEN_ADMIN_TOKEN" } ", so nobody can sign in. "
                "The links in comments and mails still work."
            }
        } @else {
            p { "The admin token opens every repository, and shows the runners." }
            @if was_wrong { p role="alert" { "❌ That is not the token." } }
            form.bar method="post" action=(site.to("/login")) {
                label {
                    "Admin token "
                    input type="password" name="token" autocomplete="current-password" required;
                }
                button { "Sign in" }
            }
        }
    };
    site.page("Sign in", &content)
}
