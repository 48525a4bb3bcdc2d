//! The jobs that run and wait, and the runners that there are for them.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use crate::engine::usage::Usage;
use crate::engine::{Engine, RepoRecord, keys};
use crate::model::{RepoName, Testbed};
use crate::plan::Run;
use crate::report::status;

const MAX_JOBS: usize = 200;

#[derive(Serialize)]
pub struct Queue {
    pub running: usize,
    pub waiting: usize,
    /// Those that run, and then the first of the others in the order in which they will.
    pub jobs: Vec<Job>,
    /// Only for the admin.
    pub runners: Option<Vec<Runner>>,
    pub device_seconds: Usage,
}

#[derive(Serialize)]
pub struct Job {
    pub running: bool,
    pub queued_at: Timestamp,
    /// None for a repository that the asker may not see.
    #[serde(flatten)]
    pub about: Option<About>,
}

#[derive(Serialize)]
pub struct About {
    pub repository: RepoName,
    /// Its page, below its repository's.
    pub subject: String,
    pub title: String,
    pub stage: String,
    pub testbed: Option<Testbed>,
    pub runner: Option<String>,
    /// Why it is not moving.
    pub delay: Option<String>,
}

#[derive(Serialize)]
pub struct Runner {
    pub name: String,
    pub labels: Vec<Testbed>,
    pub devices: usize,
    pub device: Option<String>,
    pub containers: bool,
    pub busy: bool,
}

impl Engine {
    pub async fn queue(&self, admin: bool) -> anyhow::Result<Queue> {
        let now = Timestamp::now();
        let tickets = self.tickets().await?;
        let all_capabilities = self.all_capabilities().await?;
        let repos: HashMap<_, _> = RepoRecord::all(&self.store)
            .await?
            .into_iter()
            .map(|repo| (repo.id, repo))
            .collect();

        let (running, waiting): (Vec<_>, Vec<_>) = tickets
            .iter()
            .map(|stored| &stored.value)
            .partition(|ticket| ticket.live_holder(now).is_some());

        let mut jobs = Vec::new();
        for ticket in running.iter().chain(waiting.iter().take(MAX_JOBS)) {
            let holder = ticket.live_holder(now);
            let mut about = None;
            if let Some(repo) = repos
                .get(&ticket.subject.repo)
                .filter(|repo| admin || !repo.private)
                && let Some(Run { spec, purpose, .. }) = self
                    .store
                    .value(&keys::run(&ticket.subject, &ticket.run).spec())
                    .await?
            {
                let stranded = holder.is_none()
                    && !all_capabilities
                        .iter()
                        .any(|capabilities| capabilities.meets(&ticket.requirements));

                about = Some(About {
                    repository: repo.name.clone(),
                    subject: ticket.subject.target.to_string(),
                    title: status::subject(
                        &spec.subject,
                        purpose.of(&spec.subject),
                        &spec.branch,
                        &spec.head.sha,
                    ),
                    stage: spec.recipe.stage,
                    testbed: spec.testbed,
                    runner: holder.filter(|_| admin).map(|holder| holder.runner.clone()),
                    delay: stranded.then(|| status::stranded(&ticket.requirements)),
                });
            }

            jobs.push(Job {
                running: holder.is_some(),
                queued_at: ticket.run.made_at(),
                about,
            });
        }

        let runners: BTreeMap<_, _> = self
            .runners()
            .await?
            .into_iter()
            .map(|capabilities| (capabilities.runner.clone(), capabilities))
            .collect();
        let runners = runners.into_values().map(|capabilities| Runner {
            busy: running.iter().any(|ticket| {
                ticket
                    .holder
                    .as_ref()
                    .is_some_and(|holder| holder.runner == capabilities.runner)
            }),
            name: capabilities.runner,
            labels: capabilities.labels,
            devices: capabilities.devices,
            device: capabilities.device,
            containers: capabilities.containers,
        });

        Ok(Queue {
            runners: admin.then(|| runners.collect()),
            running: running.len(),
            waiting: waiting.len(),
            jobs,
            device_seconds: self.usage().await?,
        })
    }
}
