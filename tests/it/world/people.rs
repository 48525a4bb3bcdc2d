//! These are the things that people do on GitHub. Each action changes the fake GitHub and sends its
//! webhook.

use serde_json::{Value, json};

use super::World;
use crate::github::{self, INSTALLATION, Pull, SECRET, sign};

/// A test can keep this webhook delivery, to send it late or twice.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub event: &'static str,
    pub id: String,
    pub body: String,
}

impl World {
    /// Signs a delivery and posts it to the server. Returns the status of the answer.
    pub fn deliver(&self, delivery: &Delivery) -> u16 {
        let signature = sign(SECRET, delivery.body.as_bytes());
        let headers = [
            ("x-github-event", delivery.event),
            ("x-github-delivery", &delivery.id),
            ("x-hub-signature-256", &signature),
        ];

        self.request(
            "POST",
            "/webhook",
            &headers,
            delivery.body.clone().into_bytes(),
        )
        .0
    }

    /// Sends an event about the first repository. While no server runs, GitHub lists it as a failed
    /// delivery. While `delivering` is false, it is only returned.
    pub fn event(&self, event: &'static str, mut payload: Value) -> Delivery {
        let id = self.github.state().next_id().to_string();
        payload["repository"] = self.github.state().repos[0].json();
        payload["installation"] = json!({"id": INSTALLATION});
        payload
            .as_object_mut()
            .unwrap()
            .entry("sender")
            .or_insert(github::user("writer"));

        let delivery = Delivery {
            event,
            id,
            body: payload.to_string(),
        };

        if !self.delivering {
            return delivery;
        }

        if self.server.is_some() {
            assert_eq!(self.deliver(&delivery), 202);
        } else {
            let failed = json!({
                "id": self.github.state().next_id(),
                "guid": delivery.id,
                "event": event,
                "action": payload["action"],
                "repository_id": payload["repository"]["id"],
                "status_code": 0,
                "delivered_at": github::now(),
                "request": {"payload": payload},
            });
            self.github.state().deliveries.push(failed);
        }

        delivery
    }

    /// Changes a pull request, and sends the `pull_request` event with this action.
    pub fn change(&self, number: u64, action: &str, change: impl FnOnce(&mut Pull)) -> Delivery {
        let pull = {
            let repo = &mut self.github.state().repos[0];
            let pull = repo.pulls.entry(number).or_default();
            pull.updated_at = jiff::Timestamp::now();
            change(pull);
            repo.pull_json(number).unwrap()
        };
        self.event(
            "pull_request",
            json!({"action": action, "after": pull["head"]["sha"], "pull_request": pull}),
        )
    }

    pub fn pull(&self, number: u64) -> Pull {
        self.github.state().repos[0].pulls[&number].clone()
    }

    pub fn open(&self, id: &str, files: &[(&str, &str)]) -> u64 {
        self.open_with(id, files, |_| {})
    }

    /// Opens a pull request whose commit has this `ID` and these files, and returns its number.
    /// `adjust` may set `head` to choose that commit's parent, which is otherwise the base branch's
    /// tip.
    pub fn open_with(
        &self,
        id: &str,
        files: &[(&str, &str)],
        adjust: impl FnOnce(&mut Pull),
    ) -> u64 {
        let number = self.github.state().repos[0].pulls.len() as u64 + 1;
        let mut pull = Pull {
            branch: format!("topic-{number}"),
            base: "main".into(),
            author: "writer".into(),
            updated_at: jiff::Timestamp::now(),
            ..Pull::default()
        };

        adjust(&mut pull);
        let start = if pull.head.is_empty() {
            &pull.base
        } else {
            &pull.head
        };
        let parent = self.repo.resolve(start);
        pull.head = self.repo.commit(
            &format!("refs/pull/{number}/head"),
            parent.as_deref(),
            &[&[("ID", id)], files].concat(),
        );

        self.change(number, "opened", |new| *new = pull);
        number
    }

    pub fn push(&self, number: u64, id: &str, files: &[(&str, &str)]) -> Delivery {
        let head = self.repo.commit(
            &format!("refs/pull/{number}/head"),
            Some(&self.pull(number).head),
            &[&[("ID", id)], files].concat(),
        );
        self.change(number, "synchronize", |pull| pull.head = head)
    }

    pub fn label(&self, number: u64, labels: &[&str]) -> Delivery {
        self.change(number, "labeled", |pull| {
            pull.labels = labels.iter().map(ToString::to_string).collect()
        })
    }

    pub fn close(&self, number: u64) -> Delivery {
        self.change(number, "closed", |pull| pull.closed = true)
    }

    pub fn reopen(&self, number: u64) -> Delivery {
        self.change(number, "reopened", |pull| pull.closed = false)
    }

    /// Merges a pull request by squashing it, and returns the new commit.
    pub fn merge(&self, number: u64) -> String {
        let Pull { head, base, .. } = self.pull(number);
        let commit = self.repo.commit_tree(
            &format!("{head}^{{tree}}"),
            self.repo.resolve(&base).as_deref(),
            "squash",
        );
        self.repo
            .text(&["update-ref", &format!("refs/heads/{base}"), &commit])
            .unwrap();

        self.change(number, "closed", |pull| {
            pull.closed = true;
            pull.merge_commit = Some(commit.clone());
        });
        self.event(
            "push",
            json!({"ref": format!("refs/heads/{base}"), "after": commit}),
        );
        commit
    }

    /// Adds a pull request to the merge queue, as a commit with these files on top of `base`.
    /// Returns that commit once all is done.
    pub fn enqueue(&self, number: u64, base: &str, files: &[(&str, &str)]) -> String {
        let base = self.repo.resolve(base).unwrap();
        let branch = format!("refs/heads/gh-readonly-queue/main/pr-{number}-{base}");
        let head = self.repo.commit(&branch, Some(&base), files);
        let group = json!({
            "head_sha": head,
            "head_ref": branch,
            "base_sha": base,
            "base_ref": "refs/heads/main",
        });
        self.event(
            "merge_group",
            json!({"action": "checks_requested", "merge_group": group}),
        );
        self.settle();
        head
    }

    /// Puts a pull request on the tip of its base branch, as one commit with these files.
    pub fn rebase(&self, number: u64, id: &str, files: &[(&str, &str)]) -> Delivery {
        let head = self.repo.commit(
            &format!("refs/pull/{number}/head"),
            self.repo.resolve(&self.pull(number).base).as_deref(),
            &[&[("ID", id)], files].concat(),
        );
        self.change(number, "synchronize", |pull| pull.head = head)
    }

    pub fn push_branch(&self, branch: &str, id: &str, files: &[(&str, &str)]) -> String {
        let commit = self
            .repo
            .commit_to(branch, &[&[("ID", id)], files].concat());
        self.event(
            "push",
            json!({"ref": format!("refs/heads/{branch}"), "after": commit}),
        );
        commit
    }

    pub fn say(&self, number: u64, login: &str, text: &str) -> Delivery {
        let comment = self.github.state().add_comment(0, number, login, text);
        self.event(
            "issue_comment",
            json!({
                "action": "created",
                "issue": {"number": number, "pull_request": {}},
                "comment": comment,
            }),
        )
    }

    /// Posts a status on a commit, as another CI system would.
    pub fn report(&self, sha: &str, login: &str, context: &str, state: &str) {
        let status = self.github.state().add_status(
            0,
            sha,
            login,
            json!({"context": context, "state": state}),
        );
        self.event("status", status);
    }
}
