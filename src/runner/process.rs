//! Runs one shell command to its end, its timeout or its cancellation, and leaves none of its
//! processes running.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::container::ContainerEngine;
use super::log::Log;
use super::tree::{self, ProcessTree};
use crate::formats;
use crate::model::{Failure, text};

/// How long a command has between SIGTERM and SIGKILL.
const TERM_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for output once everything that could be found has been killed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TAIL_LINES: usize = 20;
const MAX_TAIL_BYTES: usize = 4000;
const MAX_LINE_BYTES: usize = 64 << 10;

pub struct Script<'a> {
    pub command: Command,
    /// The container that the command starts, which killing it would not end.
    pub container: Option<(&'a ContainerEngine, &'a str)>,
    pub timeout: Duration,
    pub keep_output: bool,
}

#[derive(Default)]
pub struct Exit {
    pub failure: Option<Failure>,
    /// Standard output, up to one byte more than can be read as a result.
    pub output: Vec<u8>,
    /// The last lines of both streams.
    pub tail: String,
    pub seconds: f64,
}

impl Script<'_> {
    /// Runs the command and copies its output to the log. Returns `None` if it was cancelled.
    ///
    /// However the command ends, every process that it started is killed. Output is then awaited
    /// only for `DRAIN_TIMEOUT`, since a process that was not found may keep the pipes open.
    pub async fn run(
        mut self,
        mark: &str,
        log: &Log,
        cancel: &CancellationToken,
    ) -> anyhow::Result<Option<Exit>> {
        if cancel.is_cancelled() {
            return Ok(None);
        }

        let command = &mut self.command;
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);

        let removal = self
            .container
            .map(|(engine, name)| engine.removal(name))
            .unwrap_or_default();
        let mut watchdog = tree::Watchdog::start(&removal)?;
        let started = Instant::now();
        let mut child = command.spawn().context("the command cannot be started")?;
        let mut tree = ProcessTree::new(child.id(), mark.to_owned());
        watchdog.watch(child.id()).await;

        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let mut stdout_tail = String::new();
        let mut stderr_tail = String::new();
        let mut output = Vec::new();
        let ended = CancellationToken::new();

        let wait = async {
            let status = cancel
                .run_until_cancelled(tokio::time::timeout(self.timeout, child.wait()))
                .await;
            let seconds = started.elapsed().as_secs_f64();

            let stopped = !matches!(status, Some(Ok(_)));
            if stopped && let Some((engine, name)) = self.container {
                engine.remove(name).await;
            }
            if stopped {
                tree.signal(Signal::TERM);
                drop(tokio::time::timeout(TERM_TIMEOUT, child.wait()).await);
            }

            // This happens after a good end too, because what the command left running would
            // disturb the next measurement.
            tree.kill().await;

            // The container is removed once more, in case it was still being created a moment ago.
            if stopped && let Some((engine, name)) = self.container {
                engine.remove(name).await;
            }

            ended.cancel();
            (status, seconds)
        };

        let read = async {
            let kept = self.keep_output.then_some(&mut output);
            let both = async {
                tokio::join!(
                    pump(stdout, log, &mut stdout_tail, kept),
                    pump(stderr, log, &mut stderr_tail, None)
                )
            };
            let drained = async {
                ended.cancelled().await;
                tokio::time::sleep(DRAIN_TIMEOUT).await
            };
            tokio::select! {
                _ = both => {}
                () = drained => {}
            }
        };

        let ((status, seconds), ()) = tokio::join!(wait, read);
        watchdog.dismiss().await;

        let failure = match status {
            None => return Ok(None),
            Some(Err(_)) => Some(Failure::Timeout(self.timeout.as_secs_f64())),
            Some(Ok(status)) => {
                let status = status.context("the command cannot be waited for")?;
                status
                    .signal()
                    .map(Failure::Signal)
                    .or(status.code().filter(|code| *code != 0).map(Failure::Exit))
            }
        };

        Ok(Some(Exit {
            failure,
            output,
            tail: last_lines(&stdout_tail, &stderr_tail),
            seconds,
        }))
    }
}

/// Returns the last lines of standard output, followed by those of standard error. The two streams
/// arrive in no certain order, so each has its share and neither can crowd out the other.
fn last_lines(output: &str, errors: &str) -> String {
    let output = text::as_shown(output);
    let errors = text::as_shown(errors);
    let output: Vec<&str> = output.trim_end().lines().collect();
    let errors: Vec<&str> = errors.trim_end().lines().collect();

    let of_errors = errors
        .len()
        .min(MAX_TAIL_LINES - output.len().min(MAX_TAIL_LINES / 2));
    let of_output = output.len().min(MAX_TAIL_LINES - of_errors);

    [
        &output[output.len() - of_output..],
        &errors[errors.len() - of_errors..],
    ]
    .concat()
    .join("\n")
}

/// Copies a pipe to the log in whole lines, and keeps the masked end of it in `tail`. If `output`
/// is given, it also gets the raw bytes.
async fn pump(
    pipe: Option<impl AsyncRead + Unpin>,
    log: &Log,
    tail: &mut String,
    mut output: Option<&mut Vec<u8>>,
) {
    let Some(mut pipe) = pipe else { return };

    let mut buffer = vec![0; 64 << 10];
    let mut pending = Vec::new();
    loop {
        let read = pipe.read(&mut buffer).await.unwrap_or(0);
        if let Some(output) = &mut output {
            output.extend(&buffer[..read.min(formats::MAX_BYTES + 1 - output.len())]);
        }
        pending.extend(&buffer[..read]);
        let line_end = pending
            .iter()
            .rposition(|byte| matches!(byte, b'\n' | b'\r'));
        let whole = if read == 0 && !pending.is_empty() {
            pending.push(b'\n');
            pending.len()
        } else if let Some(end) = line_end {
            end + 1
        } else if pending.len() > MAX_LINE_BYTES {
            pending.len()
        } else {
            0
        };

        let shown = log.write(&String::from_utf8_lossy(pending.drain(..whole).as_slice()));
        tail.push_str(&shown);
        let start = tail.ceil_char_boundary(tail.len().saturating_sub(MAX_TAIL_BYTES));
        tail.drain(..start);

        if read == 0 {
            return;
        }
    }
}
