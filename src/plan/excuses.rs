//! Says which acceptances and mutes a pipeline's red rows are excused by, for reports and records.

use std::collections::BTreeMap;

use super::{Acceptance, Finished, Pipeline, StageRun};
use crate::verdict::{Line, RedRow};

impl Pipeline {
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

    /// Keeps only the mutes that cover a red or a muted row of a finished run.
    pub(super) fn drop_idle_mutes(&mut self) {
        self.mutes.0.retain(|mute| {
            self.finished.iter().any(|finished| {
                let red = finished.ending.red.iter().map(|row| &row.id);
                let mut rows = red.chain(&finished.ending.muted);
                rows.any(|row| mute.pattern.matches(row))
            })
        });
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
