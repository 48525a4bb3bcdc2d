//! This page shows one benchmark's trend.

use axum::extract::{Path, Query, State};
use maud::{Markup, html};

use super::layout::{RepoLinks, figure, headings, moment, pull_link, table, tile, with_unit};
use super::{Length, Site, chart};
use crate::model::point::Provenance;
use crate::model::{StageKey, text};
use crate::query::Trend;
use crate::report::{shifts, words};
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::{HttpError, Result};

const LENGTHS: [usize; 3] = [50, 200, 2000];

pub async fn show(
    State(server): Shared,
    Path((owner, name, id)): Path<(String, String, String)>,
    Query(Length { runs }): Query<Length>,
    viewer: Viewer,
) -> Result<Markup> {
    let site = Site::new(&server, &viewer);
    let repo = server.history_of(&owner, &name, &viewer).await?;
    let repo_links = site.repo_links(&server, &repo).await?;

    let missing = format!("This benchmark is not in the last {runs} runs of its branch.");
    let trend = server
        .services
        .trends
        .trend(&repo, &id, runs)
        .await?
        .ok_or(HttpError::user(axum::http::StatusCode::NOT_FOUND, missing))?;

    let label = &trend.label;
    let latest = trend.runs.iter().rev().find_map(|run| run.value);
    let latest = latest.map(|value| with_unit(value, &label.unit));
    let source = server.services.links.to_source(&repo);

    let content = html! {
        (former_names(&trend, &source))
        dl.tiles {
            (tile("Latest", &latest.unwrap_or_default()))
            (tile("Noise", &figure(trend.noise, words::noise)))
            (tile("Runs shown", &trend.runs.len().to_string()))
        }
        (choices(&trend, runs, &repo_links))
        (chart::trend(&trend))
        p.muted {
            "The band is twice the noise on each side of the level. "
            "A solid line is a step, a shaded span a drift, and a dashed line a change of "
            "environment. Point at a run for its commit."
        }

        h2 { "Lasting changes" }
        @if trend.changes.is_empty() {
            p { "There are none in these runs." }
        } @else {
            (changes(&trend, &source))
        }
        details {
            summary { "Every run" }
            (all_runs(&trend, &source))
        }
    };

    let branch_link = repo_links.to("", &[("branch", &trend.branch)]);
    let trail = html! {
        a href=(branch_link) { (repo.name) " · " (trend.branch) }
        " · " (StageKey::new(&trend.stage, trend.testbed.as_ref()))
    };
    let title = format!("{} {}", shifts::name(label), label.id.params_text());
    Ok(site.page_below(&trail, title.trim_end(), &content))
}

fn former_names(trend: &Trend, source: &str) -> Markup {
    html! {
        @for name in &trend.former_names {
            p {
                "It was called " code { (name.id) } " until "
                a href={ (source) "/commit/" (name.until) } { code { (name.until.short()) } } "."
            }
        }
    }
}

/// Renders the links that show another number of runs, or another metric of the same row.
fn choices(trend: &Trend, runs: usize, repo_links: &RepoLinks) -> Markup {
    let link = |id: &str, runs: usize| {
        repo_links.to(&format!("/benchmarks/{id}"), &[("runs", &runs.to_string())])
    };
    let is_long = trend.has_earlier_runs || trend.runs.len() > LENGTHS[0];

    html! {
        div.bar {
            @if is_long {
                nav.choice aria-label="Runs shown" {
                    @for length in LENGTHS {
                        @let current = (length == runs).then_some("true");
                        a href=(link(&trend.id, length)) aria-current=[current] { "Last " (length) }
                    }
                }
            }
            @if trend.metrics.len() > 1 {
                nav.choice aria-label="Metric" {
                    @for other in &trend.metrics {
                        @let current = (other.id == trend.id).then_some("true");
                        a href=(link(&other.id, runs)) aria-current=[current] { (other.metric) }
                    }
                }
            }
        }
    }
}

fn changes(trend: &Trend, source: &str) -> Markup {
    let rows = html! {
        @for (number, change) in (1..).zip(&trend.changes) {
            tr {
                th scope="row" { (number) }
                td {
                    (change.mark) " " (change.verdict)
                    @for one in &change.accepted {
                        p.reason {
                            (shifts::extent(one)) " by " (one.by) " in "
                            (pull_link(source, one.pull)) ": " (text::one_line(&one.reason))
                        }
                    }
                }
                td.number { strong { (words::diff(change.diff)) } }
                td { a href=(change.compare_url) { code { (change.commits) } } }
                td.number { (words::number(change.before)) }
                td.number { (words::number(change.after)) }
                td { (moment(change.at)) }
            }
        }
    };

    table(
        "Lasting changes",
        headings(&[
            "No.", "Change", "Diff#", "Commits", "Before#", "After#", "Measured",
        ]),
        rows,
    )
}

fn origin_name(origin: &Provenance) -> &'static str {
    match origin {
        Provenance::Push => "push",
        Provenance::Nightly => "night",
        Provenance::Import => "import",
    }
}

fn all_runs(trend: &Trend, source: &str) -> Markup {
    let rows = html! {
        @for run in trend.runs.iter().rev() {
            tr {
                th scope="row" {
                    a href={ (source) "/commit/" (run.commit) } { code { (run.commit.short()) } }
                }
                td.number { (figure(run.value, words::number)) }
                td { (moment(run.measured_at)) }
                td { (origin_name(&run.origin)) }
                td { (run.environment) }
            }
        }
    };

    table(
        "Every run",
        headings(&["Commit", "Value#", "Measured", "From", "Environment"]),
        rows,
    )
}
