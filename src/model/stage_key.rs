//! Names one stage on one testbed, which is the unit that is planned, run and reported.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Testbed;

/// It is shown and stored as `perf (gfx942)`, or as `perf` for a stage without testbeds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct StageKey {
    pub stage: String,
    pub testbed: Option<Testbed>,
}

impl StageKey {
    pub fn new(stage: &str, testbed: Option<&Testbed>) -> Self {
        Self {
            stage: stage.to_owned(),
            testbed: testbed.cloned(),
        }
    }

    /// Returns whether it passes a filter, in which an empty name stands for any.
    pub fn matches(&self, stage: &str, testbed: &str) -> bool {
        let own_testbed = self.testbed.as_ref().map_or("", Testbed::as_str);
        let allows = |wanted: &str, own: &str| wanted.is_empty() || wanted == own;
        allows(stage, &self.stage) && allows(testbed, own_testbed)
    }
}

impl fmt::Display for StageKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.testbed {
            Some(testbed) => write!(f, "{} ({testbed})", self.stage),
            None => f.write_str(&self.stage),
        }
    }
}

impl From<StageKey> for String {
    fn from(key: StageKey) -> Self {
        key.to_string()
    }
}

/// A config allows no parentheses in a stage's name, so the stored form has only one reading.
impl From<String> for StageKey {
    fn from(text: String) -> Self {
        if let Some((stage, testbed)) = text
            .strip_suffix(')')
            .and_then(|rest| rest.split_once(" ("))
            && let Ok(testbed) = testbed.parse()
        {
            return Self::new(stage, Some(&testbed));
        }

        Self {
            stage: text,
            testbed: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_stored_as_it_is_shown_and_read_back() {
        let testbed: Testbed = "gfx942".parse().unwrap();
        for (key, text) in [
            (StageKey::new("perf", None), "perf"),
            (
                StageKey::new("big models", Some(&testbed)),
                "big models (gfx942)",
            ),
        ] {
            assert_eq!(serde_json::json!(key), text);
            assert_eq!(StageKey::from(text.to_owned()), key);
        }
    }
}
