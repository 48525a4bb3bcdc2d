//! What keeps a row the same row from run to run, and apart from its neighbours.

use std::collections::{BTreeSet, HashMap};

use crate::model::{Params, RowId};

/// The file's name without its folder, which differs between checkouts. Model zoos call every
/// file `model.onnx`, and then the folder is the name.
pub fn model_name(path: &str) -> String {
    let mut parts = path.rsplit(['/', '\\']);
    let file = parts.next().unwrap_or(path);
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let generic = ["model", "saved_model", "frozen_graph", "encoder_model", "decoder_model"].contains(&stem);
    match parts.find(|folder| !matches!(*folder, "" | "." | ".." | "onnx") && folder.parse::<u32>().is_err()) {
        Some(folder) if generic => format!("{folder}/{stem}"),
        _ => stem.to_owned(),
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
    let (mut rows_of, mut rows_with) = (HashMap::<&str, usize>::new(), HashMap::<(&str, &str, &str), usize>::new());
    for row in &rows {
        *rows_of.entry(&row.id.name).or_default() += 1;
        row.settings.iter().for_each(|(key, value)| *rows_with.entry((&row.id.name, key, value)).or_default() += 1);
    }
    let mut varying: HashMap<String, BTreeSet<String>> = HashMap::new();
    for ((name, key, _), _) in rows_with.into_iter().filter(|((name, ..), count)| *count < rows_of[name]) {
        varying.entry(name.to_owned()).or_default().insert(key.to_owned());
    }
    rows.into_iter().map(move |Candidate { line, mut id, settings, result }| {
        let keys = varying.get(&id.name);
        id.params.extend(settings.into_iter().filter(|(key, _)| keys.is_some_and(|keys| keys.contains(key))));
        (line, id, result)
    })
}
