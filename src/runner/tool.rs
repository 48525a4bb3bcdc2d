//! Calls a helper program, such as a vendor's tool or a container engine, for its output.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::process::Command;

use crate::model::text;

/// A program that has this process's environment, except for benchwarden's own settings.
pub fn command(program: &str) -> Command {
    let own =
        |name: &str| ["BENCHWARDEN_", "GITHUB_", "REDIS_URL", "SMTP_URL"].iter().any(|start| name.starts_with(start));
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(own)));
    command
}

/// Standard output, trimmed. A tool whose device hangs may never return, hence the limit.
pub async fn output(program: &str, arguments: &[&str], limit: Duration) -> anyhow::Result<String> {
    let mut command = command(program);
    let output =
        tokio::time::timeout(limit, command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output
        .with_context(|| format!("{program} did not answer in time"))?
        .with_context(|| format!("{program} cannot be started"))?;
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    ensure!(
        output.status.success(),
        "{program} {} failed: {}",
        arguments.first().unwrap_or(&""),
        text::shorten(&text::one_line(said.trim()), 400)
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
