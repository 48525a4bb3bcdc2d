//! Tells a command which rows a re-run wants, as a list and as a regular expression.

use std::collections::HashSet;

use crate::model::{Failure, Measurement};

/// The name of the list in the output folder. It is never read as a result file.
pub const LIST_FILE: &str = ".benchwarden-rows";
/// Linux limits a variable to 128 KiB, and some libraries give up on a longer expression sooner.
const MAX_PATTERN_BYTES: usize = 32 << 10;
/// RE2, Rust and POSIX all take these for operators. POSIX forbids escaping any other character.
const OPERATORS: &str = r"\.^$*+?()[{|";

pub struct RowFilter<'a> {
    pub names: &'a [String],
    /// This matches each name in full, and nothing else.
    pub pattern: String,
}

impl<'a> RowFilter<'a> {
    /// Returns `None` if all rows are wanted, or if these names cannot be passed to a command.
    pub fn new(names: &'a [String]) -> Option<Self> {
        let fits_a_line = |name: &String| !name.is_empty() && !name.contains(char::is_control);
        if names.is_empty() || !names.iter().all(fits_a_line) {
            return None;
        }

        // Go splits a pattern at each slash that is outside parentheses, and matches the parts
        // against a benchmark's levels. Each name therefore has its own anchors, and no group.
        let alternatives: Vec<String> = names
            .iter()
            .map(|name| format!("^{}$", escape(name)))
            .collect();
        let pattern = alternatives.join("|");
        (pattern.len() <= MAX_PATTERN_BYTES).then_some(Self { names, pattern })
    }

    pub fn list(&self) -> String {
        self.names.join("\n") + "\n"
    }

    /// Returns whether the command ended by itself without giving every wanted row. A tool does
    /// that if it knows its benchmarks by other names than it prints.
    pub fn missed(&self, measurement: &Measurement) -> bool {
        if matches!(
            measurement.failure,
            Some(Failure::Timeout(_) | Failure::Signal(_))
        ) {
            return false;
        }

        let given: HashSet<&str> = measurement.names_that_ran().collect();
        !self.names.iter().all(|name| given.contains(name.as_str()))
    }
}

fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for letter in name.chars() {
        if OPERATORS.contains(letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const WANTED: [&str; 4] = [
        "gemm<float, 8>/1024",
        r"test[a.b-c]{2}(x|y)*+?^$\",
        "scan: 4 KiB & ünï #1",
        "op7",
    ];
    const OTHERS: [&str; 4] = ["op70", "top7", "gemm<float, 8>/10240", "y"];

    #[test]
    fn the_pattern_matches_the_same_names_in_rust_and_in_posix() {
        let names = WANTED.map(str::to_owned);
        let pattern = RowFilter::new(&names).unwrap().pattern;
        let all = [WANTED, OTHERS].concat();

        let regex = regex::Regex::new(&pattern).unwrap();
        let matched: Vec<&str> = all
            .iter()
            .copied()
            .filter(|name| regex.is_match(name))
            .collect();
        assert_eq!(matched, WANTED);

        let grep = Command::new("sh")
            .args(["-c", r#"printf '%s\n' "$@" | grep -E "$0""#, &pattern])
            .args(&all)
            .output()
            .unwrap();
        let printed = String::from_utf8(grep.stdout).unwrap();
        assert_eq!(printed.lines().collect::<Vec<_>>(), WANTED);
    }

    #[test]
    fn names_that_cannot_be_passed_on_give_no_filter() {
        let many: Vec<String> = (0..10_000).map(|n| format!("row{n}")).collect();
        for names in [vec![], vec!["two\nlines".to_owned()], many] {
            assert!(RowFilter::new(&names).is_none());
        }
    }
}
