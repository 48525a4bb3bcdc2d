//! Deletions that reach across tables: a subject's with all its data, and those of old records.

use anyhow::anyhow;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::measurements::{self, CachedMeasurement};
use super::runs;
use super::subjects::{self, SubjectState};
use crate::error::{Error, Result};
use crate::model::{Digest, RunId, Subject};
use crate::state::database::Changes;
use crate::state::handle::State;
use crate::state::key::{Prefix, Stored};
use crate::state::service::Owns;
use crate::store::Scan;

/// Cached measurements can be large, so few are read at a time.
const EXPIRY_PAGE: usize = 50;

impl<S: Owns<SubjectState>> State<S> {
    /// Deletes the data of runs that have left the queue, so that no runner can add to it.
    pub async fn delete_runs(&self, subject: &Subject, runs: &[RunId]) -> Result<()> {
        let mut changes = self.database.begin();
        for run in runs {
            changes.delete_all(&runs::keys(subject, run).prefix).await?;
        }
        changes.commit().await
    }

    /// Deletes a subject that has no active run, with all its data. If it was merged, the
    /// measurements of its head pass to the repository, where they serve the commit that the merge
    /// made.
    pub async fn delete_subject(&self, stored: &Stored<SubjectState>, merged: bool) -> Result<()> {
        let facts = stored.value.facts();
        let kept = if merged {
            facts.head_sources()
        } else {
            Vec::new()
        };

        let mut changes = self.database.begin();
        release_measurements(&mut changes, &facts.subject, &kept).await?;
        changes
            .delete_all(&subjects::data_prefix(&facts.subject))
            .await?;
        changes
            .unchanged(stored)
            .delete(stored.key.clone())
            .delete(subjects::index_key(facts));
        changes.commit().await
    }
}

/// Deletes the shared measurements that only this subject has a use for, except those of the
/// `kept` sources.
async fn release_measurements(
    changes: &mut Changes,
    subject: &Subject,
    kept: &[String],
) -> Result<()> {
    let database = changes.database.clone();
    let prefix = measurements::all_owned(subject);

    for owned in database.list(&prefix).await? {
        let digest: Digest = prefix
            .rest(&owned.key)
            .parse()
            .map_err(|why: String| Error::internal(anyhow!(why)))?;
        let Some(cached) = database
            .get(&measurements::shared(subject.repo, &digest))
            .await?
        else {
            continue;
        };
        if cached.value.owner.as_ref() != Some(subject) {
            continue;
        }

        changes.unchanged(&cached);
        if kept.contains(&owned.value.0) {
            changes.put(
                cached.key,
                &CachedMeasurement {
                    owner: None,
                    ..cached.value
                },
            );
        } else {
            changes.delete(cached.key);
        }
    }
    Ok(())
}

impl<S> State<S> {
    /// Deletes the records under a prefix whose field `at` lies more than `max_age` in the past. A
    /// page in which such a record is written meanwhile stays until the next time.
    pub async fn delete_older_than<T>(
        &self,
        prefix: &Prefix<T>,
        max_age: SignedDuration,
    ) -> Result<()>
    where
        S: Owns<T>,
    {
        #[derive(Deserialize)]
        struct Dated {
            at: Timestamp,
        }

        let mut next = Some(Scan {
            limit: EXPIRY_PAGE,
            ..Scan::prefix(&prefix.text)
        });
        while let Some(scan) = next {
            let page = self.database.store().scan(scan.clone()).await?;
            next = scan.after(&page);

            let mut changes = self.database.begin();
            for record in page {
                if let Some(stored) = self.database.decode_or_skip::<Dated>(record)
                    && self.clock().age(stored.value.at) > max_age
                {
                    changes.unchanged(&stored).delete(stored.key);
                }
            }
            changes.try_commit().await?;
        }
        Ok(())
    }
}
