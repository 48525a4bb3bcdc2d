//! Checkouts, by way of a local mirror. The token travels in git's environment alone, so it is in
//! no command line and in no `.git`.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::tree::Guard;
use crate::model::{Sha, text};
use crate::protocol::{Harness, Source};

const TIMEOUT: Duration = Duration::from_secs(3600);
/// What git needs to reach a server. All else, the server's secrets among it, is withheld.
const INHERITED: [&str; 11] = [
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "GIT_EXEC_PATH",
];

pub struct Git {
    command: Command,
    config: Vec<(String, String)>,
}

impl Git {
    pub fn within(folder: &Path) -> Self {
        let mut command = Command::new("git");
        command
            .current_dir(folder)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_LITERAL_PATHSPECS", "1")
            .env("GIT_LFS_SKIP_SMUDGE", "1")
            .env("LC_ALL", "C");
        let config = [
            ("credential.helper", ""),
            ("core.hooksPath", "/dev/null"),
            ("gc.autoDetach", "false"),
            ("maintenance.autoDetach", "false"),
            ("http.lowSpeedLimit", "1"),
            ("http.lowSpeedTime", "120"),
        ];
        Self { command, config: config.map(|(key, value)| (key.to_owned(), value.to_owned())).into() }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    fn reading(mut self, source: &Source) -> Self {
        if let Some(token) = &source.token {
            let login = BASE64_STANDARD.encode(format!("x-access-token:{token}"));
            self.config.push((format!("http.{}.extraHeader", source.url), format!("Authorization: Basic {login}")));
        }
        self
    }

    /// Standard output, trimmed.
    pub async fn text(self, arguments: &[&str]) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, &[]).await?).trim().to_owned())
    }

    pub async fn run(mut self, arguments: &[&str], input: &[u8]) -> anyhow::Result<Vec<u8>> {
        self.command.env("GIT_CONFIG_COUNT", self.config.len().to_string());
        for (index, (key, value)) in self.config.iter().enumerate() {
            self.command.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        self.command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        // If this is cancelled or times out, the guard is dropped and ends git and its helpers.
        let mut guard = Guard::start()?;
        let mut child = self.command.spawn().context("git cannot be started; is it installed?")?;
        guard.watch(child.id()).await;
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                drop(stdin.write_all(input).await);
            }
        };
        let both = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output =
            tokio::time::timeout(TIMEOUT, both).await.with_context(|| format!("git {} timed out", arguments[0]))??;
        guard.dismiss().await;
        if !output.status.success() {
            bail!(
                "git {} failed: {}",
                arguments[0],
                text::shorten(&text::one_line(String::from_utf8_lossy(&output.stderr).trim()), 400)
            );
        }
        Ok(output.stdout)
    }

    /// The mode, id and path of every file in a commit, as `git ls-tree` prints them.
    pub async fn files(self, commit: &str) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
        let listing = self.run(&["ls-tree", "-r", "-z", "--full-tree", commit], &[]).await?;
        let entry = |entry: &[u8]| {
            let (about, path) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
            Some((String::from_utf8_lossy(about).into_owned(), path[1..].to_vec()))
        };
        Ok(listing.split(|byte| *byte == 0).filter_map(entry).collect())
    }
}

/// The server answered, and has no such commit.
pub fn is_missing(error: &anyhow::Error) -> bool {
    ["not our ref", "remote ref", "unadvertised object"].iter().any(|words| format!("{error:#}").contains(words))
}

fn reference(commit: &Sha) -> String {
    format!("refs/benchwarden/{commit}")
}

/// Fills the empty folder `checkout` with one commit. It has no history, and shares no file with
/// the mirror, so a job cannot harm that through it.
pub async fn check_out(
    source: &Source,
    mirror: &Path,
    checkout: &Path,
    commit: &Sha,
    harness: Option<&Harness>,
) -> anyhow::Result<()> {
    std::fs::create_dir_all(mirror)?;
    Git::within(mirror).text(&["init", "-q", "--bare"]).await?;
    // Only this runner uses the mirror, so a lock in it was left by a git that was killed.
    drop(std::fs::remove_file(mirror.join("shallow.lock")));
    let wanted: Vec<&Sha> = [commit].into_iter().chain(harness.map(|harness| &harness.commit)).collect();
    for commit in &wanted {
        if Git::within(mirror).text(&["rev-parse", "-q", "--verify", &reference(commit)]).await.is_err() {
            // By id, because a pull request's ref can lag behind its head.
            let refspec = format!("+{commit}:{}", reference(commit));
            Git::within(mirror)
                .reading(source)
                .text(&["fetch", "-q", "--depth=1", "--no-tags", "--no-write-fetch-head", "--", &source.url, &refspec])
                .await?;
        }
    }
    let git = || Git::within(checkout);
    git().text(&["init", "-q"]).await?;
    let mirror = mirror.to_str().context("the work folder's path is not UTF-8")?;
    for commit in wanted {
        git()
            .text(&["fetch", "-q", "--depth=1", "--no-tags", "--no-write-fetch-head", "--", mirror, &reference(commit)])
            .await?;
    }
    git().text(&["checkout", "-q", "--detach", commit.as_str()]).await?;
    let Some(harness) = harness else { return Ok(()) };
    // A file that the commit added to the harness goes too, or it could still change the harness.
    for (from, action) in [(commit, ["rm", "-q", "-f"]), (&harness.commit, ["checkout", "-q", harness.commit.as_str()])]
    {
        let files = git().files(from.as_str()).await?.into_iter().map(|(_, path)| path);
        let paths: Vec<Vec<u8>> = files.filter(|path| harness.paths.matches(&String::from_utf8_lossy(path))).collect();
        if !paths.is_empty() {
            git()
                .run(&[&action[..], &["--pathspec-from-file=-", "--pathspec-file-nul"]].concat(), &paths.join(&0))
                .await?;
        }
    }
    Ok(())
}

/// Lets go of every commit in a mirror but these. Git's own upkeep then deletes their objects.
pub async fn keep_only(mirror: &Path, commits: &[&Sha]) -> anyhow::Result<()> {
    let kept: Vec<String> = commits.iter().map(|commit| reference(commit)).collect();
    let references = Git::within(mirror).text(&["for-each-ref", "--format=%(refname)"]).await?;
    let deletions: String = references
        .lines()
        .filter(|name| !kept.iter().any(|kept| kept == name))
        .map(|name| format!("delete {name}\n"))
        .collect();
    Git::within(mirror).run(&["update-ref", "--stdin"], deletions.as_bytes()).await.map(drop)
}
