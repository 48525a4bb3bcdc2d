//! Collects the lines that `doctor` prints.

use crate::model::text;

#[derive(Default)]
pub struct Findings {
    pub text: String,
    pub failed: bool,
}

impl Findings {
    pub fn add(&mut self, mark: &str, what: &str, message: &str) {
        self.text += &format!("{mark} {what}: {}\n", text::one_line(message));
    }

    /// Notes the outcome of one check, with the remedy if it failed. Returns the value that it
    /// found.
    pub fn check<T>(
        &mut self,
        what: &str,
        found: anyhow::Result<(T, String)>,
        remedy: &str,
    ) -> Option<T> {
        match &found {
            Ok((_, message)) => self.add("✅", what, message),
            Err(error) => self.add("❌", what, &format!("{error:#}. {remedy}")),
        }
        self.failed |= found.is_err();
        found.ok().map(|(value, _)| value)
    }

    pub fn check_none_missing(&mut self, what: &str, missing: &[String], remedy: &str) {
        let found = if missing.is_empty() {
            Ok(((), "all that is needed".to_owned()))
        } else {
            Err(anyhow::anyhow!("missing {}", missing.join(", ")))
        };
        self.check(what, found, remedy);
    }
}
