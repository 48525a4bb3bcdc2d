//! Webhook deliveries: their signature, and the little that each says about where to look.

use std::borrow::Cow;

use aws_lc_rs::hmac::{self, HMAC_SHA256};
use hex::FromHex;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::types::{Comment, Identified};
use crate::model::{RepoId, RepoName, Sha, Subject};

/// Computes a body's signature under each valid secret, as the body arrives.
///
/// This is the largest cost of a delivery on a processor without SHA instructions. AWS-LC has
/// vector code for those, which the `sha2` crate lacks.
#[derive(Clone)]
pub struct Signature(Vec<hmac::Context>);

impl Signature {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a SecretString>) -> Self {
        let keys =
            secrets.map(|secret| hmac::Key::new(HMAC_SHA256, secret.expose_secret().as_bytes()));
        Self(keys.map(|key| hmac::Context::with_key(&key)).collect())
    }

    pub fn update(&mut self, bytes: &[u8]) {
        for mac in &mut self.0 {
            mac.update(bytes);
        }
    }

    /// Checks the value of the `X-Hub-Signature-256` header. Each comparison takes constant time.
    pub fn matches(self, header: &str) -> bool {
        let Some(Ok(given)) = header.strip_prefix("sha256=").map(<[u8; 32]>::from_hex) else {
            return false;
        };
        self.0
            .into_iter()
            .any(|mac| mac.sign().as_ref().ct_eq(&given).into())
    }
}

#[derive(Debug)]
pub enum Event {
    /// The App was installed somewhere, or a repository was renamed.
    Installations,
    In {
        repo: RepoId,
        name: RepoName,
        installation: u64,
        what: EventKind,
    },
}

#[derive(Debug)]
pub enum EventKind {
    /// The pull request has changed. Its number is followed by its head and, if the change was a
    /// push, by the time that GitHub gives for that.
    Pull(u64, Option<Sha>, Option<Timestamp>),
    Commented(u64, Comment),
    /// Somebody edited or deleted a bot's comment.
    Tampered(u64),
    Pushed(String, Sha),
    Queued(Sha, MergeGroup),
    /// The commit has left the merge queue. The flag says whether it was merged.
    Dequeued(Sha, bool),
    /// Another CI has reported on this commit.
    Reported(Sha),
    /// Somebody pressed the check's Re-run button. The check run may name its subject.
    Rerun {
        commit: Sha,
        subject: Option<Subject>,
        by: String,
    },
}

/// The commit that a merge queue has made, as its event describes it. No route returns this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MergeGroup {
    pub head_sha: String,
    pub head_ref: String,
    pub base_sha: String,
    pub base_ref: String,
}

#[derive(Deserialize)]
struct Payload<'a> {
    #[serde(borrow)]
    action: Option<Cow<'a, str>>,
    repository: Option<Named>,
    installation: Option<Identified>,
    sender: Option<Login>,
    pull_request: Option<PullPart>,
    issue: Option<IssuePart>,
    comment: Option<Comment>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    after: Option<String>,
    sha: Option<String>,
    context: Option<String>,
    check_run: Option<CheckPart>,
    check_suite: Option<CheckPart>,
    merge_group: Option<MergeGroup>,
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    id: RepoId,
    full_name: String,
}

#[derive(Deserialize)]
struct Login {
    login: String,
}

#[derive(Deserialize)]
struct PullPart {
    number: u64,
    updated_at: Option<String>,
    head: Option<HeadPart>,
}

#[derive(Deserialize)]
struct HeadPart {
    sha: String,
}

