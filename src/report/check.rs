//! Writes the `benchwarden` check run, which is the one check that a repository needs to require.

use serde::Serialize;

use super::advice;
use super::comment::Report;
use super::markdown::{self, code_within, plain};
use super::status::{self, RunNotes};
use crate::config;
use crate::model::{Kind, text};
use crate::plan::command::PREFIX;
use crate::plan::{Gate, Hold, Pipeline, StageRun, StageState};
use crate::verdict::{Finding, Outcome, Tally};

pub const NAME: &str = "benchwarden";
/// Each of the summary and the text may have 65,535 bytes.
const MAX_BYTES: usize = 60_000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub gate: Gate,
    pub title: String,
    pub summary: String,
    /// This holds the reports, so that they can be read where there can be no comments.
    pub text: String,
}

impl Check {
    /// Ends the check of a commit that is no longer reconciled.
    pub fn ended(gate: Gate, why: &str) -> Self {
        Self {
            gate,
            title: why.to_owned(),
            summary: format!("{why}."),
            text: String::new(),
        }
    }

    pub fn stalled(error: &str) -> Self {
        let summary = format!(
            "benchwarden cannot get on with this pull request, and keeps trying:\n\n{}",
            markdown::block(error, 2000)
        );

        Self {
            gate: Gate::Running,
            title: "Held up by an error".to_owned(),
            summary,
            text: String::new(),
        }
    }

    /// Makes the check for a pipeline. `outcomes` are those of the head commit.
    pub fn of(
        pipeline: &Pipeline,
        notes: &RunNotes,
        outcomes: &[&Outcome],
        report: &Report,
    ) -> Self {
        let gate = pipeline.gate();
        let (title, mut summary) = headline(pipeline, gate, notes);
        summary.push('\n');
        for remark in advice::remarks(pipeline) {
            summary += &format!("\n{remark}\n");
        }

        // While all goes well the stages' own statuses show progress, and an edit here would be one
        // more request.
        if gate != Gate::Running || pipeline.has_failed_stage() {
            summary += &stages(pipeline, notes);
        }

        for outcome in outcomes.iter().filter(|outcome| !outcome.gives_results) {
            // While other stages run, a remark would cost one more edit.
            if gate.is_final() {
                let stage = code_within(&outcome.stage_key().to_string(), 200);
                for remark in advice::stage_remarks(outcome) {
                    summary += &format!("\n{stage}: {remark}\n");
                }
            }

            for excerpt in &outcome.comparison.excerpts {
                let part = format!(
                    "\nThe last lines of {}:\n\n{}",
                    code_within(&excerpt.id.to_string(), 200),
                    markdown::block(&excerpt.text, 3000)
                );
                if summary.len() + part.len() < MAX_BYTES {
                    summary += &part;
                }
            }
        }

        let mut reports = Vec::new();
        if gate.is_final() {
            for kind in Kind::ALL {
                if report.has(kind) {
                    reports.push(report.markdown(kind, MAX_BYTES / 2));
                }
            }
        }
        let text = reports.join("\n---\n\n");

        Self {
            gate,
            title: text::shorten(&text::one_line(&title), 200).into_owned(),
            summary,
            text,
        }
    }
}

