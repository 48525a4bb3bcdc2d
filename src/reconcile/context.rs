//! What every step of one reconciliation needs to know.

use super::ReconcileState;
use crate::error::{Error, ErrorKind, Transient};
use crate::github::{self, App, Repo};
use crate::model::Subject;
use crate::state::inbox::{Reason, WorkItem};
use crate::state::repos::RepoRecord;
use crate::view::Views;

/// How many attempts may fail on something before the next one goes on without it.
pub const RECONCILE_RETRIES: u32 = 3;

pub struct Context<'a> {
    pub state: &'a ReconcileState,
    pub views: &'a Views,
    pub app: &'a App,
    pub api: Repo,
    pub repo: RepoRecord,
    pub subject: &'a Subject,
    pub items: &'a [WorkItem],
    /// The number of attempts that have failed since the last good one.
    pub failures: u32,
}

impl Context<'_> {
    pub fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.items.iter().map(|item| &item.reason)
    }
}

/// Why a reconciliation failed. The difference decides whether the check is made to say so.
#[derive(Debug)]
pub enum Failure {
    /// It got as far as publishing, so the check is in hand, but GitHub did not take everything.
    Unpublished(Error),
    /// It failed before that, so the check may hang without a word.
    Stalled(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Transient(Transient::Deferred(_)) => Self::Unpublished(error),
            _ => Self::Stalled(error),
        }
    }
}

impl From<github::Error> for Failure {
    fn from(error: github::Error) -> Self {
        Error::from(error).into()
    }
}
