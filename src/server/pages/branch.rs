//! A repository's page shows one branch's benchmarks, its nights, its open pull requests, and what
//! is muted or accepted.

use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use maud::{Markup, html};
use serde_json::json;

use super::layout::{RepoLinks, figure, headings, moment, table, with_unit};
use super::{Site, chart, home, waivers};
use crate::model::text;
use crate::plan::Gate;
use crate::query::{Benchmark, Branch, OpenPull, Order, Repository, Selection, Sort};
use crate::report::night::WORKBOOK_TYPE;
use crate::report::{shifts, words};
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::{HttpError, Result};
use crate::trend::Cause;

pub async fn show(
    State(server): Shared,
    Path((owner, name)): Path<(String, String)>,
    Query(selection): Query<Selection>,
    viewer: Viewer,
) -> Result<Markup> {
    let services = &server.services;
    let site = Site::new(&server, &viewer);
    let repo = server.history_of(&owner, &name, &viewer).await?;
    let about = services.catalog.repository(&repo).await?;
    let repo_links = site.repo_links(&server, &repo).await?;

    let branch = services.trends.branch(&repo, &about, &selection).await?;
    let pulls = if viewer.sees(&repo) {
        Some(services.catalog.open_pulls(&repo).await?)
    } else {
        None
    };
    let waivers = services.trends.waivers(repo.id, pulls.as_deref()).await?;
    let pulls = pulls.unwrap_or_default();

    let list = BenchmarkList {
        repo_links: &repo_links,
        selection: &selection,
        branch: &branch,
    };
    let content = html! {
        (nights(&about, &repo_links))
        @if about.branches.is_empty() {
            p {
                "There is no history yet. "
                "It grows with each push to a tracked branch and each night, and "
                code { "benchwarden import" } " brings in what you have."
            }
        } @else {
            (list.search(&about))
            (list.benchmarks())
        }
        @if !pulls.is_empty() {
            h2 { "Open pull requests" }
            (open_pulls(&pulls, &repo_links))
        }
        (waivers::show(&waivers, &services.links.to_source(&repo)))
    };

    Ok(site.page(repo.name.as_str(), &content))
}

pub async fn workbook(
    State(server): Shared,
    Path((owner, name)): Path<(String, String)>,
    viewer: Viewer,
) -> Result<impl IntoResponse> {
    let repo = server.history_of(&owner, &name, &viewer).await?;
    let (name, bytes) = server
        .services
        .catalog
        .last_workbook(repo.id)
        .await?
        .ok_or_else(HttpError::not_found)?;

    let headers = [
        (header::CONTENT_TYPE, WORKBOOK_TYPE.to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"{name}\""),
        ),
    ];

    Ok((headers, bytes))
}

fn nights(about: &Repository, repo_links: &RepoLinks) -> Markup {
    html! {
        p {
            @if about.last_night.is_some() { "Last night: " }
            (home::last_night(about))
            @if about.last_night.is_some() {
                " · " a href=(repo_links.to("/workbook", &[])) { "Workbook" }
            }
            @if let Some(at) = about.next_night {
                " " span.muted { "The next night is at " (moment(at)) "." }
            }
        }
    }
}

struct BenchmarkList<'a> {
    repo_links: &'a RepoLinks,
    selection: &'a Selection,
    branch: &'a Branch,
}

