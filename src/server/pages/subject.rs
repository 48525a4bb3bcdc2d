//! Comments and statuses link to this page, which has the whole report of a pull request, push or
//! night.

use std::collections::HashSet;

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{RepoLinks, headings, table};
use super::{Site, SubjectPath, chart, log};
use crate::model::{Kind, RunId, Side, StageKey, text};
use crate::plan::{Pipeline, StageRun, StageState};
use crate::query::benchmark_id;
use crate::report::words::{self, Cells};
use crate::report::{Section, status};
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::{HttpError, Result};
use crate::verdict::{Finding, Line, Outcome};
use crate::view::{View, Views};

const TAIL_LINES: usize = 15;
const FAILURE_LINES: usize = 20;
/// A longer table goes on over further pages.
const PAGE_ROWS: usize = 2000;
/// Only this many rows of a table show their samples.
const MAX_SAMPLED_ROWS: usize = 500;
/// No more than this many of a side's samples are listed.
const MAX_LISTED_SAMPLES: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paging {
    /// Pages are counted from 1.
    page: usize,
}

pub async fn show(
    State(server): Shared,
    Path(path): SubjectPath,
    Query(paging): Query<Paging>,
    viewer: Viewer,
) -> Result<Markup> {
    let services = &server.services;
    let site = Site::new(&server, &viewer);
    let (repo, subject) = server.subject_of(&path, &viewer).await?;
    let repo_links = site.repo_links(&server, &repo).await?;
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
    let page = Page {
        view: &view,
        number: paging.page,
        repo_links: &repo_links,
        tracked: about.stage_keys(&facts.base_branch).collect(),
    };

    let content = html! {
        p {
            @if facts.purpose().posts_check() {
                strong { (view.check().title) } " · "
            }
            a href={ (source) "/commit/" (facts.head.sha) } { code { (facts.head.sha.short()) } }
            @if let Some(number) = subject.number() {
                " · " a href={ (source) "/pull/" (number) } { "On GitHub" }
            }
        }
        (stages(&view))
        @for (title, run, output) in &tails {
            h2 { "Output of " (title) " so far" }
            (log::tail(output, TAIL_LINES))
            p { a href=(view.run_link(run, "live")) { "Follow the log of " (title) } }
        }
        @for (title, output) in &failures {
            h2 { "Last lines of " (title) }
            (log::tail(output, FAILURE_LINES))
        }
        @for kind in Kind::ALL { (page.results(kind)) }
        (stopped_runs(&view))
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

fn stopped_runs(view: &View) -> Markup {
    if view.stopped.is_empty() {
        return html! {};
    }

    let rows = html! {
        @for stopped in view.stopped.iter().rev() {
            tr {
                th scope="row" { (stopped.stage) }
                td { code { (stopped.head.short()) } }
                td { a href=(view.log_link(&stopped.run)) { "log" } }
            }
        }
    };
    html! {
        h2 { "Runs without a verdict" }
        p.muted { "These were cancelled, replaced by a newer run, or given up." }
        (table("Runs without a verdict", headings(&["Stage", "Commit", "Output"]), rows))
    }
}

fn stages(view: &View) -> Markup {
    let pipeline = &view.pipeline;
    let rows = html! {
        @for stage_run in &pipeline.stage_runs {
            @let mark = mark(pipeline, stage_run);
            tr {
                th scope="row" { (stage_run.stage_key()) }
                td { (mark) " " (status::describe(pipeline, stage_run, &view.notes)) }
                td {
                    @if let Some(run) = view.logged_run(stage_run) {
                        @if stage_run.state.is_under_way() {
                            a href=(view.run_link(run, "live")) { "live log" }
                        } @else {
                            a href=(view.log_link(run)) { "log" }
                        }
                    }
                }
            }
        }
    };

    table("Stages", headings(&["Stage", "State", "Output"]), rows)
}

/// Red is for the code's failures, so a stage that the machines could not run has another mark.
fn mark(pipeline: &Pipeline, stage_run: &StageRun) -> &'static str {
    match pipeline.passed(stage_run) {
        _ if matches!(stage_run.state, StageState::Lost(_)) => "⚠️",
        _ if stage_run.state == StageState::Held => "⏸️",
        Some(true) => "✅",
        Some(false) => "🔴",
        None => "⏳",
    }
}

struct Page<'a> {
    view: &'a View,
    /// The page that was asked for. A table with fewer shows its last.
    number: usize,
    repo_links: &'a RepoLinks,
    /// These stages have a history on the base branch, so their rows can link to a trend.
    tracked: HashSet<StageKey>,
}

