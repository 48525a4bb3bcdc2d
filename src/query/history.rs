//! Reads the history for the pages, one of them at a time.

use tokio::sync::{Mutex, MutexGuard};

use super::QueryState;
use super::trend::Excerpt;
use crate::error::Result;
use crate::model::{RepoId, RowId};
use crate::trend::{Relabeler, RowFilter, Survey, Track};

/// Anybody may ask for the pages of a public repository. With the most rows that a case may have,
/// one takes a quarter of a small server's memory.
#[derive(Default)]
pub struct HistoryTurns(Mutex<()>);

impl HistoryTurns {
    /// Waits until no other page is reading the history.
    pub(super) async fn take(&self) -> MutexGuard<'_, ()> {
        self.0.lock().await
    }
}

/// Reads some rows from the newest `limit` runs of a surveyed track, through their renames.
pub async fn excerpt(
    state: &QueryState,
    repo: RepoId,
    survey: &Survey,
    rows: Vec<&RowId>,
    limit: usize,
) -> Result<Excerpt> {
    let newest = survey.newest();
    let mut reader = state.points_backwards(repo, &newest.track(), &newest.position());
    let mut relabeler = Relabeler::new(survey.renames.clone());
    let mut filter = RowFilter::new(rows);

    let mut runs = Vec::new();
    while runs.len() < limit
        && let Some(mut run) = reader.next().await?
    {
        relabeler.apply(&mut run);
        runs.push(filter.apply(run));
    }

    Ok(Excerpt {
        track: Track::of(&runs, |_| true),
        former_names: relabeler.former_names,
        has_earlier_runs: reader.next().await?.is_some(),
    })
}
