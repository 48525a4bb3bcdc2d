//! A benchmark that has become faster and wrong is no gain. Its accuracy may be checked in another
//! stage, so this is found out only when the stages are reported together.

use std::collections::HashSet;

use super::{Finding, Line};

/// The names of the rows whose accuracy newly fails.
pub struct InaccurateRows(HashSet<String>);

impl InaccurateRows {
    pub fn among<'a>(lines: impl Iterator<Item = &'a Line>) -> Self {
        let failing = lines.filter(|line| line.finding == Finding::Fails);
        Self(failing.map(|line| line.id.name.clone()).collect())
    }

    /// Makes a line inconclusive if it is the gain of one of these rows. Returns whether it has.
    pub fn doubt_gain(&self, line: &mut Line) -> bool {
        let is_false_gain = line.finding == Finding::Faster && self.0.contains(&line.id.name);
        if is_false_gain {
            line.cast_doubt("faster, but its accuracy now fails".to_owned());
        }
        is_false_gain
    }
}
