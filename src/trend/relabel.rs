//! Gives the rows of earlier runs the names that they have now, so that whatever reads those runs
//! sees one series through a rename. What is stored stays as it was measured.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::renames::{Renames, Renaming};
use super::track::{Labels, Packed};
use crate::model::RowId;
use crate::model::point::Label;
use crate::model::rename::{FormerName, FormerNames};

/// Gives the rows of these runs, which come newest first, their present names.
pub fn follow_renames(runs: &mut [Packed]) -> FormerNames {
    apply_renames(Renames::of(&*runs), runs)
}

/// The same as [`follow_renames`], for renames that are known already.
pub fn apply_renames(renames: Renames, runs: &mut [Packed]) -> FormerNames {
    let mut relabeler = Relabeler::new(renames);
    for run in runs {
        relabeler.apply(run);
    }
    relabeler.former_names
}

/// Goes back through a track's runs, and applies its renames.
pub struct Relabeler {
    /// These renames are older than every run so far.
    pending: Renames,
    /// This maps a row's name in the last run to its present one, where the two differ.
    present: HashMap<RowId, RowId>,
    /// This caches the last list of labels, as it was stored and as it has become.
    last: Option<(Labels, Labels)>,
    /// The lists share these renamed labels, as they share the others.
    labels: HashSet<Arc<Label>>,
    pub former_names: FormerNames,
}

impl Relabeler {
    pub fn new(renames: Renames) -> Self {
        Self {
            pending: renames,
            present: HashMap::new(),
            last: None,
            labels: HashSet::new(),
            former_names: FormerNames::default(),
        }
    }

    /// Takes a run that is not newer than any so far. Its labels may then no longer be sorted.
    pub fn apply(&mut self, run: &mut Packed) {
        while let Some(entry) = self.pending.0.last_entry()
            && *entry.key() >= run.meta.position()
        {
            let (position, renaming) = entry.remove_entry();
            self.pass(&position, renaming);
        }
        if self.present.is_empty() {
            return;
        }

        let (stored, renamed) = match self.last.take() {
            Some(last) if Arc::ptr_eq(&last.0, &run.labels) => last,
            _ => (run.labels.clone(), self.renamed_labels(run)),
        };
        run.labels = renamed.clone();
        self.last = Some((stored, renamed));
    }

    /// Steps back over the renames that followed the run at this position.
    fn pass(&mut self, position: &str, renaming: Renaming) {
        self.last = None;

        for (old, new) in renaming.names {
            let present = self.present.remove(&new).unwrap_or(new);
            let name = FormerName {
                id: old.clone(),
                last_commit: renaming.last_commit.clone(),
                last_position: position.to_owned(),
            };
            self.former_names.push(present.clone(), name);

            if old != present {
                self.present.insert(old, present);
            }
        }
    }

    fn renamed_labels(&mut self, run: &Packed) -> Labels {
        // A run cannot have one name twice. From here back, the row that really had it keeps it.
        let is_taken = |name: &RowId| run.has(name) && !self.present.contains_key(name);
        let clashing: Vec<RowId> = (self.present.iter())
            .filter(|(old, present)| run.has(old) && is_taken(present))
            .map(|(old, _)| old.clone())
            .collect();
        for old in &clashing {
            self.present.remove(old);
        }

        run.labels.iter().map(|label| self.renamed(label)).collect()
    }

    fn renamed(&mut self, label: &Arc<Label>) -> Arc<Label> {
        let Some(present) = self.present.get(&label.id) else {
            return label.clone();
        };
        let renamed = Label {
            id: present.clone(),
            ..Label::clone(label)
        };
        if let Some(known) = self.labels.get(&renamed) {
            return known.clone();
        }

        let renamed = Arc::new(renamed);
        self.labels.insert(renamed.clone());
        renamed
    }
}
