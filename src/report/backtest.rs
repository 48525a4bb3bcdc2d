//! Writes the tables that the `backtest` command prints.

use super::{Table, markdown, words};
use crate::config::{Policy, Rule};
use crate::model::text;
use crate::verdict::backtest::{Backtest, PLANTED, RowScore, RuleScore, WARM_UP};

pub fn render(title: &str, result: &Backtest, policy: &Policy, table: Table) -> String {
    let percent = |fraction: f64| format!("{:.1}%", fraction * 100.0);
    let runs = |count: usize| format!("{count} ({})", percent(count as f64 / result.runs as f64));
    let rules = policy.general();

    let rule = |score: &RuleScore| {
        let setting = match score.rule {
            Rule::Adaptive => String::new(),
            Rule::Percent | Rule::Best => format!(" {}", percent(rules.threshold)),
            Rule::ZScore => format!(" {}", rules.sigmas),
        };
        let reruns = if score.reruns {
            percent(score.extra_runs)
        } else {
            "none".to_owned()
        };

        let [small, large] = score.found.map(percent);
        vec![
            format!("{}{setting}", score.rule.as_str()),
            reruns,
            runs(score.alarms),
            runs(score.passing_alarms),
            small,
            large,
        ]
    };

    let [small, large] = PLANTED.map(|size| format!("Finds {:.0}%", size * 100.0));
    let headings = [
        "Rule",
        "Re-runs",
        "Runs with an alarm",
        "Alarm did not last",
        &small,
        &large,
    ];
    let by_rule = table(
        &headings,
        &headings[1..],
        &result.rules.iter().map(rule).collect::<Vec<_>>(),
    );

    let row = |row: &RowScore| {
        let known = |value: Option<String>| value.unwrap_or_else(|| "too few runs".to_owned());
        vec![
            row.name.clone(),
            row.runs.to_string(),
            known(row.noise.map(words::noise)),
            known(row.noise.map(|_| words::shown_change(row.detectable))),
            row.alarms.to_string(),
        ]
    };

    let headings = ["Benchmark", "Runs", "Noise", "Can detect", "Alarms"];
    let by_row = table(
        &headings,
        &headings[1..],
        &result.rows.iter().map(row).collect::<Vec<_>>(),
    );

    format!(
        "{}: {} of {}, each judged against the run before it\n\n{}\n\n\
         The first {WARM_UP} runs only serve as history. \
         The runs that follow one stand in for re-runs of both sides. \
         \"Finds\" is the share of planted slowdowns that were called slower.\n\n\
         By the adaptive rule, noisiest first:\n\n{}\n\n",
        markdown::code_within(title, 300),
        text::count(result.runs, "run"),
        text::count(result.rows.len(), "benchmark"),
        by_rule.trim_end(),
        by_row.trim_end(),
    )
}
