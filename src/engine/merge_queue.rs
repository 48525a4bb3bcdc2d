//! A merge queue's commit: it is compared with the commit that it was made on, and gets the check.

use jiff::Timestamp;
use serde_json::json;

use super::dossier::SubjectState;
use super::inbox::Reason;
use super::look::Reconciliation;
use super::{Engine, keys, observe};

use crate::github;
use crate::model::{Sha, Subject, Target};
use crate::plan::{Facts, Hold, Purpose};
use crate::store::Stored;

fn dequeued(subject: &Subject) -> String {
    keys::obeyed(subject.repo, &format!("{}/dequeued", subject.target))
}

impl Engine {
    /// GitHub cannot be asked whether a group still exists, so a late event needs this to stop it.
    pub(super) async fn note_dequeued(&self, subject: &Subject) -> anyhow::Result<()> {
        self.store
            .put(dequeued(subject), &json!({"at": Timestamp::now()}))
            .await
    }
}

impl Reconciliation<'_> {
    /// It is trusted, even if it came from a fork: somebody with write access has asked for it to
    /// be merged.
    pub(super) async fn at_merge_group(&self) -> anyhow::Result<()> {
        let group = self.hints.iter().find_map(|hint| {
            if let Reason::Queued(group) = &hint.news {
                Some(group)
            } else {
                None
            }
        });
        let (Target::Queue(commit), Some(group)) = (&self.subject.target, group) else {
            return Ok(());
        };

        let api = &self.api;
        let branch = |name: &str| name.trim_start_matches("refs/heads/").to_owned();
        let config = observe::config_on(api, &branch(&group.base_ref)).await?;
        let (Some((tip, written)), Ok(base), false) = (
            config,
            group.base_sha.parse::<Sha>(),
            self.engine.store.contains(&dequeued(self.subject)).await?,
        ) else {
            return Ok(());
        };

        // The branch is `gh-readonly-queue/BASE/pr-N-SHA`, and that pull request's labels hold here
        // too.
        let number = group
            .head_ref
            .rsplit_once("/pr-")
            .and_then(|(_, rest)| rest.split('-').next()?.parse().ok());
        let pull = match number {
            Some(number) => github::optional(api.pull(number).await)?,
            None => None,
        };

        let mut facts = Facts {
            branch: branch(&group.head_ref),
            base: api.merge_base(&base, commit).await?,
            labels: pull.map(|pull| pull.labels()).unwrap_or_default(),
            ..Facts::bare(
                self.subject,
                Purpose::MergeGroup,
                &branch(&group.base_ref),
                tip,
                api.commit(commit).await?,
                written,
            )
        };

        self.complete(
            &mut facts,
            api.changed_files(&base, commit, None).await?.as_deref(),
        )
        .await?;
        self.advance(facts, None, None).await
    }

    /// If it was merged, its measurements serve the push that follows.
    pub(super) async fn dequeue(
        &self,
        dossier: Stored<SubjectState>,
        merged: bool,
    ) -> anyhow::Result<()> {
        let published = self
            .publish(self.engine.stop(dossier, Hold::Closed).await?, None)
            .await?;
        self.engine
            .forget(
                &published,
                merged.then_some(&published.value.pipeline.facts.head.tree),
            )
            .await
    }
}
