//! The pages that comments and statuses link to: a subject's whole report, and a run's log.

use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use maud::{Markup, html};

use super::access::{Signed, not_found};
use super::layout::page;
use super::{Refusal, Shared};
use crate::engine::View;
use crate::model::{Kind, text};
use crate::report::status;
use crate::report::words::{self, Cells};
use crate::verdict::Line;

pub async fn home(State(server): Shared) -> Markup {
    let content = match server.engine.app() {
        Some(_) => html! { p { "Each pull request's comments and statuses link to its report." } },
        None => html! { p { "The App has not been set up. Open the link that the server printed when it started." } },
    };
    page("Running", &content)
}

pub async fn report(
    State(server): Shared,
    Path((owner, repo, kind, id)): Path<(String, String, String, String)>,
    Query(signed): Query<Signed>,
    headers: HeaderMap,
) -> Result<Markup, Refusal> {
    let (repo, subject) =
        server.visible(&format!("{owner}/{repo}"), &format!("{kind}/{id}"), &signed, &headers).await?;
    let view = server.engine.view(repo, &subject).await?.ok_or_else(not_found)?;
    let facts = &view.record().facts;
    let title = match subject.number() {
        Some(number) => format!("{} #{number}", view.repo.name),
        None => format!("{} {} at {}", view.repo.name, facts.branch, facts.head.sha.short()),
    };
    Ok(page(&title, &html! { (stages(&view)) @for kind in Kind::ALL { (results(&view, kind)) } }))
}

pub async fn log(
    State(server): Shared,
    Path((owner, repo, kind, id, run)): Path<(String, String, String, String, String)>,
    Query(signed): Query<Signed>,
    headers: HeaderMap,
) -> Result<String, Refusal> {
    let (_, subject) = server.visible(&format!("{owner}/{repo}"), &format!("{kind}/{id}"), &signed, &headers).await?;
    let log = server.engine.log(&subject, &run.parse().map_err(|_| not_found())?).await?;
    Ok(text::as_shown(&log.ok_or_else(not_found)?))
}

fn stages(view: &View) -> Markup {
    let record = view.record();
    html! {
        p { strong { (view.check().title) } " · " code { (record.facts.head.sha.short()) } }
        table {
            tr { th { "Stage" } th { "State" } th { "Output" } }
            @for slot in &record.slots {
                tr {
                    td { (slot.title()) }
                    td { (status::describe(record, slot, &view.delays)) }
                    td { @if let Some(run) = slot.run() { a href=(view.log_link(run)) { "log" } } }
                }
            }
        }
    }
}

fn results(view: &View, kind: Kind) -> Markup {
    let report = view.report();
    html! {
        @if report.has(kind) {
            h2 { (if kind == Kind::Performance { "Performance" } else { "Accuracy" }) }
            p { (report.headline(kind).replace('`', "")) }
            @for section in &report.sections {
                @let lines = report.lines(section, kind);
                @if !lines.is_empty() {
                    h3 { (section.title) }
                    p.muted { (section.caption(str::to_owned).replace('`', "")) }
                    (table(&lines))
                    @for problem in &section.comparison.problems { p { code { (problem) } } }
                    @for excerpt in section.comparison.excerpts.iter().filter(|excerpt| excerpt.kind == kind) {
                        details { summary { "Last lines of " (excerpt.id) } pre { (excerpt.text) } }
                    }
                }
            }
        }
    }
}

fn table(lines: &[Line]) -> Markup {
    html! {
        table {
            tr {
                th { "Verdict" } th { "Name" } th { "Parameters" } th.number { "New" } th.number { "Old" }
                th { "Unit" } th.number { "Diff" } th.number { "Noise" } th { "Note" }
            }
            @for line in lines {
                @let Cells { name, params, new, old, unit, diff, noise, note } = Cells::of(line);
                tr {
                    td { (words::mark(line.finding)) " " (words::finding(line.finding)) }
                    td { (name) } td { (params) } td.number { (new) } td.number { (old) }
                    td { (unit) } td.number { (diff) } td.number { (noise) } td { (note) }
                }
            }
        }
    }
}
