//! A process of its own that runs one command for the runner, and ends all that the command
//! started.
//!
//! It adopts the command's orphans, so that even a daemon which has cleared its environment and
//! left its session stays among its descendants. Its standard input is a socket to the runner. It
//! reads one [`Request`] from that, and answers with one [`Report`]. When the socket is closed,
//! because the job was cancelled or the runner was killed, it stops the command.

use std::ffi::OsString;
use std::io::{self, BufRead, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::tree::ProcessTree;
use crate::model::Failure;

/// This program is a supervisor if it is started under this name.
pub const NAME: &str = "benchwarden-supervisor";
/// How long a command has between SIGTERM and SIGKILL.
const TERM_TIMEOUT: Duration = Duration::from_secs(2);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The command gets these variables and no others.
    pub env: Vec<(OsString, OsString)>,
    pub folder: Option<OsString>,
    pub mark: String,
    pub timeout: Duration,
    /// Standard error goes to the pipe of standard output, which keeps the order of the two.
    pub merges_streams: bool,
    /// Without this, a daemon that has left the command's group and lacks its mark lives on.
    pub ends_daemons: bool,
    /// The command line that ends the command's container, which killing the command would not. It
    /// is empty if there is none.
    pub removal: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Ended {
        failure: Option<Failure>,
        seconds: f64,
    },
    Stopped,
    NotStarted(String),
}

enum Event {
    Exited(Option<Failure>),
    HungUp,
}

pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

pub fn supervise() -> anyhow::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line)?;

    let report = run(&request).unwrap_or_else(|error| Report::NotStarted(error.to_string()));
    // A runner that has been killed needs no report.
    drop(serde_json::to_writer(socket, &report));
    Ok(())
}

fn run(request: &Request) -> io::Result<Report> {
    if request.ends_daemons {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    }

    let mut command = request.command(&request.program);
    command.args(&request.arguments).process_group(0);
    if let Some(folder) = &request.folder {
        command.current_dir(folder);
    }
    if request.merges_streams {
        command.stderr(io::stdout());
    }

    let started = Instant::now();
    let leader = Pid::from_child(&command.spawn()?);
    let (sender, events) = mpsc::channel();
    let hang_ups = sender.clone();
    thread::spawn(move || reap(leader, &sender));
    thread::spawn(move || {
        drop(io::stdin().read(&mut [0]));
        drop(hang_ups.send(Event::HungUp));
    });

    let event = events.recv_timeout(request.timeout);
    let seconds = started.elapsed().as_secs_f64();
    let mut tree = ProcessTree::below_this_process(leader, &request.mark);

    let is_running = !matches!(event, Ok(Event::Exited(_)));
    if is_running {
        request.remove_container();
        tree.signal(Signal::TERM);
        drop(events.recv_timeout(TERM_TIMEOUT));
    }
    // This happens after a good end too, because what the command left running would disturb the
    // next measurement.
    tree.kill();
    if is_running {
        // The container may have been in the making a moment ago.
        request.remove_container();
    }

    Ok(match event {
        Ok(Event::Exited(failure)) => Report::Ended { failure, seconds },
        Err(RecvTimeoutError::Timeout) => Report::Ended {
            failure: Some(Failure::Timeout(request.timeout.as_secs_f64())),
            seconds,
        },
        Ok(Event::HungUp) | Err(RecvTimeoutError::Disconnected) => Report::Stopped,
    })
}

/// Collects every child that ends, until there is none, and reports the end of the leader. An
/// orphan that was not collected would look alive to a script that waits for it.
fn reap(leader: Pid, events: &Sender<Event>) {
    while let Ok(Some((id, status))) =
        rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))
    {
        if id != leader {
            continue;
        }
        let code = status.exit_status().filter(|code| *code != 0);
        let signal = status.terminating_signal().map(Failure::Signal);
        drop(events.send(Event::Exited(signal.or(code.map(Failure::Exit)))));
    }
}

impl Request {
    fn command(&self, program: impl Into<OsString>) -> Command {
        let mut command = Command::new(program.into());
        command
            .env_clear()
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    fn remove_container(&self) {
        let Some((program, arguments)) = self.removal.split_first() else {
            return;
        };
        let mut command = self.command(program);
        command
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let Ok(mut removal) = command.spawn() else {
            return;
        };

        // If `reap` collects the process first, asking for it fails, which ends the wait too.
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        while matches!(removal.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
    }
}
