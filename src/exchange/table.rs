//! Reads and writes history as CSV, in which each line has one value and describes its run.
//! `import` needs only the columns `commit`, `name`, `value` and a date. A column that it does not
//! know is a parameter.

use std::str::FromStr;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Draft, Home, Reading, Target, dates};
use crate::formats::Sink;
use crate::formats::number::Notation;
use crate::formats::table::{self, Shape, Table, TableRecord};
use crate::model::point::{Label, Point, PointRow};
use crate::model::text::{from_cell, to_cell};
use crate::model::{Environment, Params, RepoId, RowId};

pub const COLUMNS: [&str; 25] = [
    "repository",
    "branch",
    "stage",
    "testbed",
    "commit",
    "committed_at",
    "measured_at",
    "name",
    "params",
    "metric",
    "value",
    "unit",
    "better",
    "secondary",
    "device",
    "driver",
    "image",
    "environment",
    "origin",
    "run",
    "method",
    "tree",
    "repository_id",
    "sorts_at",
    "dropped",
];
/// Other headings that people use for some of the columns.
const ALIASES: [(&str, &[&str]); 4] = [
    ("commit", &["sha"]),
    ("measured_at", &["date", "timestamp"]),
    ("name", &["benchmark"]),
    ("repository", &["repo"]),
];
/// This is written before an id, because a spreadsheet would take one such as `1234e567` for a
/// number and round it.
const ID_MARK: &str = "#";

const SHAPE: Shape = Shape {
    keyword: "value",
    fits: |columns| {
        table::has(columns, &["commit", "sha"])
            && table::has(columns, &["name", "benchmark"])
            && table::has(columns, &["value"])
    },
    wanted: "the columns commit, name and value",
};

pub fn lines<'a>(
    home: &'a Home,
    point: &'a Point,
) -> impl Iterator<Item = [String; COLUMNS.len()]> + 'a {
    let meta = &point.meta;
    let environment = &point.meta.environment;
    let word = |value: Value| to_cell(value.as_str().unwrap_or_default());

    point.rows.iter().map(move |PointRow { label, value }| {
        [
            word(json!(home.name)),
            to_cell(&meta.branch),
            to_cell(&meta.stage),
            word(json!(meta.testbed)),
            meta.commit.sha.to_string(),
            meta.commit.date.to_string(),
            meta.measured_at.to_string(),
            to_cell(&label.id.name),
            if label.id.params.is_empty() {
                String::new()
            } else {
                json!(label.id.params).to_string()
            },
            to_cell(&label.metric),
            format!("{value:?}"),
            to_cell(&label.unit),
            word(json!(label.better)),
            if label.secondary { "yes" } else { "" }.to_owned(),
            to_cell(&environment.device),
            word(json!(environment.driver)),
            word(json!(environment.image)),
            word(json!(environment.label)),
            word(json!(meta.origin)),
            format!("{ID_MARK}{}", meta.run),
            format!("{ID_MARK}{}", meta.method),
            meta.commit.tree.to_string(),
            home.id.map(|id| id.to_string()).unwrap_or_default(),
            word(json!(meta.sorts_at)),
            if meta.dropped { "yes" } else { "" }.to_owned(),
        ]
    })
}

struct Columns<'a> {
    table: &'a Table<'a>,
    positions: IndexMap<&'static str, usize>,
    month_first: Option<bool>,
}

