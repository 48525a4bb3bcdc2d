//! Moves what is kept for good out of a store, and into one. Neither needs a server or GitHub.

use std::collections::{BTreeSet, HashMap};

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::records::{self, Reader};
use crate::engine::{RepoRecord, keys};
use crate::exchange::{Home, Item};
use crate::model::point::{Point, PointRow, Provenance};
use crate::model::{Digest, RepoId, RepoName};
use crate::store::{Batch, Store};

/// What an export has in another form, or what only describes the store that it is in.
const NOT_RECORDS: [&str; 6] = [
    crate::store::FORMAT_KEY,
    keys::MOVED,
    keys::HISTORY,
    keys::LABELS,
    keys::UNSAVED,
    keys::ARCHIVE,
];

pub async fn repositories(
    store: &Store,
    only: Option<&RepoName>,
) -> anyhow::Result<Vec<RepoRecord>> {
    let Some(name) = only else {
        return RepoRecord::all(store).await;
    };
    let repo = RepoRecord::named(store, name).await?;
    Ok(vec![repo.ok_or_else(|| {
        anyhow::anyhow!("the store knows no repository {name}")
    })?])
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

    let folder = only
        .and(repos.first())
        .map(|repo| format!("{}/", repo.name))
        .unwrap_or_default();

    for key in store.keys(&keys::archive(&folder)).await? {
        let Some(content) = store.value(&key).await? else {
            continue;
        };
        give(Item::Archived {
            path: key[keys::ARCHIVE.len()..].to_owned(),
            content,
        })?;
    }

    if everything {
        let keys: Vec<String> = store
            .keys("")
            .await?
            .into_iter()
            .filter(|key| is_record(key))
            .collect();
        let mark = |is_end: bool| {
            anyhow::Ok(Item::Record {
                key: format!("{}{}", keys::MOVED, Digest::of(&keys)),
                value: to_raw_value(&is_end)?,
            })
        };

        give(mark(false)?)?;
        for key in &keys {
            let Some(value) = store.value::<Box<RawValue>>(key).await? else {
                continue;
            };
            give(Item::Record {
                key: key.clone(),
                value,
            })?;
        }

        give(mark(true)?)?;
    }

    Ok(())
}

fn is_record(key: &str) -> bool {
    !NOT_RECORDS.iter().any(|start| key.starts_with(start))
}

/// Nothing that is in the store is replaced. A run that is there gains the rows that it lacks.
pub struct Importer {
    store: Store,
    /// What comes from a backup is not backed up again.
    from_backup: bool,
    /// These records have been here before, and the server may have dealt with some, such as a mail
    /// to send.
    replaying: bool,
    /// Where the store's own version stays, though the file has another.
    pub conflicts: Vec<String>,
    pub notes: BTreeSet<String>,
}

impl Importer {
    pub fn new(store: Store, from_backup: bool) -> Self {
        Self {
            store,
            from_backup,
            replaying: false,
            conflicts: Vec::new(),
            notes: BTreeSet::new(),
        }
    }

    /// Returns whether anything was new.
    pub async fn import(&mut self, item: Item) -> anyhow::Result<bool> {
        let store = self.store.clone();
        let mut batch = Batch::default();
        match item {
            Item::Run(home, point) => {
                let repo = self.place(&home).await?;
                let Some(point) = self.with_stored_rows(repo, *point).await? else {
                    return Ok(false);
                };
                (if self.from_backup {
                    records::restore
                } else {
                    records::add
                })(repo, point, &mut batch);
            }
            Item::Archived { path, content } => {
                batch
                    .check(keys::archive(&path), None)
                    .put(keys::archive(&path), &content);
            }
            Item::Record { key, value } if key.starts_with(keys::MOVED) => {
                let is_end = value.get() == "true";
                self.replaying = !is_end && store.contains(&key).await?;
                if is_end {
                    store.put(key, &()).await?;
                }
                return Ok(false);
            }
            Item::Record { key, .. } if self.replaying || !is_record(&key) => return Ok(false),
            Item::Record { key, value } => {
                if key == keys::LINK_KEY
                    && store
                        .value::<Value>(&key)
                        .await?
                        .is_some_and(|own| own != json!(value))
                {
                    let why = "a server has already run on this store and made its own key for links, so older links will not open; import into an empty store";
                    self.conflicts.push(why.to_owned());
                }

                // The runs before it have made a stand-in for its repository.
                let known = if key.starts_with(keys::REPOS) {
                    store.get::<RepoRecord>(&key).await?
                } else {
                    None
                };
                let stand_in = known.filter(|known| {
                    !known.value.is_installed() && json!(known.value) != json!(value)
                });

                batch
                    .check(&key, stand_in.map(|known| known.version))
                    .put(&key, &value);
            }
        }

        store.try_commit(batch).await
    }

