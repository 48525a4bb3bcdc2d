//! This page compares two commits, tags or dates, or two testbeds.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use maud::{Markup, html};

use super::figures::{ShownUnit, figure};
use super::layout::{choice, commit_link, moment, pager, row_name, table, tile};
use super::site::PageLinks;
use super::{Paging, Site};
use crate::model::{point, text};
use crate::query::Repository;
use crate::query::compare::{ComparedRun, Comparison, Question, Refusal, StageComparison};
use crate::report::{shifts, words};
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::{Result, status_of};
use crate::server::options::Options;
use crate::trend::contrast::{Mean, Row, Verdict};

/// A stage with more rows goes on over further pages.
const PAGE_ROWS: usize = 500;

pub async fn show(
    State(server): Shared,
    Path((owner, name)): Path<(String, String)>,
    Options(question): Options<Question>,
    Options(paging): Options<Paging>,
    viewer: Viewer,
) -> Result<(StatusCode, Markup)> {
    let services = &server.services;
    let site = Site::new(&server, &viewer);
    let repo = server.history_of(&owner, &name, &viewer).await?;
    let about = services.catalog.repository(&repo).await?;
    let links = site.repo_links(&server, &repo).await?;

    let page = Page {
        question: &question,
        number: paging.page,
        links: &links,
        source: &services.links.to_source(&repo),
    };
    let comparisons = &services.comparisons;
    let compared = comparisons.compare(&repo, &about, &question, viewer.admin);
    let (status, answer) = match compared.await {
        Ok(comparison) => (StatusCode::OK, page.comparison(&comparison)),
        Err(Refusal::NoBase) => (StatusCode::OK, instructions()),
        Err(Refusal::Service(error)) => return Err(error.into()),
        Err(refusal) => (
            status_of(&refusal),
            html! { p role="alert" { "❌ " (refusal) } },
        ),
    };

    let branch = question.branch.as_deref().unwrap_or_default();
    let trail = html! { a href=(links.to("", &[("branch", branch)])) { (repo.name) } };
    let content = html! { (page.form(&about)) (answer) };
    Ok((status, site.page_below(&trail, "Compare", &content)))
}

fn instructions() -> Markup {
    html! {
        p {
            "The base and the head are each a commit, a tag, a branch, or a date such as "
            code { "2026-01-31" } ". An empty head is the newest run. "
            "To compare two testbeds at one commit, choose both, and give that commit or none."
        }
    }
}

struct Page<'a> {
    question: &'a Question,
    number: usize,
    links: &'a PageLinks,
    /// This is the repository's address on GitHub.
    source: &'a str,
}

