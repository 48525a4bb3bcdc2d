//! Keeps the runner's mirrors, caches and builds in its folder, and decides when each is deleted.
//!
//! ```text
//! scopes/REPO/                     trusted code of one repository
//! scopes/REPO-pulls-N/             one pull request's untrusted code, which shares nothing
//!     mirror.git/  cache/  builds/KEY/{checkout/, inventory, state.json}
//! ```

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::task::block_in_place;

use super::blame::DISK_FULL;
use super::container::ContainerEngine;
use super::files::{self, entries};
use super::work_dir::LockedFolder;
use super::{inventory, mirror};
use crate::config::Shell;
use crate::model::{Digest, Measurement, RunId, Sha, Side, Subject};
use crate::protocol::{Harness, Spec};

const MIRROR: &str = "mirror.git";
const STATE: &str = "state.json";
const INVENTORY: &str = "inventory";
const IMAGE_NAME: &str = "image-name";
/// This many failed builds, and this many names of images, are kept in memory.
const MAX_REMEMBERED: usize = 256;

pub struct Workspace {
    work_dir: LockedFolder,
    engine: Option<ContainerEngine>,
    keep_builds: usize,
    /// Failed builds are remembered, so that the other stages of their batch do not try again.
    failures: Mutex<HashMap<(PathBuf, RunId), Measurement>>,
    /// The names of images are remembered too. One that is only named has no folder, which would
    /// take the place of a real build.
    image_names: Mutex<HashMap<PathBuf, String>>,
}

/// A checkout of one tree, built in one way.
pub struct Build {
    scope: PathBuf,
    folder: PathBuf,
    pub commit: Sha,
    /// These files are laid over the commit's own.
    pub harness: Option<Harness>,
    owner: Option<Subject>,
    batch: RunId,
    /// The image's tag, if this build stands for an image.
    tag: Option<String>,
}

/// A build's `state.json`. It is written when the build is complete, and again whenever the build
/// is used.
#[derive(Serialize, Deserialize)]
struct State {
    commit: Sha,
    /// The pull request whose head or harness this has. It is `None` once the build has served as
    /// a base without any code of a pull request.
    owner: Option<Subject>,
    /// The tag of the image that is removed together with the build.
    #[serde(default)]
    tag: Option<String>,
    /// The room that the checkout takes on the disk.
    #[serde(default)]
    bytes: u64,
}

impl Build {
    pub fn checkout(&self) -> PathBuf {
        self.folder.join("checkout")
    }

    /// Returns whether the checkout still has all the files that it had when it was last kept.
    fn is_complete(&self) -> bool {
        let entries = fs::read(self.folder.join(INVENTORY)).unwrap_or_default();
        block_in_place(|| inventory::is_complete(&self.checkout(), &entries))
    }

    pub fn mirror(&self) -> PathBuf {
        self.scope.join(MIRROR)
    }

    pub fn cache(&self) -> PathBuf {
        self.scope.join("cache")
    }
}

impl Workspace {
    pub fn open(
        work_dir: LockedFolder,
        keep_builds: usize,
        engine: Option<ContainerEngine>,
    ) -> anyhow::Result<Self> {
        files::remove(&work_dir.folder.join("scratch"))?;

        let workspace = Self {
            work_dir,
            engine,
            keep_builds,
            failures: Mutex::default(),
            image_names: Mutex::default(),
        };
        for scope in workspace.scopes() {
            for build in entries(&scope.join("builds")) {
                if state(&build).is_none() {
                    files::remove(&build)?;
                }
            }
        }
        Ok(workspace)
    }

    pub fn id(&self) -> &str {
        &self.work_dir.id
    }

    /// Creates an empty folder, which is deleted when it is dropped.
    pub fn scratch(&self) -> anyhow::Result<TempDir> {
        let scratch = self.work_dir.folder.join("scratch");
        fs::create_dir_all(&scratch)
            .and_then(|()| TempDir::new_in(&scratch))
            .context("cannot write to the work folder")
    }

