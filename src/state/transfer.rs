//! Moves what is kept for good out of a store, and into one. Neither needs a server or GitHub.
//!
//! Nothing is skipped here: a record that cannot be decoded fails the export, which would
//! otherwise look complete.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::database::Database;
use super::key::Key;
use super::readiness::PROBE_KEY;
use super::tables::history::{self, Reader, TrackIndex};
use super::tables::links;
use super::tables::outbox::{self, ArchivedFile};
use super::tables::repos::{self, RepoRecord};
use crate::exchange::{Home, Item};
use crate::model::point::{Point, PointRow, Provenance};
use crate::model::{Digest, RepoId, RepoName};
use crate::store::FORMAT_KEY;

/// These records name the exports of a whole store that have been imported to their end.
const MOVED: &str = "moved/";

/// The key of a record that is copied without being understood.
fn raw_key(key: &str) -> Key<Box<RawValue>> {
    Key::new(key)
}

/// Whether `export --all` copies a record as it is. The others are exported in another form, or
/// describe only the store that they are in.
fn is_copied(key: &str) -> bool {
    let archive = outbox::archive("").text;
    let mut others = history::PREFIXES
        .into_iter()
        .chain([FORMAT_KEY, PROBE_KEY, MOVED, &archive]);
    !others.any(|prefix| key.starts_with(prefix))
}

/// Returns the repository with this name or, without a name, all of them.
pub async fn repositories(database: &Database, only: Option<&RepoName>) -> Result<Vec<RepoRecord>> {
    if let Some(name) = only {
        let repo = repos::named(database, name).await?;
        return Ok(vec![repo.with_context(|| {
            format!("the store knows no repository {name}")
        })?]);
    }

    let mut all = Vec::new();
    for key in database.keys(&repos::prefix()).await? {
        all.extend(database.value_or_fail(&key).await?);
    }
    repos::sort_by_name(&mut all);
    Ok(all)
}

/// Emits every run, and then the archive. With `everything`, all other records follow.
pub async fn export(
    database: &Database,
    only: Option<&RepoName>,
    everything: bool,
    mut emit: impl FnMut(Item) -> Result<()>,
) -> Result<()> {
    let repos = repositories(database, only).await?;
    for repo in &repos {
        let mut reader = Reader::all(database, repo.id).strict();
        while let Some(packed) = reader.next().await? {
            emit(Item::Run(repo.home(), Box::new(packed.point())))?;
        }
    }

    let folder = only
        .and(repos.first())
        .map(|repo| format!("{}/", repo.name));
    for key in database
        .keys(&outbox::archive(&folder.unwrap_or_default()))
        .await?
    {
        if let Some(ArchivedFile(content)) = database.value_or_fail(&key).await? {
            let path = outbox::archive("").rest(&key).to_owned();
            emit(Item::Archived { path, content })?;
        }
    }

    if everything {
        export_records(database, emit).await?;
    }
    Ok(())
}

/// The records stand between two marks, by which an import knows an export that it has had before.
async fn export_records(
    database: &Database,
    mut emit: impl FnMut(Item) -> Result<()>,
) -> Result<()> {
    let mut keys = database.store().keys("").await?;
    keys.retain(|key| is_copied(key));
    let mark = |is_end: bool| -> Result<Item> {
        Ok(Item::Record {
            key: format!("{MOVED}{}", Digest::of(&keys)),
            value: to_raw_value(&is_end)?,
        })
    };

    emit(mark(false)?)?;
    for key in &keys {
        if let Some(value) = database.value_or_fail(&raw_key(key)).await? {
            emit(Item::Record {
                key: key.clone(),
                value,
            })?;
        }
    }
    emit(mark(true)?)
}

/// It replaces nothing that is in the store. A run that is there gains the rows that it lacks.
pub struct Importer {
    database: Database,
    /// What comes from a backup is not backed up again.
    from_backup: bool,
    /// These records have been imported before, and the server may since have dealt with some of
    /// them, such as a mail to send.
    replaying: bool,
    /// A file may be from before a run was moved within its track, so runs are found by their ids.
    tracks: HashMap<(RepoId, Digest), TrackIndex>,
    /// The places where the store's own version stays, although the file has another.
    pub conflicts: Vec<String>,
    pub notes: BTreeSet<String>,
}

impl Importer {
    pub fn new(database: Database, from_backup: bool) -> Self {
        Self {
            database,
            from_backup,
            replaying: false,
            tracks: HashMap::new(),
            conflicts: Vec::new(),
            notes: BTreeSet::new(),
        }
    }

    /// Returns whether anything was new.
    pub async fn import(&mut self, item: Item) -> Result<bool> {
        match item {
            Item::Run(home, point) => self.import_run(&home, &point).await,
            Item::Archived { path, content } => {
                let key = outbox::archived(&path);
                let mut changes = self.database.begin();
                changes.check(&key, None).put(key, &ArchivedFile(content));
                Ok(changes.try_commit().await?)
            }
            Item::Record { key, value } if key.starts_with(MOVED) => {
                self.note_mark(Key::new(key), value.get() == "true").await?;
                Ok(false)
            }
            Item::Record { key, .. } if self.replaying || !is_copied(&key) => Ok(false),
            Item::Record { key, value } => self.import_record(raw_key(&key), value).await,
        }
    }

