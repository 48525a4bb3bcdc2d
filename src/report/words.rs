//! Writes marks, numbers and counts in the same way for every kind of report.

use crate::model::{Kind, text, unit};
use crate::trend::suite::Measure;
use crate::verdict::{Cause, DeviceTime, Figures, Finding, Line, Overall, Recheck, Tally};

const GREW: &str = "grew";
const SHRANK: &str = "shrank";
const TOO_NOISY: &str = "too noisy to judge";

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

/// Returns the words for a finding that has a cause.
fn caused(finding: Finding, cause: Cause) -> &'static str {
    match cause {
        Cause::PastBound if finding.is_bad() => "past a bound",
        Cause::PastBound => "past a bound on the base too",
        Cause::Removed => "removed",
        Cause::UnknownDirection => "changed in an unknown direction",
        Cause::Muted => "muted",
    }
}

/// Returns the words for what was found of one line.
pub fn line_finding(line: &Line) -> &'static str {
    if let Some(cause) = line.cause {
        return caused(line.finding, cause);
    }

    match line.finding {
        _ if line.noisy => TOO_NOISY,
        Finding::Slower if line.is_size() => GREW,
        Finding::Faster if line.is_size() => SHRANK,
        other => finding(other),
    }
}

/// Lists the counts of a tally, such as `1 slower, 2 faster, 31 unchanged`.
pub fn counts(tally: &Tally) -> String {
    let mut counts = Vec::new();
    for (&found, &count) in &tally.findings {
        let (apart, words) = match found {
            Finding::Slower => (tally.grew, Some(GREW)),
            Finding::Faster => (tally.shrank, Some(SHRANK)),
            // Noisy rows are counted last.
            Finding::Inconclusive => (tally.noisy, None),
            _ => (0, None),
        };
        let causes = tally.causes.get(&found).into_iter().flatten();
        let with_cause: usize = causes.clone().map(|(_, count)| count).sum();

        // A tally that was read back from an edited comment need not add up.
        counts.push((count.saturating_sub(apart + with_cause), finding(found)));
        counts.extend(words.map(|words| (apart, words)));
        counts.extend(causes.map(|(cause, count)| (*count, caused(found, *cause))));
    }
    counts.push((tally.noisy, TOO_NOISY));

    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, words)| format!("{count} {words}"))
        .collect();
    counts.join(", ")
}

/// Returns the mark and the few words that answer "can I merge this?".
pub fn verdict(kind: Kind, tally: &Tally) -> (&'static str, &'static str) {
    let performance = kind == Kind::Performance;
    let worst = tally.worst().unwrap_or(Finding::Skipped);
    let compared = tally.compared() + tally.with(Finding::Passes) + tally.with(Finding::Fixed);
    let cause = tally.only_cause(worst);

    let words = match worst {
        Finding::Crashed if cause == Some(Cause::Removed) => "Benchmarks were removed",
        Finding::Fails if cause == Some(Cause::Removed) => "Checks were removed",
        Finding::Slower if cause == Some(Cause::PastBound) => "A bound is not kept",
        Finding::Crashed => "Benchmarks broke",
        Finding::Fails => "Accuracy regressed",
        Finding::Slower if tally.grew == tally.with(worst) => "Memory or size grew",
        Finding::Slower => "Performance regressed",
        _ if tally.blocks => return ("❌", "A stage gave no results"),
        _ if cause == Some(Cause::PastBound) => "Past a bound, as the base is",
        _ if cause == Some(Cause::UnknownDirection) => "Values changed, for better or worse",
        _ if cause == Some(Cause::Muted) => "No regression found outside the muted rows",
        _ if compared == 0 => "Nothing could be compared",
        _ if compared == tally.noisy => "No regression found, but noise could hide one",
        _ if worst.is_doubt() && performance => {
            "No regression found, but some benchmarks could not be judged"
        }
        _ if worst.is_doubt() => "No new accuracy failure",
        Finding::Faster if tally.shrank == tally.with(worst) => "Smaller, with no regression",
        Finding::Faster => "Faster, with no regression",
        _ if performance => return ("✅", "No performance regression"),
        _ => return ("✅", "Accuracy holds"),
    };

    (mark(worst), words)
}

/// Says which slowdown has been ruled out, and in how many rows.
pub fn ruled_out(tally: &Tally) -> Option<String> {
    let most = tally.most_rule_out()?;
    Some(format!(
        "No slowdown above {}% in {} of {}.",
        most.percent, most.rows, most.of
    ))
}

/// Describes a stage's geometric mean, and whether it stands out from the noise.
pub fn overall(overall: Overall) -> String {
    let measure = if overall.of_sizes {
        Measure::Size
    } else {
        Measure::Speed
    };
    let change = mean_change(overall.change, measure);
    let rows = text::count(overall.rows, "row");
    format!(
        "Geometric mean of {rows}: {change} ({}).",
        noise(overall.margin)
    )
}

/// Says by how much a mean has become worse, such as `2.5% slower`.
pub fn mean_change(change: f64, measure: Measure) -> String {
    let (worse, better) = match measure {
        Measure::Speed => ("slower", "faster"),
        Measure::Size => ("larger", "smaller"),
        Measure::Other => ("worse", "better"),
    };
    let words = if change > 0.0 { worse } else { better };

    match format!("{:.1}%", change.abs() * 100.0) {
        size if size == "0.0%" => size,
        size => format!("{size} {words}"),
    }
}

/// Sums up the rows that are too noisy, with what would help.
pub fn too_noisy(rows: usize) -> String {
    format!(
        "{} {TOO_NOISY}. It helps to raise repeat, to pin the clocks, or to buy re-runs with the key detect.",
        text::count(rows, "row")
    )
}

/// Writes the smallest change that a row can show, given as a fraction.
pub fn shown_change(size: Option<f64>) -> String {
    match size {
        Some(size) => format!("{:.0}%", size * 100.0),
        None => "over 100%".to_owned(),
    }
}

/// Returns the unit to show a line's figures in, and the factor that converts them to it.
pub fn shown_unit(figures: &Figures) -> (f64, String) {
    unit::readable(figures.old.or(figures.new).unwrap_or(0.0), &figures.unit)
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
        _ if diff.is_infinite() => "from 0".to_owned(),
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
        let renamed = line.renamed_from.as_ref();
        let renamed = renamed.map(|old| format!("renamed from {old}"));
        let accepted = line.accepted_by.as_ref();
        let accepted = accepted.map(|by| format!("accepted by {by}"));
        let notes = [
            renamed.as_deref(),
            (line.finding == Finding::Fixed).then_some("fixed"),
            Some(line_finding(line)).filter(|words| [GREW, SHRANK].contains(words)),
            line.note.as_deref(),
            recheck,
            accepted.as_deref(),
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
        let (factor, unit) = shown_unit(figures);
        let scaled = |value: f64| number(value * factor);
        Self {
            name: if figures.secondary {
                format!("{} ({})", self.name, figures.metric)
            } else {
                self.name
            },
            new: figures.new.map(scaled).unwrap_or_default(),
            old: figures.old.map(scaled).unwrap_or_default(),
            unit,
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
