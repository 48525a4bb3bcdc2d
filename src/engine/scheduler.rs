//! Gives each subject that has hints to one look at a time, and retries a look that fails.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tracing::Instrument;
use tracing::field::Empty;

use super::inbox::{Reason, WorkItem};
use super::{Engine, keys};
use crate::github;
use crate::model::{Digest, Subject};
use crate::store::{Batch, Conflict, Stored, Version};

const LOOKS_AT_ONCE: usize = 8;
/// A burst of deliveries is read from the store in one go.
const BETWEEN_SCANS: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// The lease on a subject while it is looked at, and its back-off in between.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Lease {
    /// The server that is looking.
    holder: Option<String>,
    /// The end of the lease, or of the back-off.
    until: Timestamp,
    /// The looks that have not ended well since the last one that did.
    failures: u32,
    /// The hints that the last look had. Any others cut a back-off short, but not GitHub's pause.
    tried: Option<Digest>,
    error: Option<String>,
}

struct Due {
    hints: Vec<Stored<WorkItem>>,
    turn: Option<Stored<Lease>>,
}

pub fn backoff(failures: u32) -> Duration {
    let wait = Duration::from_millis(500).saturating_mul(2_u32.saturating_pow(failures.min(20)));
    wait.min(MAX_BACKOFF).mul_f64(0.8 + 0.2 * fastrand::f64())
}

fn digest(hints: &[Stored<WorkItem>]) -> Digest {
    Digest::of(
        &hints
            .iter()
            .map(|hint| hint.version)
            .collect::<Vec<Version>>(),
    )
}

impl Engine {
    pub(super) async fn schedule(self: Arc<Self>) {
        let mut looks = JoinSet::new();
        let mut running = HashMap::new();
        let mut ready = Vec::new();
        let mut wait = Duration::ZERO;
        loop {
            let rescan = tokio::select! {
                () = self.hinted.notified() => true,
                () = tokio::time::sleep(wait) => true,
                Some(ended) = looks.join_next_with_id() => {
                    running.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
                    ready.is_empty()
                }
            };

            if rescan {
                (ready, wait) = self
                    .ready(|subject| running.values().any(|own| own == subject))
                    .await
                    .unwrap_or_else(|error| {
                        tracing::warn!("the inbox cannot be read: {error:#}");
                        (Vec::new(), Duration::from_secs(1))
                    });
            }

            while running.len() < LOOKS_AT_ONCE
                && let Some(subject) = ready.pop()
            {
                let span = tracing::info_span!("look", %subject, repository = Empty, pull_request = Empty, delivery = Empty);
                running.insert(
                    looks
                        .spawn(self.clone().take_turn(subject.clone()).instrument(span))
                        .id(),
                    subject,
                );
            }

            if rescan {
                tokio::time::sleep(BETWEEN_SCANS).await;
            }
        }
    }

    /// The subjects to look at now, the most urgent last, and how long until another is due.
    async fn ready(
        &self,
        is_running: impl Fn(&Subject) -> bool,
    ) -> anyhow::Result<(Vec<Subject>, Duration)> {
        let mut turns: HashMap<String, Stored<Lease>> = self
            .store
            .list(keys::TURNS)
            .await?
            .into_iter()
            .map(|turn| (turn.key.clone(), turn))
            .collect();
        let mut hinted: BTreeMap<Subject, Vec<Stored<WorkItem>>> = BTreeMap::new();
        for hint in self.store.list::<WorkItem>(keys::INBOX).await? {
            hinted
                .entry(hint.value.subject.clone())
                .or_default()
                .push(hint);
        }

        // Whoever stores a hint looks at it. Others need to see it only if that server dies first.
        let mut ready = Vec::new();
        let mut wait = if self.store.is_shared() {
            self.settings.lease / 4
        } else {
            Duration::from_secs(30)
        };

        for (subject, hints) in hinted
            .into_iter()
            .filter(|(subject, _)| !is_running(subject))
        {
            let due = Due {
                turn: turns.remove(&keys::turn(&subject)),
                hints,
            };
            match self.wait_for(&due) {
                Some(longer) => wait = wait.min(longer),
                None => ready.push((
                    due.hints
                        .iter()
                        .map(|hint| (hint.value.news == Reason::Sweep, hint.value.at))
                        .min(),
                    subject,
                )),
            }
        }

        ready.sort();
        Ok((
            ready
                .into_iter()
                .rev()
                .map(|(_, subject)| subject)
                .collect(),
            wait,
        ))
    }

