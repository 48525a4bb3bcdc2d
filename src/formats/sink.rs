//! Where readers put what they find. The limits, and the checks that all formats share, live here.

use super::{MOST_ROWS, Reading, Unreadable};
use crate::model::{Problem, Row, RowId, RowSet, text};

const MOST_PROBLEMS: usize = 100;
const MOST_METRICS: usize = 64;

pub struct Sink {
    name: String,
    rows: RowSet,
    problems: Vec<Problem>,
    unlisted_problems: usize,
    unnamed: usize,
}

impl Sink {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), rows: RowSet::default(), problems: Vec::new(), unlisted_problems: 0, unnamed: 0 }
    }

    /// The id of the next row that has no name. Take one for an unreadable row too, or the
    /// rows after it would be compared with their neighbours.
    pub fn by_position(&mut self) -> RowId {
        self.unnamed += 1;
        RowId::named(if self.unnamed == 1 { self.name.clone() } else { format!("{} #{}", self.name, self.unnamed) })
    }

    pub fn row(&mut self, line: usize, mut row: Row) {
        let garbled = |text: &String| text.contains(char::REPLACEMENT_CHARACTER);
        let units = row.metrics.iter().map(|metric| &metric.unit);
        if units.chain([&row.id.name]).chain(row.id.params.values()).any(garbled) {
            return self.problem(line, format!("{}: the text is not UTF-8; save the file as UTF-8", row.id));
        }
        if let Some(headline) = row.metrics.first().filter(|metric| !metric.value.is_finite()) {
            return self.problem(line, format!("{}: {} is not a measurement", row.id, headline.value));
        }
        row.metrics.retain(|metric| metric.value.is_finite());
        row.metrics.truncate(MOST_METRICS);
        if !self.is_full() {
            self.rows.add(row);
        }
    }

    pub fn problem(&mut self, line: impl Into<Option<usize>>, message: impl AsRef<str>) {
        if self.problems.len() < MOST_PROBLEMS {
            let message = text::shorten(message.as_ref(), 300).into_owned();
            self.problems.push(Problem { file: None, line: line.into(), message });
        } else {
            self.unlisted_problems += 1;
        }
    }

    /// Past the limit on rows. A reader may stop, since the file will be refused.
    pub fn is_full(&self) -> bool {
        self.rows.count() > MOST_ROWS
    }

    pub fn finish(mut self, format: &'static str) -> Result<Reading, Unreadable> {
        if self.is_full() {
            return Err(Unreadable::TooManyRows);
        }
        if self.rows.count() == 0 && self.problems.is_empty() {
            self.problem(None, format!("no {format} results were found"));
        }
        let rows = std::mem::take(&mut self.rows).into_rows();
        Ok(Reading { format, rows, problems: self.into_problems() })
    }

    pub fn into_problems(mut self) -> Vec<Problem> {
        self.problems.sort_by_key(|problem| problem.line);
        if self.unlisted_problems > 0 {
            let message = format!("and {}", text::count(self.unlisted_problems, "more problem"));
            self.problems.push(Problem { file: None, line: None, message });
        }
        self.problems
    }
}