#[derive(Deserialize)]
struct IssuePart {
    number: u64,
    pull_request: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct CheckPart {
    head_sha: String,
    external_id: Option<String>,
    app: Option<Identified>,
}

/// Reads a delivery of the event `name`. Returns `None` for an event that calls for nothing.
pub fn read(name: &str, body: &[u8], app: u64) -> serde_json::Result<Option<Event>> {
    // The content type is not signed, so the body itself tells which encoding it has.
    let mut form_field = None;
    if !body.trim_ascii_start().starts_with(b"{") {
        form_field = form_urlencoded::parse(body).find(|(key, _)| key == "payload");
    }
    let json = form_field
        .as_ref()
        .map_or(body, |(_, payload)| payload.as_bytes());

    match name {
        "pull_request" | "issue_comment" | "push" | "status" | "check_run" | "check_suite"
        | "merge_group" => Ok(in_repository(name, serde_json::from_slice(json)?, app)),
        "installation" | "installation_repositories" | "repository" => {
            serde_json::from_slice::<IgnoredAny>(json)?;
            Ok(Some(Event::Installations))
        }
        _ => {
            serde_json::from_slice::<IgnoredAny>(json)?;
            Ok(None)
        }
    }
}

fn in_repository(name: &str, mut payload: Payload, app: u64) -> Option<Event> {
    let repository = payload.repository.take()?;
    Some(Event::In {
        repo: repository.id,
        name: repository.full_name.parse().ok()?,
        installation: payload.installation?.id,
        what: event_kind(name, payload, app)?,
    })
}

fn event_kind(name: &str, payload: Payload, app: u64) -> Option<EventKind> {
    let sender = payload
        .sender
        .map(|sender| sender.login)
        .unwrap_or_default();

    match (name, payload.action.as_deref().unwrap_or_default()) {
        (
            "pull_request",
            "assigned"
            | "unassigned"
            | "review_requested"
            | "review_request_removed"
            | "milestoned"
            | "demilestoned",
        ) => None,
        ("pull_request", action) => {
            let pull = payload.pull_request?;
            let head = pull.head.and_then(|head| head.sha.parse().ok());
            let pushed_at = match action {
                "synchronize" => pull.updated_at.and_then(|at| at.parse().ok()),
                _ => None,
            };
            Some(EventKind::Pull(pull.number, head, pushed_at))
        }
        ("issue_comment", action) => {
            let number = payload
                .issue
                .filter(|issue| issue.pull_request.is_some())?
                .number;
            let comment = payload.comment?;
            let author = comment.user.as_ref()?;
            match (action, author.kind == "Bot") {
                // Anyone with write access can edit anyone's comment, so only a new one commands.
                ("created", false) => Some(EventKind::Commented(number, comment)),
                ("edited", true) if sender != author.login => Some(EventKind::Tampered(number)),
                ("deleted", true) => Some(EventKind::Tampered(number)),
                _ => None,
            }
        }
        ("merge_group", "checks_requested") => payload
            .merge_group
            .and_then(|group| Some(EventKind::Queued(group.head_sha.parse().ok()?, group))),
        ("merge_group", "destroyed") => Some(EventKind::Dequeued(
            payload.merge_group?.head_sha.parse().ok()?,
            payload.reason.as_deref() == Some("merged"),
        )),
        ("push", _) => {
            // The commit of a deleted branch is all zeros.
            let after = payload
                .after
                .filter(|after| after.bytes().any(|digit| digit != b'0'))?;
            let branch = payload.reference?.strip_prefix("refs/heads/")?.to_owned();
            Some(EventKind::Pushed(branch, after.parse().ok()?))
        }
        ("status", _) if !payload.context?.starts_with("benchwarden/") => {
            Some(EventKind::Reported(payload.sha?.parse().ok()?))
        }
        ("check_run" | "check_suite", action) => {
            let check = payload.check_run.or(payload.check_suite)?;
            let commit = check.head_sha.parse().ok()?;
            match (name, action, check.app.is_some_and(|own| own.id == app)) {
                (_, "rerequested", true) => Some(EventKind::Rerun {
                    commit,
                    subject: check.external_id.and_then(|id| id.try_into().ok()),
                    by: sender,
                }),
                ("check_run", "completed", false) => Some(EventKind::Reported(commit)),
                _ => None,
            }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_signed(secret: &str, body: &[u8], header: &str) -> bool {
        let mut signature = Signature::new([SecretString::from(secret)].iter());
        signature.update(body);
        signature.matches(header)
    }

    #[test]
    fn githubs_published_signature_holds_for_its_body_only() {
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        assert!(is_signed(
            "It's a Secret to Everybody",
            b"Hello, World!",
            signature
        ));
        assert!(!is_signed(
            "It's a Secret to Everybody",
            b"Hello, World?",
            signature
        ));

        assert!(!is_signed(
            "It's a Secret to Everybody",
            b"Hello, World!",
            &signature[..41]
        ));
    }
}
