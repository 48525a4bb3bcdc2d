//! Moves what is kept for good out of a store, and into one. Neither needs a server or GitHub.

use std::collections::HashSet;

use serde_json::value::RawValue;

use super::records::{self, Reader};
use crate::engine::{RepoRecord, keys};
use crate::exchange::{Home, Item};
use crate::model::point::Point;
use crate::model::{RepoId, RepoName};
use crate::store::{Batch, Store};

/// What an export has in another form, or what only describes the store that it is in.
const NOT_RECORDS: [&str; 5] = [crate::store::FORMAT_KEY, keys::HISTORY, keys::LABELS, keys::UNSAVED, keys::ARCHIVE];

pub async fn repositories(store: &Store, only: Option<&RepoName>) -> anyhow::Result<Vec<RepoRecord>> {
    let Some(name) = only else { return RepoRecord::all(store).await };
    let repo = RepoRecord::named(store, name).await?;
    Ok(vec![repo.ok_or_else(|| anyhow::anyhow!("the store knows no repository {name}"))?])
}

/// Gives every run, and then the archive. With `everything`, all other records follow.
pub async fn export(
    store: &Store,
    only: Option<&RepoName>,
    everything: bool,
    mut give: impl FnMut(Item) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let repos = repositories(store, only).await?;
    for repo in &repos {
        let mut reader = Reader::all(store, repo.id);
        while let Some(packed) = reader.next().await? {
            give(Item::Run(repo.home(), Box::new(packed.point())))?;
        }
    }
    let folder = only.and(repos.first()).map(|repo| format!("{}/", repo.name)).unwrap_or_default();
    for key in store.keys(&keys::archive(&folder)).await? {
        let Some(content) = store.value(&key).await? else { continue };
        give(Item::Archived { path: key[keys::ARCHIVE.len()..].to_owned(), content })?;
    }
    let keys = if everything { store.keys("").await? } else { Vec::new() };
    for key in keys.into_iter().filter(|key| is_record(key)) {
        let Some(value) = store.value::<Box<RawValue>>(&key).await? else { continue };
        give(Item::Record { key, value })?;
    }
    Ok(())
}

fn is_record(key: &str) -> bool {
    !NOT_RECORDS.iter().any(|start| key.starts_with(start))
}

/// Nothing that is in the store is replaced. A run that is there gains the rows that it lacks.
/// Returns whether anything was new. What comes from a backup is not backed up again.
pub async fn import(store: &Store, item: Item, from_backup: bool) -> anyhow::Result<bool> {
    let mut batch = Batch::default();
    match item {
        Item::Run(home, point) => {
            let repo = place(store, &home).await?;
            let Some(point) = with_stored_rows(store, repo, *point).await? else { return Ok(false) };
            (if from_backup { records::restore } else { records::add })(repo, point, &mut batch);
        }
        Item::Archived { path, content } => {
            batch.check(keys::archive(&path), None).put(keys::archive(&path), &content);
        }
        Item::Record { key, .. } if !is_record(&key) => return Ok(false),
        Item::Record { key, value } => {
            // The runs before it have made a stand-in for its repository.
            let known = if key.starts_with(keys::REPOS) { store.get::<RepoRecord>(&key).await? } else { None };
            let stand_in = known.filter(|known| {
                !known.value.is_installed() && serde_json::json!(known.value) != serde_json::json!(value)
            });
            batch.check(&key, stand_in.map(|known| known.version)).put(&key, &value);
        }
    }
    store.try_commit(batch).await
}

/// None if the stored run has every row of this one.
async fn with_stored_rows(store: &Store, repo: RepoId, mut point: Point) -> anyhow::Result<Option<Point>> {
    let Some(stored) = Reader::under(store, repo, &keys::point(repo, &point.occasion)).next().await? else {
        return Ok(Some(point));
    };
    let known: HashSet<_> = stored.labels.iter().map(|label| (&label.id, &label.metric)).collect();
    point.rows.retain(|row| !known.contains(&(&row.label.id, &row.label.metric)));
    Ok((!point.rows.is_empty()).then(|| {
        let mut whole = stored.point();
        whole.rows.append(&mut point.rows);
        whole
    }))
}

/// A repository that the store has not met is taken to be private, until GitHub says otherwise.
async fn place(store: &Store, home: &Home) -> anyhow::Result<RepoId> {
    let by_name = RepoRecord::named(store, &home.name).await?;
    let id = home.id.or(by_name.as_ref().map(|known| known.id)).unwrap_or_else(|| RepoId::stand_in(&home.name));
    if store.contains(&keys::repo(id)).await? {
        return Ok(id);
    }
    let default_branch = home.default_branch.clone().unwrap_or_else(|| "main".to_owned());
    let repo = RepoRecord { id, name: home.name.clone(), installation: 0, private: true, default_branch };
    match by_name.filter(RepoRecord::is_installed) {
        // It has been made anew, or this is another GitHub.
        Some(known) => Ok(known.id),
        None => repo.save(store).await.map(|()| id),
    }
}

/// Hands the history that was imported under a name to the repository that turns out to have it.
pub async fn adopt(store: &Store, from: RepoId, to: RepoId) -> anyhow::Result<()> {
    let mut reader = Reader::all(store, from);
    while let Some(packed) = reader.next().await? {
        let mut batch = Batch::default();
        records::add(to, packed.point(), &mut batch);
        batch.delete(keys::point(from, &packed.occasion)).delete(keys::unsaved(from, &packed.occasion));
        store.commit(batch).await?;
    }
    let mut batch = Batch::default();
    store.purge(&keys::all_labels(from), batch.delete(keys::repo(from))).await?;
    store.commit(batch).await
}
