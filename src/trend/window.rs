//! Collects a track's runs for as long as they can be lined up in a bounded amount of memory.

use std::collections::HashSet;
use std::sync::Arc;

use super::track::{Packed, max_runs};
use crate::model::point::Label;

/// A track has a place for each series in each run. The bound therefore counts the series of all
/// these runs together, which are many more than those of one run if rows come and go.
#[derive(Debug)]
pub struct Window {
    runs: Vec<Packed>,
    labels: HashSet<Arc<Label>>,
    limit: usize,
}

impl Window {
    /// Makes a window for at most `limit` runs.
    pub fn new(limit: usize) -> Self {
        Self {
            runs: Vec::new(),
            labels: HashSet::new(),
            limit,
        }
    }

    pub fn is_full(&self) -> bool {
        self.runs.len() >= self.limit
    }

    /// Adds a run if there is room for it. Once a run has been left out, so are all further ones.
    pub fn push(&mut self, run: Packed) {
        let previous = self.runs.last();
        if !previous.is_some_and(|previous| previous.has_labels_of(&run)) {
            self.labels.extend(run.labels.iter().cloned());
            self.limit = self.limit.min(max_runs(self.labels.len()));
        }
        if !self.is_full() {
            self.runs.push(run);
        }
    }

    pub fn into_runs(self) -> Vec<Packed> {
        self.runs
    }
}
