//! Finds and ends everything that a command started.
//!
//! A process group alone does not hold a command: `setsid`, `timeout` and MPI launchers all leave
//! it. So a process also belongs to the tree if it is a child of the command's supervisor, carries
//! the command's mark in its environment, or descends from one that belongs.
//! This is tidiness, not isolation.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

pub const MARK_VARIABLE: &str = "BENCHWARDEN_EXECUTION";

pub fn new_mark(runner: &str) -> String {
    format!("{runner}-{:016x}", fastrand::u64(..))
}

/// Kills the processes that the jobs of a killed runner left behind.
pub fn kill_left_by(runner: &str) {
    kill_marked(&format!("{runner}-"));
}

/// Kills the processes whose mark starts like this, with their descendants.
pub fn kill_marked(mark: &str) {
    ProcessTree::marked(mark).kill();
}

struct Process {
    id: i32,
    parent: i32,
    group: i32,
    /// The start time. Ids are reused, but an id and a start time together name one process for
    /// good.
    started: u64,
}

fn processes() -> Vec<Process> {
    let read = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The fields follow the process's name, which is in brackets and may hold any character.
        let fields: Vec<&str> = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?)
            .ok()?
            .split_whitespace()
            .collect();
        let is_zombie = *fields.first()? == "Z";
        if is_zombie {
            return None;
        }
        Some(Process {
            id,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    };

    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(read)
        .collect()
}

pub struct ProcessTree {
    group: Option<Pid>,
    /// The process whose children all belong to the tree.
    supervisor: Option<i32>,
    /// A process belongs to the tree if an entry of its environment starts with this text, which
    /// sets [`MARK_VARIABLE`].
    entry: String,
    /// The members that were found earlier. They are remembered because their parents may have died
    /// since.
    known: HashSet<(i32, u64)>,
}

impl ProcessTree {
    fn marked(mark: &str) -> Self {
        Self {
            group: None,
            supervisor: None,
            entry: format!("{MARK_VARIABLE}={mark}"),
            known: HashSet::new(),
        }
    }

    /// The tree of the command that this process supervises, whose group `leader` leads.
    pub fn below_this_process(leader: Pid, mark: &str) -> Self {
        Self {
            group: Some(leader),
            supervisor: Some(rustix::process::getpid().as_raw_pid()),
            ..Self::marked(mark)
        }
    }

    fn is_marked(&self, id: i32) -> bool {
        let environment = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment
            .split(|byte| *byte == 0)
            .any(|entry| entry.starts_with(self.entry.as_bytes()))
    }

    /// Sends a signal to every process of the tree, and returns whether there was any.
    pub fn signal(&mut self, signal: Signal) -> bool {
        let all = processes();
        let in_group = |process: &Process| {
            self.group
                .is_some_and(|group| group.as_raw_pid() == process.group)
        };
        let belongs = |process: &&Process| {
            in_group(process)
                || self.supervisor == Some(process.parent)
                || self.known.contains(&(process.id, process.started))
                || self.is_marked(process.id)
        };

        let mut members: HashSet<i32> = all
            .iter()
            .filter(belongs)
            .map(|process| process.id)
            .collect();

        while let Some(child) = all
            .iter()
            .find(|process| members.contains(&process.parent) && !members.contains(&process.id))
        {
            members.insert(child.id);
        }

        for member in all.iter().filter(|process| members.contains(&process.id)) {
            self.known.insert((member.id, member.started));
            if !in_group(member)
                && let Some(id) = Pid::from_raw(member.id)
            {
                // It may have ended by itself meanwhile.
                let _ = kill_process(id, signal);
            }
        }

        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }

        !members.is_empty()
    }

    /// Kills the tree, and returns when its processes are gone or are plainly stuck in a driver.
    pub fn kill(&mut self) {
        for _ in 0..100 {
            if !self.signal(Signal::KILL) {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// A shell that outlives the runner only to kill git's process group. It notices the runner's
/// death, even by SIGKILL, as the end of its standard input.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn start() -> anyhow::Result<Self> {
        let mut command = crate::tool::command("/bin/sh");
        command
            .args([
                "-c",
                r#"read -r group || exit; read -r _; kill -s KILL -- "-$group""#,
            ])
            .process_group(0);

        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.spawn().map(Self).context("sh cannot be started")
    }

    pub async fn watch(&mut self, group: Option<u32>) {
        if let (Some(input), Some(group)) = (&mut self.0.stdin, group) {
            drop(input.write_all(format!("{group}\n").as_bytes()).await);
        }
    }

    pub async fn dismiss(mut self) {
        // Waiting closes the shell's input, which would set it off, so it is killed first.
        drop(self.0.start_kill());
        drop(self.0.wait().await);
    }
}
