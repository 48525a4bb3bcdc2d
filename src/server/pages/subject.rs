//! Comments and statuses link to this page, which has the whole report of a pull request, push or
//! night.

use axum::extract::{Path, State};
use maud::{Markup, html};

use super::layout::{commit_link, table};
use super::results::Results;
use super::site::PageLinks;
use super::{Paging, Site, SubjectPath, log};
use crate::config;
use crate::model::{Kind, RunId};
use crate::plan::command::PREFIX;
use crate::plan::{Gate, StageRun, StageState};
use crate::report::{check, status};
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::{HttpError, Result};
use crate::server::options::Options;
use crate::view::{View, Views};

const TAIL_LINES: usize = 15;
const FAILURE_LINES: usize = 20;

pub async fn show(
    State(server): Shared,
    Path(path): SubjectPath,
    Options(paging): Options<Paging>,
    viewer: Viewer,
) -> Result<Markup> {
    let services = &server.services;
    let site = Site::new(&server, &viewer);
    let (repo, subject) = server.subject_of(&path, &viewer).await?;
    let repo_links = site.repo_links(&server, &repo).await?;
    let links = site.subject_links(&server, &repo, &subject).await?;
    let about = services.catalog.repository(&repo).await?;

    let _turn = services.catalog.turn_to_report().await;
    let mut view = services
        .views
        .load(&repo, &subject)
        .await?
        .ok_or_else(HttpError::not_found)?;
    services.catalog.add_measurements(&mut view).await?;
    let pipeline = &view.pipeline;
    let source = services.links.to_source(&view.repo);

    let mut tails = Vec::new();
    for stage_run in &pipeline.stage_runs {
        if stage_run.state.is_under_way()
            && let Some(run) = stage_run.run()
            && let Some(log) = services.views.log(&subject, run).await?
            && !log.is_empty()
        {
            tails.push((stage_run.stage_key(), run, log));
        }
    }

    let mut failures = Vec::new();
    for stage_run in &pipeline.stage_runs {
        if pipeline.passed(stage_run) == Some(false)
            && let Some(run) = view.logged_run(stage_run)
            && let Some(output) = last_output(&services.views, &view, run).await?
        {
            failures.push((stage_run.stage_key(), output));
        }
    }

    let facts = &pipeline.facts;
    let results = Results {
        view: &view,
        page: paging.page,
        links: &links,
        repo_links: &repo_links,
        tracked: about.stage_keys(&facts.base_branch).collect(),
    };

    let content = html! {
        p {
            @if facts.purpose().posts_check() {
                strong { (title(&view)) } " · "
            }
            (commit_link(&source, &facts.head.sha))
            @if let Some(number) = subject.number() {
                " · " a href={ (source) "/pull/" (number) } { "On GitHub" }
            }
        }
        (config_faults(&view))
        (stages(&view, &links))
        (missing_results(&view))
        @for (title, run, output) in &tails {
            h2 { "Output of " (title) " so far" }
            (log::tail(output, TAIL_LINES))
            p { a href=(live_link(&links, run)) { "Follow the log of " (title) } }
        }
        @for (title, output) in &failures {
            h2 { "Last lines of " (title) }
            (log::tail(output, FAILURE_LINES))
        }
        @for kind in Kind::ALL { (results.of_kind(kind)) }
        (stopped_runs(&view, &links))
    };

    let trail = html! { a href=(repo_links.to("", &[])) { "Trends of " (view.repo.name) } };
    Ok(site.page_below(&trail, &view.title(), &content))
}

/// Returns what a failed run printed last, unless its results show that already.
async fn last_output(views: &Views, view: &View, run: &RunId) -> Result<Option<String>> {
    let Some(outcome) = view.outcomes.get(run) else {
        return Ok(views.log(&view.pipeline.facts.subject, run).await?);
    };
    if outcome.gives_results {
        return Ok(None);
    }

    // Other cases may have run after the one that failed, so the end of the log would not do.
    let excerpt = outcome.comparison.excerpts.first();
    Ok(excerpt.map(|excerpt| excerpt.text.clone()))
}

