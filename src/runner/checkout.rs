//! Fills a checkout by way of a local mirror, with the commit, the harness, submodules, large files
//! and further repositories. Git never runs in a checkout again once a job has been in it.

use std::path::Path;

use anyhow::{Context, ensure};

use super::git::Git;
use super::mirror;
use super::workspace::Build;
use crate::model::Sha;
use crate::protocol::{Harness, Source, Spec};

const MISSING_MESSAGES: [&str; 4] = [
    "not our ref",
    "remote ref",
    "unadvertised object",
    "RPC failed; HTTP 404",
];

#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub struct CheckoutError {
    cause: anyhow::Error,
    /// The commit itself had been checked out, so it may be the commit that refers to something
    /// which does not exist.
    pub is_in_extras: bool,
}

impl From<anyhow::Error> for CheckoutError {
    fn from(cause: anyhow::Error) -> Self {
        Self {
            cause,
            is_in_extras: false,
        }
    }
}

impl CheckoutError {
    /// Returns whether the git server answered that it has no such commit.
    pub fn is_missing(&self) -> bool {
        let message = self.to_string();
        MISSING_MESSAGES.iter().any(|words| message.contains(words))
    }
}

pub async fn fill(source: &Source, build: &Build, spec: &Spec) -> Result<(), CheckoutError> {
    let mirror = build.mirror();
    let folder = build.checkout();
    let harness = spec.harness.as_ref();
    for commit in [&build.commit]
        .into_iter()
        .chain(harness.map(|harness| &harness.commit))
    {
        mirror::copy(source, &source.url, &mirror, &folder, commit).await?;
    }

    Git::within(&folder)
        .reading(source)
        .text(&["checkout", "-q", "--detach", build.commit.as_str()])
        .await?;

    if let Some(harness) = harness {
        overlay(&folder, &build.commit, harness).await?;
    }

    add_extras(source, build, spec)
        .await
        .map_err(|cause| CheckoutError {
            cause,
            is_in_extras: true,
        })
}

async fn add_extras(source: &Source, build: &Build, spec: &Spec) -> anyhow::Result<()> {
    let mirror = build.mirror();
    let folder = build.checkout();
    let git = || Git::within(&folder).reading(source);

    if spec.extras.submodules || spec.extras.lfs {
        // Git finds both relative submodules and large files through the remote `origin`.
        let origin = source.origin.as_ref().unwrap_or(&source.url);
        git()
            .text(&["remote", "add", "origin", "--", origin])
            .await?;
    }

    if spec.extras.submodules {
        git()
            .text(&[
                "submodule",
                "update",
                "-q",
                "--init",
                "--recursive",
                "--depth=1",
                "--jobs=4",
            ])
            .await?;
    }

    if spec.extras.lfs {
        git()
            .text(&["lfs", "install", "--local", "--skip-repo", "--skip-smudge"])
            .await
            .context("lfs = true needs git-lfs on the runner")?;
        git()
            .config(
                "lfs.storage",
                &mirror.join(mirror::LARGE_FILES).to_string_lossy(),
            )
            .text(&["lfs", "pull"])
            .await?;
    }

    for other in &spec.extras.checkouts {
        let target = folder.join(&other.path);
        // The commit may hold a symbolic link on the way to the target, through which the other
        // repository could be written anywhere.
        let links = target
            .ancestors()
            .take_while(|part| *part != folder)
            .any(|part| part.is_symlink());
        let is_free = || {
            target
                .read_dir()
                .map_or(!target.exists(), |mut entries| entries.next().is_none())
        };
        ensure!(
            !links && is_free(),
            "the commit has files at {}, where {} is to go",
            other.path,
            other.repo
        );

        std::fs::create_dir_all(&target)?;
        let url = format!("{}/{}.git", source.server, other.repo);
        mirror::copy(source, &url, &mirror, &target, &other.commit).await?;
        Git::within(&target)
            .text(&["checkout", "-q", "--detach", other.commit.as_str()])
            .await?;
    }

    Ok(())
}

/// Replaces the commit's harness files with those of the harness's commit. A file that the commit
/// added to the harness is removed too, or it could still change the harness.
async fn overlay(folder: &Path, commit: &Sha, harness: &Harness) -> anyhow::Result<()> {
    for (from, action) in [
        (commit, ["rm", "-q", "-f"]),
        (&harness.commit, ["checkout", "-q", harness.commit.as_str()]),
    ] {
        let files = Git::within(folder)
            .files(from.as_str())
            .await?
            .into_iter()
            .map(|(_, path)| path);
        let paths: Vec<Vec<u8>> = files
            .filter(|path| harness.paths.matches(&String::from_utf8_lossy(path)))
            .collect();

        if !paths.is_empty() {
            let from_input = ["--pathspec-from-file=-", "--pathspec-file-nul"];
            let arguments = [&action[..], &from_input].concat();
            // This is not set for every call, since git-lfs finds its files by a magic pathspec.
            Git::within(folder)
                .env("GIT_LITERAL_PATHSPECS", "1")
                .run(&arguments, &paths.join(&0))
                .await?;
        }
    }

    Ok(())
}
