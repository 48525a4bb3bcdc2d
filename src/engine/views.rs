//! All that is known about a subject, gathered for a comment, a page or the API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::dossier::SubjectState;
use super::{Engine, RepoRecord, keys};
use crate::model::{RunId, StageKey, Subject};
use crate::plan::{Finished, Pipeline, StageRun, StageState};
use crate::report::check::Check;
use crate::report::comment::Report;
use crate::report::status::{self, Delays};
use crate::report::{Section, Standing};
use crate::verdict::Outcome;

pub struct View {
    pub repo: RepoRecord,
    pub(super) dossier: SubjectState,
    /// Of the runs that are shown.
    pub(super) outcomes: BTreeMap<RunId, Outcome>,
    pub delays: Delays,
    skipped_seconds: f64,
    /// To the subject's page, signed.
    pub link: String,
}

impl Engine {
    pub async fn view(&self, repo: RepoRecord, subject: &Subject) -> anyhow::Result<Option<View>> {
        match self.store.value(&keys::dossier(subject)).await? {
            Some(dossier) => self.view_of(repo, dossier).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn view_of(
        &self,
        repo: RepoRecord,
        dossier: SubjectState,
    ) -> anyhow::Result<View> {
        let pipeline = &dossier.pipeline;
        let mut outcomes = BTreeMap::new();
        let mut skipped_seconds = 0.0;
        let subject = &pipeline.facts.subject;

        for finished in pipeline.newest() {
            let outcome = self
                .store
                .value(&keys::run(subject, &finished.run).outcome())
                .await?;
            outcomes.extend(outcome.map(|outcome| (finished.run.clone(), outcome)));
        }

        for stage_run in pipeline
            .stage_runs
            .iter()
            .filter(|stage_run| stage_run.state.is_skip())
        {
            skipped_seconds += self
                .store
                .value(&keys::cost(repo.id, &stage_run.stage_key()))
                .await?
                .unwrap_or(0.0);
        }

        Ok(View {
            delays: self.delays(pipeline).await?,
            link: self.link(&repo, subject).await?,
            repo,
            outcomes,
            skipped_seconds,
            dossier,
        })
    }

    /// The output of every attempt, so far as it was kept.
    pub async fn log(&self, subject: &Subject, run: &RunId) -> anyhow::Result<Option<String>> {
        let keys = keys::run(subject, run);
        let chunks = self.store.list::<String>(&keys.log()).await?;
        Ok(self
            .store
            .contains(&keys.spec())
            .await?
            .then(|| chunks.into_iter().map(|chunk| chunk.value).collect()))
    }
}

impl View {
    pub fn pipeline(&self) -> &Pipeline {
        &self.dossier.pipeline
    }

    pub fn log_link(&self, run: &RunId) -> String {
        self.run_link(run, "log")
    }

    pub fn run_link(&self, run: &RunId, page: &str) -> String {
        self.link.replacen('?', &format!("/runs/{run}/{page}?"), 1)
    }

    pub fn title(&self) -> String {
        let facts = &self.pipeline().facts;
        format!(
            "{} {}",
            self.repo.name,
            status::subject(
                &facts.subject,
                facts.purpose(),
                &facts.branch,
                &facts.head.sha
            )
        )
    }

    pub fn outcome(&self, stage: &StageKey) -> Option<&Outcome> {
        self.outcomes
            .values()
            .find(|outcome| outcome.stage_key() == *stage)
    }

    fn stage_run(&self, stage: &StageKey) -> Option<&StageRun> {
        self.pipeline()
            .stage_runs
            .iter()
            .find(|stage_run| stage_run.stage_key() == *stage)
    }

    /// A stage that has left the config leaves the comment too. A broken config has no say in that.
    fn is_listed(&self, stage: &StageKey) -> bool {
        self.stage_run(stage).is_some()
            || self.pipeline().hold == Some(crate::plan::Hold::BrokenConfig)
    }

    fn shown(&self) -> impl Iterator<Item = (&Finished, &Outcome, Standing)> {
        let pipeline = self.pipeline();
        let mut shown = pipeline.newest();
        shown.retain(|finished| self.is_listed(&finished.stage_key()));
        shown.sort_by_key(|finished| {
            pipeline
                .stage_runs
                .iter()
                .position(|stage_run| stage_run.stage_key() == finished.stage_key())
        });

        shown.into_iter().filter_map(move |finished| {
            let stands = |stage_run: &StageRun| {
                finished.is_for(stage_run)
                    && finished.head == pipeline.facts.head.sha
                    && !stage_run.state.is_under_way()
            };
            let standing = if self.stage_run(&finished.stage_key()).is_some_and(stands) {
                Standing::Current
            } else {
                Standing::Outdated
            };
            Some((finished, self.outcomes.get(&finished.run)?, standing))
        })
    }

    pub fn report(&self) -> Report<'_> {
        let pipeline = self.pipeline();
        let head = &pipeline.facts.head.sha;
        let with_rows = self.shown().filter(|(_, outcome, _)| outcome.gives_results);
        let sections: Vec<Section> = with_rows
            .map(|(finished, outcome, standing)| {
                Section::of(outcome, standing, Some(self.log_link(&finished.run)))
            })
            .collect();

        let carried = self.dossier.sent.carried.iter();
        let carried = carried.filter(|carried| {
            self.is_listed(&carried.stage)
                && !sections
                    .iter()
                    .any(|section| section.stage == carried.stage)
        });
        let carried = carried.map(|carried| {
            let stands = carried.head == *head
                && self
                    .stage_run(&carried.stage)
                    .is_some_and(|stage_run| !stage_run.state.is_under_way());
            (
                carried,
                if stands {
                    Standing::Current
                } else {
                    Standing::Outdated
                },
            )
        });

        Report {
            carried: carried.collect(),
            sections,
            head: Some(head),
            running: pipeline
                .stage_runs
                .iter()
                .filter(|stage_run| stage_run.state.is_under_way())
                .map(StageRun::stage_key)
                .collect(),
            accepted: pipeline.orders.accepted.as_ref(),
            skipped_seconds: self.skipped_seconds,
            caveat: None,
            link: Some(self.link.clone()),
        }
    }

    pub fn check(&self) -> Check {
        let current: Vec<&Outcome> = self
            .shown()
            .filter(|(.., standing)| *standing == Standing::Current)
            .map(|(_, outcome, _)| outcome)
            .collect();
        Check::of(self.pipeline(), &self.delays, &current, &self.report())
    }

    /// For `/api/v1`.
    pub fn json(&self) -> Value {
        let pipeline = self.pipeline();
        let run = |stage_run: &StageRun| {
            let state = match (&stage_run.state, pipeline.passed(stage_run)) {
                (StageState::Active(_), _) => "active",
                (
                    StageState::NotNeeded(_)
                    | StageState::PassedBefore
                    | StageState::PassedElsewhere(_),
                    _,
                ) => "skipped",
                (_, Some(true)) => "passed",
                (_, Some(false)) => "failed",
                (_, None) => "waiting",
            };

            json!({
                "stage": stage_run.stage,
                "testbed": stage_run.testbed,
                "context": pipeline.facts.context(&stage_run.stage_key()),
                "state": state,
                "description": status::describe(pipeline, stage_run, &self.delays),
                "log": stage_run.run().map(|run| self.log_link(run)),
                "result": pipeline.shown(stage_run).and_then(|finished| self.outcomes.get(&finished.run)),
            })
        };

        json!({
            "repository": self.repo.name,
            "number": pipeline.facts.subject.number(),
            "head": pipeline.facts.head.sha,
            "merge_base": pipeline.facts.base.as_ref().map(|base| &base.sha),
            "gate": pipeline.gate(),
            "runs": pipeline.stage_runs.iter().map(run).collect::<Vec<_>>(),
        })
    }
}
