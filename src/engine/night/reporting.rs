//! Closes a night. Its parcels, what it has announced, and its end are one commit.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Night;
use crate::config::{self, Policy};
use crate::engine::backup::{file_name, without_output};
use crate::engine::dossier::SubjectState;
use crate::engine::history::Reader;
use crate::engine::parcels::{Bytes, Destination, Mail, OutboxMessage};
use crate::engine::{Engine, RepoRecord, View, keys};
use crate::model::point::{Provenance, RunMeta};
use crate::model::{RepoId, RunId};
use crate::plan::{Run, StageRun, StageState};
use crate::report::{night as report, status};
use crate::store::{Batch, Stored};
use crate::trend::review::{Evidence, Memory, Review};
use crate::trend::{Packed, Track};
use crate::verdict::Outcome;

/// The runs in which steps and drift are looked for, and how far back earlier nights are.
const WINDOW: usize = 200;
const SEARCHED: usize = 2000;
/// Half a day short, since a night does not start at the same time each week.
const WEEK: SignedDuration = SignedDuration::from_hours(6 * 24 + 12);

#[derive(Debug, Serialize, Deserialize)]
pub struct LastNight {
    pub at: Timestamp,
    pub verdict: String,
    pub failed: bool,
    /// The workbook's name.
    pub workbook: String,
}

impl Engine {
    pub(super) async fn report_night(
        &self,
        repo: &RepoRecord,
        stored: &Stored<Night>,
        dossiers: Vec<SubjectState>,
        faults: Vec<String>,
    ) -> anyhow::Result<()> {
        let at = stored.value.id.made_at();
        let mut batch = Batch::default();
        let mut backups = BTreeMap::new();
        let folder = format!(
            "{}/nightly/{}",
            repo.name,
            at.strftime("%Y-%m/%FT%H%M%S%.3fZ")
        );
        let mut night = report::NightReport {
            repo: repo.name.clone(),
            date: at.to_zoned_datetime(stored.value.zone.0.clone()).date(),
            source: self.source_url(repo),
            link: self.history_link(repo).await?,
            faults,
            stages: Vec::new(),
        };
        for dossier in dossiers {
            let view = self.view_of(repo.clone(), dossier).await?;
            let facts = &view.pipeline().facts;
            if let Err(error) = facts.config() {
                night.faults.push(format!(
                    "The config on {} is broken: {}",
                    facts.branch,
                    error.in_file(config::PATH)
                ));
            }

            for stage_run in view
                .pipeline()
                .stage_runs
                .iter()
                .filter(|stage_run| !matches!(stage_run.state, StageState::NotNeeded(_)))
            {
                night
                    .stages
                    .push(self.night_stage(&view, stage_run, &mut batch).await?);
            }

            for outcome in view.outcomes.values() {
                let file = json!({"format": 1, "repository": repo.name, "repository_id": repo.id, "branch": facts.branch, "run": without_output(outcome)});
                let path = format!(
                    "{folder}/{}/{}.json",
                    file_name(&facts.branch),
                    file_name(&outcome.stage_key())
                );
                backups.insert(path, Bytes(format!("{file:#}\n").into()));
            }
        }
        if night.stages.is_empty() && night.faults.is_empty() {
            night
                .faults
                .push("No stage has nightly among its triggers.".to_owned());
        }

        let name = night.workbook_name();
        let workbook = Bytes(tokio::task::block_in_place(|| night.workbook())?);
        let (text, html) = night.mail();
        let mail = Mail {
            subject: night.subject(),
            text,
            html,
            name: name.clone(),
            workbook: workbook.clone(),
            reached: Vec::new(),
        };
        let summary = Bytes(night.summary().into());
        let reports = [
            (format!("{folder}/{name}"), workbook.clone()),
            (format!("{folder}/README.md"), summary),
        ]
        .into();
        let message = format!("Add the night of {} of {}", night.date, repo.name);
        let commit = |shelf, files| OutboxMessage::Commit {
            shelf,
            files,
            message: message.clone(),
        };
        for parcel in [
            OutboxMessage::Mail(mail),
            commit(Destination::Reports, reports),
            commit(Destination::Backup, backups),
        ] {
            parcel.post(repo.id, &mut batch);
        }
        let last = LastNight {
            at,
            verdict: night.verdict(),
            failed: night.failed(),
            workbook: name,
        };
        batch
            .put(keys::last_night(repo.id), &last)
            .put(keys::last_workbook(repo.id), &workbook);
        batch.unchanged(stored).delete(&stored.key);
        self.commit_hints(batch).await?;
        tracing::info!(verdict = last.verdict, "the night is over");
        Ok(())
    }

