//! Turns `matrix`, `cases` and `skip` into the list of cases.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::error::{InvalidValue, KeyPath};
use super::file::{StageTable, Values};
use super::values::Scalar;
use crate::model::{Params, Testbed};

pub const MAX_CASES: usize = 1000;

#[derive(Clone, Debug)]
pub struct Skip {
    values: Params,
    testbed: Option<String>,
    pub reason: String,
}

impl Skip {
    pub fn covers(&self, case: &Params, testbed: Option<&Testbed>) -> bool {
        self.covers_testbed(testbed) && self.covers_case(case)
    }

    fn covers_testbed(&self, testbed: Option<&Testbed>) -> bool {
        let own = self.testbed.as_deref();
        own.is_none() || own == testbed.map(Testbed::as_str)
    }

    fn covers_case(&self, case: &Params) -> bool {
        let mut values = self.values.iter();
        values.all(|(key, value)| case.get(key) == Some(value))
    }
}

pub fn params<Map: FromIterator<(String, String)>>(values: &Values) -> Map {
    values
        .iter()
        .map(|(key, value)| (key.clone(), value.0.clone()))
        .collect()
}

pub fn check_variable(name: &str) -> Result<(), String> {
    if name.is_empty()
        || name.starts_with(|c: char| c.is_ascii_digit())
        || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    {
        return Err(format!(
            "{name:?} becomes a shell variable, so it needs letters, digits and '_', \
             and no digit first"
        ));
    }

    if name.starts_with("BENCHWARDEN_") {
        return Err(format!(
            "{name} is not yours to set: names that start with BENCHWARDEN_ are the runner's"
        ));
    }

    Ok(())
}

/// Lists a stage's cases, from its `cases` or from every combination in its `matrix`. A stage with
/// neither has one case, without values.
pub fn expand(stage: &StageTable, at: &KeyPath) -> Result<Vec<Params>, InvalidValue> {
    let at = at.key(if stage.cases.is_some() {
        "cases"
    } else {
        "matrix"
    });
    let too_many = || {
        at.clone()
            .invalid(format!("more than the limit of {MAX_CASES} cases"))
    };

    let cases: Vec<Params> = match (&stage.matrix, &stage.cases) {
        (Some(_), Some(_)) => return Err(at.invalid("a stage takes matrix or cases, not both")),
        (None, Some(cases)) => cases.iter().map(params).collect(),
        (Some(matrix), None) => combinations(matrix).ok_or_else(too_many)?,
        (None, None) => vec![Params::new()],
    };

    if cases.is_empty() {
        return Err(at.invalid("an empty list leaves no case to run"));
    }
    if cases.len() > MAX_CASES {
        return Err(too_many());
    }

    let mut seen = HashSet::new();
    for (index, case) in cases.iter().enumerate() {
        case.keys()
            .try_for_each(|key| check_variable(key))
            .map_err(|message| at.index(index).invalid(message))?;
        if !seen.insert(case) {
            return Err(at
                .index(index)
                .invalid(format!("the case {case:?} is listed twice")));
        }
    }

    Ok(cases)
}

/// Returns every combination of a matrix's values, with the last key changing fastest. Returns
/// `None` if there are too many.
fn combinations(matrix: &IndexMap<String, Vec<Scalar>>) -> Option<Vec<Params>> {
    let count = matrix.values().map(Vec::len).fold(1, usize::saturating_mul);
    if count > MAX_CASES {
        return None;
    }

    let combination = |mut number: usize| {
        let mut case = BTreeMap::new();
        for (key, values) in matrix.iter().rev() {
            case.insert(key.clone(), values[number % values.len()].0.clone());
            number /= values.len();
        }
        Params::from(case)
    };
    Some((0..count).map(combination).collect())
}

/// Reads a stage's `skip` entries. An entry that covers no case is taken for a typing error, unless
/// it is `inherited` from `[defaults]` and so may be meant for another stage.
pub fn skips(
    stage: &StageTable,
    cases: &[Params],
    testbeds: &[Option<Testbed>],
    inherited: bool,
    at: &KeyPath,
) -> Result<Vec<Skip>, InvalidValue> {
    let skip = |(index, entry): (usize, &Values)| {
        let mut values: BTreeMap<String, String> = params(entry);
        let reason = values
            .remove("reason")
            .unwrap_or_else(|| "skipped in the config".to_owned());
        let skip = Skip {
            testbed: values.remove("testbed"),
            values: values.into(),
            reason,
        };

        let is_used = || {
            let mut testbeds = testbeds.iter();
            testbeds.any(|testbed| skip.covers_testbed(testbed.as_ref()))
                && cases.iter().any(|case| skip.covers_case(case))
        };

        if inherited || is_used() {
            Ok(skip)
        } else {
            Err(at
                .key("skip")
                .index(index)
                .invalid("this entry matches none of the stage's cases and testbeds"))
        }
    };

    stage.skip.iter().flatten().enumerate().map(skip).collect()
}