    fn scope(&self, subject: &Subject, trusted: bool) -> PathBuf {
        let name = if trusted {
            subject.repo.to_string()
        } else {
            subject.to_string().replace('/', "-")
        };
        self.work_dir.folder.join("scopes").join(name)
    }

    pub fn mirror(&self, spec: &Spec) -> PathBuf {
        self.scope(&spec.subject, spec.trusted).join(MIRROR)
    }

    fn scopes(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.work_dir.folder.join("scopes")).into_iter()
    }

    /// Names the build of one side, which may not exist yet. `image` is the id of the image that it
    /// is built in, and `gpu` is the model that it sees, and may be compiled for.
    pub fn build(
        &self,
        spec: &Spec,
        side: Side,
        image: Option<&str>,
        gpu: Option<&str>,
    ) -> Option<Build> {
        let harness = spec.harness_of(side);
        let inputs = (image, gpu, &spec.recipe.build, &spec.recipe.env);
        match spec.recipe.shell {
            // The default shell adds nothing, so that the builds of earlier releases still serve.
            Shell::Sh => self.keyed_by(spec, side, harness, &inputs),
            shell => self.keyed_by(spec, side, harness, &(inputs, shell)),
        }
    }

    /// Returns where a stage's Dockerfile is built, and the image's tag, which is this runner's
    /// alone.
    pub fn image(&self, spec: &Spec, side: Side) -> Option<(Build, String)> {
        let inputs = (&spec.recipe.dockerfile, &spec.recipe.build_args);
        let build = self.keyed_by(spec, side, spec.image_harness_of(side), &inputs)?;
        let tag = format!(
            "localhost/benchwarden-{}:{}",
            self.id(),
            Digest::of(&build.folder.to_string_lossy())
        );

        Some((
            Build {
                tag: Some(tag.clone()),
                ..build
            },
            tag,
        ))
    }

    fn keyed_by(
        &self,
        spec: &Spec,
        side: Side,
        harness: Option<&Harness>,
        inputs: &impl Serialize,
    ) -> Option<Build> {
        let commit = spec.commit(side)?;
        let scope = self.scope(&spec.subject, spec.trusted);
        let key = Digest::of(&(
            &commit.tree,
            harness.map(|harness| &harness.content),
            &spec.extras,
            inputs,
        ));

        let has_heads_code =
            side == Side::Head || harness.is_some_and(|harness| spec.is_heads_own(harness));
        let is_owned = has_heads_code && spec.subject.number().is_some();
        Some(Build {
            folder: scope.join("builds").join(key.as_str()),
            scope,
            commit: commit.sha.clone(),
            harness: harness.cloned(),
            owner: is_owned.then(|| spec.subject.clone()),
            batch: spec.batch.clone(),
            tag: None,
        })
    }

    /// Marks a finished build as just used. Returns false if the build has yet to be made, or
    /// has lost files.
    pub fn reuse(&self, build: &Build) -> anyhow::Result<bool> {
        let Some(known) = state(&build.folder) else {
            return Ok(false);
        };
        if !build.is_complete() {
            return Ok(false);
        }

        fs::create_dir_all(build.cache())?;
        write_state(
            &build.folder,
            &State {
                owner: known.owner.and(build.owner.clone()),
                ..known
            },
        )?;

        Ok(true)
    }

    /// Deletes a build, and leaves an empty checkout in its place.
    pub async fn clear(&self, build: &Build) -> anyhow::Result<()> {
        self.remove(build).await?;
        [build.checkout(), build.cache()]
            .iter()
            .try_for_each(fs::create_dir_all)
            .context("cannot create a checkout")
    }

    /// Marks a build as finished, with the files that it has now.
    pub fn keep(&self, build: &Build) -> anyhow::Result<()> {
        let inventory = block_in_place(|| inventory::take(&build.checkout()));
        fs::write(build.folder.join(INVENTORY), inventory.entries)
            .context("cannot write to the work folder")?;

        let known = state(&build.folder).unwrap_or_else(|| State {
            commit: build.commit.clone(),
            owner: build.owner.clone(),
            tag: build.tag.clone(),
            bytes: 0,
        });
        let bytes = inventory.bytes;
        write_state(&build.folder, &State { bytes, ..known })
    }

    /// Notes what stands for a built image in a job's environment.
    pub fn name_image(&self, build: &Build, name: &str) -> anyhow::Result<()> {
        fs::write(build.folder.join(IMAGE_NAME), name).context("cannot write to the work folder")
    }

    /// Notes the name of an image that may never be built.
    pub fn remember_image_name(&self, build: &Build, name: &str) {
        let mut names = self.image_names.lock();
        if names.len() >= MAX_REMEMBERED {
            names.clear();
        }
        names.insert(build.folder.clone(), name.to_owned());
    }

    pub fn remembered_image_name(&self, build: &Build) -> Option<String> {
        self.image_names.lock().get(&build.folder).cloned()
    }

    /// Returns the name of an image that has been built.
    pub fn image_name(&self, build: &Build) -> Option<String> {
        let name = fs::read_to_string(build.folder.join(IMAGE_NAME)).ok()?;
        (!name.is_empty()).then_some(name)
    }

    pub async fn remove(&self, build: &Build) -> anyhow::Result<()> {
        remove_build(&build.folder).await
    }

    pub fn record_failure(&self, build: &Build, failed: &Measurement) {
        let mut failures = self.failures.lock();
        if failures.len() >= MAX_REMEMBERED {
            failures.clear();
        }
        failures.insert((build.folder.clone(), build.batch.clone()), failed.clone());
    }

    pub fn failure_of(&self, build: &Build) -> Option<Measurement> {
        self.failures
            .lock()
            .get(&(build.folder.clone(), build.batch.clone()))
            .cloned()
    }

    /// Lists the finished builds, the most recently used first.
    fn builds(&self) -> Vec<(PathBuf, State)> {
        let used = |build: &PathBuf| {
            build
                .join(STATE)
                .metadata()
                .and_then(|meta| meta.modified())
                .unwrap_or(SystemTime::UNIX_EPOCH)
        };

        let mut builds: Vec<PathBuf> = self
            .scopes()
            .flat_map(|scope| entries(&scope.join("builds")))
            .collect();
        builds.sort_by_cached_key(|build| std::cmp::Reverse(used(build)));
        builds
            .into_iter()
            .filter_map(|build| state(&build).map(|state| (build, state)))
            .collect()
    }

    /// Lists the pull requests that have a build or a folder of their own here.
    pub fn holding(&self) -> Vec<Subject> {
        let untrusted = self.scopes().filter_map(|scope| {
            Subject::try_from(scope.file_name()?.to_str()?.replacen('-', "/", 2)).ok()
        });
        let subjects: std::collections::BTreeSet<Subject> = self
            .builds()
            .into_iter()
            .filter_map(|(_, state)| state.owner)
            .chain(untrusted)
            .collect();

        subjects.into_iter().collect()
    }

    pub async fn discard(&self, subjects: &[Subject]) -> anyhow::Result<()> {
        let scopes: Vec<PathBuf> = subjects
            .iter()
            .map(|subject| self.scope(subject, false))
            .collect();
        let should_remove = |_, build: &Path, state: &State| {
            scopes.iter().any(|scope| build.starts_with(scope))
                || state
                    .owner
                    .as_ref()
                    .is_some_and(|owner| subjects.contains(owner))
        };

        self.remove_where(should_remove).await?;
        for scope in &scopes {
            remove_build(scope).await?;
        }

        Ok(())
    }

    pub async fn prune(&self) -> anyhow::Result<()> {
        self.remove_where(|newer, _, _| newer >= self.keep_builds)
            .await
    }

    pub fn is_disk_full(&self) -> bool {
        files::is_disk_full(&self.work_dir.folder)
    }

    /// Fails unless a job could write here, after all has been deleted that can be made again.
    pub async fn check_disk(&self) -> anyhow::Result<()> {
        if self.is_disk_full() {
            self.make_room(u64::MAX, &[]).await?;
        }
        ensure!(!self.is_disk_full(), DISK_FULL);
        self.scratch().map(drop)
    }

    /// Makes room for a build that is a quarter larger than the largest of its repository so far.
    pub async fn make_room_for(&self, spec: &Spec, in_use: &[&Build]) -> anyhow::Result<()> {
        let repo = spec.subject.repo.to_string();
        let is_of_repo = |build: &Path| {
            let scope = build.ancestors().nth(2).and_then(Path::file_name);
            let scope = scope.unwrap_or_default().to_string_lossy();
            scope.split('-').next() == Some(&repo)
        };

        let builds = self.builds().into_iter();
        let of_repo = builds.filter(|(build, _)| is_of_repo(build));
        let largest = of_repo.map(|(_, state)| state.bytes).max().unwrap_or(0);
        self.make_room(largest + largest / 4, in_use).await
    }

    /// Deletes idle builds, the least recently used first, and then the mirrors, until this many
    /// bytes are free or there is nothing more to delete.
    pub async fn make_room(&self, bytes: u64, in_use: &[&Build]) -> anyhow::Result<()> {
        let has_room = || files::free_bytes(&self.work_dir.folder) >= bytes;
        let mut idle = self.builds();
        idle.retain(|(folder, _)| in_use.iter().all(|build| build.folder != *folder));

        while !has_room()
            && let Some((oldest, _)) = idle.pop()
        {
            tracing::info!("deleting an idle build to make room");
            self.remove_where(|_, build, _| build == oldest).await?;
        }
        for scope in self.scopes() {
            if !has_room() {
                block_in_place(|| files::remove(&scope.join(MIRROR)))?;
            }
        }
        Ok(())
    }

    /// Removes the builds that `should_remove` selects, with their images and their commits in the
    /// mirror. Its first argument is the number of builds that were used more recently.
    async fn remove_where(
        &self,
        should_remove: impl Fn(usize, &Path, &State) -> bool,
    ) -> anyhow::Result<()> {
        let (removed, kept): (Vec<_>, Vec<_>) = self
            .builds()
            .into_iter()
            .enumerate()
            .partition(|(newer, (build, state))| should_remove(*newer, build, state));

        for (_, (build, state)) in &removed {
            if let Some((engine, tag)) = self.engine.as_ref().zip(state.tag.as_ref()) {
                engine.remove_image(tag).await;
            }
            remove_build(build).await?;
        }

        for scope in self.scopes().filter(|scope| {
            removed
                .iter()
                .any(|(_, (build, _))| build.starts_with(scope))
        }) {
            let commits: Vec<&Sha> = kept
                .iter()
                .filter(|(_, (build, _))| build.starts_with(&scope))
                .map(|(_, (_, state))| &state.commit)
                .collect();
            let mirror = scope.join(MIRROR);
            if mirror::keep_only(&mirror, &commits).await.is_err() {
                mirror::reset(&mirror)?;
            }
        }

        Ok(())
    }
}

fn state(build: &Path) -> Option<State> {
    serde_json::from_slice(&fs::read(build.join(STATE)).ok()?).ok()
}

fn write_state(build: &Path, state: &State) -> anyhow::Result<()> {
    fs::write(build.join(STATE), serde_json::to_vec(state)?)
        .context("cannot write to the work folder")
}

/// Deletes a build's state before the rest, so that a build which is half deleted is never used.
async fn remove_build(folder: &Path) -> anyhow::Result<()> {
    drop(fs::remove_file(folder.join(STATE)));
    let folder = folder.to_owned();
    tokio::task::spawn_blocking(move || files::remove(&folder)).await?
}