fn stopped_runs(view: &View, links: &PageLinks) -> Markup {
    if view.stopped.is_empty() {
        return html! {};
    }

    let rows = html! {
        @for stopped in view.stopped.iter().rev() {
            tr {
                th scope="row" { (stopped.stage) }
                td { code { (stopped.head.short()) } }
                td { a href=(log::link(links, &stopped.run)) { "log" } }
            }
        }
    };
    html! {
        h2 { "Runs without a verdict" }
        p.muted { "These were cancelled, replaced by a newer run, or given up." }
        (table("Runs without a verdict", &["Stage", "Commit", "Output"], rows))
    }
}

fn stages(view: &View, links: &PageLinks) -> Markup {
    let rows = html! {
        @for stage_run in &view.pipeline.stage_runs {
            tr {
                th scope="row" { (stage_run.stage_key()) }
                td { (mark(view, stage_run)) " " (state(view, stage_run)) }
                td {
                    @if let Some(run) = view.logged_run(stage_run) {
                        @if stage_run.state.is_under_way() {
                            a href=(live_link(links, run)) { "live log" }
                        } @else {
                            a href=(log::link(links, run)) { "log" }
                        }
                    }
                }
            }
        }
    };

    table("Stages", &["Stage", "State", "Output"], rows)
}

fn live_link(links: &PageLinks, run: &RunId) -> String {
    links.to(&format!("/runs/{run}/live"), &[])
}

/// This is the check's mark, except that a stage which the machines could not run is no failure of
/// the code's.
fn mark(view: &View, stage_run: &StageRun) -> &'static str {
    match stage_run.state {
        StageState::Lost(_) => "⚠️",
        _ => check::stage_mark(&view.pipeline, stage_run),
    }
}

/// A status does not tell a queued job from one that has just begun, since that would cost a
/// request to GitHub. A page can.
fn state(view: &View, stage_run: &StageRun) -> String {
    if let Some(run) = stage_run.run()
        && view.queued.contains(run)
        && !view.notes.contains_key(run)
    {
        return "Queued: waiting for its turn".to_owned();
    }
    status::describe(&view.pipeline, stage_run, &view.notes)
}

fn title(view: &View) -> String {
    let pipeline = &view.pipeline;
    let is_queued = !view.queued.is_empty() && pipeline.active_runs().count() == view.queued.len();
    if pipeline.gate() == Gate::Running && is_queued && !pipeline.has_failed_stage() {
        return "Queued".to_owned();
    }
    view.check().title
}

fn config_faults(view: &View) -> Markup {
    let facts = &view.pipeline.facts;
    html! {
        @if let Err(error) = facts.config() {
            p role="alert" { "❌ The config on " (facts.base_branch) " cannot be used:" }
            pre { (error.in_file(config::PATH)) }
        }
        @if let Some(error) = &facts.proposed_fault {
            p role="alert" { "❌ This pull request's version of the config cannot be used:" }
            pre { (error.in_file(config::PATH)) }
        }
    }
}

/// Says so if a stage has run earlier, and neither the store nor a comment has its results.
fn missing_results(view: &View) -> Markup {
    let report = view.report();
    let is_missing = |stage_run: &StageRun| {
        let stage = stage_run.stage_key();
        matches!(
            stage_run.state,
            StageState::PassedBefore | StageState::FailedBefore
        ) && view.outcome(&stage).is_none()
            && !report.carried.iter().any(|(own, _)| own.stage == stage)
    };
    let is_pull = view.pipeline.facts.subject.number().is_some();

    html! {
        @if is_pull && view.pipeline.stage_runs.iter().any(is_missing) {
            p.muted {
                "The results and logs of a stage that ran earlier are no longer held. "
                "To run it again, comment " code { (PREFIX) " run" } " and its name."
            }
        }
    }
}
