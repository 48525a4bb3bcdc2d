//! Reads the CSV files of PyTorch's `benchmarks/dynamo`, which hold either speed-ups over eager
//! mode or accuracy verdicts.

use std::collections::HashMap;

use super::identity::{self, Candidate};
use super::number::Notation;
use super::table::{self, Shape, Table, TableRecord};
use super::{Format, Sink, regex};
use crate::model::{Better, Kind, Metric, Params, Row, RowId, Status};

pub const FORMAT: Format = Format::new("dynamo", &["speedup", "accuracy"], detect, read);

const SHAPE: Shape = Shape {
    keyword: "name",
    fits: |columns| {
        let timed = table::has(columns, &["speedup"])
            && table::has(columns, &["dev", "abs_latency", "batch_size"]);
        table::has(columns, &["name"]) && (timed || table::has(columns, &["accuracy"]))
    },
    wanted: "name, and speedup or accuracy",
};
const SECONDARY_METRICS: [(&str, &str, Better); 8] = [
    ("abs_latency", "ms", Better::Lower),
    ("compilation_latency", "s", Better::Lower),
    ("compression_ratio", "", Better::Higher),
    ("eager_peak_mem", "GB", Better::Lower),
    ("dynamo_peak_mem", "GB", Better::Lower),
    ("unique_graphs", "", Better::Lower),
    ("graph_breaks", "", Better::Lower),
    ("unique_graph_breaks", "", Better::Lower),
];

/// Looks for a column of speed-ups or verdicts. Other tables have a column `accuracy` too, but with
/// numbers in it.
fn detect(text: &str) -> bool {
    let Some(table) = SHAPE.find(text) else {
        return false;
    };
    if table.column(&["speedup"]).is_some() {
        return true;
    }

    let accuracy = table.column(&["accuracy"]);
    let is_verdict =
        |record: TableRecord| regex!("(?i)pass|fail|error").is_match(record.get(accuracy));
    table.stream(&mut Sink::new("")).take(100).any(is_verdict)
}

fn read(text: &str, sink: &mut Sink) {
    let Some(table) = SHAPE.require(text, sink) else {
        return;
    };

    let records = table.tool_records(sink);
    let notation = table.notation(
        &records,
        &["speedup", "abs_latency"].map(|name| table.column(&[name])),
    );

    let [name, batch] = ["name", "batch_size"].map(|name| table.column(&[name]));

    // A model that crashed has no batch size either, and is still the same model.
    let sized = records
        .iter()
        .rev()
        .filter(|record| record.get(batch) != "0");
    let batches: HashMap<&str, &str> = sized
        .map(|record| (record.get(name), record.get(batch)))
        .collect();

    let candidate = |record: &TableRecord| {
        let mut settings: Params =
            table.params(record, |column| !["dev", "batch_size"].contains(&column));
        if record.get(batch) == "0"
            && let Some(size) = batches.get(record.get(name))
        {
            settings.insert("batch_size".to_owned(), (*size).to_owned());
        }
        Candidate {
            line: record.line,
            id: RowId::named(record.get(name)),
            settings,
            result: result(&table, record, notation),
        }
    };

    for (line, id, result) in identity::distinguish(records.iter().map(candidate).collect()) {
        match result {
            Ok(row) => sink.row(line, Row { id, ..row }),
            Err(why) => sink.problem(line, format!("{id}: {why}")),
        }
    }
}

/// Reads a record's status and metrics into a row. The caller fills in the id.
fn result(table: &Table, record: &TableRecord, notation: Notation) -> Result<Row, String> {
    let cell = |name: &str| record.get(table.column(&[name]));
    let id = RowId::named("");
    let further = SECONDARY_METRICS.iter().filter_map(|(name, unit, better)| {
        let value = notation.read(cell(name)).ok()?;
        Some(Metric::new(name, value, unit, *better))
    });

    if table.column(&["speedup"]).is_none() {
        return match cell("accuracy").to_lowercase().as_str() {
            "" => Err("the verdict is missing".to_owned()),
            "pass" => Ok(Row::unmeasured(id, Status::Pass, "")),
            word if !regex!("fail|error|timeout|oom|_|^[0.]+$").is_match(word) => {
                Err(format!("{word:?} is no verdict"))
            }
            word @ "pass_due_to_skip" => Ok(Row::unmeasured(id, Status::Skip, word)),
            word => Ok(Row::unmeasured(id, Status::Fail, word)),
        };
    }

    let failed = |why| {
        Ok(Row {
            kind: Some(Kind::Performance),
            ..Row::unmeasured(id.clone(), Status::Fail, why)
        })
    };

    match notation.read(cell("speedup").trim_end_matches('x')) {
        Ok(0.0) => failed("the model did not run"),
        Ok(speedup) => {
            let headline = Metric::new("speedup", speedup, "", Better::Higher);
            let metrics = [headline].into_iter().chain(further).collect();
            Ok(Row::measured(id, metrics))
        }
        Err(_) if regex!("(?i)fail|error|timeout|oom").is_match(cell("speedup")) => {
            failed(cell("speedup"))
        }
        Err(why) => Err(why),
    }
}
