//! Writes a comparison as CSV or TSV, with unrounded values.

use serde_json::json;

use crate::model::text::to_cell;
use crate::verdict::{Figures, Line};

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Known(&'static str),
    /// The column holds the values of this one parameter.
    Param(String),
}

pub const COLUMNS: [&str; 11] = [
    "name", "params", "metric", "new", "old", "unit", "diff", "noise", "better", "verdict", "note",
];

impl Column {
    /// Finds a column by its name. Any name that is not in [`COLUMNS`] must be a parameter of some
    /// line.
    pub fn find(name: &str, lines: &[Line]) -> Result<Self, String> {
        let name = name.trim();
        let params = || lines.iter().flat_map(|line| line.id.params.keys());
        let known = COLUMNS
            .iter()
            .find(|known| known.eq_ignore_ascii_case(name))
            .map(|known| Self::Known(known));
        let param = || {
            params()
                .find(|key| *key == name)
                .or_else(|| params().find(|key| key.eq_ignore_ascii_case(name)))
        };

        known
            .or_else(|| param().cloned().map(Self::Param))
            .ok_or_else(|| {
                format!(
                    "there is no column {name:?}; choose from {}, or a parameter's name",
                    COLUMNS.join(", ")
                )
            })
    }

    fn name(&self) -> &str {
        match self {
            Self::Known(name) => name,
            Self::Param(name) => name,
        }
    }

    fn cell(&self, line: &Line) -> String {
        let figures = line.figures.as_ref();
        let number = |pick: fn(&Figures) -> Option<f64>| {
            figures
                .and_then(pick)
                .map(|value| value.to_string())
                .unwrap_or_default()
        };
        let word = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();

        match self {
            Self::Param(key) => to_cell(line.id.params.get(key).map_or("", String::as_str)),
            Self::Known("name") => to_cell(&line.id.name),
            Self::Known("params") => to_cell(&line.id.params_text()),
            Self::Known("metric") => to_cell(figures.map_or("", |figures| &figures.metric)),
            Self::Known("new") => number(|figures| figures.new),
            Self::Known("old") => number(|figures| figures.old),
            Self::Known("unit") => to_cell(figures.map_or("", |figures| &figures.unit)),
            Self::Known("diff") => number(|figures| Some(figures.diff()? * 100.0)),
            Self::Known("noise") => number(|figures| Some(figures.noise? * 100.0)),
            Self::Known("better") => word(json!(figures.map(|figures| figures.better))),
            Self::Known("verdict") => word(json!(line.finding)),
            Self::Known(_) => to_cell(line.note.as_deref().unwrap_or_default()),
        }
    }
}

pub fn write(lines: &[Line], columns: &[Column], separator: u8) -> csv::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(separator)
        .from_writer(Vec::new());
    writer.write_record(columns.iter().map(|column| to_cell(column.name())))?;
    for line in lines {
        writer.write_record(columns.iter().map(|column| column.cell(line)))?;
    }

    writer
        .into_inner()
        .map_err(|error| error.into_error().into())
}