    /// Finds the lasting changes of the tracks that were imported into, so that their first page is
    /// as quick as any.
    pub async fn survey(&self) -> Result<()> {
        for (repo, track) in self.tracks.keys() {
            history::surveys::renew(&self.database, *repo, track).await?;
        }
        Ok(())
    }

    /// A server may meet the repository at any moment, and the run then has to go to its real id.
    async fn import_run(&mut self, home: &Home, point: &Point) -> Result<bool> {
        loop {
            let repo = self.find_or_add_repo(home).await?;
            let Some(mut changes) = repos::begin_adding(&self.database, repo).await? else {
                continue;
            };
            let Some(point) = self.merge_with_stored(repo, point.clone()).await? else {
                return Ok(false);
            };

            changes.delete(history::ordered(repo));
            if self.from_backup {
                history::restore(&mut changes, repo, point);
            } else {
                history::add(&mut changes, repo, point);
            }
            if changes.try_commit().await? {
                return Ok(true);
            }
        }
    }

    async fn note_mark(&mut self, key: Key<()>, is_end: bool) -> Result<()> {
        if !is_end {
            self.replaying = self.database.contains(&key).await?;
            return Ok(());
        }

        self.replaying = false;
        let mut changes = self.database.begin();
        changes.put(key, &());
        Ok(changes.commit().await?)
    }

    async fn import_record(
        &mut self,
        key: Key<Box<RawValue>>,
        value: Box<RawValue>,
    ) -> Result<bool> {
        if key.text == links::key().text
            && let Some(own) = self.database.value(&links::key()).await?
            && json!(own) != json!(value)
        {
            let why = "a server has already run on this store and made its own key for links, so \
                       older links will not open; import into an empty store";
            self.conflicts.push(why.to_owned());
        }

        // The runs that came before a repository's record have made a stand-in for it.
        let mut replaced = None;
        if key.text.starts_with(&repos::prefix().text)
            && let Some(known) = self
                .database
                .get(&Key::<RepoRecord>::new(&key.text))
                .await?
            && !known.value.is_installed()
            && json!(known.value) != json!(value)
        {
            replaced = Some(known.version);
        }

        let mut changes = self.database.begin();
        changes.check(&key, replaced).put(key, &value);
        Ok(changes.try_commit().await?)
    }

    /// Adds the rows of `point` to those of the stored run. Returns `None` if that has them all.
    async fn merge_with_stored(&mut self, repo: RepoId, point: Point) -> Result<Option<Point>> {
        let track = point.meta.track();
        let index = match self.tracks.entry((repo, track.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(TrackIndex::read(&self.database, repo, &track).await?),
        };
        let Some(stored) = index.find(&self.database, &point.meta.run).await? else {
            index.insert(&point.meta);
            return Ok(Some(point));
        };
        let mut whole = stored.point();
        let known: HashMap<_, _> = whole
            .rows
            .iter()
            .map(|row| ((&row.label.id, &row.label.metric), row.value))
            .collect();

        let mut new_rows = Vec::new();
        for row in point.rows {
            let PointRow { label, value } = &row;
            let Some(own) = known.get(&(&label.id, &label.metric)) else {
                new_rows.push(row);
                continue;
            };

            // Re-runs correct our own runs, and a spreadsheet rounds. Neither is a conflict.
            if point.meta.origin == Provenance::Import && (own - value).abs() > 1e-6 * own.abs() {
                let commit = point.meta.commit.sha.short();
                self.conflicts.push(format!(
                    "{} at {commit} is {value}, but the store has {own}, which stays",
                    label.id
                ));
            }
        }

        if new_rows.is_empty() {
            return Ok(None);
        }
        whole.rows.append(&mut new_rows);
        Ok(Some(whole))
    }

    /// Returns the repository that a run belongs to. An id survives a rename, so it beats a name.
    async fn find_or_add_repo(&mut self, home: &Home) -> Result<RepoId> {
        let by_name = repos::named(&self.database, &home.name).await?;
        let id = home
            .id
            .filter(|id| id.is_real())
            .or(by_name.as_ref().map(|known| known.id))
            .unwrap_or_else(|| RepoId::stand_in(&home.name));

        if let Some(known) = self.database.value(&repos::key(id)).await? {
            if !known.name.as_str().eq_ignore_ascii_case(home.name.as_str()) {
                self.notes.insert(format!(
                    "{} has the repository_id of {}, so its runs go there; \
                     --repo sends them elsewhere",
                    home.name, known.name
                ));
            }
            return Ok(id);
        }

        // The name has another id now, since the repository was made anew or this is another
        // GitHub.
        if let Some(known) = by_name.filter(RepoRecord::is_installed) {
            return Ok(known.id);
        }

        // A repository that the store has not met is private, until GitHub says otherwise.
        let repo = RepoRecord {
            id,
            name: home.name.clone(),
            installation: 0,
            private: true,
            default_branch: home
                .default_branch
                .clone()
                .unwrap_or_else(|| "main".to_owned()),
        };
        if id.is_real() {
            repos::save(&self.database, &repo).await?;
        } else {
            repos::add_stand_in(&self.database, &repo).await?;
        }
        Ok(id)
    }
}

#[cfg(test)]
mod tests;
