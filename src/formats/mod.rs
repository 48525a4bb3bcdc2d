//! Reads what benchmark tools print. A reader returns the rows it understood together with the
//! problems it met, and does no I/O. To add a format, write its file and list it in [`FORMATS`].

mod accuracy;
mod ck;
mod csv;
pub mod json;
mod migraphx;
pub mod number;
mod pytorch;
mod sink;
pub mod table;
mod tvm;
pub mod wide;

use std::collections::HashMap;

use crate::model::{Kind, Problem, Row, RowId, text};
pub use sink::Sink;

/// The largest result file, or standard output, that is read.
pub const MOST_BYTES: usize = 128 << 20;
/// The most rows in one file, and in one case.
pub const MOST_ROWS: usize = 50_000;

/// Detects the format by content.
pub const AUTO: &str = "auto";
/// No reader: the runner times the command.
pub const TIME: &str = "time";

struct Format {
    id: &'static str,
    /// The comment that reports a crash of this tool.
    kind: Kind,
    detect: fn(&str) -> bool,
    read: fn(&str, &mut Sink),
}

/// Tried in this order, so the more particular formats come first.
const FORMATS: &[Format] = &[pytorch::FORMAT, tvm::FORMAT, csv::FORMAT, ck::FORMAT, migraphx::FORMAT, accuracy::FORMAT];

#[derive(Debug)]
pub struct Reading {
    pub format: &'static str,
    pub rows: Vec<Row>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is empty")]
    Empty,
    #[error("it is larger than the limit of {} MiB", MOST_BYTES >> 20)]
    TooLarge,
    #[error("it has more than the limit of {MOST_ROWS} rows")]
    TooManyRows,
    #[error("it fits no known format (tried {})", ids().join(", "))]
    Undetected,
    #[error("there is no format {0:?} for files (there are {AUTO}, {known})", known = ids().join(", "))]
    UnknownFormat(String),
}

pub fn ids() -> Vec<&'static str> {
    FORMATS.iter().map(|format| format.id).collect()
}

pub fn kind_of(id: &str) -> Kind {
    FORMATS.iter().find(|format| format.id == id).map_or(Kind::Performance, |format| format.kind)
}

/// Reads one file. `name` names the rows that the tool leaves unnamed.
pub fn read(bytes: &[u8], format: &str, name: &str) -> Result<Reading, Unreadable> {
    if bytes.len() > MOST_BYTES {
        return Err(Unreadable::TooLarge);
    }
    let text = text::as_lines(&text::decode(bytes));
    if text.trim().is_empty() {
        return Err(Unreadable::Empty);
    }
    let format = if format.eq_ignore_ascii_case(AUTO) {
        FORMATS.iter().find(|known| (known.detect)(&text)).ok_or(Unreadable::Undetected)?
    } else {
        let found = FORMATS.iter().find(|known| known.id.eq_ignore_ascii_case(format));
        found.ok_or_else(|| Unreadable::UnknownFormat(format.to_owned()))?
    };
    let mut sink = Sink::new(name);
    (format.read)(&text, &mut sink);
    sink.finish(format.id)
}

/// The rows and problems of several files. Rows of different files are never samples of each
/// other, so those that have the same identity get their file as a parameter.
pub fn join(readings: Vec<(String, Reading)>) -> (Vec<Row>, Vec<Problem>) {
    let mut files_with: HashMap<RowId, usize> = HashMap::new();
    for row in readings.iter().flat_map(|(_, reading)| &reading.rows) {
        *files_with.entry(row.id.clone()).or_default() += 1;
    }
    let (mut rows, mut problems) = (Vec::new(), Vec::new());
    for (file, reading) in readings {
        for mut row in reading.rows {
            row.file = Some(file.clone());
            if files_with[&row.id] > 1 {
                row.id = row.id_in_file();
            }
            rows.push(row);
        }
        problems.extend(reading.problems.into_iter().map(|problem| Problem { file: Some(file.clone()), ..problem }));
    }
    (rows, problems)
}

/// Reads a `baseline` file, whose rows have means and sigmas.
pub fn read_reference(bytes: &[u8]) -> Result<Vec<Row>, String> {
    let reading = read(bytes, pytorch::FORMAT.id, "baseline").map_err(|error| error.to_string())?;
    reading.problems.first().map_or(Ok(reading.rows), |problem| Err(problem.to_string()))
}

/// Lines with their numbers, counted from 1.
fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines())
}

/// A regular expression that is compiled on first use.
macro_rules! regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<::regex::Regex> =
            std::sync::LazyLock::new(|| ::regex::Regex::new($pattern).expect("the pattern is a constant"));
        &*COMPILED
    }};
}
pub(crate) use regex;

#[cfg(test)]
mod tests;
