//! The nightly run. `schedule` opens a repository's night. Its chore then gives each tracked branch
//! a subject, which runs as a push does, and when all have ended `reporting` closes the night.

mod reporting;
mod schedule;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::dossier::SubjectState;
use super::inbox::{Reason, WorkItem};
use super::look::Reconciliation;
use super::{Engine, RepoRecord, keys, observe};
use crate::config::nightly::Zone;
use crate::config::{self, Config};
use crate::github::{self, App};
use crate::model::{RunId, Subject};
use crate::plan::Facts;
use crate::store::{Batch, Stored};
pub use reporting::LastNight;
pub use schedule::Started;

/// A repository has one at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Night {
    id: RunId,
    /// False if somebody asked for it.
    scheduled: bool,
    zone: Zone,
    /// The branches and their subjects, once it has begun.
    branches: Option<Vec<(String, Subject)>>,
}

enum Beginning {
    Branches(Zone, Vec<Facts>),
    Fault(String),
    NotWanted,
}

impl Engine {
    pub(super) async fn reconcile_nightly(
        &self,
        app: &App,
        repo: RepoRecord,
    ) -> anyhow::Result<()> {
        let Some(night) = self.store.get::<Night>(&keys::night(repo.id)).await? else {
            return Ok(());
        };
        let Some(branches) = &night.value.branches else {
            return self.begin(app, repo, night).await;
        };

        let mut dossiers = Vec::new();
        let mut faults = Vec::new();
        for (branch, subject) in branches {
            // A look stores its dossier before it deletes its hint, so in this order one of them is
            // seen.
            let hinted = !self.store.keys(&keys::inbox(subject)).await?.is_empty();
            match self
                .store
                .value::<SubjectState>(&keys::dossier(subject))
                .await?
            {
                Some(dossier) if dossier.pipeline.gate().is_final() => dossiers.push(dossier),
                None if !hinted => faults.push(format!("The run on {branch} was dropped.")),
                _ => return Ok(()),
            }
        }

        self.report_night(&repo, &night, dossiers, faults).await
    }

    async fn begin(&self, app: &App, repo: RepoRecord, night: Stored<Night>) -> anyhow::Result<()> {
        let waited = Timestamp::now()
            .duration_since(night.value.id.made_at())
            .unsigned_abs();
        let mut batch = Batch::default();
        let fault = match self.read_branches(app, &repo, &night.value).await {
            Ok(Beginning::Branches(zone, all)) => {
                let branches = Some(
                    all.iter()
                        .map(|facts| (facts.branch.clone(), facts.subject.clone()))
                        .collect(),
                );
                batch.unchanged(&night).put(
                    &night.key,
                    &Night {
                        branches,
                        zone,
                        ..night.value.clone()
                    },
                );

                for facts in all {
                    WorkItem::new(&facts.subject.clone(), None, Reason::Night(Box::new(facts)))
                        .add_to(&mut batch);
                }

                return self.commit_hints(batch).await;
            }
            Ok(Beginning::NotWanted) => {
                batch
                    .unchanged(&night)
                    .delete(&night.key)
                    .delete(keys::schedule(repo.id));
                return self.store.commit(batch).await;
            }
            Ok(Beginning::Fault(fault)) => fault,
            Err(error) if waited < self.settings.nightly_wait => return Err(error),
            Err(error) => {
                let gone = |error: &github::Error| {
                    error.is_not_found() || matches!(error, github::Error::Uninstalled)
                };
                if error.downcast_ref().is_some_and(gone) {
                    // One mail says so. If the repository comes back, a sweep finds its schedule
                    // again.
                    batch.delete(keys::schedule(repo.id));
                    self.store.commit(batch).await?;
                }
                format!("The repository could not be read: {error:#}")
            }
        };

        self.report_night(&repo, &night, Vec::new(), vec![fault])
            .await
    }

    /// The default branch says which branches are tracked, and each is run by its own config.
    async fn read_branches(
        &self,
        app: &App,
        repo: &RepoRecord,
        night: &Night,
    ) -> anyhow::Result<Beginning> {
        let api = app.repo(repo.installation, &repo.name);
        if !self.serves(app, repo.name.owner()).await? {
            return Ok(Beginning::NotWanted);
        }
        let info = api.info().await?;
        if info.id != repo.id || (info.archived && night.scheduled) {
            return Ok(Beginning::NotWanted);
        }

        let repo = self.remember(&info, repo.installation).await?;
        let (tip, general) = match observe::config_on(&api, &repo.default_branch).await? {
            Some((tip, (text, fault))) => (tip, fault.map_or_else(|| Config::parse(&text), Err)),
            None if night.scheduled => return Ok(Beginning::NotWanted),
            None => {
                return Ok(Beginning::Fault(format!(
                    "{} has no {}.",
                    repo.default_branch,
                    config::PATH
                )));
            }
        };

        let general = match general {
            Ok(general) if night.scheduled && general.nightly.is_none() => {
                return Ok(Beginning::NotWanted);
            }
            Ok(general) => general,
            Err(error) => {
                return Ok(Beginning::Fault(format!(
                    "The config is broken: {}",
                    error.in_file(config::PATH)
                )));
            }
        };

        let mut all = Vec::new();
        for (branch, tip) in observe::tracked_tips(&api, &repo, &general, &tip).await? {
            let Some(written) = observe::config_at(&api, &tip).await? else {
                continue;
            };

            let subject = Subject::night(repo.id, tip.clone(), &branch, &night.id);
            let mut facts = Facts::bare(
                &subject,
                crate::plan::Purpose::Night,
                &branch,
                tip.clone(),
                api.commit(&tip).await?,
                written,
            );

            let api = api.clone();
            let repo = repo.clone();
            Reconciliation {
                engine: self,
                app,
                api,
                repo,
                subject: &subject,
                hints: &[],
                failures: 0,
            }
            .complete(&mut facts, None)
            .await?;

            all.push(facts);
        }

        if all.is_empty() {
            return Ok(Beginning::Fault(
                "No branch that the config tracks has a config.".to_owned(),
            ));
        }

        Ok(Beginning::Branches(
            general
                .nightly
                .map(|nightly| nightly.timezone)
                .unwrap_or_default(),
            all,
        ))
    }
}
