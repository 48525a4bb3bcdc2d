//! Renders the frame of every page, the links between pages, and the parts that they share.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::error::Result;
use crate::links::Scope;
use crate::report::words;
use crate::server::Server;
use crate::server::access::Viewer;
use crate::state::repos::RepoRecord;

pub struct Site {
    /// Every link starts with this path from the public URL, since the server may be behind a
    /// proxy.
    root: String,
    admin: bool,
}

/// Makes the links into one repository's history.
pub struct RepoLinks {
    base: String,
    /// This signature is added to each link, for a viewer who came by a signed link.
    pub key: Option<String>,
}

impl RepoLinks {
    pub fn to(&self, path: &str, query: &[(&str, &str)]) -> String {
        let pairs = query
            .iter()
            .copied()
            .chain(self.key.as_deref().map(|key| ("key", key)));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.filter(|(_, value)| !value.is_empty()))
            .finish();
        let separator = if query.is_empty() { "" } else { "?" };
        format!("{}{path}{separator}{query}", self.base)
    }
}

impl Site {
    pub fn new(server: &Server, viewer: &Viewer) -> Self {
        Self {
            admin: viewer.admin,
            ..Self::anonymous(server)
        }
    }

    pub fn anonymous(server: &Server) -> Self {
        let path = server.services.links.public_url.splitn(4, '/').nth(3);
        Self {
            root: path.map(|path| format!("/{path}")).unwrap_or_default(),
            admin: false,
        }
    }

    pub fn to(&self, path: &str) -> String {
        format!("{}{path}", self.root)
    }

    /// Returns the links into a repository's history, which are signed if the viewer needs that.
    /// Call it only for a viewer who has been let in to some page of this repository.
    pub async fn repo_links(&self, server: &Server, repo: &RepoRecord) -> Result<RepoLinks> {
        let key = if repo.private && !self.admin {
            Some(server.services.links.sign(Scope::History(repo.id)).await?)
        } else {
            None
        };
        Ok(RepoLinks {
            base: self.to(&format!("/repos/{}", repo.name)),
            key,
        })
    }

    pub fn page(&self, title: &str, content: &Markup) -> Markup {
        self.page_below(&html! {}, title, content)
    }

    /// Renders a whole page, with `trail` above the title to say where the page is.
    pub fn page_below(&self, trail: &Markup, title: &str, content: &Markup) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · benchwarden" }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header {
                        nav aria-label="Site" {
                            a.brand href=(self.to("/")) { "benchwarden" }
                            a href=(self.to("/queue")) { "Queue" }
                            @if self.admin {
                                form method="post" action=(self.to("/logout")) {
                                    button.quiet { "Sign out" }
                                }
                            } @else {
                                a href=(self.to("/login")) { "Sign in" }
                            }
                        }
                    }
                    main #main {
                        @if !trail.0.is_empty() { p.trail { (trail) } }
                        h1 { (title) }
                        (content)
                    }
                }
            }
        }
    }
}

/// Renders a table that scrolls sideways by itself where it must, also by keyboard.
pub fn table(name: &str, headings: Markup, rows: Markup) -> Markup {
    html! {
        div.scroll role="region" aria-label=(name) tabindex="0" {
            table {
                thead { tr { (headings) } }
                tbody { (rows) }
            }
        }
    }
}

/// Renders a table's headings. A name that ends in `#` heads a column of numbers.
pub fn headings(names: &[&str]) -> Markup {
    html! {
        @for name in names {
            th.number[name.ends_with('#')] scope="col" { (name.trim_end_matches('#')) }
        }
    }
}

pub fn moment(at: Timestamp) -> Markup {
    html! { time datetime=(at.strftime("%FT%TZ")) { (at.strftime("%F %R UTC")) } }
}

/// Links to a pull request on GitHub. `source` is the repository's address there.
pub fn pull_link(source: &str, number: u64) -> Markup {
    html! { a href={ (source) "/pull/" (number) } { "#" (number) } }
}

pub fn figure(value: Option<f64>, write: fn(f64) -> String) -> String {
    value.map_or_else(|| "–".to_owned(), write)
}

pub fn with_unit(value: f64, unit: &str) -> String {
    format!("{} {unit}", words::number(value))
}

pub fn tile(name: &str, value: &str) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}
