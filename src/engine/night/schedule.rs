//! Opens nights. Using up a slot and opening its night are one commit, so of all servers one does
//! it, once.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Night;
use crate::config::Config;
use crate::config::nightly::Nightly;
use crate::engine::inbox::WorkItem;
use crate::engine::{Engine, RepoRecord, keys};
use crate::github;
use crate::model::{RepoId, RepoName, RunId, Task};
use crate::store::Batch;

const MAX_TICK: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Schedule {
    repo: RepoId,
    nightly: Nightly,
    /// Slots up to this time have had their night, or were before the schedule was seen.
    until: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Started {
    Now,
    /// A night is under way, and another beside it would only waste its devices' time.
    Before,
    NoSuchRepository,
}

fn open(repo: RepoId, scheduled: Option<&Nightly>, batch: &mut Batch) {
    let id = RunId::new(Timestamp::now(), fastrand::u32(..));
    let zone = scheduled.map(|own| own.timezone.clone());
    let night = Night {
        id,
        scheduled: scheduled.is_some(),
        zone: zone.unwrap_or_default(),
        branches: None,
    };

    batch
        .check(keys::night(repo), None)
        .put(keys::night(repo), &night);
    WorkItem::chore(repo, Task::Night).add_to(batch);
}

impl Engine {
    /// Takes in the default branch's config. A slot that was due under the old schedule still runs.
    pub(in crate::engine) async fn note_schedule(
        &self,
        repo: RepoId,
        config: &Config,
    ) -> anyhow::Result<()> {
        let key = keys::schedule(repo);
        if self
            .store
            .value::<Schedule>(&key)
            .await?
            .map(|known| known.nightly)
            == config.nightly
        {
            return Ok(());
        }

        self.open_due_nights().await?;
        let mut batch = Batch::default();
        match config.nightly.clone() {
            Some(nightly) => batch.put(
                key,
                &Schedule {
                    repo,
                    nightly,
                    until: Timestamp::now(),
                },
            ),
            None => batch.delete(key),
        };
        self.store.commit(batch).await
    }

    pub(in crate::engine) async fn next_night(
        &self,
        repo: RepoId,
    ) -> anyhow::Result<Option<Timestamp>> {
        let schedule = self.store.value::<Schedule>(&keys::schedule(repo)).await?;
        Ok(schedule.and_then(|schedule| schedule.nightly.next(Timestamp::now())))
    }

    pub(in crate::engine) async fn keep_time(&self) {
        loop {
            if let Err(error) = self.tick().await {
                tracing::warn!("nights were not seen to: {error:#}");
            }
            tokio::time::sleep((self.settings.lease / 4).min(MAX_TICK)).await;
        }
    }

    async fn tick(&self) -> anyhow::Result<()> {
        self.open_due_nights().await?;
        // A night's wait for a runner may be shorter than the time between two sweeps.
        if self.store.keys(keys::NIGHTS).await?.is_empty() {
            Ok(())
        } else {
            self.give_up_stranded().await
        }
    }

    /// A slot that comes during a night stays due until that has ended.
    async fn open_due_nights(&self) -> anyhow::Result<()> {
        for stored in self.store.list::<Schedule>(keys::SCHEDULES).await? {
            let Schedule {
                repo,
                nightly,
                until,
            } = &stored.value;
            let Some(slot) = nightly.due(*until, Timestamp::now()) else {
                continue;
            };

            let mut batch = Batch::default();
            batch.unchanged(&stored).put(
                &stored.key,
                &Schedule {
                    until: slot,
                    ..stored.value.clone()
                },
            );

            open(*repo, Some(nightly), &mut batch);
            if self.store.try_commit(batch).await? {
                tracing::info!(%repo, %slot, "the night begins");
                self.hinted.notify_one();
            }
        }

        Ok(())
    }

    /// For a sweep: a branch's run that was stopped from outside does not tell its night.
    pub(in crate::engine) async fn remind_nights(&self) -> anyhow::Result<()> {
        let keys = self.store.keys(keys::NIGHTS).await?;
        let repos = keys
            .iter()
            .filter_map(|key| key[keys::NIGHTS.len()..].parse().ok());

        self.hint(
            repos
                .map(|repo| WorkItem::chore(RepoId(repo), Task::Night))
                .collect(),
        )
        .await
    }

    pub async fn start_night(&self, name: &RepoName) -> anyhow::Result<Started> {
        let known = self
            .repo_named(name)
            .await?
            .filter(RepoRecord::is_installed);
        let repo = match (known, self.app()) {
            (Some(known), _) => known,
            // No sweep has come to it yet.
            (None, Some(app)) if self.serves(app, name.owner()).await? => {
                let Some(installation) = github::optional(app.installation_of(name).await)? else {
                    return Ok(Started::NoSuchRepository);
                };
                match github::optional(app.repo(installation, name).info().await)? {
                    Some(repository) => self.remember(&repository, installation).await?,
                    None => return Ok(Started::NoSuchRepository),
                }
            }
            _ => return Ok(Started::NoSuchRepository),
        };

        let mut batch = Batch::default();
        open(repo.id, None, &mut batch);
        let opened = self.store.try_commit(batch).await?;
        self.hinted.notify_one();
        Ok(if opened {
            Started::Now
        } else {
            Started::Before
        })
    }
}
