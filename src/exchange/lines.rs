//! Reads and writes JSON lines, each of which holds a run with all its rows. This is what `export`
//! writes and a backup holds.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Draft, Home, Item, Reading, Target};
use crate::formats::json;
use crate::model::point::{Point, PointRow, RunMeta};
use crate::model::{RepoId, RepoName};

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct RunLine<'a> {
    format: u32,
    repository: &'a RepoName,
    repository_id: Option<RepoId>,
    default_branch: Option<&'a str>,
    #[serde(flatten)]
    point: &'a Point,
}

/// A line of any kind, as it is read. The rows stay unparsed and are read one by one, so that a bad
/// one does not cost the others.
#[derive(Deserialize)]
struct Line<'a> {
    format: u32,
    repository: Option<RepoName>,
    repository_id: Option<RepoId>,
    default_branch: Option<String>,
    #[serde(borrow)]
    rows: Option<Vec<&'a RawValue>>,
    archive: Option<String>,
    content: Option<String>,
    key: Option<String>,
    value: Option<Box<RawValue>>,
}

pub fn run(home: &Home, point: &Point) -> String {
    let repository = &home.name;
    let default_branch = home.default_branch.as_deref();
    let line = RunLine {
        format: FORMAT,
        repository,
        repository_id: home.id,
        default_branch,
        point,
    };

    serde_json::to_string(&line).expect("a run has string keys") + "\n"
}

pub fn write(item: &Item) -> String {
    match item {
        Item::Run(home, point) => run(home, point),
        Item::Archived { path, content } => {
            format!(
                "{}\n",
                json!({"format": FORMAT, "archive": path, "content": content})
            )
        }
        Item::Record { key, value } => format!(
            "{{\"format\":{FORMAT},\"key\":{},\"value\":{value}}}\n",
            json!(key)
        ),
    }
}

pub fn detect(line: &str) -> bool {
    line.trim_start().starts_with('{') && line.contains("\"format\"")
}

pub fn read(number: usize, text: &str, target: &Target, reading: &mut Reading) {
    // A line holds several objects if files without a final line end were joined.
    for record in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let item = match record {
            Ok(record) => item(number, record.get(), target, reading),
            Err(error) => Err(json::describe_error(&error)),
        };
        match item {
            Ok(item) => reading.items.push(item),
            Err(why) => reading.problem(number, why),
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        let message = error.to_string();
        match message.rsplit_once(" at line ") {
            Some((why, _)) => why.to_owned(),
            None => message,
        }
    })
}

fn item(number: usize, text: &str, target: &Target, reading: &mut Reading) -> Result<Item, String> {
    let line: Line = parse(text)?;
    if line.format != FORMAT {
        return Err(format!(
            "it has format {}, and this release reads format {FORMAT}",
            line.format
        ));
    }

    if let Some(path) = line.archive
        && let Some(content) = line.content
    {
        return Ok(Item::Archived { path, content });
    }
    if let Some(key) = line.key {
        let value = line.value.unwrap_or_default();
        return Ok(Item::Record { key, value });
    }
    let Some(raw_rows) = line.rows else {
        return Err("it has no rows".to_owned());
    };

    let meta: RunMeta = parse(text)?;
    let mut rows = Vec::new();
    for (raw, at) in raw_rows.into_iter().zip(1_usize..) {
        match parse::<PointRow>(raw.get()) {
            Ok(row) => rows.push(row),
            Err(why) => reading.problem(number, format!("row {at}: {why}")),
        }
    }
    if rows.is_empty() {
        return Err("it has no rows".to_owned());
    }

    let draft = Draft {
        repo: line.repository,
        repo_id: line.repository_id,
        default_branch: line.default_branch,
        branch: Some(meta.branch),
        stage: Some(meta.stage),
        testbed: meta.testbed,
        commit: Some(meta.commit.sha),
        tree: Some(meta.commit.tree),
        committed_at: Some(meta.commit.date),
        measured_at: Some(meta.measured_at),
        run: Some(meta.run),
        origin: meta.origin,
        environment: meta.environment,
        method: Some(meta.method),
        sorts_at: meta.sorts_at,
        dropped: meta.dropped,
        folder: None,
    };
    draft.complete(target, rows)
}
