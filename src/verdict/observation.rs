//! Indexes the measurements of one case, to say what each of them saw of a row.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use crate::model::{CaseEvidence, Failure, Measurement, Row, RowId, Side, Status};

/// What one measurement says of one row.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    Row(&'a Row),
    /// The case ran to a good end. For the row that stands for a whole case, this is a pass.
    Finished,
    Missing,
    Crashed(&'a Failure),
}

impl<'a> Observation<'a> {
    pub fn row(self) -> Option<&'a Row> {
        if let Self::Row(row) = self {
            Some(row)
        } else {
            None
        }
    }

    pub fn is(self, status: Status) -> bool {
        self.row().is_some_and(|row| row.status == status)
    }

    pub fn is_good(self) -> bool {
        self.is(Status::Ok) || self.is(Status::Pass) || matches!(self, Self::Finished)
    }

    pub fn is_broken(self) -> bool {
        self.is(Status::Fail) || matches!(self, Self::Crashed(_))
    }

    pub fn failure_note(self) -> String {
        match self {
            Self::Row(row) => row.note.clone().unwrap_or_else(|| "failed".to_owned()),
            Self::Crashed(failure) => failure.to_string(),
            Self::Finished | Self::Missing => "vanished from the results".to_owned(),
        }
    }
}

/// One measurement of a case, with its rows by their ids.
pub struct Indexed<'a> {
    /// This is 0 for a first measurement.
    pub round: u32,
    pub side: Side,
    pub measurement: &'a Measurement,
    pub crash: Option<&'a Failure>,
    /// Filtered re-runs have the same number here if they were asked for the same rows.
    pub filter: Option<usize>,
    asked: HashSet<&'a str>,
    rows: IndexMap<&'a RowId, &'a Row>,
}

impl<'a> Indexed<'a> {
    /// Returns `None` for a row that a filter has left out, which has not vanished.
    pub fn observe(&self, id: &RowId) -> Option<Observation<'a>> {
        let row = self.rows.get(id).copied();
        let has_run = row.is_some_and(|row| row.status != Status::Skip);
        if self.filter.is_some() && !has_run && !self.asked.contains(&*id.name) {
            return None;
        }

        Some(match (row, self.crash) {
            (Some(row), _) => Observation::Row(row),
            (None, Some(failure)) => Observation::Crashed(failure),
            (None, None) => Observation::Missing,
        })
    }

    /// Returns whether the checkout or the build failed, so that the case did not start.
    pub fn never_ran(&self) -> bool {
        self.crash.is_some_and(Failure::before_the_case)
    }
}

/// All measurements of a case. The first ones come first, and then the re-runs in their order.
pub struct CaseIndex<'a>(Vec<Indexed<'a>>);

impl<'a> CaseIndex<'a> {
    pub fn new(case: &'a CaseEvidence) -> Self {
        let all: Vec<_> = case.all().collect();

        // A row carries its file only where a second file has it too, which may be so on one side
        // alone.
        let in_files: HashSet<&RowId> = all
            .iter()
            .flat_map(|(.., measurement)| &measurement.rows)
            .map(|row| &row.id)
            .filter(|id| id.params.contains_key("file"))
            .collect();
        let id = |row: &'a Row| {
            if in_files.is_empty() {
                &row.id
            } else {
                in_files.get(&row.id_in_file()).copied().unwrap_or(&row.id)
            }
        };

        let mut filters = IndexSet::new();
        let index = |(round, side, measurement): (u32, Side, &'a Measurement)| Indexed {
            round,
            side,
            measurement,
            crash: measurement.crash(),
            filter: measurement
                .filtered
                .then(|| filters.insert_full(&measurement.asked).0),
            asked: measurement.asked.iter().map(String::as_str).collect(),
            rows: measurement.rows.iter().map(|row| (id(row), row)).collect(),
        };
        Self(all.into_iter().map(index).collect())
    }

    /// Returns a side's measurements. A base that never ran says nothing, and is left out.
    pub fn side(&self, side: Side) -> impl Iterator<Item = &Indexed<'a>> {
        let counts = move |one: &&Indexed| side == Side::Head || !one.never_ran();
        self.0
            .iter()
            .filter(move |one| one.side == side)
            .filter(counts)
    }

    pub fn reruns(&self) -> impl Iterator<Item = &Indexed<'a>> {
        self.0.iter().filter(|one| one.round > 0)
    }

    /// Returns the id of every row that a whole run has given, with the head's first.
    pub fn ids(&self) -> IndexSet<&'a RowId> {
        self.side(Side::Head)
            .chain(self.side(Side::Base))
            .filter(|one| one.filter.is_none())
            .flat_map(|one| one.rows.keys().copied())
            .collect()
    }

    /// Returns what each measurement of a side saw of a row.
    pub fn observe(&self, side: Side, id: &RowId) -> Vec<Observation<'a>> {
        self.side(side).filter_map(|one| one.observe(id)).collect()
    }

    /// Returns how each measurement of a side ended, as observations of the case as a whole.
    pub fn endings(&self, side: Side) -> Vec<Observation<'a>> {
        let ending = |one: &Indexed<'a>| {
            one.crash
                .map_or(Observation::Finished, Observation::Crashed)
        };
        self.side(side).map(ending).collect()
    }
}
