//! Reads github-action-benchmark's `data.js`, which is one assignment of JSON with a list of runs
//! for each suite.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Draft, Item, Reading, Target, dates};
use crate::formats::json::{self, LineCounter};
use crate::formats::regex;
use crate::model::point::PointRow;
use crate::model::{Better, RepoName, RowId};

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(rename = "repoUrl", default)]
    repo_url: String,
    #[serde(borrow)]
    entries: IndexMap<String, Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    commit: Commit,
    /// When the run was measured, in milliseconds since 1970.
    date: Option<i64>,
    #[serde(default)]
    tool: String,
    #[serde(borrow)]
    benches: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Commit {
    id: String,
    tree_id: Option<String>,
    timestamp: Option<String>,
}

/// Returns whether the text is a `data.js`, or the same JSON without the assignment, which the
/// action writes to `external-data-json-path`.
pub fn detect(text: &str) -> bool {
    regex!(r#"\A(?s:.{0,2000}?)(BENCHMARK_DATA\s*=|"(lastUpdate|entries)"\s*:)"#).is_match(text)
}

pub fn read(text: &str, target: &Target, reading: &mut Reading) {
    let start = regex!(r#"\{\s*""#)
        .find(text)
        .map_or(0, |found| found.start());
    let mut lines = LineCounter::of(text);
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Data>();
    let data = match values.next() {
        Some(Ok(data)) => data,
        Some(Err(error)) => {
            return reading.problem(
                lines.at(&text[start..]) - 1 + error.line(),
                json::describe_error(&error),
            );
        }
        None => return,
    };

    let url = data.repo_url.trim_end_matches('/').trim_end_matches(".git");
    let repo: Option<RepoName> = url.splitn(4, '/').nth(3).and_then(|name| name.parse().ok());
    let several = data.entries.len() > 1;

    for (suite, entries) in data.entries {
        for raw in entries {
            let line = lines.at(raw.get());
            let draft = Draft {
                repo: repo.clone(),
                stage: Some(suite.clone()),
                ..Draft::default()
            };
            // Suites may have the same benchmarks, and must stay apart in one stage.
            let suite = if several && target.stage.is_some() {
                Some(suite.as_str())
            } else {
                None
            };
            match run(raw, draft, suite, target, &mut lines, reading) {
                Ok(item) => reading.items.push(item),
                Err(why) => reading.problem(line, why),
            }
        }
    }
}

fn run(
    raw: &RawValue,
    mut draft: Draft,
    suite: Option<&str>,
    target: &Target,
    lines: &mut LineCounter,
    reading: &mut Reading,
) -> Result<Item, String> {
    let entry: Entry =
        serde_json::from_str(raw.get()).map_err(|error| json::describe_error(&error))?;
    draft.commit = Some(super::commit(&entry.commit.id)?);
    draft.tree = entry.commit.tree_id.and_then(|tree| tree.parse().ok());
    draft.committed_at = entry
        .commit
        .timestamp
        .as_deref()
        .map(dates::read)
        .transpose()?;
    draft.measured_at = entry
        .date
        .and_then(|date| Timestamp::from_millisecond(date).ok());

    let mut rows = Vec::new();
    for bench in entry.benches {
        let value = serde_json::from_str(bench.get()).unwrap_or_default();
        match row(&value, &entry.tool) {
            Ok(row) => rows.push(row),
            Err(why) => reading.problem(lines.at(bench.get()), why),
        }
    }

    if rows.is_empty() {
        return Err("the run has no values".to_owned());
    }

    if let Some(suite) = suite {
        for row in &mut rows {
            let params = &mut row.label.id.params;
            params.insert("suite".to_owned(), suite.to_owned());
        }
    }

    draft.complete(target, rows)
}

fn row(bench: &Value, tool: &str) -> Result<PointRow, String> {
    let text = |key: &str| bench[key].as_str().unwrap_or_default();
    // For Go, a row's further figures are in its unit, and again in rows named `NAME - UNIT`.
    let unit = text("unit").split('\t').next().unwrap_or_default().trim();
    let name = if tool == "go" {
        text("name").strip_suffix(&format!(" - {unit}"))
    } else {
        None
    };

    let value = json::number(&bench["value"]).map_err(|why| format!("{}: {why}", text("name")))?;
    let better = match tool {
        "customBiggerIsBetter" => Some(Better::Higher),
        "customSmallerIsBetter" => Some(Better::Lower),
        _ => None,
    };

    let id = RowId::named(name.unwrap_or(text("name")));
    let mut row = super::row(id, value, unit, better)?;
    if name.is_some() && unit != "ns/op" {
        row.label.metric = unit.to_owned();
        row.label.secondary = true;
    }

    Ok(row)
}
