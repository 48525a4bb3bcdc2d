//! Calls the routes of GitHub's API that lie below one repository.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::types::{
    ChangedFile, CheckRun, Comment, CommitStatus, GitCommit, Identified, Object, Pull, Repository,
    TreeEntry, WorkflowRun,
};
use super::{Client, Error, Priority, Result, optional};
use crate::model::{Commit, RepoName, Sha};
use crate::plan::{Entry, Passes, Reported, Writer};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// GitHub lists no more files than this in a comparison, and in a pull request.
const MAX_COMPARED_FILES: usize = 300;
const MAX_PULL_FILES: usize = 3000;

pub(super) fn segment(text: &str) -> String {
    utf8_percent_encode(text, SEGMENT).to_string()
}

pub(super) fn path(text: &str) -> String {
    text.split('/').map(segment).collect::<Vec<_>>().join("/")
}

#[derive(Clone)]
pub struct Repo {
    pub(super) client: Client,
    pub(super) root: String,
}

pub struct Comparison {
    /// This is `None` if the commits share no history, or if one of them is gone.
    pub merge_base: Option<Commit>,
    /// The paths that changed, with both names of a renamed file. This is `None` where GitHub will
    /// not list them all.
    pub changed: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
struct Compared {
    merge_base_commit: MergeBase,
    files: Option<Vec<ChangedFile>>,
}

#[derive(Clone, Deserialize)]
struct MergeBase {
    sha: Sha,
    commit: GitCommit,
}

impl Repo {
    pub fn new(client: Client, name: &RepoName) -> Self {
        Self {
            client,
            root: format!("/repos/{name}"),
        }
    }

    pub async fn info(&self) -> Result<Repository> {
        self.client.get(&self.root).await
    }

    pub async fn pull(&self, number: u64) -> Result<Pull> {
        self.client
            .get(&format!("{}/pulls/{number}", self.root))
            .await
    }

    pub async fn open_pulls(&self) -> Result<Vec<Pull>> {
        self.client.list(&self.open_pulls_path(), |page| page).await
    }

    /// Whether [`Self::open_pulls`] would cost no quota if nothing has changed.
    pub async fn can_revalidate_pulls(&self) -> Result<bool> {
        self.client.can_revalidate(&self.open_pulls_path()).await
    }

    fn open_pulls_path(&self) -> String {
        format!("{}/pulls?state=open", self.root)
    }

    /// Returns the branch's newest commit, or `None` if there is no such branch or the repository
    /// is empty.
    pub async fn tip(&self, branch: &str) -> Result<Option<Sha>> {
        #[derive(Clone, Deserialize)]
        struct Reference {
            object: Object,
        }

        let path = format!("{}/git/ref/heads/{}", self.root, path(branch));
        match self.client.get::<Reference>(&path).await {
            Err(error) if error.status() == Some(409) => Ok(None),
            response => Ok(optional(response)?.map(|reference| reference.object.sha)),
        }
    }

    /// Returns the commit that a branch, tag or id names, if there is one.
    pub async fn resolve(&self, name: &str) -> Result<Option<Sha>> {
        let path = format!("{}/commits/{}", self.root, path(name));
        let commit = refusal_as_none(self.client.get::<Object>(&path).await)?;
        Ok(commit.map(|commit| commit.sha))
    }

    pub async fn branches(&self) -> Result<Vec<(String, Sha)>> {
        #[derive(Clone, Deserialize)]
        struct Branch {
            name: String,
            commit: Object,
        }

        let named = |page: Vec<Branch>| {
            page.into_iter()
                .map(|branch| (branch.name, branch.commit.sha))
                .collect()
        };
        self.client
            .list(&format!("{}/branches", self.root), named)
            .await
    }

    pub async fn commit(&self, sha: &Sha) -> Result<Commit> {
        let path = format!("{}/git/commits/{sha}", self.root);
        let commit: GitCommit = self.client.get_immutable(&path).await?;
        Ok(commit.named(sha.clone()))
    }

    /// Compares a commit, or the pull request whose head it is, with its base.
    ///
    /// GitHub gives up on a large diff with 422, 500 or no answer. The merge base is then found
    /// from the lists of commits. If the comparison lacks files, the pull request's list is tried.
    pub async fn compare(&self, base: &Sha, head: &Sha, pull: Option<u64>) -> Result<Comparison> {
        let path = format!("{}/compare/{base}...{head}?per_page=1", self.root);
        let answer = self.client.get_immutable::<Compared>(&path).await;

        let (merge_base, mut files) = match optional(answer) {
            Ok(Some(compared)) => {
                let MergeBase { sha, commit } = compared.merge_base_commit;
                let files = compared
                    .files
                    .filter(|files| files.len() < MAX_COMPARED_FILES);
                (Some(commit.named(sha)), files)
            }
            Ok(None) => (None, None),
            Err(error @ (Error::Unavailable(_) | Error::Refused { status: 422, .. })) => {
                tracing::info!("the merge base is looked for among the commits: {error}");
                match self.search_merge_base(base, head).await? {
                    Some(sha) => (Some(self.commit(&sha).await?), None),
                    None => (None, None),
                }
            }
            Err(error) => return Err(error),
        };

        if files.is_none()
            && let Some(number) = pull
        {
            files = self.pull_files(number).await?;
        }

        let changed = files.map(|files| {
            files
                .into_iter()
                .flat_map(|file| [Some(file.filename), file.previous_filename])
                .flatten()
                .collect()
        });
        Ok(Comparison {
            merge_base,
            changed,
        })
    }

