//! Remembers which red rows somebody has accepted, and at what sizes, and says which red rows are
//! left to fail the check.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::command::{Answer, Notice, Refusal};
use super::{Ending, Finished, Pipeline, StageRun};
use crate::model::{RowId, StageKey, is_default};
use crate::verdict::{Line, RedRow};

/// A pull request keeps this many acceptances, and then forgets the oldest.
const MAX_ACCEPTANCES: usize = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub by: String,
    pub reason: String,
    /// These are the rows of each stage, worst first. An acceptance of one whole commit has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: BTreeMap<StageKey, Vec<RedRow>>,
}

/// The accepted rows of one stage, by what tells them apart.
struct Accepted<'a> {
    rows: HashMap<(&'a RowId, &'a str), Vec<(&'a RedRow, &'a Acceptance)>>,
    whole_commit: Option<&'a Acceptance>,
}

impl<'a> Accepted<'a> {
    /// Returns the newest acceptance that covers a red row.
    fn find(&self, row: &RedRow) -> Option<&'a Acceptance> {
        let mut known = self.rows.get(&row.key()).into_iter().flatten();
        let covering = known.rfind(|(accepted, _)| accepted.covers(row));
        covering.map(|(_, own)| *own).or(self.whole_commit)
    }
}

impl Pipeline {
    fn accepted_in<'a>(&'a self, stage: &StageKey) -> Accepted<'a> {
        let mut rows: HashMap<_, Vec<_>> = HashMap::new();
        for acceptance in &self.acceptances {
            for row in acceptance.rows.get(stage).into_iter().flatten() {
                rows.entry(row.key()).or_default().push((row, acceptance));
            }
        }
        Accepted {
            rows,
            whole_commit: self.orders.accepted.as_ref(),
        }
    }

    /// Returns the red rows of a run that are neither accepted nor muted.
    pub fn open_rows<'a>(&self, stage: &StageKey, ending: &'a Ending) -> Vec<&'a RedRow> {
        let accepted = self.accepted_in(stage);
        let rows = ending.red.iter();
        rows.filter(|row| accepted.find(row).is_none() && self.mutes.find(&row.id).is_none())
            .collect()
    }

    /// Returns whether a run has passed, or has failed only by rows that are accepted or muted.
    pub fn lets_pass(&self, stage: &StageKey, ending: &Ending) -> bool {
        if ending.passed || ending.failure.is_some() {
            return ending.passed;
        }
        if ending.red.is_empty() {
            return self.orders.accepted.is_some();
        }
        self.open_rows(stage, ending).is_empty()
    }

    /// Returns the acceptance by which a stage run passes although it is red.
    pub fn acceptance_of(&self, stage_run: &StageRun) -> Option<&Acceptance> {
        let stage = stage_run.stage_key();
        let ending = self.ending(stage_run)?;
        if ending.passed || !self.lets_pass(&stage, ending) {
            return None;
        }

        let accepted = self.accepted_in(&stage);
        let mut rows = ending.red.iter();
        rows.find_map(|row| accepted.find(row))
            .or(accepted.whole_commit)
    }

    /// Marks those red lines of a run that have been muted or accepted since.
    pub fn mark_excused(&self, finished: &Finished, lines: &mut [Line]) {
        let ending = &finished.ending;
        if ending.failure.is_some() {
            return;
        }

        let mut accepted = self.accepted_in(&finished.stage_key());
        if finished.head != self.facts.head.sha {
            accepted.whole_commit = None;
        }
        for line in lines.iter_mut().filter(|line| line.blocks()) {
            if let Some(acceptance) = accepted.find(&RedRow::of(line)) {
                line.accepted_by = Some(acceptance.by.clone());
            } else if !ending.red.is_empty() && self.mutes.find(&line.id).is_some() {
                line.mute();
            }
        }
    }

    /// Returns whether a stage run might not pass without the mutes.
    pub fn relies_on_mutes(&self, stage_run: &StageRun) -> bool {
        self.ending(stage_run).is_some_and(|ending| {
            let is_muted = |row: &RedRow| self.mutes.find(&row.id).is_some();
            let has_muted_rows = !ending.muted.is_empty() || ending.red.iter().any(is_muted);
            has_muted_rows && self.passed(stage_run) == Some(true)
        })
    }

    /// Returns the acceptances that the newest results need, each with the rows that it covers
    /// there. One whose rows have since been mended is left out.
    pub fn accepted(&self) -> Vec<Acceptance> {
        let mut needed: Vec<Acceptance> = Vec::new();
        for stage_run in &self.stage_runs {
            let Some(shown) = self.shown(stage_run) else {
                continue;
            };
            let stage = stage_run.stage_key();
            let accepted = self.accepted_in(&stage);
            if shown.ending.red.is_empty()
                && let Some(acceptance) = self.acceptance_of(stage_run)
            {
                entry_for(&mut needed, acceptance);
            }

            for row in &shown.ending.red {
                if let Some(acceptance) = accepted.find(row) {
                    let rows = &mut entry_for(&mut needed, acceptance).rows;
                    rows.entry(stage.clone()).or_default().push(row.clone());
                }
            }
        }
        needed
    }

    /// Accepts the head's open rows at their present sizes. If all of its red rows are accepted
    /// already, they are accepted anew, with the new reason.
    pub(super) fn accept(&mut self, by: &str, reason: &str) -> Answer {
        let mut red = Vec::new();
        let mut beyond = Vec::new();
        for stage_run in &self.stage_runs {
            let stage = stage_run.stage_key();
            match self.ending(stage_run) {
                Some(ending) if !ending.passed && ending.failure.is_none() => {
                    red.push((stage, ending));
                }
                _ if self.is_cause_of_failure(stage_run) => beyond.push(stage),
                _ => {}
            }
        }

        if red.is_empty() {
            return Err(if !beyond.is_empty() {
                Refusal::NotAcceptable(beyond)
            } else if self.facts.config().is_err() || self.facts.proposed_fault.is_some() {
                Refusal::ConfigNotAcceptable
            } else {
                Refusal::NothingRed
            });
        }

        let mut acceptance = Acceptance {
            by: by.to_owned(),
            reason: reason.to_owned(),
            rows: BTreeMap::new(),
        };
        let whole_commit = red.iter().any(|(_, ending)| ending.red.is_empty());
        let whole_commit = whole_commit.then(|| acceptance.clone());
        let is_renewal = red.iter().all(|(stage, own)| self.lets_pass(stage, own));
        for (stage, ending) in red {
            let rows = if is_renewal {
                ending.red.clone()
            } else {
                Vec::from_iter(self.open_rows(&stage, ending).into_iter().cloned())
            };
            if !rows.is_empty() {
                acceptance.rows.insert(stage, rows);
            }
        }

        let mut notice = whole_commit.as_ref().map(|_| Notice::AcceptedForOneCommit);
        if !beyond.is_empty() {
            notice = Some(Notice::StillFails(beyond));
        }
        self.orders.accepted = whole_commit.or(self.orders.accepted.take());
        if !acceptance.rows.is_empty() {
            self.acceptances.push(acceptance);
        }
        let excess = self.acceptances.len().saturating_sub(MAX_ACCEPTANCES);
        self.acceptances.drain(..excess);
        Ok(notice)
    }
}

/// Finds an acceptance by its author and its reason, or adds it without any rows.
fn entry_for<'a>(list: &'a mut Vec<Acceptance>, wanted: &Acceptance) -> &'a mut Acceptance {
    let is_same = |own: &Acceptance| own.by == wanted.by && own.reason == wanted.reason;
    let at = list.iter().position(is_same).unwrap_or(list.len());
    if at == list.len() {
        list.push(Acceptance {
            by: wanted.by.clone(),
            reason: wanted.reason.clone(),
            rows: BTreeMap::new(),
        });
    }
    &mut list[at]
}
