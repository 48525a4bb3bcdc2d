//! Commits files to a repository's default branch, through the Git Data routes.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::repo::path;
use super::types::Object;
use super::{Error, Repo, Result};

const RACES: usize = 5;

impl Repo {
    /// Adds or replaces these files in one commit and keeps all others. It never forces, and it
    /// commits nothing if the files are there already, so it is safe to repeat.
    pub async fn commit_files(
        &self,
        files: &BTreeMap<String, Vec<u8>>,
        message: &str,
    ) -> Result<()> {
        let Some((first_name, first_content)) = files.first_key_value() else {
            return Ok(());
        };

        let branch = self.info().await?.default_branch;
        let mut entries = None;
        for _ in 0..RACES {
            let attempt = match self.tip(&branch).await? {
                // An empty repository refuses every Git Data route, but takes a single file.
                None => {
                    let body = json!({"message": message, "content": BASE64_STANDARD.encode(first_content)});
                    let path = format!("{}/contents/{}", self.root, path(first_name));
                    self.client
                        .write::<IgnoredAny>(Method::PUT, &path, &body)
                        .await
                        .map(|_| false)
                }
                Some(tip) => {
                    if entries.is_none() {
                        entries = Some(self.entries(files).await?);
                    }

                    let parent = self.commit(&tip).await?;
                    let tree = self
                        .create("trees", json!({"base_tree": parent.tree, "tree": entries}))
                        .await?;
                    if tree.sha == parent.tree {
                        return Ok(());
                    }

                    let commit = self
                        .create(
                            "commits",
                            json!({"message": message, "tree": tree.sha, "parents": [tip]}),
                        )
                        .await?;
                    let path = format!("{}/git/refs/heads/{}", self.root, path(&branch));

                    self.client
                        .write::<IgnoredAny>(
                            Method::PATCH,
                            &path,
                            &json!({"sha": commit.sha, "force": false}),
                        )
                        .await
                        .map(|_| true)
                }
            };

            match attempt {
                Ok(true) => return Ok(()),
                Err(error) if !matches!(error.status(), Some(409 | 422)) => return Err(error),
                Err(error) => {
                    tracing::info!(%error, "the branch has moved, so the commit is made again")
                }
                Ok(false) => {}
            }
        }

        Err(Error::Unavailable(format!(
            "{} did not take a commit in {RACES} tries; is its branch protected?",
            self.root
        )))
    }

    async fn entries(&self, files: &BTreeMap<String, Vec<u8>>) -> Result<Vec<Value>> {
        let mut entries = Vec::new();
        for (name, content) in files {
            let (key, value) = match str::from_utf8(content) {
                Ok(text) if text.len() < 512 << 10 => ("content", json!(text)),
                _ => (
                    "sha",
                    json!(
                        self.create("blobs", json!({"encoding": "base64", "content": BASE64_STANDARD.encode(content)}))
                            .await?
                            .sha
                    ),
                ),
            };
            entries.push(json!({"path": name, "mode": "100644", "type": "blob", key: value}));
        }

        Ok(entries)
    }

    async fn create(&self, kind: &str, body: Value) -> Result<Object> {
        self.client
            .write(Method::POST, &format!("{}/git/{kind}", self.root), &body)
            .await
    }
}
