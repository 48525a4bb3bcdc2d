//! `benchwarden judge` applies the default rule to JSON lines, so that the rule can be scored. The
//! command is hidden, and is free to change.
//!
//! Each line is one stage of a pull request. If its rows have `base`, both sides can run again, as
//! they can in a pull request. Otherwise only the head can.

use std::io::{BufRead, BufWriter, Read, Write};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::ExitStatus;
use crate::config::Policy;
use crate::formats::MAX_BYTES;
use crate::model::{Better, Side};
use crate::verdict::replay::{self, Replayed};
use crate::verdict::rules::{Budget, Ruling, Sides};

#[derive(Deserialize)]
struct Request {
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    better: Better,
    /// The row's earlier values, oldest first. Without `base`, the last of them is the baseline.
    #[serde(default)]
    history: Vec<Option<f64>>,
    /// The baseline, and then its re-runs.
    base: Option<Vec<f64>>,
    /// The head's first value, and then its re-runs.
    head: Vec<f64>,
    /// With `base`, this counts pairs.
    #[serde(default)]
    reruns_left: u32,
}

#[derive(Serialize)]
struct Answer<'a> {
    paired: bool,
    rows: Vec<RowAnswer<'a>>,
}

#[derive(Serialize)]
struct RowAnswer<'a> {
    name: &'a str,
    verdict: &'static str,
}

pub fn run() -> anyhow::Result<ExitStatus> {
    let mut output = BufWriter::new(std::io::stdout().lock());
    let mut input = std::io::stdin().lock();
    for number in 1.. {
        let mut line = String::new();
        let mut limited = input.by_ref().take(MAX_BYTES as u64 + 1);
        if limited.read_line(&mut line)? == 0 {
            break;
        }
        ensure!(
            line.len() <= MAX_BYTES,
            "line {number} is longer than the limit of {} MiB",
            MAX_BYTES >> 20
        );
        if line.trim().is_empty() {
            continue;
        }

        let request: Request =
            serde_json::from_str(&line).with_context(|| format!("line {number} cannot be read"))?;
        ensure!(
            request.rows.iter().all(|row| !row.head.is_empty()),
            "line {number}: a row's head is empty"
        );

        serde_json::to_writer(&mut output, &answer(&request.rows))?;
        writeln!(output)?;
        output.flush()?;
    }

    Ok(ExitStatus::Success)
}

fn answer(rows: &[Row]) -> Answer<'_> {
    let policy = Policy::default();
    let histories: Vec<Vec<f64>> = rows.iter().map(Row::history).collect();
    let (positions, mut replayed): (Vec<usize>, Vec<Replayed>) = rows
        .iter()
        .zip(&histories)
        .enumerate()
        .filter_map(|(at, (row, history))| Some((at, row.replayed(history, &policy)?)))
        .unzip();
    let outputs = replay::together(&mut replayed, |_, row, suite| row.judge(suite));

    let mut answers: Vec<RowAnswer> = rows
        .iter()
        .map(|row| RowAnswer {
            name: &row.name,
            verdict: "inconclusive",
        })
        .collect();
    for ((at, row), output) in positions.into_iter().zip(&replayed).zip(outputs) {
        answers[at].verdict = verdict(row, output.ruling);
    }

    Answer {
        paired: rows.iter().any(|row| row.base.is_some()),
        rows: answers,
    }
}

impl Row {
    fn history(&self) -> Vec<f64> {
        let values = self.history.iter().flatten().copied();
        values.filter(|value| *value > 0.0).collect()
    }

    /// Returns `None` if the row has no baseline, or a value that is not above zero.
    fn replayed<'a>(&self, history: &'a [f64], policy: &Policy) -> Option<Replayed<'a>> {
        let (history, base, sides) = match &self.base {
            Some(base) => (history, base.clone(), Sides::Both),
            None => {
                let (baseline, history) = history.split_last()?;
                (history, vec![*baseline], Sides::Head)
            }
        };
        if base.is_empty() || base.iter().chain(&self.head).any(|value| *value <= 0.0) {
            return None;
        }

        let begun = base.len().max(self.head.len()) as u32 - 1;
        let budget = match begun.saturating_add(self.reruns_left) {
            0 => Budget::NONE,
            pairs => Budget {
                sides,
                pairs,
                is_spent: self.reruns_left == 0,
            },
        };

        Some(Replayed {
            rules: policy.general(),
            better: self.better,
            history: &history[history.len().saturating_sub(policy.history - 1)..],
            base,
            head: self.head.clone(),
            budget,
        })
    }
}

fn verdict(row: &Replayed, ruling: Ruling) -> &'static str {
    match ruling {
        Ruling::Unchanged => "unchanged",
        Ruling::Faster => "faster",
        Ruling::Slower => "slower",
        Ruling::Inconclusive | Ruling::TooNoisy => "inconclusive",
        Ruling::Rerun if row.budget.sides == Sides::Head => "rerun",
        Ruling::Rerun if row.next_side() == Side::Head => "rerun_head",
        Ruling::Rerun => "rerun_base",
    }
}
