//! Keeps a bare git repository that caches commits, so that each is fetched from GitHub once.

use std::path::Path;

use anyhow::Context;

use super::git::Git;
use crate::model::Sha;
use crate::protocol::Source;

fn reference(commit: &Sha) -> String {
    format!("refs/benchwarden/{commit}")
}

/// Brings one commit, without its history, into the mirror and from there into `folder`. The two
/// share no file, so a job cannot harm the mirror through its checkout.
pub async fn copy(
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

        // The commit is fetched by its id, because a pull request's ref can lag behind its head.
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
