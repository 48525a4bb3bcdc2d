//! The home page lists the repositories that the viewer may see.

use axum::extract::State;
use maud::{Markup, html};

use super::Site;
use super::layout::{moment, table};
use crate::query::Repository;
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::Result;

pub async fn show(State(server): Shared, viewer: Viewer) -> Result<Markup> {
    let site = Site::new(&server, &viewer);
    let repos = server
        .services
        .catalog
        .repositories(|repo| viewer.sees(repo))
        .await?;

    let rows = html! {
        @for repo in &repos {
            tr {
                th scope="row" {
                    a href=(site.to(&format!("/repos/{}", repo.name))) { (repo.name) }
                    @if repo.private { " " span.tag { "private" } }
                }
                td {
                    (last_night(repo))
                    @if let Some(night) = &repo.last_night && night.failed {
                        @for (branch, subject) in &night.reports {
                            @let path = format!("/repos/{}/{}", repo.name, subject.target);
                            " · " a href=(site.to(&path)) { "Logs of " (branch) }
                        }
                    }
                }
                td { @if let Some(at) = repo.last_run { (moment(at)) } }
                td { (repo.branches.join(", ")) }
            }
        }
    };

    let columns = ["Repository", "Last night", "Last run", "Branches"];
    let content = html! {
        @if server.services.installations.try_app().is_none() {
            p {
                "The App has not been set up. "
                "Open the link that the server printed when it started."
            }
        }
        @if !repos.is_empty() {
            (table("Repositories", &columns, rows))
        } @else if viewer.admin {
            p { "A repository appears here with its first pull request, push, night or import." }
        }
        @if !viewer.admin {
            p.muted {
                "For a private repository, " a href=(site.sign_in_link()) { "sign in" }
                ", or follow the link in a comment or a nightly mail."
            }
        }
    };

    Ok(site.page("Repositories", &content))
}

pub fn last_night(repo: &Repository) -> Markup {
    html! {
        @if let Some(night) = &repo.last_night {
            @if night.failed { "❌ " }
            (night.verdict) " " span.muted { "(" (moment(night.at)) ")" }
        }
        @if repo.night_under_way { " " span.tag { "a night is under way" } }
    }
}
