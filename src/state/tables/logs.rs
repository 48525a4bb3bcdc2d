//! A run's log, of which both ends are kept, and the runs that stopped without a verdict, whose
//! logs say why.

use serde::{Deserialize, Serialize};

use super::runs::{self, LogChunk};
use super::subjects::data_prefix;
use crate::error::Result;
use crate::model::{RunId, Sha, StageKey, Subject};
use crate::protocol::{MAX_LOG_BYTES, is_log_chunk_kept};
use crate::state::handle::State;
use crate::state::key::{Key, Prefix};
use crate::state::service::Reads;

/// A run that was cancelled, superseded or given up after it had printed something.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoppedRun {
    pub run: RunId,
    pub stage: StageKey,
    pub head: Sha,
}

pub(super) fn stopped(subject: &Subject) -> Prefix<StoppedRun> {
    Prefix::new(format!("{}stopped/", data_prefix(subject)))
}

/// Returns the attempt and the offset in a chunk's key.
fn position(log: &Prefix<LogChunk>, key: &Key<LogChunk>) -> (u32, u64) {
    let (attempt, offset) = log.rest(key).split_once('-').unwrap_or_default();
    (attempt.parse().unwrap_or(0), offset.parse().unwrap_or(0))
}

impl<S: Reads<LogChunk>> State<S> {
    /// Returns the output of every attempt at a run, with a line in place of what was left out.
    pub async fn log(&self, subject: &Subject, run: &RunId) -> Result<String> {
        let prefix = runs::keys(subject, run).log();
        let mut chunks = self.list(&prefix).await?;
        chunks.sort_by_key(|chunk| position(&prefix, &chunk.key));

        let mut log = String::new();
        let mut expected = (0, 0);
        for chunk in chunks {
            let (attempt, offset) = position(&prefix, &chunk.key);
            if attempt == expected.0 && offset > expected.1 {
                log += &format!(
                    "==> {} bytes are left out here, because a log keeps {} MiB\n",
                    offset - expected.1,
                    MAX_LOG_BYTES >> 20
                );
            }
            log += &chunk.value.0;
            expected = (attempt, offset + chunk.value.0.len() as u64);
        }
        Ok(log)
    }

    /// Returns the chunks that are in the middle of an attempt's log once it has this length.
    pub async fn dropped_log_chunks(
        &self,
        subject: &Subject,
        run: &RunId,
        attempt: u32,
        length: u64,
    ) -> Result<Vec<Key<LogChunk>>> {
        if length <= MAX_LOG_BYTES {
            return Ok(Vec::new());
        }

        let prefix = runs::keys(subject, run).log();
        let mut keys = self.keys(&prefix).await?;
        keys.retain(|key| {
            let (own_attempt, offset) = position(&prefix, key);
            own_attempt == attempt && !is_log_chunk_kept(offset, length)
        });
        Ok(keys)
    }

    /// Returns a subject's stopped runs, oldest first.
    pub async fn stopped_runs(&self, subject: &Subject) -> Result<Vec<StoppedRun>> {
        let all = self.database.list(&stopped(subject)).await?;
        Ok(all.into_iter().map(|stored| stored.value).collect())
    }
}
