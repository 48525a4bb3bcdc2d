//! Fills a checkout, by way of a local mirror: the commit, the harness, submodules, large files
//! and further repositories. Git never runs in a checkout again once a job has been in it.

use std::path::Path;

use anyhow::{Context, ensure};

use super::git::Git;
use super::workspace::Build;
use crate::model::Sha;
use crate::protocol::{Harness, Source, Spec};

/// The server answered, and has no such commit.
pub fn is_missing(error: &anyhow::Error) -> bool {
    ["not our ref", "remote ref", "unadvertised object"]
        .iter()
        .any(|words| format!("{error:#}").contains(words))
}

fn reference(commit: &Sha) -> String {
    format!("refs/benchwarden/{commit}")
}

pub async fn fill(source: &Source, build: &Build, spec: &Spec) -> anyhow::Result<()> {
    let mirror = build.mirror();
    let folder = build.checkout();
    let harness = spec.harness.as_ref();
    for commit in [&build.commit]
        .into_iter()
        .chain(harness.map(|harness| &harness.commit))
    {
        copy(source, &source.url, &mirror, &folder, commit).await?;
    }

    let git = || Git::within(&folder).reading(source);
    git()
        .text(&["checkout", "-q", "--detach", build.commit.as_str()])
        .await?;
    if let Some(harness) = harness {
        overlay(&folder, &build.commit, harness).await?;
    }
    if spec.extras.submodules || spec.extras.lfs {
        // Relative submodules and large files are both found from here.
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
            .config("lfs.storage", &mirror.join("lfs").to_string_lossy())
            .text(&["lfs", "pull"])
            .await?;
    }

    for other in &spec.extras.checkouts {
        let place = folder.join(&other.path);
        // The commit may hold a link on the way, which would have this written anywhere.
        let links = place
            .ancestors()
            .take_while(|part| *part != folder)
            .any(|part| part.is_symlink());
        let is_free = || {
            place
                .read_dir()
                .map_or(!place.exists(), |mut entries| entries.next().is_none())
        };
        ensure!(
            !links && is_free(),
            "the commit has files at {}, where {} is to go",
            other.path,
            other.repo
        );

        std::fs::create_dir_all(&place)?;
        let url = format!("{}/{}.git", source.server, other.repo);
        copy(source, &url, &mirror, &place, &other.commit).await?;

        Git::within(&place)
            .text(&["checkout", "-q", "--detach", other.commit.as_str()])
            .await?;
    }

    Ok(())
}

/// Brings one commit, without its history, into the mirror and from there into `folder`. The two
/// share no file, so a job cannot harm the mirror through its checkout.
async fn copy(
    source: &Source,
    url: &str,
    mirror: &Path,
    folder: &Path,
    commit: &Sha,
) -> anyhow::Result<()> {
    let fetch = [
        "fetch",
        "-q",
        "--depth=1",
        "--no-tags",
        "--no-write-fetch-head",
        "--no-recurse-submodules",
        "--",
    ];

    let is_mirrored = Git::within(mirror.parent().unwrap_or(mirror))
        .env("GIT_DIR", mirror)
        .text(&["rev-parse", "-q", "--verify", &reference(commit)])
        .await
        .is_ok();
    if !is_mirrored {
        std::fs::create_dir_all(mirror)?;
        Git::within(mirror).text(&["init", "-q", "--bare"]).await?;
        // Only this runner uses the mirror, so a lock in it was left by a git that was killed.
        drop(std::fs::remove_file(mirror.join("shallow.lock")));
        // By id, because a pull request's ref can lag behind its head.
        let refspec = format!("+{commit}:{}", reference(commit));
        let arguments = [&fetch[..], &[url, &refspec]].concat();
        Git::within(mirror).reading(source).text(&arguments).await?;
    }

    Git::within(folder).text(&["init", "-q"]).await?;
    let mirror = mirror
        .to_str()
        .context("the work folder's path is not UTF-8")?;
    Git::within(folder)
        .text(&[&fetch[..], &[mirror, &reference(commit)]].concat())
        .await
        .map(drop)
}

/// A file that the commit added to the harness goes too, or it could still change the harness.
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
            Git::within(folder).run(&arguments, &paths.join(&0)).await?;
        }
    }

    Ok(())
}

/// Lets go of every commit in a mirror but these. Git's own upkeep then deletes their objects.
pub async fn keep_only(mirror: &Path, commits: &[&Sha]) -> anyhow::Result<()> {
    let kept: Vec<String> = commits.iter().map(|commit| reference(commit)).collect();
    let references = Git::within(mirror)
        .text(&["for-each-ref", "--format=%(refname)"])
        .await?;
    let deletions: String = references
        .lines()
        .filter(|name| !kept.iter().any(|kept| kept == name))
        .map(|name| format!("delete {name}\n"))
        .collect();

    Git::within(mirror)
        .run(&["update-ref", "--stdin"], deletions.as_bytes())
        .await
        .map(drop)
}