    /// Returns `None` if GitHub does not list them all, which it may also fail at for a large diff.
    async fn pull_files(&self, number: u64) -> Result<Option<Vec<ChangedFile>>> {
        let path = format!("{}/pulls/{number}/files", self.root);
        match self
            .client
            .list_uncached(&path, |page: Vec<ChangedFile>| page)
            .await
        {
            Ok(files) => Ok((files.len() < MAX_PULL_FILES).then_some(files)),
            Err(Error::Refused { .. } | Error::Unavailable(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads a file at a commit, and returns `None` if there is no such file. The inner error says
    /// why a path that exists cannot be read.
    pub async fn file(
        &self,
        commit: &Sha,
        file: &str,
    ) -> Result<Option<std::result::Result<Vec<u8>, &'static str>>> {
        #[derive(Clone, Deserialize)]
        #[serde(untagged)]
        enum Contents {
            Folder(Vec<IgnoredAny>),
            File {
                encoding: Option<String>,
                content: Option<String>,
            },
        }

        let path = format!("{}/contents/{}?ref={commit}", self.root, path(file));
        let contents = optional(self.client.get_immutable(&path).await)?;

        Ok(contents.map(|contents| match contents {
            Contents::File {
                encoding: Some(encoding),
                content: Some(content),
            } if encoding == "base64" => BASE64_STANDARD
                .decode(content.replace(['\n', '\r'], ""))
                .map_err(|_| "GitHub sent it garbled"),
            Contents::File { .. } => Err("it is larger than 1 MB, or not a plain file"),
            Contents::Folder(_entries) => Err("it is a folder"),
        }))
    }

    /// Lists every file of a commit. Returns `None` if there are too many for GitHub to list.
    pub async fn files(&self, commit: &Sha) -> Result<Option<Vec<TreeEntry>>> {
        #[derive(Deserialize)]
        struct Tree {
            tree: Vec<TreeEntry>,
            truncated: bool,
        }

        let path = format!("{}/git/trees/{commit}?recursive=1", self.root);
        let tree: Tree = self.client.get_uncached(&path).await?;
        if tree.truncated {
            return Ok(None);
        }

        let files = tree.tree.into_iter().filter(|entry| entry.kind != "tree");
        Ok(Some(files.collect()))
    }

    /// Returns whether this user may write to the repository. If GitHub refuses to say, as it does
    /// for a login that is no user, the user may not.
    pub async fn may_write(&self, login: &str) -> Result<bool> {
        #[derive(Clone, Deserialize)]
        struct Permission {
            permission: String,
        }

        let path = format!("{}/collaborators/{}/permission", self.root, segment(login));
        let response = self.client.get::<Permission>(&path).await;

        Ok(refusal_as_none(response)?.is_some_and(|granted| {
            matches!(granted.permission.as_str(), "admin" | "maintain" | "write")
        }))
    }

    /// Lists a commit's statuses, newest first. The combined status would be shorter, but does not
    /// say who wrote each.
    pub async fn statuses(&self, commit: &str) -> Result<Vec<CommitStatus>> {
        let path = format!("{}/commits/{}/statuses", self.root, segment(commit));
        self.client.list(&path, |page| page).await
    }

    /// Lists all of a commit's check runs, because with GitHub's default filter an old pass hides a
    /// re-run that is under way.
    pub async fn check_runs(&self, commit: &str) -> Result<Vec<CheckRun>> {
        #[derive(Clone, Deserialize)]
        struct Page {
            check_runs: Vec<CheckRun>,
        }

        let commit = segment(commit);
        let path = format!("{}/commits/{commit}/check-runs?filter=all", self.root);
        self.client.list(&path, |page: Page| page.check_runs).await
    }

    /// Puts a commit's statuses and check runs into the one form that the planner reads. Those
    /// written by `own_login` are marked as this App's.
    pub fn passes(
        statuses: &[CommitStatus],
        checks: &[CheckRun],
        own_login: Option<&str>,
    ) -> Passes {
        let entry =
            |id, context: &str, state, description: Option<&String>, login: String, at| Entry {
                id,
                context: context.to_owned(),
                state: match state {
                    "success" => Reported::Success,
                    "failure" => Reported::Failure,
                    "pending" => Reported::Pending,
                    _ => Reported::Other,
                },
                description: description.cloned().unwrap_or_default(),
                writer: if own_login == Some(login.as_str()) {
                    Writer::ThisApp
                } else {
                    Writer::Other
                },
                login,
                at,
            };

        let statuses = statuses.iter().map(|status| {
            let login = status
                .creator
                .as_ref()
                .map(|creator| creator.login.clone())
                .unwrap_or_default();
            entry(
                status.id,
                &status.context,
                status.state.as_str(),
                status.description.as_ref(),
                login,
                status.created_at,
            )
        });

        let checks = checks.iter().map(|check| {
            let state = match &check.conclusion {
                Some(conclusion) if check.status == "completed" => conclusion.as_str(),
                _ => "pending",
            };
            let login = check
                .app
                .as_ref()
                .and_then(|app| Some(format!("{}[bot]", app.slug.as_ref()?)))
                .unwrap_or_default();

            entry(
                check.id,
                &check.name,
                state,
                None,
                login,
                check.completed_at.or(check.started_at),
            )
        });

        Passes::new(statuses.collect(), checks.collect())
    }

    pub async fn post_status(
        &self,
        commit: &Sha,
        status: &Value,
        priority: Priority,
    ) -> Result<()> {
        let path = format!("{}/statuses/{commit}", self.root);
        self.client
            .write_paced::<IgnoredAny>(priority, Method::POST, &path, status)
            .await
            .map(drop)
    }

    /// Creates a check run, or edits the one with this id. Returns its id.
    pub async fn write_check(
        &self,
        id: Option<u64>,
        check: &Value,
        priority: Priority,
    ) -> Result<u64> {
        let (method, path) = match id {
            Some(id) => (Method::PATCH, format!("{}/check-runs/{id}", self.root)),
            None => (Method::POST, format!("{}/check-runs", self.root)),
        };
        Ok(self
            .client
            .write_paced::<Identified>(priority, method, &path, check)
            .await?
            .id)
    }

    /// Lists the comments that `login` wrote, oldest first.
    pub async fn comments_by(&self, number: u64, login: &str) -> Result<Vec<Comment>> {
        let own = |comment: &Comment| {
            comment
                .user
                .as_ref()
                .is_some_and(|user| user.login == login)
        };
        let path = format!("{}/issues/{number}/comments", self.root);
        self.client
            .list_uncached(&path, |page: Vec<Comment>| {
                page.into_iter().filter(own).collect()
            })
            .await
    }

    pub async fn post_comment(&self, number: u64, body: &str, priority: Priority) -> Result<u64> {
        let path = format!("{}/issues/{number}/comments", self.root);
        Ok(self
            .client
            .write_paced::<Identified>(priority, Method::POST, &path, &json!({"body": body}))
            .await?
            .id)
    }

    pub async fn edit_comment(&self, id: u64, body: &str, priority: Priority) -> Result<()> {
        let path = format!("{}/issues/comments/{id}", self.root);
        self.client
            .write_paced::<IgnoredAny>(priority, Method::PATCH, &path, &json!({"body": body}))
            .await
            .map(drop)
    }

    pub async fn delete_comment(&self, id: u64) -> Result<()> {
        let path = format!("{}/issues/comments/{id}", self.root);
        self.client.delete(&path).await
    }

    pub async fn dispatch(&self, workflow: &str, branch: &str, inputs: Value) -> Result<()> {
        let path = format!(
            "{}/actions/workflows/{}/dispatches",
            self.root,
            segment(workflow)
        );

        self.client
            .write::<IgnoredAny>(
                Method::POST,
                &path,
                &json!({"ref": branch, "inputs": inputs}),
            )
            .await
            .map(drop)
    }

    /// Lists the workflow's dispatched runs of today and yesterday, newest first. GitHub drops a
    /// job that has waited for a day.
    pub async fn dispatched_runs(&self, workflow: &str) -> Result<Vec<WorkflowRun>> {
        #[derive(Clone, Deserialize)]
        struct Page {
            workflow_runs: Vec<WorkflowRun>,
        }

        let since =
            (self.client.clock().now() - jiff::SignedDuration::from_hours(24)).strftime("%F");
        let path = format!(
            "{}/actions/workflows/{}/runs?event=workflow_dispatch&created=%3E%3D{since}",
            self.root,
            segment(workflow)
        );
        self.client
            .list(&path, |page: Page| page.workflow_runs)
            .await
    }

    pub async fn cancel_run(&self, id: u64) -> Result<()> {
        let path = format!("{}/actions/runs/{id}/cancel", self.root);
        refusal_as_none(
            self.client
                .write::<IgnoredAny>(Method::POST, &path, &json!({}))
                .await,
        )
        .map(drop)
    }

    pub async fn react(&self, comment: u64, content: &str) -> Result<()> {
        let path = format!("{}/issues/comments/{comment}/reactions", self.root);
        self.client
            .write_paced::<IgnoredAny>(
                Priority::Report,
                Method::POST,
                &path,
                &json!({"content": content}),
            )
            .await
            .map(drop)
    }
}

fn refusal_as_none<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Refused { .. }) => Ok(None),
        other => other.map(Some),
    }
}