/// Returns a sort key or an order as the query string spells it.
fn query_value(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

impl BenchmarkList<'_> {
    fn link(&self, sort: Sort, order: Order, page: usize) -> String {
        let sort = query_value(sort);
        let order = query_value(order);
        let page = page.to_string();
        let query = [
            ("branch", self.branch.branch.as_str()),
            ("q", &self.selection.q),
            ("sort", &sort),
            ("order", &order),
            ("page", &page),
        ];

        self.repo_links.to("", &query)
    }

    fn search(&self, about: &Repository) -> Markup {
        html! {
            form.bar role="search" method="get" {
                label {
                    "Branch "
                    select name="branch" {
                        @for branch in &about.branches {
                            @let is_shown = *branch == self.branch.branch;
                            option value=(branch) selected[is_shown] { (branch) }
                        }
                    }
                }
                label.wide {
                    "Search "
                    input type="search" name="q" value=(self.selection.q)
                        placeholder="name, parameter or stage";
                }
                input type="hidden" name="sort" value=(query_value(self.selection.sort));
                input type="hidden" name="order" value=(query_value(self.selection.order));
                @if let Some(key) = &self.repo_links.key {
                    input type="hidden" name="key" value=(key);
                }
                button { "Show" }
            }
        }
    }

    /// Renders a column's heading as a link that sorts by it, or that reverses the order if the
    /// list is sorted by it already.
    fn heading(&self, name: &str, sort: Sort, class: &str) -> Markup {
        let is_sorted = self.selection.sort == sort;
        let is_usual = self.selection.order == Order::Usual;
        let next_order = if is_sorted && is_usual {
            Order::Reversed
        } else {
            Order::Usual
        };

        // Text usually ascends, and numbers usually descend.
        let is_ascending = matches!(sort, Sort::Name | Sort::Stage) == is_usual;
        let direction = if is_ascending {
            "ascending"
        } else {
            "descending"
        };
        let arrow = if is_ascending { "▲" } else { "▼" };

        html! {
            th scope="col" class=(class) aria-sort=[is_sorted.then_some(direction)] {
                a href=(self.link(sort, next_order, 1)) {
                    (name)
                    @if is_sorted {
                        span aria-hidden="true" { "\u{a0}" (arrow) }
                    }
                }
            }
        }
    }

    fn benchmarks(&self) -> Markup {
        let Branch {
            total,
            page,
            pages,
            benchmarks,
            branch,
        } = self.branch;
        let Selection { sort, order, .. } = self.selection;
        let page_link = |page: usize| self.link(*sort, *order, page);

        let headings = html! {
            (self.heading("Benchmark", Sort::Name, ""))
            (self.heading("Stage", Sort::Stage, "extra"))
            th.plot scope="col" { "Recent runs" }
            (self.heading("Latest", Sort::Value, "number"))
            (self.heading("Diff", Sort::Diff, "number extra"))
            (self.heading("Noise", Sort::Noise, "number extra"))
            (self.heading("Lasting change", Sort::Change, ""))
        };
        let rows = html! {
            @for benchmark in benchmarks { (self.row(benchmark)) }
        };

        html! {
            p.muted {
                (text::count(*total, "benchmark")) " on " (branch)
                @if !self.selection.q.is_empty() { " for this search" }
                "."
            }
            @if *total > 0 {
                div.cards { (table("Benchmarks", headings, rows)) }
            }
            @if *pages > 1 {
                nav.bar aria-label="Pages" {
                    @if *page > 1 { a rel="prev" href=(page_link(page - 1)) { "Previous" } }
                    span { "Page " (page) " of " (pages) }
                    @if page < pages { a rel="next" href=(page_link(page + 1)) { "Next" } }
                }
            }
        }
    }

    fn row(&self, benchmark: &Benchmark) -> Markup {
        let label = &benchmark.label;
        let link = self
            .repo_links
            .to(&format!("/benchmarks/{}", benchmark.id), &[]);
        let is_stale = benchmark.values.last() == Some(&None);

        html! {
            tr {
                th scope="row" {
                    a href=(link) { (label.id.name) }
                    " " span.muted { (label.id.params_text()) }
                }
                td.stage { (benchmark.stage_key()) }
                td.plot { (chart::sparkline(&benchmark.values)) }
                td.number {
                    @if let Some(value) = benchmark.value { (with_unit(value, &label.unit)) }
                    @if is_stale { " " span.tag { "not in the last run" } }
                }
                td.number.extra { (figure(benchmark.diff, words::diff)) }
                td.number.extra { (figure(benchmark.noise, words::noise)) }
                td.verdict {
                    @if let Some(change) = &benchmark.change {
                        (change.mark) " "
                        @if change.kind == Cause::Environment {
                            "another environment"
                        } @else {
                            strong { (words::diff(change.diff)) } " "
                            a href=(change.compare_url) { (change.verdict) }
                        }
                        @if let Some(first) = change.accepted.first() {
                            " " span.tag { (shifts::extent(first)) }
                        }
                    }
                }
            }
        }
    }
}

fn open_pulls(pulls: &[OpenPull], repo_links: &RepoLinks) -> Markup {
    let state = |gate| match gate {
        Gate::Waiting => "⏳ waiting",
        Gate::Running => "⏳ running",
        Gate::Success => "✅ passes",
        Gate::Failure => "🔴 fails",
        Gate::Skipped => "⏭️ skipped",
        Gate::Cancelled => "⏭️ cancelled",
    };

    let rows = html! {
        @for pull in pulls {
            @let link = repo_links.to(&format!("/pulls/{}", pull.number), &[]);
            tr {
                th scope="row" { a href=(link) { "#" (pull.number) } }
                td { (pull.branch) }
                td { code { (pull.head.short()) } }
                td { (state(pull.gate)) }
            }
        }
    };

    table(
        "Open pull requests",
        headings(&["Pull request", "Branch", "Commit", "Check"]),
        rows,
    )
}
