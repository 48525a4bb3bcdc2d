//! `benchwarden judge` applies the default rule to JSON lines, so that the rule can be scored. The
//! command is hidden, and is free to change.

use std::io::{BufRead, BufWriter, Write};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::json;

use super::ExitStatus;
use crate::config::Policy;
use crate::model::Better;
use crate::verdict::rules::{self, RuleInput, Ruling};

#[derive(Deserialize)]
struct Request {
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    better: Better,
    /// The row's earlier values, oldest first. The last value is the baseline.
    history: Vec<Option<f64>>,
    head: Vec<f64>,
    #[serde(default)]
    reruns_left: u32,
}

pub fn run() -> anyhow::Result<ExitStatus> {
    let policy = Policy::default();
    let mut output = BufWriter::new(std::io::stdout().lock());
    for (number, line) in (1..).zip(std::io::stdin().lock().lines()) {
        let line = line?;
        if line.trim().is_empty() {
            continue;
        }

        let request: Request =
            serde_json::from_str(&line).with_context(|| format!("line {number} cannot be read"))?;
        ensure!(
            request.rows.iter().all(|row| !row.head.is_empty()),
            "line {number}: a row's head is empty"
        );

        let rows: Vec<_> = request
            .rows
            .iter()
            .map(|row| {
                let verdict = verdict(row, &policy, request.rows.len());
                json!({"name": row.name, "verdict": verdict})
            })
            .collect();
        writeln!(output, "{}", json!({"rows": rows}))?;
        output.flush()?;
    }

    Ok(ExitStatus::Success)
}

fn verdict(row: &Row, policy: &Policy, rows: usize) -> &'static str {
    let past: Vec<f64> = row
        .history
        .iter()
        .flatten()
        .copied()
        .filter(|value| *value > 0.0)
        .collect();
    if past.is_empty() || row.head.iter().any(|value| *value <= 0.0) {
        return "inconclusive";
    }

    let (history, base) = past[past.len().saturating_sub(policy.history)..]
        .split_at(past.len().min(policy.history) - 1);
    let input = RuleInput::unpaired(
        policy.general(),
        row.better,
        history,
        base,
        &row.head,
        row.reruns_left,
        rows,
    );

    match rules::judge(&input).ruling {
        Ruling::Unchanged => "unchanged",
        Ruling::Faster => "faster",
        Ruling::Slower => "slower",
        Ruling::Inconclusive => "inconclusive",
        Ruling::Rerun => "rerun",
    }
}
