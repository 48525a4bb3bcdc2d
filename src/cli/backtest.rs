//! `benchwarden backtest` replays a history, and shows how often each rule would have raised an
//! alarm.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use super::{ExitStatus, print, serve, table_style};
use crate::config::{Percent, Policy, Tuning};
use crate::formats::wide;
use crate::model::{Better, Problem, RepoName, StageKey, text};
use crate::report::backtest as words;
use crate::state::{State, service, transfer};
use crate::trend::{Track, follow_renames};
use crate::verdict::backtest::{self, Backtest, PLANTED, Series, WARM_UP};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["file", "repo"]).required(true))]
pub struct Args {
    /// A CSV with a line for each run, oldest first, and a column for each benchmark
    file: Option<PathBuf>,
    /// Replay this repository's stored history instead
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<RepoName>,
    /// The server's settings file, which says where the store is
    #[arg(long, value_name = "FILE", requires = "repo")]
    config: Option<PathBuf>,
    /// For the CSV's columns that have no unit in their heading [default: lower]
    #[arg(long, value_parser = ["lower", "higher"], ignore_case = true, conflicts_with = "repo")]
    better: Option<String>,
    /// For the rules percent and best [default: 3%]
    #[arg(long, value_name = "PERCENT")]
    threshold: Option<Percent>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitStatus> {
    let histories = match (&args.file, &args.repo) {
        (Some(file), _) => vec![(
            file.display().to_string(),
            from_file(file, args.better.as_deref())?,
        )],
        (None, repo) => {
            let database =
                serve::existing_database(&serve::settings(args.config.as_deref())?).await?;
            let repo = transfer::repositories(&database, repo.as_ref())
                .await?
                .remove(0);

            let state = State::<service::Query>::new(&database);
            let mut histories = Vec::new();
            for newest in state.tracks(repo.id).await? {
                let mut runs = state
                    .points_backwards(repo.id, &newest.track(), "")
                    .take(usize::MAX)
                    .await?;
                follow_renames(&mut runs);
                histories.extend(from_track(&Track::of(&runs, |label| !label.secondary)));
            }
            histories
        }
    };

    let layers = args.threshold.map(|threshold| Tuning {
        threshold: Some(threshold),
        ..Tuning::default()
    });
    let policy = Policy {
        layers: layers.into_iter().collect(),
        ..Policy::default()
    };

    let mut results: Vec<(&String, Backtest)> = histories
        .iter()
        .map(|(title, series)| (title, backtest::backtest(series, &policy)))
        .collect();
    results.retain(|(_, result)| result.runs > 0);
    ensure!(
        !results.is_empty(),
        "no benchmark has more than the {WARM_UP} runs that a backtest needs"
    );

    if args.json {
        let histories: Vec<_> = results
            .iter()
            .map(|(title, result)| json(title, result))
            .collect();
        print(&format!("{:#}\n", json!({"histories": histories})))?;
    } else {
        let table = table_style();
        results
            .iter()
            .try_for_each(|(title, result)| print(&words::render(title, result, &policy, table)))?;
    }

    Ok(ExitStatus::Success)
}

fn from_file(file: &std::path::Path, better: Option<&str>) -> anyhow::Result<Vec<Series>> {
    let read = || wide::read(&crate::runner::read_file(file)?).map_err(|why| anyhow!(why));
    let (columns, problems) = read().with_context(|| format!("cannot read {}", file.display()))?;
    for problem in problems {
        let problem = Problem {
            file: Some(file.display().to_string()),
            ..problem
        };
        eprintln!("{}", text::one_line(&problem.to_string()));
    }

    if better.is_none() && columns.iter().any(|column| column.better.is_none()) {
        eprintln!(
            "Lower is taken to be better. For rates, give --better higher, \
             or a unit in the heading: gemm (TFlops)."
        );
    }

    let given = if better.is_some_and(|better| better.eq_ignore_ascii_case("higher")) {
        Better::Higher
    } else {
        Better::Lower
    };

    Ok(columns
        .into_iter()
        .map(|column| Series {
            name: column.name,
            better: column.better.unwrap_or(given),
            values: column.values,
        })
        .collect())
}

/// Splits a track into one titled history for each environment.
fn from_track(track: &Track) -> Vec<(String, Vec<Series>)> {
    let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (run, setting) in track.settings.iter().enumerate() {
        groups.entry(*setting).or_default().push(run);
    }

    let history = |runs: Vec<usize>| {
        let first = &track.runs[runs[0]];
        let stage = StageKey::new(&first.stage, first.testbed.as_ref());
        let series = track.series.iter().map(|own| Series {
            name: own.label.id.to_string(),
            better: own.label.better,
            values: runs.iter().map(|run| own.values[*run]).collect(),
        });
        let measured = series
            .filter(|series| series.values.iter().any(Option::is_some))
            .collect();
        (
            format!("{stage} on {}, {}", first.branch, first.environment),
            measured,
        )
    };

    groups.into_values().map(history).collect()
}

fn json(title: &str, result: &Backtest) -> serde_json::Value {
    let percent = |fraction: Option<f64>| fraction.map(|fraction| fraction * 100.0);

    let mut rules = Vec::new();
    for score in &result.rules {
        let planted: Vec<_> = PLANTED
            .iter()
            .zip(score.found)
            .map(|(size, share)| json!({"slowdown": size * 100.0, "found": share * 100.0}))
            .collect();
        rules.push(json!({
            "rule": score.rule,
            "reruns": score.reruns,
            "alarms": score.alarms,
            "alarms_that_did_not_last": score.passing_alarms,
            "planted": planted,
            "extra_runs": score.extra_runs * 100.0,
        }));
    }

    let mut rows = Vec::new();
    for row in &result.rows {
        rows.push(json!({
            "name": row.name,
            "runs": row.runs,
            "noise": percent(row.noise),
            "detects": percent(row.detectable),
            "alarms": row.alarms,
        }));
    }

    json!({"history": title, "runs": result.runs, "rules": rules, "rows": rows})
}