/// Returns the check's title, and the advice that opens its summary. The skip label and a broken
/// config come before whatever the gate says.
fn headline(pipeline: &Pipeline, gate: Gate, notes: &RunNotes) -> (String, String) {
    let facts = &pipeline.facts;
    let fault = |error: &config::ConfigError| markdown::block(&error.in_file(config::PATH), 2000);

    let failed: Vec<&StageRun> = pipeline
        .stage_runs
        .iter()
        .filter(|stage_run| pipeline.is_cause_of_failure(stage_run))
        .collect();
    let failures = || {
        failed
            .iter()
            .map(|stage_run| {
                format!(
                    "{}: {}",
                    stage_run.stage_key(),
                    status::describe(pipeline, stage_run, notes)
                )
            })
            .collect::<Vec<_>>()
            .join("; ")
    };

    if let Some(Hold::Label(label)) = &pipeline.hold {
        if gate == Gate::Skipped {
            let advice = format!(
                "Take the label {} off to run the benchmarks.",
                code_within(label, 60)
            );
            return (format!("Skipped by the label '{label}'"), advice);
        }
        let advice = "The skip label stops further work, but a failure that was measured on this \
                      commit stands.";
        return (failures(), advice.to_owned());
    }

    if pipeline.hold == Some(Hold::BrokenConfig) {
        let error = facts
            .config()
            .err()
            .map(|error| fault(&error))
            .unwrap_or_default();
        let label = code_within(&config::Config::skip_label_of(&facts.config_text), 60);
        let branch = code_within(&facts.base_branch, 100);
        let advice = format!(
            "The config on {branch} cannot be used:\n\n{error}\n\
             To merge a fix past this check, give it the label {label}."
        );
        return ("The config is broken".to_owned(), advice);
    }

    if let Some(error) = &facts.proposed_fault {
        let advice = format!(
            "Its version of the config cannot be used:\n\n{}\n`benchwarden check` shows the same.",
            fault(error)
        );
        return ("This pull request breaks the config".to_owned(), advice);
    }

    match gate {
        Gate::Waiting if pipeline.hold == Some(Hold::Approval) => {
            let advice = format!(
                "This code comes from a fork, or from an author without write access. \
                 Someone with write access should read it, \
                 and can then approve this commit with the comment\n\n\
                 ```\n{PREFIX} approve {}\n```",
                facts.head.sha
            );
            ("Waiting for approval".to_owned(), advice)
        }
        Gate::Waiting => (
            "Waiting: this is a draft".to_owned(),
            format!("Mark it ready for review, or comment `{PREFIX} run`."),
        ),
        Gate::Cancelled => {
            let advice = match pipeline.hold {
                Some(Hold::Closed) => "It was closed, or left the merge queue.".to_owned(),
                Some(Hold::Unconfigured) => "The base branch has no config.".to_owned(),
                _ => format!("Comment `{PREFIX} run` to start again."),
            };
            ("Cancelled".to_owned(), advice)
        }
        Gate::Running if failed.is_empty() => (
            "In progress".to_owned(),
            format!(
                "Measuring `{}`. Each stage has a status of its own.",
                facts.head.sha.short()
            ),
        ),
        Gate::Running => (failures(), "Other stages are still running.".to_owned()),
        Gate::Failure => (failures(), advice::list(&advice::next_steps(pipeline))),
        Gate::Success | Gate::Skipped => success(pipeline),
    }
}

fn success(pipeline: &Pipeline) -> (String, String) {
    let mut tally = Tally::default();
    pipeline
        .stage_runs
        .iter()
        .filter_map(|stage_run| pipeline.ending(stage_run))
        .for_each(|ending| tally.add(&ending.tally));

    let counts = super::words::counts(&tally);
    let mut stage_runs = pipeline.stage_runs.iter();
    if let Some(accepted) = stage_runs.find_map(|own| pipeline.acceptance_of(own)) {
        return (
            format!("Accepted by {}: {counts}", accepted.by),
            format!("The reason: {}", code_within(&accepted.reason, 300)),
        );
    }
    if tally.blocks {
        return (
            format!("Passed, since its red rows are muted: {counts}"),
            "A muted row does not fail the check.".to_owned(),
        );
    }

    let none_needed = pipeline
        .stage_runs
        .iter()
        .all(|stage_run| matches!(stage_run.state, StageState::NotNeeded(_)));
    match tally.worst() {
        Some(worst) if worst <= Finding::NoBaseline => (
            format!("Passed, with warnings: {counts}"),
            "None of the warnings fails the check.".to_owned(),
        ),
        Some(_) => (
            format!("Passed: {counts}"),
            "No regression was found.".to_owned(),
        ),
        None if none_needed => (
            "Nothing to run".to_owned(),
            "No stage applies to this change.".to_owned(),
        ),
        None => ("Passed".to_owned(), "No stage failed.".to_owned()),
    }
}

pub fn stage_mark(pipeline: &Pipeline, stage_run: &StageRun) -> &'static str {
    let has_doubt = pipeline.ending(stage_run).is_some_and(|ending| {
        let worst = ending.tally.worst();
        ending.failure.is_some() || worst.is_some_and(|worst| worst <= Finding::NoBaseline)
    });
    let is_skipped = matches!(
        stage_run.state,
        StageState::NotNeeded(_)
            | StageState::PassedElsewhere(_)
            | StageState::Blocked(_)
            | StageState::Held
    );

    match pipeline.passed(stage_run) {
        _ if is_skipped => "⏭️",
        None => "⏳",
        Some(false) => "❌",
        Some(true) if has_doubt => "⚠️",
        Some(true) => "✅",
    }
}

fn stages(pipeline: &Pipeline, notes: &RunNotes) -> String {
    let row = |stage_run: &StageRun| {
        let mark = stage_mark(pipeline, stage_run);
        format!(
            "| {mark} | {} | {} |\n",
            plain(&stage_run.stage_key().to_string()),
            plain(&status::describe(pipeline, stage_run, notes))
        )
    };

    let rows: String = pipeline.stage_runs.iter().map(row).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n| | Stage | Result |\n| :-: | :-- | :-- |\n{rows}")
    }
}
