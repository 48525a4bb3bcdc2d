//! What the backups of merges, nights and the history have in common. `docs/storage.md` describes
//! their layout.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::text;
use crate::verdict::Outcome;

/// The version of the files that hold a merge's or a night's results.
pub const FORMAT: u32 = 1;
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

/// A backup holds results. What the jobs printed is deleted with their logs.
pub fn without_output(outcome: &Outcome) -> Outcome {
    let mut outcome = outcome.clone();
    outcome.comparison.excerpts.clear();

    for case in &mut outcome.cases {
        let reruns = case
            .pairs
            .iter_mut()
            .flat_map(|pair| [&mut pair.base, &mut pair.head]);
        let half = case.half.iter_mut().map(|half| &mut half.measurement);
        let firsts = case.head.iter_mut().chain(&mut case.base);
        for measurement in firsts.chain(reruns).chain(half) {
            measurement.tail.clear();
        }
    }
    outcome
}
