//! A pull request, push or night, as the API gives it.

use serde::Serialize;

use crate::model::{RepoName, Sha, Testbed};
use crate::plan::{Gate, StageRun, StageState};
use crate::report::status;
use crate::verdict::Outcome;
use crate::view::View;

#[derive(Serialize)]
pub struct SubjectSummary<'a> {
    repository: &'a RepoName,
    number: Option<u64>,
    head: &'a Sha,
    merge_base: Option<&'a Sha>,
    gate: Gate,
    runs: Vec<RunSummary<'a>>,
}

#[derive(Serialize)]
struct RunSummary<'a> {
    stage: &'a str,
    testbed: Option<&'a Testbed>,
    context: String,
    state: &'static str,
    description: String,
    log: Option<String>,
    /// The run's own outcome or, until it has one, that of the stage's newest earlier run.
    result: Option<&'a Outcome>,
}

impl<'a> SubjectSummary<'a> {
    pub fn of(view: &'a View) -> Self {
        let facts = &view.pipeline.facts;
        let stage_runs = view.pipeline.stage_runs.iter();
        Self {
            repository: &view.repo.name,
            number: facts.subject.number(),
            head: &facts.head.sha,
            merge_base: facts.base.as_ref().map(|base| &base.sha),
            gate: view.pipeline.gate(),
            runs: stage_runs
                .map(|stage_run| RunSummary::of(view, stage_run))
                .collect(),
        }
    }
}

impl<'a> RunSummary<'a> {
    fn of(view: &'a View, stage_run: &'a StageRun) -> Self {
        let pipeline = &view.pipeline;
        let state = match stage_run.state {
            StageState::Active(_) => "active",
            StageState::NotNeeded(_)
            | StageState::PassedBefore
            | StageState::PassedElsewhere(_) => "skipped",
            _ => match pipeline.passed(stage_run) {
                Some(true) => "passed",
                Some(false) => "failed",
                None => "waiting",
            },
        };

        Self {
            stage: &stage_run.stage,
            testbed: stage_run.testbed.as_ref(),
            context: pipeline.facts.context(&stage_run.stage_key()),
            state,
            description: status::describe(pipeline, stage_run, &view.notes),
            log: view.logged_run(stage_run).map(|run| view.link.log(run)),
            result: pipeline
                .shown(stage_run)
                .and_then(|finished| view.outcomes.get(&finished.run)),
        }
    }
}
