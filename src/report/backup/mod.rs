//! What the backups of merges, nights and the history have in common. `docs/storage.md` describes
//! their layout.

mod values;

use std::io::Cursor;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use crate::model::{CaseEvidence, Side, text};
use crate::verdict::Outcome;

/// The version of the files that hold a merge's or a night's results.
pub const FORMAT: u32 = 1;
/// In this version, a run's rows are in files of their own.
const FORMAT_OF_LARGE_RUNS: u32 = 2;
/// A run gets the later format if its file would be larger than this. Its files of rows are no
/// larger either.
const MAX_USUAL_BYTES: usize = 8 << 20;
/// GitHub warns of a file over 50 MB, and an upload in base64 is a third larger than its file.
const MAX_FILE_BYTES: usize = 25 << 20;
const MAX_NAME_CHARS: usize = 110;

/// Makes one part of a path from a stage or a branch. `perf (gfx942)` becomes `perf@gfx942`, and
/// `release/7` becomes `release%2F7`.
pub fn file_name(title: &impl ToString) -> String {
    let title = title.to_string();
    let title = text::shorten(&title, MAX_NAME_CHARS)
        .replace(" (", "@")
        .replace(')', "");

    let mut name = String::new();
    for letter in title.chars() {
        if letter.is_alphanumeric() || " ._-@".contains(letter) {
            name.push(letter);
        } else {
            name.extend(utf8_percent_encode(&letter.to_string(), NON_ALPHANUMERIC));
        }
    }

    // Git takes no name that starts with `.git`.
    if name.starts_with('.') || name.is_empty() {
        name.insert(0, '_');
    }
    name
}

/// A file's path and its content.
pub type File = (String, String);

#[derive(Serialize)]
struct RunFile<'a> {
    format: u32,
    #[serde(flatten)]
    about: &'a Value,
    run: &'a Outcome,
    #[serde(flatten)]
    rows: Option<RowFiles>,
}

/// Says where the rows of a large run are, and how to read their lists of values.
#[derive(Serialize)]
struct RowFiles {
    #[serde(rename = "row_files")]
    names: Vec<String>,
    /// For each case, this has the round and the side of each value in a list.
    columns: Vec<Vec<(u32, Side)>>,
}

/// Returns the files of one run, whose paths start with `stem`. The first of them has the fields of
/// `about` before the run. What the jobs printed is left out, since it is deleted with their logs.
pub fn run_files(stem: &str, about: &Value, mut run: Outcome) -> Vec<File> {
    run.comparison.excerpts.clear();
    for measurement in run.cases.iter_mut().flat_map(CaseEvidence::all_mut) {
        measurement.tail.clear();
    }

    let path = format!("{stem}.json");
    let usual = RunFile {
        format: FORMAT,
        about,
        run: &run,
        rows: None,
    };
    if let Some(text) = pretty_within(&usual, MAX_USUAL_BYTES) {
        return vec![(path, text)];
    }

    let contents = values::files(&run.cases, MAX_USUAL_BYTES);
    let name = stem.rsplit('/').next().unwrap_or(stem);
    let endings = (1..=contents.len()).map(|number| format!("+rows-{number}.jsonl"));
    let columns = |case: &CaseEvidence| case.all().map(|(round, side, _)| (round, side)).collect();
    let rows = RowFiles {
        names: endings.clone().map(|end| format!("{name}{end}")).collect(),
        columns: run.cases.iter().map(columns).collect(),
    };

    for case in &mut run.cases {
        case.take_rows();
    }
    let large = RunFile {
        format: FORMAT_OF_LARGE_RUNS,
        about,
        run: &run,
        rows: Some(rows),
    };
    let text = serde_json::to_string(&large).expect("a run has string keys") + "\n";

    let row_files = endings.map(|end| format!("{stem}{end}")).zip(contents);
    let all = [(path, text)].into_iter().chain(row_files);
    all.flat_map(|(path, text)| pieces(path, text)).collect()
}

/// Returns `None`, without writing all of it, if the file would be larger than `max_bytes`.
fn pretty_within(file: &RunFile, max_bytes: usize) -> Option<String> {
    let mut buffer = vec![0; max_bytes];
    let mut cursor = Cursor::new(buffer.as_mut_slice());
    serde_json::to_writer_pretty(&mut cursor, file).ok()?;

    let length = cursor.position() as usize;
    Some(format!("{}\n", str::from_utf8(&buffer[..length]).ok()?))
}

/// Returns a file as it is or, if GitHub might refuse it, cut into `PATH.001`, `PATH.002` and so
/// on.
pub fn pieces(path: String, mut text: String) -> Vec<File> {
    if text.len() <= MAX_FILE_BYTES {
        text.shrink_to_fit();
        return vec![(path, text)];
    }

    let mut pieces = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(rest.floor_char_boundary(MAX_FILE_BYTES));
        pieces.push((format!("{path}.{:03}", pieces.len() + 1), piece.to_owned()));
        rest = after;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_too_large_for_github_is_cut_between_characters() {
        let text = "€".repeat(MAX_FILE_BYTES / 2);
        let (paths, contents): (Vec<_>, Vec<_>) =
            pieces("a".into(), text.clone()).into_iter().unzip();

        assert_eq!(paths, ["a.001", "a.002"]);
        assert!(contents.iter().all(|piece| piece.len() <= MAX_FILE_BYTES));
        assert!(contents.concat() == text);
    }
}
