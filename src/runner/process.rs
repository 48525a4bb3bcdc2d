//! Runs one shell command to its end, its timeout or its cancellation, and leaves none of its
//! processes running.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::container::ContainerEngine;
use super::log::Log;
use super::supervisor::{self, Report, Request};
use super::{blame, tree};
use crate::formats;
use crate::model::{Failure, text};

/// How long to wait for output once everything that could be found has been killed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TAIL_LINES: usize = 20;
const MAX_TAIL_BYTES: usize = 4000;
const MAX_LINE_BYTES: usize = 64 << 10;

pub struct Script<'a> {
    /// The command gets only the variables that have been set on it.
    pub command: Command,
    /// The container that the command starts, which killing it would not end.
    pub container: Option<(&'a ContainerEngine, &'a str)>,
    pub timeout: Duration,
    /// Standard output is read for results, so it needs a pipe of its own.
    pub keep_output: bool,
    /// This is false for an operator's hook and a container engine, which may start daemons of
    /// their own on purpose.
    pub ends_daemons: bool,
}

#[derive(Default)]
pub struct Exit {
    pub failure: Option<Failure>,
    /// Standard output, up to one byte more than can be read as a result.
    pub output: Vec<u8>,
    /// The last lines of both streams.
    pub tail: String,
    /// Some line of the output, however early, said that a disk is full.
    pub mentions_full_disk: bool,
    /// Some line said that a process was killed.
    pub mentions_kill: bool,
    pub seconds: f64,
}

/// What is remembered of one stream.
#[derive(Default)]
struct Seen {
    /// Its end, with secrets masked.
    tail: String,
    mentions_full_disk: bool,
    mentions_kill: bool,
}

impl Script<'_> {
    /// Runs the command and copies its output to the log. Returns `None` if it was cancelled.
    ///
    /// However the command ends, every process that it started is killed. Output is then awaited
    /// only for `DRAIN_TIMEOUT`, since a process that was not found may keep the pipes open.
    pub async fn run(
        self,
        mark: &str,
        log: &Log,
        cancel: &CancellationToken,
    ) -> anyhow::Result<Option<Exit>> {
        if cancel.is_cancelled() {
            return Ok(None);
        }

        let (mut supervisor, mut socket) = start_supervisor()?;
        let request = serde_json::to_string(&self.request(mark))? + "\n";
        let stdout = supervisor.stdout.take();
        let stderr = supervisor.stderr.take();
        let mut stdout_seen = Seen::default();
        let mut stderr_seen = Seen::default();
        let mut output = Vec::new();
        let ended = CancellationToken::new();

        let wait = async {
            drop(socket.write_all(request.as_bytes()).await);
            if cancel
                .run_until_cancelled(supervisor.wait())
                .await
                .is_none()
            {
                drop(socket.shutdown().await);
                drop(supervisor.wait().await);
            }

            let mut report = Vec::new();
            drop(socket.read_to_end(&mut report).await);
            ended.cancel();
            serde_json::from_slice::<Report>(&report).ok()
        };

        let read = async {
            let kept = self.keep_output.then_some(&mut output);
            let both = async {
                tokio::join!(
                    pump(stdout, log, &mut stdout_seen, kept),
                    pump(stderr, log, &mut stderr_seen, None)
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

        let (report, ()) = tokio::join!(wait, read);
        match report {
            Some(Report::Ended { failure, seconds }) => Ok(Some(Exit {
                failure,
                output,
                tail: last_lines(&stdout_seen.tail, &stderr_seen.tail),
                mentions_full_disk: stdout_seen.mentions_full_disk
                    || stderr_seen.mentions_full_disk,
                mentions_kill: stdout_seen.mentions_kill || stderr_seen.mentions_kill,
                seconds,
            })),
            Some(Report::Stopped) => Ok(None),
            Some(Report::NotStarted(why)) => bail!("the command cannot be started: {why}"),
            None => {
                self.end_unsupervised(mark).await;
                if cancel.is_cancelled() {
                    return Ok(None);
                }
                bail!("the process that supervised the command was killed")
            }
        }
    }

    fn request(&self, mark: &str) -> Request {
        let command = self.command.as_std();
        let env = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        let removal = self.container.map(|(engine, name)| engine.removal(name));

        Request {
            program: command.get_program().to_owned(),
            arguments: command.get_args().map(ToOwned::to_owned).collect(),
            env: env.collect(),
            folder: command.get_current_dir().map(Into::into),
            mark: mark.to_owned(),
            timeout: self.timeout,
            merges_streams: !self.keep_output,
            ends_daemons: self.ends_daemons,
            removal: removal.unwrap_or_default(),
        }
    }

    /// Ends what can still be found of a command whose supervisor has died.
    async fn end_unsupervised(&self, mark: &str) {
        tokio::task::block_in_place(|| tree::kill_marked(mark));
        if let Some((engine, name)) = self.container {
            engine.remove(name).await;
        }
    }
}

/// Starts this program again as a supervisor, and returns it together with the socket to it.
fn start_supervisor() -> anyhow::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;

    // This path still leads to the running program after an upgrade has replaced its file. The
    // arguments stay, so that a program which embeds this library reaches its `main` again.
    let supervisor = Command::new("/proc/self/exe")
        .arg0(supervisor::NAME)
        .args(std::env::args_os().skip(1))
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .context("the command's supervisor cannot be started")?;
    Ok((supervisor, UnixStream::from_std(ours)?))
}

/// Returns the last lines of standard output, followed by those of standard error. Two pipes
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

/// Copies a pipe to the log in whole lines, and notes what is needed of it in `seen`. If `output`
/// is given, it also gets the raw bytes.
async fn pump(
    pipe: Option<impl AsyncRead + Unpin>,
    log: &Log,
    seen: &mut Seen,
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
        seen.mentions_full_disk |= blame::mentions_full_disk(&shown);
        seen.mentions_kill |= blame::mentions_kill(&shown);
        let tail = &mut seen.tail;
        tail.push_str(&shown);
        let start = tail.ceil_char_boundary(tail.len().saturating_sub(MAX_TAIL_BYTES));
        tail.drain(..start);

        if read == 0 {
            return;
        }
    }
}
