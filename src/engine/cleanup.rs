//! The end of a subject, and of everything else that is not kept for good.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::dossier::SubjectState;
use super::look::Reconciliation;
use super::{Engine, keys};
use crate::github::types::Pull;
use crate::model::Sha;
use crate::plan::Hold;
use crate::store::{Batch, Scan, Stored};

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// An older baseline is measured again.
pub const KEEP_MEASUREMENTS: SignedDuration = DAY.saturating_mul(30);
/// A pushed commit's logs and page. Its values stay in the history.
pub const KEEP_PUSHES: SignedDuration = DAY.saturating_mul(14);
/// The data of a pull request that GitHub no longer shows to the App.
const KEEP_UNREACHABLE: SignedDuration = DAY.saturating_mul(30);
/// GitHub delivers an event again for up to seven days.
const KEEP_COMMANDS: SignedDuration = DAY.saturating_mul(14);

impl Reconciliation<'_> {
    pub(super) async fn close(
        &self,
        pull: &Pull,
        dossier: Stored<SubjectState>,
    ) -> anyhow::Result<()> {
        let stopped = self.engine.stop(dossier, Hold::Closed).await?;
        let published = self.publish(stopped.clone(), None).await;
        if pull.is_merged() {
            self.back_up(
                pull,
                published
                    .as_ref()
                    .map_or(&stopped.value, |published| &published.value),
            )
            .await?;
        }

        let merged_tree = pull
            .is_merged()
            .then_some(&stopped.value.pipeline.facts.head.tree);
        self.engine.forget(&published?, merged_tree).await?;
        self.engine
            .remind_siblings(self.subject, &pull.head.sha, |_| true)
            .await
    }
}

impl Engine {
    /// Takes in what has finished, and cancels the rest.
    pub(super) async fn stop(
        &self,
        stored: Stored<SubjectState>,
        hold: Hold,
    ) -> anyhow::Result<Stored<SubjectState>> {
        let mut dossier = stored.value.clone();
        let mut batch = Batch::default();
        let ended = self.endings(&dossier.pipeline, &mut batch).await?;
        dossier.pipeline.absorb(&ended);
        let cancelled = dossier.pipeline.stop(hold);
        self.save_without(Some(&stored), dossier, batch, &cancelled)
            .await
    }

    /// The repository was deleted, or the App was taken off it. That may be undone, so the work
    /// stops but the data stays for a while.
    pub(super) async fn mark_unreachable(
        &self,
        dossier: Option<Stored<SubjectState>>,
    ) -> anyhow::Result<()> {
        let Some(dossier) = dossier else {
            return Ok(());
        };

        let stopped = self.stop(dossier, Hold::Closed).await?;
        match stopped.value.gone_since {
            Some(since) if Timestamp::now().duration_since(since) > KEEP_UNREACHABLE => {
                self.forget(&stopped, None).await
            }
            Some(_) => Ok(()),
            None => {
                let gone = SubjectState {
                    gone_since: Some(Timestamp::now()),
                    ..stopped.value.clone()
                };
                self.save(Some(&stopped), gone, Batch::default())
                    .await
                    .map(drop)
            }
        }
    }

    /// Deletes a subject that has no active run. Its measurements of `merged_tree` pass to the
    /// repository, for the commit that the merge made.
    pub(super) async fn forget(
        &self,
        dossier: &Stored<SubjectState>,
        merged_tree: Option<&Sha>,
    ) -> anyhow::Result<()> {
        let facts = &dossier.value.pipeline.facts;
        let mut batch = Batch::default();
        self.disown(&facts.subject, merged_tree, &mut batch).await?;
        self.store
            .purge(&keys::data(&facts.subject), &mut batch)
            .await?;
        batch
            .unchanged(dossier)
            .delete(&dossier.key)
            .delete(format!(
                "{}{}",
                keys::heads(facts.subject.repo, &facts.head.sha),
                facts.subject
            ));

        self.store.commit(batch).await?;
        // Runners that wait for work now learn that its checkouts can go.
        self.touch_queue();
        tracing::info!("cleaned up");
        Ok(())
    }

    pub(super) async fn expire(&self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Dated {
            at: Timestamp,
        }

        for (prefix, keep) in [
            (keys::MEASURED, KEEP_MEASUREMENTS),
            (keys::OBEYED, KEEP_COMMANDS),
            (keys::RUNNERS, DAY),
            (keys::USAGE, super::usage::KEPT),
        ] {
            let mut scan = Scan {
                limit: 50,
                ..Scan::prefix(prefix)
            };
            while let page @ [.., last] = self.store.scan::<Dated>(scan.clone()).await?.as_slice() {
                scan.advance(&last.key);
                let mut batch = Batch::default();
                for old in page
                    .iter()
                    .filter(|stored| Timestamp::now().duration_since(stored.value.at) > keep)
                {
                    batch.unchanged(old).delete(&old.key);
                }
                self.store.try_commit(batch).await?;
            }
        }

        Ok(())
    }
}
