//! Keeps one launch going for each waiting job that a launcher is for, and notices when one fails.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::dispatch::QueuedJob;
use super::{Engine, keys};
use crate::config::launcher::LauncherSettings;
use crate::github::App;
use crate::launch::{self, Launcher, Progress, Request};
use crate::model::{RunId, Subject, text};
use crate::protocol::Capabilities;
use crate::store::{Batch, Stored};

/// Also gives a runner that is waiting already the first pick.
const ROUND: Duration = Duration::from_secs(1);
/// How long a scheduler may take to show a launch at all.
const APPEAR: SignedDuration = SignedDuration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Launch {
    /// What the scheduler knows it by.
    name: String,
    run: RunId,
    subject: Subject,
    /// Its place among the `[[launcher]]` tables.
    launcher: usize,
    /// The ticket's attempt when it was launched.
    attempt: u32,
    at: Timestamp,
    /// When to ask the scheduler next.
    due: Timestamp,
}

pub fn capabilities(launcher: &LauncherSettings) -> Capabilities {
    Capabilities {
        labels: launcher.labels.clone(),
        forks: launcher.forks,
        repos: launcher.repos.clone(),
        containers: launcher.containers,
        processes: true,
        devices: usize::MAX,
        ..Capabilities::default()
    }
}

impl Engine {
    pub(super) async fn launch_forever(&self, app: &App) {
        let launchers: Vec<_> = self
            .settings
            .launchers
            .iter()
            .filter_map(|own| Some((own, launch::of(own, &self.settings, app)?)))
            .collect();

        while !launchers.is_empty() {
            tokio::time::sleep(ROUND).await;
            if let Err(error) = self.launch_round(&launchers).await {
                tracing::warn!("launches were not seen to: {error:#}");
            }
        }
    }

