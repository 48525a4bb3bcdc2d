//! The fake GitHub keeps its repositories in real git, and serves them over HTTP.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::{Grant, Request, State};

/// Runs git and returns its standard output, or `None` if it fails.
pub fn git(
    folder: &Path,
    arguments: &[&str],
    input: &[u8],
    env: &[(&str, &str)],
) -> Option<Vec<u8>> {
    let mut command = Command::new("git");
    command
        .current_dir(folder)
        .args(arguments)
        .env_clear()
        .env("PATH", std::env::var_os("PATH")?)
        .envs(env.iter().copied());
    command.envs(
        [
            "GIT_AUTHOR_NAME",
            "GIT_AUTHOR_EMAIL",
            "GIT_COMMITTER_NAME",
            "GIT_COMMITTER_EMAIL",
        ]
        .map(|name| (name, "test")),
    );

    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let mut stdin = child.stdin.take()?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output()
    });

    output
        .ok()
        .filter(|output| output.status.success())
        .map(|output| output.stdout)
}

#[derive(Clone)]
pub struct Git(pub PathBuf);

impl Git {
    pub fn bare(folder: PathBuf) -> Self {
        std::fs::create_dir_all(&folder).unwrap();
        let git = Self(folder);
        git.text(&["init", "-q", "--bare", "--template=", "-b", "main"])
            .unwrap();
        git
    }

    pub fn text(&self, arguments: &[&str]) -> Option<String> {
        git(&self.0, arguments, &[], &[])
            .map(|output| String::from_utf8(output).unwrap().trim().to_owned())
    }

    pub fn resolve(&self, name: &str) -> Option<String> {
        self.text(&["rev-parse", "-q", "--verify", &format!("{name}^{{commit}}")])
    }

    pub fn read(&self, commit: &str, path: &str) -> Option<Vec<u8>> {
        git(
            &self.0,
            &["cat-file", "blob", &format!("{commit}:{path}")],
            &[],
            &[],
        )
    }

    pub fn blob(&self, content: &[u8]) -> String {
        let id = git(&self.0, &["hash-object", "-w", "--stdin"], content, &[]).unwrap();
        String::from_utf8(id).unwrap().trim().to_owned()
    }

    /// Writes the tree that is `base` with these blobs laid over it, and returns its id. A blob id
    /// of zeros deletes its path.
    pub fn tree(&self, base: Option<&str>, blobs: &[(String, String)]) -> String {
        let scratch = tempfile::tempdir().unwrap();
        let index = scratch.path().join("index");
        let run = |arguments: &[&str], input: &[u8]| {
            git(
                &self.0,
                arguments,
                input,
                &[("GIT_INDEX_FILE", index.to_str().unwrap())],
            )
            .unwrap()
        };

        run(&["read-tree", base.unwrap_or("--empty")], &[]);
        let entry = |(path, id): &(String, String)| {
            let deletes = id.starts_with("0000000000");
            let mode = if deletes { 0 } else { 100_644 };
            format!("{mode} {id}\t{path}\0")
        };

        run(
            &["update-index", "-z", "--index-info"],
            blobs.iter().map(entry).collect::<String>().as_bytes(),
        );
        String::from_utf8(run(&["write-tree"], &[]))
            .unwrap()
            .trim()
            .to_owned()
    }

    pub fn commit_tree(&self, tree: &str, parent: Option<&str>, message: &str) -> String {
        let parents = parent.map_or(vec![], |parent| vec!["-p", parent]);
        self.text(&[&["commit-tree", tree, "-m", message], &parents[..]].concat())
            .unwrap()
    }

    /// Moves a ref to a new commit on `parent`. A file whose content is `DELETE` is deleted.
    pub fn commit(&self, reference: &str, parent: Option<&str>, files: &[(&str, &str)]) -> String {
        let id = |content: &str| {
            if content == "DELETE" {
                "0".repeat(40)
            } else {
                self.blob(content.as_bytes())
            }
        };
        let blobs: Vec<_> = files
            .iter()
            .map(|(path, content)| ((*path).to_owned(), id(content)))
            .collect();

        let commit = self.commit_tree(&self.tree(parent, &blobs), parent, "change");
        self.text(&["update-ref", reference, &commit]).unwrap();
        commit
    }

    pub fn commit_to(&self, branch: &str, files: &[(&str, &str)]) -> String {
        let parent = self.resolve(branch).or_else(|| self.resolve("main"));
        self.commit(&format!("refs/heads/{branch}"), parent.as_deref(), files)
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let paths = self
            .text(&["ls-tree", "-r", "-z", "--name-only", "main"])
            .unwrap_or_default();
        paths
            .split_terminator('\0')
            .map(|path| (path.to_owned(), self.read("main", path).unwrap()))
            .collect()
    }
}

/// Serves fetches and Git LFS downloads of the repositories that the token may read.
pub fn over_http(state: &State, request: &Request, grant: Option<&Grant>) -> Response {
    let Some(grant) = grant else {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response();
    };

    let (name, route) = request.path[1..].split_once(".git/").unwrap_or_default();
    let readable = |id| grant.repos.as_ref().is_none_or(|repos| repos.contains(&id));
    let Some(repo) = state
        .repos
        .iter()
        .find(|repo| repo.name == name && readable(repo.id))
    else {
        return StatusCode::NOT_FOUND.into_response();
    };

    if route == "info/lfs/objects/batch" {
        let mut batch: serde_json::Value = serde_json::from_slice(&request.body).unwrap();
        for object in batch["objects"].as_array_mut().unwrap() {
            let id = object["oid"].as_str().unwrap();
            let href = format!("{}/{name}.git/info/lfs/objects/{id}", state.url);
            object["actions"]["download"]["href"] = href.into();
        }
        return axum::Json(batch).into_response();
    }
    if let Some(id) = route.strip_prefix("info/lfs/objects/") {
        return state.large_files[id].clone().into_response();
    }

    let (flag, kind) = if route == "info/refs" {
        ("--advertise-refs", "advertisement")
    } else {
        ("--stateless-rpc", "result")
    };

    let mut body = request.body.to_vec();
    if request.header("content-encoding") == "gzip" {
        body.clear();
        flate2::read::GzDecoder::new(&request.body[..])
            .read_to_end(&mut body)
            .unwrap();
    }

    let output = git(
        &repo.git.0,
        &["upload-pack", "--stateless-rpc", flag, "."],
        &body,
        &[("GIT_PROTOCOL", request.header("git-protocol"))],
    );

    let Some(output) = output else {
        return StatusCode::NOT_FOUND.into_response();
    };

    let content_type = format!("application/x-git-upload-pack-{kind}");
    ([("content-type", content_type)], output).into_response()
}
