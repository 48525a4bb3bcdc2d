//! The pull requests that were merged with acceptances. They are kept as long as the history that
//! they explain.

use std::cmp::Reverse;

use crate::error::Result;
use crate::model::RepoId;
use crate::state::handle::State;
use crate::state::key::{Key, Prefix};
use crate::state::service::Reads;
use crate::store::Scan;
use crate::trend::AcceptedMerge;

/// No more of a repository's merges are read once this many have been, or once they have this many
/// rows, since anybody may ask for a public repository's pages.
const MAX_MERGES: usize = 1000;
const MAX_ROWS: usize = 200_000;
const PAGE: usize = 100;

fn prefix(repo: RepoId) -> Prefix<AcceptedMerge> {
    Prefix::new(format!("accepted/{repo}/"))
}

pub fn key(repo: RepoId, pull: u64) -> Key<AcceptedMerge> {
    prefix(repo).key(format_args!("{pull:010}"))
}

impl<S: Reads<AcceptedMerge>> State<S> {
    /// Returns the merges of a repository's newest pull requests, with the last merge first.
    pub async fn accepted_merges(&self, repo: RepoId) -> Result<Vec<AcceptedMerge>> {
        let mut merges: Vec<AcceptedMerge> = Vec::new();
        let mut rows = 0;
        let mut next = Some(Scan {
            backwards: true,
            limit: PAGE,
            ..Scan::prefix(&prefix(repo).text)
        });

        while let Some(scan) = next
            && merges.len() < MAX_MERGES
            && rows < MAX_ROWS
        {
            let page = self.database.store().scan(scan.clone()).await?;
            next = scan.after(&page);

            for record in page {
                if let Some(stored) = self.database.decode_or_skip::<AcceptedMerge>(record) {
                    rows += stored.value.row_count();
                    merges.push(stored.value);
                }
            }
        }

        merges.truncate(MAX_MERGES);
        merges.sort_by_key(|merge| Reverse(merge.merged_at));
        Ok(merges)
    }
}