impl Page<'_> {
    fn results(&self, kind: Kind) -> Markup {
        let report = self.view.report();
        if !report.has(kind) {
            return html! {};
        }

        let title = if kind == Kind::Performance {
            "Performance"
        } else {
            "Accuracy"
        };
        html! {
            h2 { (title) }
            @if self.view.pipeline.facts.purpose().has_base() {
                p { (report.headline(kind).replace('`', "")) }
            }
            @for section in &report.sections {
                (self.section(section, &report.lines(section, kind), kind))
            }
        }
    }

    /// Renders one stage's results of this kind, or nothing if it has none.
    fn section(&self, section: &Section, lines: &[Line], kind: Kind) -> Markup {
        let Some(outcome) = self.view.outcome(&section.stage) else {
            return html! {};
        };
        if lines.is_empty() {
            return html! {};
        }

        let caption = section.caption(str::to_owned).replace('`', "");
        let effort = words::effort(lines.iter(), section.time);
        let comparison = &section.comparison;
        let excerpts = comparison
            .excerpts
            .iter()
            .filter(|excerpt| excerpt.kind == kind);

        html! {
            h3 { (section.stage) }
            p.muted { (caption) ". " (effort) }
            @for remark in &section.remarks {
                p { (remark.replace('`', "")) }
            }
            @if let Some(overall) = section.overall(kind) {
                p { (overall) }
            }
            (self.paged_table(outcome, lines))
            @for problem in &comparison.problems {
                p { code { (problem) } }
            }
            @for excerpt in excerpts {
                details {
                    summary { "Last lines of " (excerpt.id) }
                    pre { (excerpt.text) }
                }
            }
        }
    }

    fn paged_table(&self, outcome: &Outcome, lines: &[Line]) -> Markup {
        let pages: Vec<&[Line]> = lines.chunks(PAGE_ROWS).collect();
        let number = self.number.clamp(1, pages.len());
        let link = |number: usize| format!("{}&page={number}", self.view.link);

        html! {
            (self.table(outcome, pages[number - 1]))
            @if pages.len() > 1 {
                nav.bar aria-label={ "Pages of " (outcome.stage_key()) } {
                    @if number > 1 { a rel="prev" href=(link(number - 1)) { "Previous" } }
                    span { "Page " (number) " of " (pages.len()) }
                    @if number < pages.len() { a rel="next" href=(link(number + 1)) { "Next" } }
                }
            }
        }
    }

    fn table(&self, outcome: &Outcome, lines: &[Line]) -> Markup {
        let facts = &self.view.pipeline.facts;
        let has_base = facts.purpose().has_base();
        let has_figures = lines.iter().any(|line| line.figures.is_some());
        let tracked = self.tracked.contains(&outcome.stage_key());
        let samples = outcome.samples(&lines[..lines.len().min(MAX_SAMPLED_ROWS)]);

        let trend_link = |line: &Line| {
            if !tracked {
                return None;
            }
            if line.finding == Finding::New && has_base {
                return None;
            }

            let metric = &line.figures.as_ref()?.metric;
            let id = benchmark_id(
                &facts.base_branch,
                &outcome.stage,
                outcome.testbed.as_ref(),
                line.id_on_base(),
                metric,
            );
            Some(self.repo_links.to(&format!("/benchmarks/{id}"), &[]))
        };

        let rows = html! {
            @for (at, line) in lines.iter().enumerate() {
                @let Cells { name, params, new, old, unit, diff, noise, note } = Cells::of(line);
                tr {
                    th scope="row" {
                        @if let Some(link) = trend_link(line) {
                            a href=(link) { (name) }
                        } @else {
                            (name)
                        }
                        " " span.muted { (params) }
                    }
                    td.verdict {
                        @if line.finding == Finding::New && !has_base {
                            "measured"
                        } @else {
                            (words::mark(line.finding)) "\u{a0}" (words::line_finding(line))
                        }
                    }
                    @if has_figures {
                        td.number { (diff) }
                        td.number { (new) }
                        td.number { (old) }
                        td { (unit) }
                        td.number { (noise) }
                        td {
                            @if let Some(figures) = &line.figures {
                                @if let Some([base, head]) = samples.get(at) {
                                    (sample_list(base, head, words::shown_unit(figures).0))
                                }
                            }
                        }
                    }
                    td { (note) }
                }
            }
        };

        let figures: &[&str] = if has_figures {
            &[
                "Diff#",
                "New#",
                "Old#",
                "Unit",
                "Noise#",
                "Samples (○ base, ● head)",
            ]
        } else {
            &[]
        };

        table(
            &outcome.stage_key().to_string(),
            headings(&[&["Name", "Verdict"], figures, &["Note"]].concat()),
            rows,
        )
    }
}

/// Shows the samples of both sides. `factor` converts them to the unit that their row is shown in.
fn sample_list(base: &[f64], head: &[f64], factor: f64) -> Markup {
    html! {
        details.samples {
            summary { (chart::samples(base, head)) }
            (side_samples(Side::Base, base, factor))
            (side_samples(Side::Head, head, factor))
        }
    }
}

fn side_samples(side: Side, values: &[f64], factor: f64) -> Markup {
    if values.is_empty() {
        return html! {};
    }

    let listed: Vec<String> = values
        .iter()
        .take(MAX_LISTED_SAMPLES)
        .map(|value| words::number(value * factor))
        .collect();
    let unlisted = values.len() - listed.len();

    html! {
        p {
            strong { (side.as_str()) ": " }
            (listed.join(", "))
            @if unlisted > 0 { ", and " (text::count(unlisted, "more sample")) }
        }
    }
}
