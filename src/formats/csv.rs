//! The project's own table: `name`, `value` and `unit`, optionally `better`, `status` and
//! `comment`. Every other column is a parameter.

use super::number::Notation;
use super::table::{self, Record, Shape, Table};
use super::{Format, Sink};
use crate::model::{Better, Kind, Metric, Row, RowId, Status, unit};

pub const FORMAT: Format =
    Format { id: "csv", kind: Kind::Performance, detect: |text| SHAPE.find(text).is_some(), read };

const SHAPE: Shape = Shape {
    hint: "name",
    fits: |columns| table::has(columns, &["name"]) && table::has(columns, &["value", "status"]),
    wanted: "the columns name, value and unit",
};
const OWN_COLUMNS: [&str; 6] = ["name", "value", "unit", "better", "status", "comment"];

fn read(text: &str, sink: &mut Sink) {
    let Some(table) = SHAPE.require(text, sink) else { return };
    let records = table.records(sink);
    let notation = table.notation(&records, &[table.column(&["value"])]);
    for record in &records {
        match row(&table, record, notation) {
            Ok(row) => sink.row(record.line, row),
            Err(message) => sink.problem(record.line, message),
        }
    }
}

fn row(table: &Table, record: &Record, notation: Notation) -> Result<Row, String> {
    let [name, value, unit, better, status, comment] = OWN_COLUMNS.map(|name| record.get(table.column(&[name])));
    if status.is_empty() && table.column(&["unit"]).is_some_and(|unit| record.ends_before(unit)) {
        return Err(format!("{name}: the row ends before its unit"));
    }
    if name.is_empty() {
        return Err("the name is missing".to_owned());
    }
    let id = RowId::new(name, table.params(record, |column| OWN_COLUMNS.contains(&column)));
    let named = |message: String| format!("{name}: {message}");
    let status = match table::status(status).map_err(named)? {
        Status::Ok if value.is_empty() && !status.is_empty() => Status::Pass,
        status => status,
    };
    let mut row = Row::unmeasured(id, status, comment);
    match notation.read(value) {
        Ok(value) if value.is_finite() || status == Status::Ok => {
            row.metrics.push(metric(value, unit, better).map_err(named)?);
        }
        Err(message) if status == Status::Ok => return Err(named(message)),
        _ => {}
    }
    Ok(row)
}

fn metric(value: f64, unit: &str, better: &str) -> Result<Metric, String> {
    let known = table::better(better)?.or(unit::direction(unit));
    let metric = Metric::new(unit::family(unit), value, unit, known.unwrap_or(Better::Lower));
    Ok(Metric { guessed: known.is_none(), coequal: true, ..metric })
}
