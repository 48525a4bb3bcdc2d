//! The errors that the world's processes log. A test fails on one that it has not announced, since
//! an internal fault may be retried away and leave no other trace.

use std::sync::{LazyLock, Mutex};

use regex::Regex;
use serde_json::{Map, Value};

use super::World;

static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").unwrap());
static TEXT_ERROR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z +ERROR ").unwrap());

/// What a test has said about errors, and the errors that are not in the file `log`.
#[derive(Default)]
pub struct Errors {
    expected: Mutex<Vec<String>>,
    tolerated: Mutex<Vec<String>>,
    from_commands: Mutex<Vec<String>>,
}

/// Returns the text of a log line whose level is ERROR, in either of the log's formats.
fn error_in(line: &str) -> Option<String> {
    let Ok(fields) = serde_json::from_str::<Map<String, Value>>(line) else {
        let line = COLOUR.replace_all(line, "");
        return TEXT_ERROR.is_match(&line).then(|| line.into_owned());
    };
    if fields.get("level")? != "ERROR" {
        return None;
    }

    // Strings are taken without JSON's escapes, so that the same words match in both formats.
    let plain = |value: &Value| match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Some(fields.values().map(plain).collect::<Vec<_>>().join(" "))
}

impl World {
    /// Allows errors that contain these words, and fails the test if none has been logged by the
    /// time the world is dropped.
    pub fn expect_error(&self, words: &str) {
        self.errors.expected.lock().unwrap().push(words.to_owned());
    }

    /// Allows errors that contain these words, for a test whose timing decides whether any comes.
    pub fn tolerate_error(&self, words: &str) {
        self.errors.tolerated.lock().unwrap().push(words.to_owned());
    }

    /// Notes the errors in the standard error of a command that does not write to the file `log`.
    pub fn note_errors(&self, output: &str) {
        let mut errors = self.errors.from_commands.lock().unwrap();
        errors.extend(output.lines().filter_map(error_in));
    }

    /// Describes each error that the test did not announce, and each expected one that is missing.
    pub(super) fn error_complaints(&self, log: &str) -> Vec<String> {
        let expected = self.errors.expected.lock().unwrap();
        let tolerated = self.errors.tolerated.lock().unwrap();
        let mut logged = self.errors.from_commands.lock().unwrap().clone();
        logged.extend(log.lines().filter_map(error_in));

        let mut complaints = Vec::new();
        for error in &logged {
            let mut announced = expected.iter().chain(tolerated.iter());
            if !announced.any(|words| error.contains(words)) {
                complaints.push(format!("an error was not expected: {error}"));
            }
        }
        for words in expected.iter() {
            if !logged.iter().any(|error| error.contains(words)) {
                complaints.push(format!("an expected error was not logged: {words}"));
            }
        }

        complaints
    }
}