    async fn launch_round(
        &self,
        launchers: &[(&LauncherSettings, Box<dyn Launcher + '_>)],
    ) -> anyhow::Result<()> {
        // In this order, a launch whose ticket is missing has really lost it.
        let launches = self.store.list::<Launch>(keys::LAUNCHES).await?;
        let mut tickets = self.store.list::<QueuedJob>(keys::QUEUE).await?;
        if !self.leases_count() {
            return Ok(());
        }

        tickets.sort_by_key(|ticket| ticket.value.rank);
        let by_run: HashMap<&RunId, &Stored<QueuedJob>> = tickets
            .iter()
            .map(|ticket| (&ticket.value.run, ticket))
            .collect();

        let mut counts = vec![0; launchers.len()];
        for launch in &launches {
            let Some((settings, launcher)) = launchers.get(launch.value.launcher) else {
                self.end_launch(launch).await?;
                continue;
            };

            counts[launch.value.launcher] += 1;
            if let Err(error) = self
                .follow(
                    launch,
                    by_run.get(&launch.value.run).copied(),
                    settings,
                    &**launcher,
                )
                .await
            {
                tracing::warn!(
                    launch = launch.value.name,
                    "{} cannot be asked: {error:#}",
                    launcher.scheduler()
                );
            }
        }

        let now = Timestamp::now();
        let launched = launches
            .iter()
            .map(|launch| &launch.value.run)
            .collect::<HashSet<_>>();

        for ticket in tickets.iter().filter(|ticket| {
            ticket.value.until + ROUND / 2 < now && !launched.contains(&ticket.value.run)
        }) {
            let fits = |index: &usize| {
                counts[*index] < launchers[*index].0.most
                    && capabilities(launchers[*index].0).meets(&ticket.value.requirements)
            };
            if let Some(index) = (0..launchers.len()).find(fits) {
                counts[index] += 1;
                self.start_launch(ticket, index, &*launchers[index].1)
                    .await?;
            }
        }

        Ok(())
    }

    /// The record comes first, so that of several servers only one launches.
    async fn start_launch(
        &self,
        stored: &Stored<QueuedJob>,
        index: usize,
        launcher: &dyn Launcher,
    ) -> anyhow::Result<()> {
        let ticket = &stored.value;
        let now = Timestamp::now();
        let key = keys::launch(&ticket.run);
        let name = format!(
            "benchwarden-{}-{:06x}",
            ticket.run,
            fastrand::u32(..1 << 24)
        );

        let launch = Launch {
            name,
            run: ticket.run.clone(),
            subject: ticket.subject.clone(),
            launcher: index,
            attempt: ticket.attempt,
            at: now,
            due: now + ROUND,
        };

        let mut batch = Batch::default();
        let version = batch
            .unchanged(stored)
            .check(&key, None)
            .put(&key, &launch)
            .version();
        if !self.store.try_commit(batch).await? {
            return Ok(());
        }

        tracing::info!(launch = launch.name, subject = %ticket.subject, "asking {} for a runner", launcher.scheduler());
        match launcher
            .start(&Request {
                name: &launch.name,
                run: &ticket.run,
                requirements: &ticket.requirements,
                server: &self.public_url,
            })
            .await
        {
            Ok(()) => Ok(()),
            Err(error) => {
                self.fail_launch(
                    &Stored {
                        key,
                        version,
                        value: launch,
                    },
                    stored,
                    &format!("{} refused the launch: {error:#}", launcher.scheduler()),
                )
                .await
            }
        }
    }

    async fn follow(
        &self,
        stored: &Stored<Launch>,
        ticket: Option<&Stored<QueuedJob>>,
        settings: &LauncherSettings,
        launcher: &dyn Launcher,
    ) -> anyhow::Result<()> {
        let launch = &stored.value;
        let now = Timestamp::now();
        let scheduler = launcher.scheduler();
        let age = now.duration_since(launch.at);

        match ticket {
            // Its own runner is at work.
            Some(ticket)
                if ticket
                    .value
                    .live_holder(now)
                    .is_some_and(|holder| holder.only.is_some()) =>
            {
                return Ok(());
            }
            _ if now < launch.due => return Ok(()),
            _ => {}
        }

        // Rarely at first is too slow, and often for hours is too much.
        let due =
            now + (age / 4).clamp(SignedDuration::from_secs(1), SignedDuration::from_secs(30));
        let mut batch = Batch::default();
        let stored = &Stored {
            version: batch
                .unchanged(stored)
                .put(
                    &stored.key,
                    &Launch {
                        due,
                        ..launch.clone()
                    },
                )
                .version(),
            ..stored.clone()
        };

        if !self.store.try_commit(batch).await? {
            return Ok(());
        }

        let overdue = age.unsigned_abs() > settings.start_timeout.0;
        let progress = launcher.progress(&launch.name).await.or_else(|error| {
            if overdue {
                Ok(Progress::Ended(format!("{error:#}")))
            } else {
                Err(error)
            }
        })?;

        let unseen = progress == Progress::Unknown && age < APPEAR && !overdue;
        let Some(ticket) = ticket.filter(|ticket| {
            ticket.value.attempt == launch.attempt && ticket.value.live_holder(now).is_none()
        }) else {
            // The job has ended, or is another runner's, or this runner has let go of it. One that
            // is running exits by itself, and must not be stopped while it resets the clocks.
            if progress == Progress::Waiting {
                launcher.cancel(&launch.name).await?;
            }
            return if unseen {
                Ok(())
            } else {
                self.end_launch(stored).await
            };
        };

        let why = match progress {
            Progress::Ended(how) => {
                format!("{scheduler} ended its runner ({how}) before it took the job")
            }
            Progress::Unknown if !unseen => format!("{scheduler} shows no trace of the launch"),
            Progress::Waiting | Progress::Running if overdue => {
                launcher.cancel(&launch.name).await?;
                format!(
                    "{scheduler} started no runner within {}",
                    text::duration(settings.start_timeout.0.as_secs_f64())
                )
            }
            _ => return Ok(()),
        };

        self.fail_launch(stored, ticket, &why).await
    }

    async fn end_launch(&self, launch: &Stored<Launch>) -> anyhow::Result<()> {
        let mut batch = Batch::default();
        batch.unchanged(launch).delete(&launch.key);
        self.store.try_commit(batch).await.map(drop)
    }

    async fn fail_launch(
        &self,
        launch: &Stored<Launch>,
        ticket: &Stored<QueuedJob>,
        why: &str,
    ) -> anyhow::Result<()> {
        tracing::warn!(launch = launch.value.name, subject = %launch.value.subject, "{why}");
        let mut batch = Batch::default();
        Self::hand_back(
            &ticket.value,
            Some(why),
            batch
                .unchanged(ticket)
                .unchanged(launch)
                .delete(&launch.key),
        );

        self.store.try_commit(batch).await?;
        self.announce_progress();
        Ok(())
    }
}
