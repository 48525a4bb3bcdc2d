//! All that is known about a subject, gathered for a comment, a page or the API.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::dossier::Dossier;
use super::{Engine, RepoRecord, keys};
use crate::model::{RunId, Subject};
use crate::plan::{Finished, Record, Slot, State};
use crate::report::check::Check;
use crate::report::comment::Report;
use crate::report::status::{self, Delays};
use crate::report::{Section, Standing};
use crate::verdict::Outcome;

pub struct View {
    pub repo: RepoRecord,
    pub(super) dossier: Dossier,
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

    pub(super) async fn view_of(&self, repo: RepoRecord, dossier: Dossier) -> anyhow::Result<View> {
        let (record, mut outcomes, mut skipped_seconds) = (&dossier.record, BTreeMap::new(), 0.0);
        let subject = &record.facts.subject;
        for finished in record.newest() {
            let outcome = self
                .store
                .value(&keys::run(subject, &finished.run).outcome())
                .await?;
            outcomes.extend(outcome.map(|outcome| (finished.run.clone(), outcome)));
        }
        for slot in record.slots.iter().filter(|slot| slot.state.is_skip()) {
            skipped_seconds += self
                .store
                .value(&keys::cost(repo.id, &slot.title()))
                .await?
                .unwrap_or(0.0);
        }
        Ok(View {
            delays: self.delays(record).await?,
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
    pub fn record(&self) -> &Record {
        &self.dossier.record
    }

    pub fn log_link(&self, run: &RunId) -> String {
        self.run_link(run, "log")
    }

    pub fn run_link(&self, run: &RunId, page: &str) -> String {
        self.link.replacen('?', &format!("/runs/{run}/{page}?"), 1)
    }

    pub fn title(&self) -> String {
        let facts = &self.record().facts;
        format!(
            "{} {}",
            self.repo.name,
            status::subject(
                &facts.subject,
                facts.trigger,
                &facts.branch,
                &facts.head.sha
            )
        )
    }

    pub fn outcome(&self, title: &str) -> Option<&Outcome> {
        self.outcomes
            .values()
            .find(|outcome| outcome.title() == title)
    }

    fn slot(&self, title: &str) -> Option<&Slot> {
        self.record()
            .slots
            .iter()
            .find(|slot| slot.title() == title)
    }

    /// A stage that has left the config leaves the comment too. A broken config has no say in that.
    fn is_listed(&self, title: &str) -> bool {
        self.slot(title).is_some() || self.record().hold == Some(crate::plan::Hold::BrokenConfig)
    }

    fn shown(&self) -> impl Iterator<Item = (&Finished, &Outcome, Standing)> {
        let record = self.record();
        let mut shown = record.newest();
        shown.retain(|finished| self.is_listed(&finished.title()));
        shown.sort_by_key(|finished| {
            record
                .slots
                .iter()
                .position(|slot| slot.title() == finished.title())
        });
        shown.into_iter().filter_map(move |finished| {
            let stands = |slot: &Slot| {
                finished.is_for(slot)
                    && finished.head == record.facts.head.sha
                    && !slot.state.is_under_way()
            };
            let standing = if self.slot(&finished.title()).is_some_and(stands) {
                Standing::Current
            } else {
                Standing::Outdated
            };
            Some((finished, self.outcomes.get(&finished.run)?, standing))
        })
    }

    pub fn report(&self) -> Report<'_> {
        let record = self.record();
        let head = &record.facts.head.sha;
        let with_rows = self.shown().filter(|(_, outcome, _)| outcome.gives_results);
        let sections: Vec<Section> = with_rows
            .map(|(finished, outcome, standing)| {
                Section::of(outcome, standing, Some(self.log_link(&finished.run)))
            })
            .collect();
        let carried = self.dossier.sent.carried.iter();
        let carried = carried.filter(|carried| {
            self.is_listed(&carried.title)
                && !sections
                    .iter()
                    .any(|section| section.title == carried.title)
        });
        let carried = carried.map(|carried| {
            let stands = carried.head == *head
                && self
                    .slot(&carried.title)
                    .is_some_and(|slot| !slot.state.is_under_way());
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
            running: record
                .slots
                .iter()
                .filter(|slot| slot.state.is_under_way())
                .map(Slot::title)
                .collect(),
            accepted: record.orders.accepted.as_ref(),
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
        Check::of(self.record(), &self.delays, &current, &self.report())
    }

    /// For `/api/v1`.
    pub fn json(&self) -> Value {
        let record = self.record();
        let run = |slot: &Slot| {
            let state = match (&slot.state, record.passed(slot)) {
                (State::Active(_), _) => "active",
                (State::NotNeeded(_) | State::PassedBefore | State::PassedElsewhere(_), _) => {
                    "skipped"
                }
                (_, Some(true)) => "passed",
                (_, Some(false)) => "failed",
                (_, None) => "waiting",
            };
            json!({
                "stage": slot.stage,
                "testbed": slot.testbed,
                "context": record.facts.context(slot),
                "state": state,
                "description": status::describe(record, slot, &self.delays),
                "log": slot.run().map(|run| self.log_link(run)),
                "result": record.shown(slot).and_then(|finished| self.outcomes.get(&finished.run)),
            })
        };
        json!({
            "repository": self.repo.name,
            "number": record.facts.subject.number(),
            "head": record.facts.head.sha,
            "merge_base": record.facts.base.as_ref().map(|base| &base.sha),
            "gate": record.gate(),
            "runs": record.slots.iter().map(run).collect::<Vec<_>>(),
        })
    }
}