    /// None if the stored run has every row of this one.
    async fn with_stored_rows(
        &mut self,
        repo: RepoId,
        mut point: Point,
    ) -> anyhow::Result<Option<Point>> {
        let Some(stored) = Reader::under(&self.store, repo, &keys::point(repo, &point.meta))
            .next()
            .await?
        else {
            return Ok(Some(point));
        };

        let mut whole = stored.point();
        let known: HashMap<_, _> = whole
            .rows
            .iter()
            .map(|row| ((&row.label.id, &row.label.metric), row.value))
            .collect();
        point.rows.retain(|PointRow { label, value }| {
            let own = known.get(&(&label.id, &label.metric));
            // Re-runs correct our own runs, and a spreadsheet rounds.
            if let Some(own) = own.filter(|own| {
                point.meta.origin == Provenance::Import && (**own - value).abs() > 1e-6 * own.abs()
            }) {
                let commit = point.meta.commit.sha.short();
                self.conflicts.push(format!(
                    "{} at {commit} is {value}, but the store has {own}, which stays",
                    label.id
                ));
            }
            own.is_none()
        });

        let is_new = !point.rows.is_empty();
        whole.rows.append(&mut point.rows);
        Ok(is_new.then_some(whole))
    }

    /// The id survives a rename, so it beats a name.
    async fn place(&mut self, home: &Home) -> anyhow::Result<RepoId> {
        let by_name = RepoRecord::named(&self.store, &home.name).await?;
        let id = home
            .id
            .or(by_name.as_ref().map(|known| known.id))
            .unwrap_or_else(|| RepoId::stand_in(&home.name));
        let by_id = self.store.value::<RepoRecord>(&keys::repo(id)).await?;

        if let Some(known) = by_id
            .as_ref()
            .filter(|known| !known.name.as_str().eq_ignore_ascii_case(home.name.as_str()))
        {
            let old = &home.name;
            let new = &known.name;
            self.notes.insert(format!(
                "{old} has the repository_id of {new}, so its runs go there; --repo sends them elsewhere"
            ));
        }

        if by_id.is_some() {
            Ok(id)
        } else {
            meet(&self.store, home, id, by_name).await
        }
    }
}

/// A repository that the store has not met is taken to be private, until GitHub says otherwise.
async fn meet(
    store: &Store,
    home: &Home,
    id: RepoId,
    by_name: Option<RepoRecord>,
) -> anyhow::Result<RepoId> {
    let default_branch = home
        .default_branch
        .clone()
        .unwrap_or_else(|| "main".to_owned());
    let repo = RepoRecord {
        id,
        name: home.name.clone(),
        installation: 0,
        private: true,
        default_branch,
    };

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
        batch
            .delete(keys::point(from, &packed.meta))
            .delete(keys::unsaved(from, &packed.meta));
        store.commit(batch).await?;
    }

    let mut batch = Batch::default();
    store
        .purge(&keys::all_labels(from), batch.delete(keys::repo(from)))
        .await?;
    store.commit(batch).await
}
