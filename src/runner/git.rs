//! Calls git. The token travels in git's environment alone, so it is in no command line and in no
//! `.git` folder.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::tree::Watchdog;
use crate::model::text;
use crate::protocol::Source;

const TIMEOUT: Duration = Duration::from_secs(3600);
/// An older git ignores `GIT_CONFIG_COUNT`, and so would get no token.
const MIN_VERSION: [u32; 2] = [2, 31];
/// Git inherits only these variables, which it needs to reach a server. All others are withheld,
/// and with them the server's secrets.
const INHERITED: [&str; 15] = [
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
    "GIT_EXEC_PATH",
];

/// Returns what git says of its version, and fails if it is missing or too old.
pub async fn version() -> anyhow::Result<String> {
    let version = Git::within(Path::new("/")).text(&["--version"]).await?;
    let [major, minor] = MIN_VERSION;
    ensure!(
        is_new_enough(&version),
        "{version} is too old, and {major}.{minor} or later is needed"
    );
    Ok(version)
}

fn is_new_enough(version: &str) -> bool {
    let numbers = version
        .split([' ', '.'])
        .filter_map(|part| part.parse::<u32>().ok());
    numbers.take(2).ge(MIN_VERSION)
}

pub struct Git {
    command: Command,
    config: Vec<(String, String)>,
}

impl Git {
    pub fn within(folder: &Path) -> Self {
        let mut command = Command::new("git");
        command.current_dir(folder).env_clear().envs(
            INHERITED
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command
            .env("GIT_TERMINAL_PROMPT", "0")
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

        Self {
            command,
            config: config
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .into(),
        }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.config.push((key.to_owned(), value.to_owned()));
        self
    }

    /// Lets git read with the source's token. The token is sent to GitHub alone, and also serves
    /// submodules that name GitHub by SSH.
    pub fn reading(self, source: &Source) -> Self {
        let Some(token) = &source.token else {
            return self;
        };

        let server = &source.server;
        let login = BASE64_STANDARD.encode(format!("x-access-token:{token}"));
        let host = server.split("://").nth(1).unwrap_or_default();
        let by_ssh = [format!("git@{host}:"), format!("ssh://git@{host}/")];

        let git = by_ssh.iter().fold(self, |git, start| {
            git.config(&format!("url.{server}/.insteadOf"), start)
        });
        git.config(
            &format!("http.{server}/.extraHeader"),
            &format!("Authorization: Basic {login}"),
        )
    }

    /// Runs git and returns its standard output, trimmed.
    pub async fn text(self, arguments: &[&str]) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, &[]).await?)
            .trim()
            .to_owned())
    }

    pub async fn run(mut self, arguments: &[&str], input: &[u8]) -> anyhow::Result<Vec<u8>> {
        self.command
            .env("GIT_CONFIG_COUNT", self.config.len().to_string());
        for (index, (key, value)) in self.config.iter().enumerate() {
            self.command
                .env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }

        self.command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);

        // If this call is cancelled or times out, the watchdog is dropped and kills git and its
        // helpers.
        let mut watchdog = Watchdog::start()?;
        let mut child = self
            .command
            .spawn()
            .context("git cannot be started; is it installed?")?;
        watchdog.watch(child.id()).await;

        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                drop(stdin.write_all(input).await);
            }
        };
        let both = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = tokio::time::timeout(TIMEOUT, both)
            .await
            .with_context(|| format!("git {} timed out", arguments[0]))??;
        watchdog.dismiss().await;

        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let reason = text::one_line(stderr.trim());
            bail!(
                "git {} failed: {}",
                arguments[0],
                text::shorten(&reason, 400)
            );
        }

        Ok(output.stdout)
    }

    /// Lists every file in a commit. Each entry has the mode, type and id as `git ls-tree` prints
    /// them, and then the path.
    pub async fn files(self, commit: &str) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
        let listing = self
            .run(&["ls-tree", "-r", "-z", "--full-tree", commit], &[])
            .await?;
        let entry = |entry: &[u8]| {
            let (about, path) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
            Some((
                String::from_utf8_lossy(about).into_owned(),
                path[1..].to_vec(),
            ))
        };

        Ok(listing.split(|byte| *byte == 0).filter_map(entry).collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn git_must_be_2_31_or_later() {
        for (version, expected) in [
            ("git version 2.25.1", false),
            ("git version 2.9.5", false),
            ("git version 2.31.0", true),
            ("git version 2.47.3.windows.1", true),
            ("git version 3.0.0", true),
        ] {
            assert_eq!(super::is_new_enough(version), expected, "{version}");
        }
    }
}