impl Page<'_> {
    fn form(&self, about: &Repository) -> Markup {
        let question = self.question;
        let branch = about.branch_or_usual(question.branch.as_deref());
        let stages = about.stages(branch);
        let testbeds = about.testbeds(branch);
        let [base_testbed, head_testbed] = question.testbeds();
        let sides = [
            ("Base", "base", &question.base, base_testbed),
            ("Head", "head", &question.head, head_testbed),
        ];

        html! {
            form method="get" {
                @for (title, name, revision, testbed) in sides {
                    div.bar {
                        label.wide {
                            (title) " "
                            input name=(name) value=(revision) placeholder="commit, tag or date";
                        }
                        @if testbeds.len() > 1 {
                            @let label = format!("{title} testbed");
                            @let name = format!("{name}_testbed");
                            (choice(&label, &name, Some("each"), &testbeds, testbed))
                        }
                    }
                }
                div.bar {
                    @if about.branches.len() > 1 {
                        (choice("Branch", "branch", None, &about.branches, branch))
                    }
                    @if stages.len() > 1 {
                        (choice("Stage", "stage", Some("all"), &stages, &question.stage))
                    }
                    (self.links.key_field())
                    button { "Compare" }
                }
            }
        }
    }

    fn page_link(&self, page: usize) -> String {
        let question = self.question;
        let [base_testbed, head_testbed] = question.testbeds();
        let page = page.to_string();
        let options = [
            ("base", question.base.as_str()),
            ("head", &question.head),
            ("branch", question.branch.as_deref().unwrap_or_default()),
            ("stage", &question.stage),
            ("base_testbed", base_testbed),
            ("head_testbed", head_testbed),
            ("page", &page),
        ];
        self.links.to("/compare", &options)
    }

    fn comparison(&self, comparison: &Comparison) -> Markup {
        let rows = || comparison.stages.iter().flat_map(|stage| &stage.rows);
        let count = |verdict: Verdict| rows().filter(|row| row.verdict == verdict).count();

        html! {
            dl.tiles {
                @if let Some(mean) = comparison.mean {
                    (tile("Geometric mean of the head", mean_words(mean)))
                }
                (tile("Worse", count(Verdict::Worse)))
                (tile("Better", count(Verdict::Better)))
                (tile("Within the noise", count(Verdict::WithinNoise)))
                @if count(Verdict::Unknown) > 0 { (tile("Not judged", count(Verdict::Unknown))) }
            }
            @for sentence in &comparison.left_out { p.muted { "Left out: " (sentence) } }
            @for stage in &comparison.stages { (self.stage(stage)) }
        }
    }

    fn stage(&self, stage: &StageComparison) -> Markup {
        let base = stage.base.stage_key();
        let head = stage.head.stage_key();
        let title = if base == head {
            head.to_string()
        } else {
            format!("{head} against {base}")
        };

        let pages: Vec<&[Row]> = stage.rows.chunks(PAGE_ROWS).collect();
        let number = self.number.clamp(1, pages.len().max(1));
        let shown = pages.get(number - 1).copied().unwrap_or_default();
        let rows = html! { @for row in shown { (self.row(stage, row)) } };
        let columns = ["Benchmark", "Verdict", "Diff#", "Head#", "Base#", "Noise#"];

        html! {
            h2 { (title) }
            (self.side("Base", &stage.base))
            (self.side("Head", &stage.head))
            @if !stage.same_environment && !self.question.has_two_testbeds() {
                p { "⚠️ The environment or the stage's definition differs, and may be the cause." }
            }
            @if let Some(mean) = stage.mean {
                p {
                    "Geometric mean of " (text::count(mean.rows, "row")) ": " (mean_words(mean)) "."
                }
            }
            (pager(&format!("Pages of {title}"), number, pages.len(), |page| self.page_link(page)))
            (table(&title, &columns, rows))
        }
    }

    fn side(&self, title: &str, run: &ComparedRun) -> Markup {
        let environment = run.environment.to_string();
        html! {
            p.side {
                strong { (title) ": " } (commit_link(self.source, &run.commit))
                " on " (run.branch) ", measured " (moment(run.measured_at))
                @if !environment.is_empty() { " on " (environment) }
                "."
                @if let Some(wanted) = &run.in_place_of {
                    " ⚠️ It is the nearest commit before " (commit_link(self.source, wanted))
                    " that was measured."
                }
            }
        }
    }

    fn row(&self, stage: &StageComparison, row: &Row) -> Markup {
        let label = &row.label;
        let run = if row.head.is_some() {
            &stage.head
        } else {
            &stage.base
        };
        let track = point::track(&run.branch, &run.stage, run.testbed.as_ref());
        let id = point::benchmark_id(&track, &label.id, &label.metric);
        let link = self.links.to(&format!("/benchmarks/{id}"), &[]);

        let details = format!("{} ({})", label.id.params_text(), label.metric);
        let typical = row.base.filter(|base| *base != 0.0).or(row.head);
        let unit = ShownUnit::suiting(typical.unwrap_or_default(), &label.unit);

        html! {
            tr {
                th scope="row" { (row_name(&label.id.name, details.trim_start(), Some(&link))) }
                td.verdict { (verdict(row, stage.same_environment)) }
                td.number { (figure(row.diff, words::diff)) }
                td.number { (figure(row.head, |value| unit.write(value))) }
                td.number { (figure(row.base, |value| unit.write(value))) }
                td.number { (figure(row.noise, words::noise)) }
            }
        }
    }
}

/// Red says that the code did it, so a difference between two environments gets no mark.
fn verdict(row: &Row, same_environment: bool) -> Markup {
    let (mark, word) = shifts::way(&row.label, row.harm(), row.head.unwrap_or_default());
    html! {
        @match row.verdict {
            Verdict::Worse | Verdict::Better => {
                @if same_environment { (mark) "\u{a0}" }
                strong { (word) }
            }
            Verdict::Unknown if row.noise.is_none() => "differs; the noise is unknown",
            Verdict::Unknown => "differs; a value is zero or below",
            Verdict::WithinNoise => span.muted { "within the noise" },
            Verdict::OnlyBase => "only on the base",
            Verdict::OnlyHead => "only on the head",
        }
    }
}

fn mean_words(mean: Mean) -> String {
    let change = words::mean_change(mean.change, mean.measure);
    let noise = mean.noise.map_or("noise unknown".to_owned(), words::noise);
    format!("{change} ({noise})")
}
