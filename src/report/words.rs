//! Writes marks, numbers and counts in the same way for every kind of report.

use crate::model::{Kind, text};
use crate::verdict::{DeviceTime, Figures, Finding, Line, Recheck, Tally};

pub fn mark(finding: Finding) -> &'static str {
    match finding {
        Finding::Crashed => "❌",
        Finding::Fails | Finding::Slower => "🔴",
        Finding::Inconclusive | Finding::BrokenBefore | Finding::NoBaseline => "⚠️",
        Finding::Faster => "🔆",
        Finding::New => "🆕",
        Finding::Skipped => "⏭️",
        Finding::Fixed | Finding::Unchanged | Finding::Passes => "✅",
    }
}

pub fn finding(finding: Finding) -> &'static str {
    match finding {
        Finding::Crashed => "broken",
        Finding::Fails => "newly failing",
        Finding::Slower => "slower",
        Finding::Inconclusive => "inconclusive",
        Finding::BrokenBefore => "failing on the base too",
        Finding::NoBaseline => "without a baseline",
        Finding::Faster => "faster",
        Finding::Fixed => "fixed",
        Finding::New => "new",
        Finding::Skipped => "skipped",
        Finding::Unchanged => "unchanged",
        Finding::Passes => "passing",
    }
}

/// Lists the counts of a tally, such as `1 slower, 2 faster, 31 unchanged`.
pub fn counts(tally: &Tally) -> String {
    let counts: Vec<String> = tally
        .findings
        .iter()
        .map(|(found, count)| format!("{count} {}", finding(*found)))
        .collect();
    counts.join(", ")
}

/// Returns the mark and the few words that answer "can I merge this?".
pub fn verdict(kind: Kind, tally: &Tally) -> (&'static str, &'static str) {
    let performance = kind == Kind::Performance;
    let worst = tally.worst().unwrap_or(Finding::Skipped);
    let compared = tally
        .findings
        .keys()
        .any(|found| !found.is_doubt() && !matches!(found, Finding::New | Finding::Skipped));
    let words = match worst {
        Finding::Crashed => "Benchmarks broke",
        Finding::Fails => "Accuracy regressed",
        Finding::Slower => "Performance regressed",
        _ if tally.blocks => return ("❌", "A stage gave no results"),
        _ if !compared => "Nothing could be compared",
        _ if worst.is_doubt() && performance => {
            "No regression found, but some benchmarks could not be judged"
        }
        _ if worst.is_doubt() => "No new accuracy failure",
        Finding::Faster => "Faster, with no regression",
        _ if performance => return ("✅", "No performance regression"),
        _ => return ("✅", "Accuracy holds"),
    };

    (mark(worst), words)
}

/// Writes a value with two decimals, or with four significant digits where that is more.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        ..1e-4 | 1e15.. => format!("{value:.3e}"),
        size @ ..10.0 => format!("{value:.*}", (3.0 - size.log10().floor()) as usize),
        ..1e6 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}

pub fn diff(diff: f64) -> String {
    match format!("{:+.2}%", diff * 100.0) {
        zero if zero[1..] == *"0.00%" => zero[1..].to_owned(),
        _ if diff >= 1e7 => format!("×{diff:.1e}"),
        diff => diff,
    }
}

/// Writes the noise with one decimal, so that it is not mistaken for the difference.
pub fn noise(noise: f64) -> String {
    format!("±{:.1}%", noise * 100.0)
}

/// A line's cells as plain text.
#[derive(Default)]
pub struct Cells {
    pub name: String,
    pub params: String,
    pub new: String,
    pub old: String,
    pub unit: String,
    pub diff: String,
    pub noise: String,
    pub note: String,
}

impl Cells {
    pub fn of(line: &Line) -> Self {
        let recheck = line.recheck.map(|recheck| match recheck {
            Recheck::Confirmed => "confirmed",
            Recheck::Cleared => "cleared by re-runs",
        });
        let notes = [
            (line.finding == Finding::Fixed).then_some("fixed"),
            line.note.as_deref(),
            recheck,
            (line.finding.is_bad() && !line.gates).then_some("does not fail the check"),
        ];

        let cells = Self {
            name: line.id.name.clone(),
            params: line.id.params_text(),
            note: notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
            ..Self::default()
        };
        match &line.figures {
            Some(figures) => cells.with(figures),
            None => cells,
        }
    }

    fn with(self, figures: &Figures) -> Self {
        Self {
            name: if figures.secondary {
                format!("{} ({})", self.name, figures.metric)
            } else {
                self.name
            },
            new: figures.new.map(number).unwrap_or_default(),
            old: figures.old.map(number).unwrap_or_default(),
            unit: figures.unit.clone(),
            diff: figures.diff().map(diff).unwrap_or_default(),
            noise: figures.noise.map(noise).unwrap_or_default(),
            ..self
        }
    }
}

/// Says what the re-runs found, and how much device time was spent and saved.
pub fn effort<'a>(lines: impl Iterator<Item = &'a Line>, time: DeviceTime) -> String {
    let rechecks: Vec<Recheck> = lines.filter_map(|line| line.recheck).collect();
    let confirmed = rechecks
        .iter()
        .filter(|recheck| **recheck == Recheck::Confirmed)
        .count();

    let mut words = String::new();
    if !rechecks.is_empty() {
        words += &format!(
            "Re-runs confirmed {} and cleared {}. ",
            text::count(confirmed, "row"),
            rechecks.len() - confirmed
        );
    }

    words += &format!("Device time: {} spent", text::duration(time.spent));
    if time.reruns > 0.0 {
        words += &format!(" ({} on re-runs)", text::duration(time.reruns));
    }

    format!("{words}, {} saved by skipping.", text::duration(time.saved))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_the_digits_that_matter() {
        let shown = [
            3260.03,
            33.35,
            1.0,
            0.021960555,
            0.00001234,
            123456789.4,
            0.0,
        ]
        .map(number);

        assert_eq!(
            shown,
            [
                "3260.03",
                "33.35",
                "1.000",
                "0.02196",
                "1.234e-5",
                "123456789",
                "0"
            ]
        );

        assert_eq!(
            [-0.00001, 0.0457, -0.2].map(diff),
            ["0.00%", "+4.57%", "-20.00%"]
        );
    }
}
