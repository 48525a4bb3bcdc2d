//! Keeps the order of each tracked branch's newest commits, which is the order of its history.

use super::Installations;
use crate::error::Result;
use crate::github::{self, Repo};
use crate::model::{CommitGraph, Sha, TaskId};
use crate::state::history;
use crate::state::repos::RepoRecord;
use crate::trend::Ancestry;

impl Installations {
    /// Brings what is stored of a branch up to its tip. After anything but new commits on top, it
    /// asks for the history to be put in order.
    pub async fn follow_branch(&self, repo: &RepoRecord, branch: &str) -> Result<()> {
        let api = self.api(repo).await;
        let key = history::ancestry(repo.id, branch);

        loop {
            // The tip is read after the record, so that an older tip never replaces a newer one.
            let (version, known) = self.state.get_replaceable(&key).await?;
            let mut ancestry = known.unwrap_or_default();
            let Some(tip) = api.tip(branch).await? else {
                return Ok(());
            };
            if ancestry.tip() == Some(&tip) {
                return Ok(());
            }

            let graph = commits_since(&api, &tip, ancestry.tip()).await?;
            let mut tx = self.state.begin();
            if !ancestry.update(&graph.oldest_first(&tip)) {
                tx.request_task(repo.id, TaskId::HistoryOrder);
            }
            tx.swap(key.clone(), version, ancestry);
            if tx.try_commit().await? {
                return Ok(());
            }
        }
    }

    /// The same as [`Self::follow_branch`], for work that can go on without it. A run whose commit
    /// is not known has the history put in order later.
    pub async fn try_follow_branch(&self, repo: &RepoRecord, branch: &str) {
        if let Err(error) = self.follow_branch(repo, branch).await {
            error.log(format_args!("the commits of {branch} cannot be read"));
        }
    }
}

/// Reads the commits from the tip back to the old one or, if that does not come, as many as are
/// kept.
async fn commits_since(
    api: &Repo,
    tip: &Sha,
    old_tip: Option<&Sha>,
) -> github::Result<CommitGraph> {
    // The usual push is one commit, which has been read already.
    if let Some(old_tip) = old_tip {
        let parents = api.parents(tip).await?;
        if parents.iter().eq([old_tip]) {
            let mut graph = CommitGraph::default();
            graph.insert(old_tip.clone(), Vec::new());
            graph.insert(tip.clone(), parents);
            return Ok(graph);
        }
    }

    let mut ancestors = api.ancestors(tip);
    while ancestors.read_more().await? {
        let graph = &ancestors.graph;
        if graph.count() >= Ancestry::MAX_COMMITS || old_tip.is_some_and(|old| graph.contains(old))
        {
            break;
        }
    }
    Ok(ancestors.graph)
}
