//! Keeps a bare git repository that caches commits, so that each is fetched from GitHub once.

use std::path::Path;

use anyhow::Context;

use super::files;
use super::git::Git;
use crate::model::Sha;
use crate::protocol::Source;

/// The folder in a mirror in which git-lfs keeps its files.
pub const LARGE_FILES: &str = "lfs";
const FETCH: [&str; 7] = [
    "fetch",
    "-q",
    "--depth=1",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--",
];

fn reference(commit: &Sha) -> String {
    format!("refs/benchwarden/{commit}")
}

/// Brings one commit, without its history, into the mirror, unless it is there already.
pub async fn fetch(source: &Source, url: &str, mirror: &Path, commit: &Sha) -> anyhow::Result<()> {
    let is_mirrored = Git::within(mirror.parent().unwrap_or(mirror))
        .env("GIT_DIR", mirror)
        .text(&["rev-parse", "-q", "--verify", &reference(commit)])
        .await
        .is_ok();
    if is_mirrored {
        return Ok(());
    }

    std::fs::create_dir_all(mirror)?;
    Git::within(mirror).text(&["init", "-q", "--bare"]).await?;

    // The commit is fetched by its id, because a pull request's ref can lag behind its head.
    let refspec = format!("+{commit}:{}", reference(commit));
    let arguments = [&FETCH[..], &[url, &refspec]].concat();
    Git::within(mirror).reading(source).text(&arguments).await?;
    Ok(())
}

/// Brings one commit into the mirror and from there into `folder`. The two share no file, so a job
/// cannot harm the mirror through its checkout.
pub async fn copy(
    source: &Source,
    url: &str,
    mirror: &Path,
    folder: &Path,
    commit: &Sha,
) -> anyhow::Result<()> {
    fetch(source, url, mirror, commit).await?;

    Git::within(folder).text(&["init", "-q"]).await?;
    let mirror = mirror
        .to_str()
        .context("the work folder's path is not UTF-8")?;
    Git::within(folder)
        .text(&[&FETCH[..], &[mirror, &reference(commit)]].concat())
        .await
        .map(drop)
}

/// Empties a mirror that may be damaged, such as by a power cut or by a git that was killed and
/// left its lock. The large files stay, because git-lfs checks them itself.
pub fn reset(mirror: &Path) -> anyhow::Result<()> {
    for entry in files::entries(mirror) {
        if !entry.ends_with(LARGE_FILES) {
            files::remove(&entry)?;
        }
    }
    Ok(())
}

/// Deletes a mirror's refs to all commits but these. Git's own maintenance then deletes their
/// objects.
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