    /// None if it is this server's turn now.
    fn wait_for(&self, due: &Due) -> Option<Duration> {
        let turn = &due.turn.as_ref()?.value;
        let may_start = match (&turn.holder, &turn.tried) {
            // This server is not looking at it, so the lease is from before a restart or a panic.
            (Some(holder), _) => *holder == self.node && turn.failures < 3,
            (None, Some(tried)) => *tried != digest(&due.hints),
            (None, None) => false,
        };
        turn.until
            .duration_since(Timestamp::now())
            .try_into()
            .ok()
            .filter(|_| !may_start)
    }

    async fn take_turn(self: Arc<Self>, subject: Subject) {
        if let Err(error) = self.turn(&subject).await {
            tracing::warn!("the look was not completed: {error:#}");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn turn(&self, subject: &Subject) -> anyhow::Result<()> {
        let key = keys::turn(subject);
        let due = Due {
            turn: self.store.get(&key).await?,
            hints: self.store.list(&keys::inbox(subject)).await?,
        };
        if due.hints.is_empty() || self.wait_for(&due).is_some() {
            return Ok(());
        }

        // Counted when it starts, so that a look which a crash ends has failed too.
        let failures = due.turn.as_ref().map_or(0, |turn| turn.value.failures);
        let mut turn = Lease {
            holder: Some(self.node.clone()),
            until: Timestamp::now(),
            failures: failures + 1,
            tried: None,
            error: None,
        };

        let mut version = due.turn.map(|turn| turn.version);
        if !self.renew(&key, &mut turn, &mut version).await? {
            return Ok(());
        }

        let hints: Vec<WorkItem> = due.hints.iter().map(|hint| hint.value.clone()).collect();
        let mut look = std::pin::pin!(self.look(subject, &hints, failures));
        let looked = loop {
            match tokio::time::timeout(self.settings.lease / 3, &mut look).await {
                Ok(looked) => break looked,
                Err(_) if self.renew(&key, &mut turn, &mut version).await? => {}
                Err(_) => anyhow::bail!("another server has taken it over"),
            }
        };

        let Err(error) = looked else {
            return self.close_turn(&key, version, &due.hints).await;
        };

        let (wait, tried) = match error.downcast_ref() {
            Some(github::Error::Paused(wait)) => (*wait, None),
            _ if error.is::<Conflict>() && failures < 3 => (Duration::ZERO, None),
            _ => (backoff(failures), Some(digest(&due.hints))),
        };

        if !wait.is_zero() {
            self.metrics.failed_looks.inc();
            tracing::warn!(
                failures = turn.failures,
                "looking again in {:.1} s: {error:#}",
                wait.as_secs_f64()
            );
        }

        let mut batch = Batch::default();
        batch.check(&key, version).put(
            &key,
            &Lease {
                holder: None,
                until: Timestamp::now() + wait,
                tried,
                error: Some(format!("{error:#}")),
                ..turn
            },
        );

        self.store.commit(batch).await
    }

    async fn renew(
        &self,
        key: &str,
        turn: &mut Lease,
        version: &mut Option<Version>,
    ) -> anyhow::Result<bool> {
        turn.until = Timestamp::now() + self.settings.lease;
        let mut batch = Batch::default();
        batch
            .check(key, version.replace(batch.version()))
            .put(key, turn);
        self.store.try_commit(batch).await
    }

    /// Deletes the hints that were acted on. One that has been written again since then stays.
    async fn close_turn(
        &self,
        key: &str,
        version: Option<Version>,
        hints: &[Stored<WorkItem>],
    ) -> anyhow::Result<()> {
        let delete = |key: &str, version| {
            let mut batch = Batch::default();
            batch.check(key, version).delete(key);
            self.store.try_commit(batch)
        };
        futures_util::future::try_join_all(
            hints
                .iter()
                .map(|hint| delete(&hint.key, Some(hint.version))),
        )
        .await?;

        delete(key, version).await.map(drop)
    }
}
