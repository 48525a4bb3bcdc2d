//! Every key in the store. They are part of the stored format: see `docs/storage.md`.

use crate::model::point::RunMeta;
use crate::model::{Digest, RepoId, RepoName, RunId, Sha, StageKey, Subject};
use crate::protocol::Step;

pub const LINK_KEY: &str = "link-key";
/// When failed deliveries were last looked for, and when a server last began a sweep.
pub const RECOVERED: &str = "recovered";
pub const SWEPT: &str = "swept";
pub const INBOX: &str = "inbox/";
pub const TURNS: &str = "turn/";
pub const DOSSIERS: &str = "dossier/";
pub const QUEUE: &str = "queue/";
pub const LAUNCHES: &str = "launch/";
pub const RUNNERS: &str = "runner/";
pub const MEASURED: &str = "measured/";
pub const OBEYED: &str = "obeyed/";
pub const REPOS: &str = "repo/";
pub const HISTORY: &str = "history/";
pub const LABELS: &str = "labels/";
pub const UNSAVED: &str = "unsaved/";
pub const ARCHIVE: &str = "archive/";
pub const SCHEDULES: &str = "schedule/";
pub const NIGHTS: &str = "night/";
/// The exports of a whole store that have been imported to their end.
pub const MOVED: &str = "moved/";
pub const USAGE: &str = "usage/";

pub fn repo(id: RepoId) -> String {
    format!("{REPOS}{id}")
}

pub fn repo_named(name: &RepoName) -> String {
    format!("repo-named/{}", name.as_str().to_lowercase())
}

/// The branches' tips as the last sweep saw them.
pub fn tips(id: RepoId) -> String {
    format!("tips/{id}")
}

pub fn inbox(subject: &Subject) -> String {
    format!("{INBOX}{subject}/")
}

pub fn turn(subject: &Subject) -> String {
    format!("{TURNS}{subject}")
}

pub fn dossier(subject: &Subject) -> String {
    format!("{DOSSIERS}{subject}")
}

/// The number follows the prefix.
pub fn pull_dossiers(repo: RepoId) -> String {
    format!("{DOSSIERS}{repo}/pulls/")
}

/// The subjects whose head is this commit. The subject follows the prefix.
pub fn heads(repo: RepoId, commit: &Sha) -> String {
    format!("head/{repo}/{commit}/")
}

pub fn obeyed(repo: RepoId, id: &str) -> String {
    format!("{OBEYED}{repo}/{id}")
}

/// A failed delivery that has been fetched.
pub fn delivery(guid: &str) -> String {
    format!("{OBEYED}delivery/{}", Digest::of(&guid))
}

/// Until when GitHub wants an installation to wait.
pub fn pause(installation: u64) -> String {
    format!("pause/{installation}")
}

pub fn ticket(run: &RunId) -> String {
    format!("{QUEUE}{run}")
}

pub fn launch(run: &RunId) -> String {
    format!("{LAUNCHES}{run}")
}

pub fn runner(name: &str) -> String {
    format!("{RUNNERS}{}", Digest::of(&name))
}

/// All that goes when a subject is cleaned up.
pub fn data(subject: &Subject) -> String {
    format!("data/{subject}/")
}

/// The shared measurements that a subject made. Their key's last part follows the prefix.
pub fn owned(subject: &Subject) -> String {
    format!("{}owns/", data(subject))
}

/// A trusted job's measurements are shared within its repository. Others stay with their subject.
pub fn measured(subject: &Subject, shared: bool, what: &Digest) -> String {
    if shared {
        format!("{MEASURED}{}/{what}", subject.repo)
    } else {
        format!("{}measured/{what}", data(subject))
    }
}

pub fn pairs(subject: &Subject, head: &Digest, base: &Digest) -> String {
    format!("{}pairs/{head}-{base}", data(subject))
}

/// The keys of one run.
pub struct RunKeys(pub String);

pub fn run(subject: &Subject, run: &RunId) -> RunKeys {
    RunKeys(format!("{}runs/{run}/", data(subject)))
}

impl RunKeys {
    pub fn spec(&self) -> String {
        format!("{}spec", self.0)
    }

    pub fn ending(&self) -> String {
        format!("{}ending", self.0)
    }

    pub fn outcome(&self) -> String {
        format!("{}outcome", self.0)
    }

    pub fn log(&self) -> String {
        format!("{}log/", self.0)
    }

    pub fn log_chunk(&self, attempt: u32, offset: u64) -> String {
        format!("{}{attempt:04}-{offset:010}", self.log())
    }

    pub fn steps(&self) -> String {
        format!("{}steps/", self.0)
    }

    /// A job that moves to another kind of machine starts over.
    pub fn steps_in(&self, environment: &Digest) -> String {
        format!("{}{environment}/", self.steps())
    }

    pub fn step(&self, environment: &Digest, step: Step) -> String {
        format!(
            "{}{:04}-{:04}-{}",
            self.steps_in(environment),
            step.round,
            step.case,
            step.side.as_str()
        )
    }
}

pub fn histories(repo: RepoId) -> String {
    format!("{HISTORY}{repo}/")
}

/// Points follow by their position.
pub fn history(repo: RepoId, track: &Digest) -> String {
    format!("{}{track}/", histories(repo))
}

pub fn point(repo: RepoId, run: &RunMeta) -> String {
    history(repo, &run.track()) + &run.position()
}

pub fn all_labels(repo: RepoId) -> String {
    format!("{LABELS}{repo}/")
}

pub fn labels(repo: RepoId, digest: &Digest) -> String {
    format!("{}{digest}", all_labels(repo))
}

pub fn all_unsaved(repo: RepoId) -> String {
    format!("{UNSAVED}{repo}/")
}

/// Marks a point that has yet to be backed up. It ends as that point's key does.
pub fn unsaved(repo: RepoId, run: &RunMeta) -> String {
    format!("{}{}/{}", all_unsaved(repo), run.track(), run.position())
}

/// There once a repository has no point of format 1 left.
pub fn packed(repo: RepoId) -> String {
    format!("packed/{repo}")
}

pub fn schedule(repo: RepoId) -> String {
    format!("{SCHEDULES}{repo}")
}

/// The night that is under way.
pub fn night(repo: RepoId) -> String {
    format!("{NIGHTS}{repo}")
}

pub fn last_night(repo: RepoId) -> String {
    format!("last-night/{repo}")
}

pub fn last_workbook(repo: RepoId) -> String {
    format!("last-workbook/{repo}")
}

/// What earlier nights have said about a track.
pub fn remembered(repo: RepoId, track: &Digest) -> String {
    format!("remembered/{repo}/{track}")
}

pub fn parcel(repo: RepoId, id: &RunId) -> String {
    format!("parcel/{repo}/{id}")
}

pub fn usage(id: &RunId) -> String {
    format!("{USAGE}{id}")
}

/// The seconds that a stage's head took when it last ran.
pub fn cost(repo: RepoId, stage: &StageKey) -> String {
    format!("cost/{repo}/{}", Digest::of(stage))
}

/// A file that would have gone to the backup repository.
pub fn archive(path: &str) -> String {
    format!("{ARCHIVE}{path}")
}
