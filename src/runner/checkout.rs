//! Fills a checkout by way of a local mirror, with the commit, the harness, submodules, large files
//! and further repositories. Git never runs in a checkout again once a job has been in it.

use std::path::Path;

use anyhow::{Context, ensure};

use super::git::Git;
use super::mirror;
use super::workspace::Build;
use crate::model::Sha;
use crate::protocol::{Extras, Harness, Source};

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

pub async fn fill(source: &Source, build: &Build, extras: &Extras) -> Result<(), CheckoutError> {
    let mirror = build.mirror();
    let folder = build.checkout();
    let harness = build.harness.as_ref();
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

    add_extras(source, build, extras)
        .await
        .map_err(|cause| CheckoutError {
            cause,
            is_in_extras: true,
        })
}

async fn add_extras(source: &Source, build: &Build, extras: &Extras) -> anyhow::Result<()> {
    let mirror = build.mirror();
    let folder = build.checkout();
    let git = || Git::within(&folder).reading(source);

    if extras.submodules || extras.lfs {
        // Git finds both relative submodules and large files through the remote `origin`.
        let origin = source.origin.as_ref().unwrap_or(&source.url);
        git()
            .text(&["remote", "add", "origin", "--", origin])
            .await?;
    }

    if extras.submodules {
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

    if extras.lfs {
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

    for other in &extras.checkouts {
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

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;
    use crate::model::{Digest, Side};
    use crate::plan::Purpose;
    use crate::protocol::Spec;
    use crate::runner::workspace::Workspace;
    use crate::runner::{files, lock_free_folder};
    use crate::testing::Fixture;

    /// Commits a harness whose only file has this name.
    async fn commit_harness(repo: &Path, name: &str) -> Harness {
        files::remove(&repo.join("bench")).unwrap();
        fs::create_dir(repo.join("bench")).unwrap();
        fs::write(repo.join("bench").join(name), "").unwrap();

        let git = || {
            Git::within(repo)
                .config("user.name", "test")
                .config("user.email", "test")
                .config("commit.gpgSign", "false")
        };
        git().text(&["init", "-q"]).await.unwrap();
        git().text(&["add", "--all"]).await.unwrap();
        git().text(&["commit", "-qm", name]).await.unwrap();

        let commit = git().text(&["rev-parse", "HEAD"]).await.unwrap();
        Harness {
            commit: commit.parse().unwrap(),
            paths: vec!["bench".to_owned()].try_into().unwrap(),
            content: Digest::of(&name),
        }
    }

    /// Lists the harness of the head's build, the base's build and the base's image. Each is
    /// checked out only if the workspace does not have it yet.
    async fn harnesses(workspace: &Workspace, source: &Source, spec: &Spec) -> Vec<String> {
        let builds = [
            workspace.build(spec, Side::Head, None, None).unwrap(),
            workspace.build(spec, Side::Base, None, None).unwrap(),
            workspace.image(spec, Side::Base).unwrap().0,
        ];

        let mut names = Vec::new();
        for build in builds {
            if !workspace.reuse(&build).unwrap() {
                workspace.clear(&build).await.unwrap();
                fill(source, &build, &spec.extras).await.unwrap();
                workspace.keep(&build).unwrap();
            }
            for file in files::entries(&build.checkout().join("bench")) {
                names.push(file.file_name().unwrap().to_str().unwrap().to_owned());
            }
        }
        names
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn each_checkout_has_only_its_own_harness_and_a_forks_image_never_the_forks() {
        let repo = TempDir::new().unwrap();
        let old = commit_harness(repo.path(), "old").await;
        let tip = commit_harness(repo.path(), "tip").await;
        let own = commit_harness(repo.path(), "own").await;
        let source = Source {
            url: repo.path().display().to_string(),
            server: String::new(),
            origin: None,
            token: None,
        };

        let work_dir = TempDir::new().unwrap();
        let locked = lock_free_folder(work_dir.path()).unwrap();
        let workspace = Workspace::open(locked, 8, None).unwrap();
        let seen = async |spec: &Spec| harnesses(&workspace, &source, spec).await;

        let fixture = Fixture::new().await;
        let mut spec = fixture.queue(Purpose::PullRequest, 1).await.spec;
        spec.head.sha = own.commit.clone();
        spec.base.as_mut().unwrap().sha = old.commit;
        spec.trusted = false;

        spec.harness = Some(tip.clone());
        assert_eq!(seen(&spec).await, ["tip", "tip", "tip"]);
        spec.harness = Some(own);
        assert_eq!(seen(&spec).await, ["own", "own", "old"]);
        spec.image_harness = Some(tip.clone());
        assert_eq!(seen(&spec).await, ["own", "own", "tip"]);
        spec.base_harness = Some(tip);
        assert_eq!(seen(&spec).await, ["own", "tip", "tip"]);

        // All that the fork has touched goes with its pull request.
        workspace.discard(&[spec.subject]).await.unwrap();
        let scopes = fs::read_dir(work_dir.path().join("0/scopes")).unwrap();
        assert_eq!(scopes.count(), 0);
    }
}
