//! What a sweep cannot read from how things stand, and what keeps a check from hanging in silence.

use std::collections::HashSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::dispatch::QueuedJob;
use super::dossier::SubjectState;
use super::inbox::WorkItem;
use super::publish::newest_check;
use super::{Engine, RepoRecord, keys};
use crate::github::{self, App, event};
use crate::model::{Subject, text};
use crate::plan::Ending;
use crate::report::check::{self, Check};
use crate::store::Batch;

/// GitHub keeps deliveries for three days.
const KEPT_BY_GITHUB: SignedDuration = SignedDuration::from_hours(72);
/// A delivery may be listed some time after it was made.
const OVERLAP: SignedDuration = SignedDuration::from_mins(10);

impl Engine {
    /// Fetches the deliveries that failed and whose news stands nowhere else: commands, buttons,
    /// merge groups, and pushes that a later one has covered.
    pub(super) async fn recover_deliveries(&self, app: &App) -> anyhow::Result<()> {
        let now = Timestamp::now();
        let since = self
            .store
            .value::<Timestamp>(keys::RECOVERED)
            .await?
            .map_or(now - KEPT_BY_GITHUB, |last| last - OVERLAP);
        let deliveries = app.deliveries_since(since).await?;
        let mut settled: HashSet<&str> = deliveries
            .iter()
            .filter(|one| (200..300).contains(&one.status_code))
            .map(|one| one.guid.as_str())
            .collect();

        // A command is for the commit that was the head when it was given, so pushes must be known
        // first.
        let mut in_order: Vec<_> = deliveries.iter().rev().collect();
        in_order.sort_by_key(|delivery| delivery.event != "pull_request");
        for delivery in in_order {
            let matters = matches!(
                (delivery.event.as_str(), delivery.action.as_deref()),
                ("issue_comment" | "merge_group" | "push", _)
                    | ("pull_request", Some("synchronize"))
                    | ("check_run" | "check_suite", Some("rerequested"))
            );
            let key = keys::delivery(&delivery.guid);
            if !matters || !settled.insert(&delivery.guid) || self.store.contains(&key).await? {
                continue;
            }

            let payload = github::optional(app.payload(delivery.id).await)?.unwrap_or_default();
            if let Ok(Some(event)) =
                event::read(&delivery.event, payload.to_string().as_bytes(), app.id)
            {
                tracing::info!(
                    delivery = delivery.guid,
                    event = delivery.event,
                    "recovered"
                );
                self.accept(event, &delivery.guid).await?;
            }

            self.store.put(key, &json!({"at": now})).await?;
        }

        self.store.put(keys::RECOVERED, &now).await
    }

    /// Ends the jobs that have waited too long for a runner that could take them.
    pub(super) async fn give_up_stranded(&self) -> anyhow::Result<()> {
        let now = Timestamp::now();
        let settings = &self.settings;
        let all_capabilities = self.all_capabilities().await?;
        for stored in self.store.list::<QueuedJob>(keys::QUEUE).await? {
            let ticket = &stored.value;
            let limit = if ticket.nightly {
                settings.nightly_wait.min(settings.queue_timeout)
            } else {
                settings.queue_timeout
            };

            // Runners have had no chance to come while this server was down.
            let has_listened = self.started.elapsed() > limit.min(settings.lease);
            if has_listened
                && ticket.until + limit < now
                && !all_capabilities
                    .iter()
                    .any(|capabilities| capabilities.meets(&ticket.requirements))
            {
                let mut batch = Batch::default();
                let why = format!(
                    "no runner that could take it came within {}",
                    text::duration(limit.as_secs_f64())
                );
                Self::end(ticket, &Ending::lost(why), batch.unchanged(&stored));
                self.store.try_commit(batch).await?;
                self.announce_progress();
            }
        }

        Ok(())
    }

    /// Takes on a pause that GitHub asked of another server, or before a restart.
    pub(super) async fn load_rate_limit(&self, app: &App, installation: u64) -> anyhow::Result<()> {
        let until: Option<Timestamp> = self.store.value(&keys::pause(installation)).await?;
        if let Some(wait) =
            until.and_then(|until| Duration::try_from(until.duration_since(Timestamp::now())).ok())
        {
            app.installation(installation).pause_for(wait);
        }
        Ok(())
    }

    pub(super) async fn save_rate_limit(&self, app: &App, installation: u64) -> anyhow::Result<()> {
        let Some(until) = app
            .installation(installation)
            .pause()
            .map(|wait| Timestamp::now() + wait)
        else {
            return Ok(());
        };

        let known: Option<Timestamp> = self.store.value(&keys::pause(installation)).await?;
        if known.is_some_and(|known| until.duration_since(known).as_secs() < 1) {
            Ok(())
        } else {
            self.store.put(keys::pause(installation), &until).await
        }
    }

    /// Says in the check why looks at a pull request keep failing. A verdict that is there stays.
    pub(super) async fn explain(
        &self,
        app: &App,
        subject: &Subject,
        hints: &[WorkItem],
        error: &anyhow::Error,
    ) -> anyhow::Result<()> {
        let stored = self
            .store
            .value::<SubjectState>(&keys::dossier(subject))
            .await
            .unwrap_or_default();
        let told = hints
            .iter()
            .filter_map(|hint| Some((hint.at, hint.place.as_ref()?.head.clone()?)))
            .max()
            .map(|(_, head)| head);

        let (Some(repo), Some(number)) = (
            self.store
                .value::<RepoRecord>(&keys::repo(subject.repo))
                .await?,
            subject.number(),
        ) else {
            return Ok(());
        };

        let api = app.repo(repo.installation, &repo.name);
        let (head, base) = match api.pull(number).await {
            Ok(pull) if pull.state != "open" => return Ok(()),
            Ok(pull) => (Some(pull.head.sha), pull.base.branch),
            Err(_) => (
                told.or(stored
                    .as_ref()
                    .map(|stored| stored.pipeline.facts.head.sha.clone())),
                repo.default_branch.clone(),
            ),
        };

        // A repository without a config is left alone, also by complaints.
        let unconfigured = matches!(super::observe::config_on(&api, &base).await, Ok(None));
        let Some(head) = head.filter(|_| !unconfigured) else {
            return Ok(());
        };

        let runs = api.check_runs(head.as_str()).await?;
        let own = newest_check(&runs, app);
        if own.is_some_and(|run| run.status == "completed") {
            return Ok(());
        }

        let Check { title, summary, .. } = Check::stalled(&format!("{error:#}"));
        let mut body = json!({"name": check::NAME, "external_id": subject, "status": "in_progress", "output": {"title": title, "summary": summary}});
        if own.is_none() {
            body["head_sha"] = json!(head);
        }

        Ok(api
            .write_check(own.map(|run| run.id), &body)
            .await
            .map(drop)?)
    }
}
