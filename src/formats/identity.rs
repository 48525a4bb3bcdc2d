//! Builds row ids that stay the same from run to run, and that tell a row apart from its
//! neighbours.

use std::collections::{BTreeSet, HashMap};

use super::regex;
use crate::model::{Params, RowId};

/// Returns a model file's name without its extension and its folder, which differs between
/// checkouts. Model zoos call every file `model.onnx`, so for such a name the folder is kept.
pub fn model_name(path: &str) -> String {
    let mut parts = path.rsplit(['/', '\\']);
    let file = parts.next().unwrap_or(path);
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let generic = [
        "model",
        "saved_model",
        "frozen_graph",
        "encoder_model",
        "decoder_model",
    ]
    .contains(&stem);

    let folder = parts.find(|folder| {
        !matches!(*folder, "" | "." | ".." | "onnx") && folder.parse::<u32>().is_err()
    });
    match folder {
        Some(folder) if generic => format!("{folder}/{stem}"),
        _ => stem.to_owned(),
    }
}

/// Returns a file's name without the timestamp at which it was written.
pub fn without_timestamp(name: &str) -> String {
    let time = regex!(concat!(
        r"[-_.]?20[0-9]{2}[-_]?[01][0-9][-_]?[0-3][0-9]",
        r"[-_T ]?[0-2][0-9][-_:]?[0-5][0-9]([-_:]?[0-5][0-9])?Z?"
    ));
    let rest = time.replace_all(name, "");
    if rest.is_empty() {
        "results".to_owned()
    } else {
        rest.into_owned()
    }
}

/// Tells equal names apart by numbering them in order: `a`, `a #2` and so on.
#[derive(Default)]
pub struct Numbering(HashMap<String, usize>);

impl Numbering {
    pub fn next(&mut self, name: String) -> String {
        let count = self.0.entry(name.clone()).or_default();
        *count += 1;

        match *count {
            1 => name,
            count => format!("{name} #{count}"),
        }
    }
}

/// A row with every setting that its tool printed.
pub struct Candidate<T> {
    pub line: usize,
    pub id: RowId,
    pub settings: Params,
    pub result: T,
}

/// Adds to each id the settings that differ among the rows of its name. The others are left out:
/// a commit that adds a setting or changes a default must not make every row a new one.
pub fn distinguish<T>(rows: Vec<Candidate<T>>) -> impl Iterator<Item = (usize, RowId, T)> {
    let mut rows_of = HashMap::<&str, usize>::new();
    let mut rows_with = HashMap::<(&str, &str, &str), usize>::new();
    for row in &rows {
        *rows_of.entry(&row.id.name).or_default() += 1;
        for (key, value) in &row.settings {
            *rows_with.entry((&row.id.name, key, value)).or_default() += 1;
        }
    }

    let mut varying: HashMap<String, BTreeSet<String>> = HashMap::new();
    for ((name, key, _), count) in rows_with {
        if count < rows_of[name] {
            let keys = varying.entry(name.to_owned()).or_default();
            keys.insert(key.to_owned());
        }
    }

    rows.into_iter().map(move |mut row| {
        if let Some(keys) = varying.get(&row.id.name) {
            let settings = row.settings.into_iter();
            row.id
                .params
                .extend(settings.filter(|(key, _)| keys.contains(key)));
        }
        (row.line, row.id, row.result)
    })
}
