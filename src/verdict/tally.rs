//! Counts lines by what was found, for a headline or a status.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, Comparison, Finding, Line};
use crate::model::{Kind, is_default};

/// The size that a headline names has been ruled out in at least this share of the judged rows.
const MOST: f64 = 0.75;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub findings: BTreeMap<Finding, usize>,
    pub blocks: bool,
    /// This many of the inconclusive lines are only too noisy.
    #[serde(skip_serializing_if = "is_default")]
    pub noisy: usize,
    /// This many of the slower lines are sizes.
    #[serde(skip_serializing_if = "is_default")]
    pub grew: usize,
    /// This many of the faster lines are sizes.
    #[serde(skip_serializing_if = "is_default")]
    pub shrank: usize,
    /// This counts, for each finding, the lines that have a cause.
    #[serde(skip_serializing_if = "is_default")]
    pub causes: BTreeMap<Finding, BTreeMap<Cause, usize>>,
    /// This counts the unchanged lines by the slowdown that they rule out, in whole per cent.
    #[serde(skip_serializing_if = "is_default")]
    pub ruled_out: BTreeMap<u32, usize>,
}

/// A slowdown of more than `percent` would have shown in `rows` of the `of` that were compared.
#[derive(Debug, PartialEq)]
pub struct RuledOut {
    pub percent: u32,
    pub rows: usize,
    pub of: usize,
}

impl Tally {
    /// Counts a comparison's lines of one kind, or all its lines if `kind` is `None`.
    pub fn of(comparison: &Comparison, kind: Option<Kind>) -> Self {
        let mut tally = Self::default();
        let fails_as_a_whole = comparison.gates && comparison.failure.is_some();
        for line in &comparison.lines {
            if kind.is_none_or(|kind| kind == line.kind) {
                tally.count(line);
                tally.blocks |= fails_as_a_whole;
            }
        }
        tally
    }

    pub fn count(&mut self, line: &Line) {
        *self.findings.entry(line.finding).or_default() += 1;
        self.blocks |= line.blocks();
        self.noisy += usize::from(line.noisy);

        if let Some(cause) = line.cause {
            self.add_cause(line.finding, cause, 1);
            return;
        }

        let ruled_out = line.figures.as_ref().and_then(|figures| figures.ruled_out);
        match (line.finding, ruled_out) {
            (Finding::Slower, _) if line.is_size() => self.grew += 1,
            (Finding::Faster, _) if line.is_size() => self.shrank += 1,
            (Finding::Unchanged, Some(size)) => {
                // A hundredth of a per cent is forgiven, so that exactly 1 % is not rounded up.
                let percent = (100.0 * size - 0.01).ceil().max(1.0) as u32;
                *self.ruled_out.entry(percent).or_default() += 1;
            }
            _ => {}
        }
    }

    /// Counts a line as inconclusive that has been counted as a gain.
    pub fn withdraw_gain(&mut self, line: &Line) {
        let Some(gains) = self.findings.remove(&Finding::Faster) else {
            return;
        };
        if gains > 1 {
            self.findings.insert(Finding::Faster, gains - 1);
        }
        self.shrank = self.shrank.saturating_sub(usize::from(line.is_size()));
        *self.findings.entry(Finding::Inconclusive).or_default() += 1;
    }

    fn add_cause(&mut self, finding: Finding, cause: Cause, count: usize) {
        let causes = self.causes.entry(finding).or_default();
        *causes.entry(cause).or_default() += count;
    }

    pub fn add(&mut self, other: &Self) {
        for (finding, causes) in &other.causes {
            for (cause, count) in causes {
                self.add_cause(*finding, *cause, *count);
            }
        }
        for (finding, count) in &other.findings {
            *self.findings.entry(*finding).or_default() += count;
        }
        for (percent, count) in &other.ruled_out {
            *self.ruled_out.entry(*percent).or_default() += count;
        }
        self.blocks |= other.blocks;
        self.noisy += other.noisy;
        self.grew += other.grew;
        self.shrank += other.shrank;
    }

    pub fn with(&self, finding: Finding) -> usize {
        self.findings.get(&finding).copied().unwrap_or(0)
    }

    /// Returns the cause that all lines with this finding share, if there is one.
    pub fn only_cause(&self, finding: Finding) -> Option<Cause> {
        let (cause, count) = self.causes.get(&finding)?.first_key_value()?;
        (*count == self.with(finding)).then_some(*cause)
    }

    /// Returns the worst finding. Noisy lines count only if no other line was judged.
    pub fn worst(&self) -> Option<Finding> {
        let is_only_noise = self.with(Finding::Inconclusive) == self.noisy;
        let are_others_judged = self.compared() > self.noisy || self.with(Finding::Passes) > 0;
        let mut findings = self.findings.keys().copied();
        findings.find(|finding| {
            *finding != Finding::Inconclusive || !is_only_noise || !are_others_judged
        })
    }

    /// Returns how many benchmarks had a value on both sides.
    pub fn compared(&self) -> usize {
        use Finding::{Faster, Inconclusive, Slower, Unchanged};
        [Slower, Inconclusive, Faster, Unchanged]
            .map(|finding| self.with(finding))
            .iter()
            .sum()
    }

    /// Returns the smallest slowdown that most of the unchanged lines rule out. A line that is
    /// faster rules out any.
    pub fn most_rule_out(&self) -> Option<RuledOut> {
        let judged: usize = self.ruled_out.values().sum();
        let mut covered = 0;
        for (&percent, count) in &self.ruled_out {
            covered += count;
            if covered as f64 >= MOST * judged as f64 {
                return Some(RuledOut {
                    percent,
                    rows: covered + self.with(Finding::Faster),
                    of: self.compared(),
                });
            }
        }
        None
    }
}