impl Columns<'_> {
    fn text(&self, record: &TableRecord, name: &str) -> Option<String> {
        let cell = record.get(self.positions.get(name).copied());
        match from_cell(cell) {
            "" => None,
            text => Some(text.to_owned()),
        }
    }

    fn is_set(&self, record: &TableRecord, name: &str) -> bool {
        let text = self.text(record, name).unwrap_or_default();
        ["yes", "true", "1"].contains(&text.to_lowercase().as_str())
    }

    fn read<T>(
        &self,
        record: &TableRecord,
        name: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let named = |why| format!("{}: {why}", self.table.headings[self.positions[name]]);
        self.text(record, name)
            .map(|text| read(&text).map_err(named))
            .transpose()
    }

    fn draft(&self, record: &TableRecord) -> Result<Draft, String> {
        fn id<T: FromStr<Err = String>>(text: &str) -> Result<T, String> {
            text.trim_start_matches(ID_MARK).to_lowercase().parse()
        }

        let text = |name| self.text(record, name);
        let number = |text: &str| {
            text.trim_end_matches(".0")
                .parse()
                .map(RepoId)
                .map_err(|_| format!("{text:?} is not a whole number"))
        };
        let origin = |text: &str| {
            serde_json::from_value(json!(text.to_lowercase())).map_err(|error| error.to_string())
        };

        let date = |text: &str| dates::read_with(text, self.month_first);
        let method = self.read(record, "method", id)?;
        Ok(Draft {
            repo: self.read(record, "repository", str::parse)?,
            repo_id: self.read(record, "repository_id", number)?,
            default_branch: None,
            branch: text("branch"),
            stage: text("stage"),
            testbed: self.read(record, "testbed", str::parse)?,
            commit: self.read(record, "commit", super::commit)?,
            tree: self.read(record, "tree", super::commit)?,
            committed_at: self.read(record, "committed_at", date)?,
            measured_at: self.read(record, "measured_at", date)?,
            // Other tools' tables number their runs too, so `run` is an id only beside a `method`.
            run: if method.is_some() {
                self.read(record, "run", id)?
            } else {
                None
            },
            origin: self.read(record, "origin", origin)?.unwrap_or_default(),
            environment: Environment {
                device: text("device").unwrap_or_default(),
                driver: text("driver"),
                image: text("image"),
                label: text("environment"),
                ..Environment::default()
            },
            method,
            sorts_at: self.read(record, "sorts_at", date)?,
            dropped: self.is_set(record, "dropped"),
            folder: None,
        })
    }

    fn row(&self, record: &TableRecord, notation: Notation) -> Result<PointRow, String> {
        let text = |name| self.text(record, name).unwrap_or_default();
        let known = |column: &str| {
            self.positions
                .values()
                .any(|at| self.table.columns[*at] == column)
        };
        let mut params = self.table.params(record, known);
        if let Some(listed) = self.read(record, "params", read_params)? {
            params.extend(listed);
        }

        let id = RowId::new(text("name"), params);
        let value = notation
            .read(&text("value"))
            .map_err(|why| format!("{id}: {why}"))?;
        let PointRow { label, value } =
            super::row(id, value, &text("unit"), table::better(&text("better"))?)?;
        let secondary = self.is_set(record, "secondary");

        Ok(PointRow {
            label: Label {
                metric: self.text(record, "metric").unwrap_or(label.metric),
                secondary,
                ..label
            },
            value,
        })
    }
}

/// Parses parameters from a JSON object, or from a list such as `batch=64 dtype=f16`.
fn read_params(text: &str) -> Result<Params, String> {
    let pairs = || {
        text.split_whitespace()
            .map(|pair| {
                pair.split_once('=')
                    .map(|(key, value)| (key.into(), value.into()))
            })
            .collect()
    };

    serde_json::from_str(text)
        .ok()
        .or_else(pairs)
        .ok_or_else(|| format!("{text:?} is not a list such as batch=64 dtype=f16"))
}

pub(super) fn read(text: &str, target: &Target, reading: &mut Reading) {
    let mut sink = Sink::new("");
    if SHAPE.find(text).is_none() {
        let forms =
            "an export, a data.js, or a table with the columns commit, date, name and value";
        return reading.problem(None, format!("it is not {forms}"));
    }

    if let Some(table) = SHAPE.require(text, &mut sink) {
        read_runs(&table, target, &mut sink, reading);
    }

    reading.problems.extend(sink.into_problems());
    reading.problems.sort_by_key(|problem| problem.line);
}

/// Reads a table's lines and groups them into runs. It first goes over the dates and the values,
/// because how one of them is read depends on all the others.
fn read_runs(table: &Table, target: &Target, sink: &mut Sink, reading: &mut Reading) {
    let position = |name: &'static str| {
        let others = ALIASES
            .iter()
            .find(|(own, _)| *own == name)
            .and_then(|(_, others)| table.column(others));
        Some((name, table.column(&[name]).or(others)?))
    };
    let mut columns = Columns {
        table,
        positions: COLUMNS.into_iter().filter_map(position).collect(),
        month_first: None,
    };

    let dated = |record: TableRecord| {
        ["committed_at", "measured_at"].map(|name| columns.text(&record, name))
    };
    columns.month_first =
        dates::month_first(table.stream(&mut Sink::new("")).flat_map(dated).flatten());

    let others = (0..)
        .zip(&table.headings)
        .filter(|(at, name)| !name.is_empty() && !columns.positions.values().any(|own| own == at));
    reading.notes.extend(others.map(|(_, name)| {
        format!("the column {name:?} is a parameter, so each of its values has a series of its own")
    }));

    let values: Vec<String> = table
        .stream(&mut Sink::new(""))
        .filter_map(|record| columns.text(&record, "value"))
        .collect();
    let notation = Notation::of(values.iter().map(String::as_str), table.separator);

    let mut runs: IndexMap<Draft, (usize, Vec<PointRow>)> = IndexMap::new();
    for record in table.stream(sink) {
        let parsed = columns
            .draft(&record)
            .and_then(|draft| Ok((draft, columns.row(&record, notation)?)));
        match parsed {
            Ok((draft, row)) => {
                let (_, rows) = runs.entry(draft).or_insert((record.line, Vec::new()));
                rows.push(row);
            }
            Err(why) => reading.problem(record.line, why),
        }
    }

    for (draft, (line, rows)) in runs {
        match draft.complete(target, rows) {
            Ok(item) => reading.items.push(item),
            Err(why) => reading.problem(line, why),
        }
    }
}
