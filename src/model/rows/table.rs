//! The stored form of packed rows.

use std::ops::Range;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::{Builder, Form, Rows, Shape};
use crate::model::{Params, RowId};

/// The rows of one or more measurements, with each form and each shape written once.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Table {
    forms: Vec<Arc<Form>>,
    /// Each has a row's name, its parameters, and the index of its form.
    shapes: Vec<(String, Params, usize)>,
    measurements: Vec<Column>,
}

/// The rows of one measurement.
#[derive(Clone, Serialize, Deserialize)]
struct Column {
    /// The indices of the rows' shapes. Each run of consecutive ones is given by its first and its
    /// length.
    shapes: Vec<(usize, usize)>,
    /// The numbers as little-endian doubles in base64, which is shorter than their digits.
    numbers: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the parts of a table of rows do not fit together")]
pub struct Inconsistent;

impl Table {
    pub fn of<'a>(measurements: impl IntoIterator<Item = &'a Rows>) -> Self {
        let mut shapes: IndexSet<&Shape> = IndexSet::new();
        let mut columns = Vec::new();
        for rows in measurements {
            let indices = rows.shapes.iter().map(|shape| shapes.insert_full(shape).0);
            let numbers = rows.numbers.all.iter();
            let bytes: Vec<u8> = numbers.flat_map(|number| number.to_le_bytes()).collect();
            columns.push(Column {
                shapes: runs(indices),
                numbers: BASE64_STANDARD.encode(bytes),
            });
        }

        let mut forms = IndexSet::new();
        let stored = |Shape { id, form }: &Shape| {
            let (index, _) = forms.insert_full(form.clone());
            (id.name.clone(), id.params.clone(), index)
        };
        Self {
            shapes: shapes.into_iter().map(stored).collect(),
            forms: forms.into_iter().collect(),
            measurements: columns,
        }
    }

    /// Returns the rows of each measurement, of which there must be `count`.
    pub fn into_rows(self, count: usize) -> Result<Vec<Rows>, Inconsistent> {
        if self.measurements.len() != count {
            return Err(Inconsistent);
        }

        let mut shapes = Vec::with_capacity(self.shapes.len());
        for (name, params, form) in self.shapes {
            shapes.push(Arc::new(Shape {
                id: RowId::new(name, params),
                form: Arc::clone(self.forms.get(form).ok_or(Inconsistent)?),
            }));
        }

        let mut all: Vec<Rows> = Vec::new();
        for column in self.measurements {
            let mut rows = column.into_rows(&shapes).ok_or(Inconsistent)?;
            if let Some(same) = all.iter().find(|other| other.shapes == rows.shapes) {
                rows.shapes = same.shapes.clone();
            }
            all.push(rows);
        }
        Ok(all)
    }
}

impl Column {
    fn into_rows(self, shapes: &[Arc<Shape>]) -> Option<Rows> {
        let bytes = BASE64_STANDARD.decode(self.numbers).ok()?;
        let (doubles, []) = bytes.as_chunks() else {
            return None;
        };
        let numbers: Vec<f64> = doubles.iter().copied().map(f64::from_le_bytes).collect();

        let mut builder = Builder::default();
        let mut unread = numbers.as_slice();
        for (first, length) in self.shapes {
            let range: Range<usize> = first..first.checked_add(length)?;
            for shape in shapes.get(range)? {
                builder.push(shape.clone(), unread.split_off(..shape.form.width())?);
            }
        }
        unread.is_empty().then(|| builder.finish())
    }
}

/// Returns the first number and the length of each run of consecutive numbers.
fn runs(numbers: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for number in numbers {
        match runs.last_mut() {
            Some((first, length)) if *first + *length == number => *length += 1,
            _ => runs.push((number, 1)),
        }
    }
    runs
}