    pub async fn last_workbook(&self, repo: RepoId) -> anyhow::Result<Option<(String, Vec<u8>)>> {
        let last = self
            .store
            .value::<LastNight>(&keys::last_night(repo))
            .await?;
        let bytes = self
            .store
            .value::<Bytes>(&keys::last_workbook(repo))
            .await?;

        Ok(last
            .zip(bytes)
            .map(|(last, bytes)| (last.workbook, bytes.0)))
    }

    async fn night_stage(
        &self,
        view: &View,
        stage_run: &StageRun,
        batch: &mut Batch,
    ) -> anyhow::Result<report::Stage> {
        let pipeline = view.pipeline();
        let mut review = Review::default();
        let outcome = stage_run.run().and_then(|run| view.outcomes.get(run));
        if let (Some(id), Some(outcome)) = (
            stage_run.run(),
            outcome.filter(|outcome| outcome.gives_results),
        ) && let Some(run) = self
            .store
            .value::<Run>(&keys::run(&pipeline.facts.subject, id).spec())
            .await?
            && let Some(tonight) = self
                .meta(&run, &outcome.environment, outcome.finished_at)
                .await?
        {
            review = self
                .review(view.repo.id, &tonight, outcome, &run.policy, batch)
                .await?;
        }

        // `gate = false` spares a pull request's check, and does not make a crash a good night.
        let failed = pipeline.passed(stage_run) != Some(true)
            || pipeline
                .ending(stage_run)
                .is_some_and(|ending| ending.failure.is_some());

        Ok(report::Stage {
            branch: pipeline.facts.branch.clone(),
            title: stage_run.stage_key().to_string(),
            commit: pipeline.facts.head.clone(),
            environment: outcome.map(|outcome| outcome.environment.clone()),
            ending: status::describe(pipeline, stage_run, &view.delays),
            failed,
            log: stage_run.run().map(|run: &RunId| view.log_link(run)),
            excerpt: outcome
                .and_then(|outcome| Some(outcome.comparison.excerpts.first()?.text.clone())),
            problems: outcome
                .iter()
                .flat_map(|outcome| &outcome.comparison.problems)
                .map(ToString::to_string)
                .collect(),
            review,
        })
    }

    async fn review(
        &self,
        repo: RepoId,
        tonight: &RunMeta,
        outcome: &Outcome,
        policy: &Policy,
        batch: &mut Batch,
    ) -> anyhow::Result<Review> {
        let mut reader =
            Reader::backwards(&self.store, repo, &tonight.track(), &tonight.position());
        let mut window = Vec::new();
        let mut previous = None::<Packed>;
        let mut last_week = None::<Packed>;
        for _ in 0..SEARCHED {
            let Some(packed) = reader.next().await? else {
                break;
            };

            let (run, is_night) = (&packed.meta, |run: &RunMeta| run.origin != Provenance::Push);
            let age = tonight.measured_at.duration_since(run.measured_at);
            if is_night(run)
                && run.run < tonight.run
                && previous
                    .as_ref()
                    .is_none_or(|known| known.meta.run < run.run)
            {
                previous = Some(packed.clone());
            }

            // A night, if there was one in the week before that, and otherwise any run.
            if age >= WEEK
                && last_week
                    .as_ref()
                    .is_none_or(|known| !is_night(&known.meta) && is_night(run) && age < WEEK * 2)
            {
                last_week = Some(packed.clone());
            }

            if window.len() < WINDOW {
                window.push(packed);
            } else if previous.is_some() && age >= WEEK * 2 {
                break;
            }
        }

        let key = keys::remembered(repo, &tonight.track());
        let mut memory: Memory = self.store.value(&key).await?.unwrap_or_default();
        let review = tokio::task::block_in_place(|| {
            let track = &Track::of(&window, |label| !label.secondary);
            let [previous, last_week] =
                [previous, last_week].map(|packed| packed.map(|packed| packed.point()));
            Evidence {
                lines: &outcome.comparison.lines,
                policy,
                track,
                tonight,
                previous,
                last_week,
            }
            .review(&mut memory)
        });

        batch.put(key, &memory);
        Ok(review)
    }
}
