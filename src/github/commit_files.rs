//! Commits files to a repository's default branch, through the Git Data routes.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::pacing::{self, Priority};
use super::repo::path;
use super::types::Object;
use super::{Error, Repo, Result};

const COMMIT_RETRIES: usize = 5;
/// A larger file is uploaded by itself, as a blob.
const MAX_INLINE_BYTES: usize = 512 << 10;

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

        let now = self.client.clock().now();
        if let Some(wait) = self.client.pacer().wait(Priority::Background, now) {
            return Err(Error::Deferred(wait));
        }

        // One new file takes one write this way, and three otherwise. GitHub refuses it if the file
        // is there already.
        if files.len() == 1 && first_content.len() < MAX_INLINE_BYTES {
            match self.put_file(first_name, first_content, message).await {
                Err(error) if matches!(error.status(), Some(409 | 422)) => {}
                done => return done,
            }
        }

        let branch = self.info().await?.default_branch;
        let mut entries = None;
        for _ in 0..COMMIT_RETRIES {
            let attempt = match self.tip(&branch).await? {
                // An empty repository refuses every Git Data route, but takes a single file. The
                // next round adds the others.
                None => self.put_file(first_name, first_content, message).await,
                Some(tip) => {
                    if entries.is_none() {
                        entries = Some(self.entries(files).await?);
                    }

                    let parent = self.commit(&tip).await?;
                    let body = json!({"base_tree": parent.tree, "tree": entries});
                    let tree = self.create("trees", body).await?;
                    if tree.sha == parent.tree {
                        return Ok(());
                    }

                    let body = json!({"message": message, "tree": tree.sha, "parents": [tip]});
                    let commit = self.create("commits", body).await?;
                    let moved = self.fast_forward(&branch, &commit).await;
                    if moved.is_ok() {
                        return Ok(());
                    }
                    moved
                }
            };

            if let Err(error) = attempt {
                if !matches!(error.status(), Some(409 | 422)) {
                    return Err(error);
                }
                tracing::info!(%error, "the branch has moved, so the commit is made again");
            }
        }

        Err(Error::Unavailable(format!(
            "{} did not take a commit in {COMMIT_RETRIES} tries; is its branch protected?",
            self.root
        )))
    }

    async fn put_file(&self, name: &str, content: &[u8], message: &str) -> Result<()> {
        let body = json!({"message": message, "content": BASE64_STANDARD.encode(content)});
        let path = format!("{}/contents/{}", self.root, path(name));
        self.write_part::<IgnoredAny>(Method::PUT, &path, &body)
            .await
            .map(drop)
    }

    async fn fast_forward(&self, branch: &str, commit: &Object) -> Result<()> {
        let body = json!({"sha": commit.sha, "force": false});
        let path = format!("{}/git/refs/heads/{}", self.root, path(branch));
        self.write_part::<IgnoredAny>(Method::PATCH, &path, &body)
            .await
            .map(drop)
    }

    /// Returns the tree entries for these files. Short text goes into its entry, and anything else
    /// is uploaded as a blob first.
    async fn entries(&self, files: &BTreeMap<String, Vec<u8>>) -> Result<Vec<Value>> {
        let mut entries = Vec::new();
        for (name, content) in files {
            let mut entry = json!({"path": name, "mode": "100644", "type": "blob"});
            match str::from_utf8(content) {
                Ok(text) if text.len() < MAX_INLINE_BYTES => entry["content"] = json!(text),
                _ => {
                    let encoded = BASE64_STANDARD.encode(content);
                    let body = json!({"encoding": "base64", "content": encoded});
                    let blob = self.create("blobs", body).await?;
                    entry["sha"] = json!(blob.sha);
                }
            }
            entries.push(entry);
        }

        Ok(entries)
    }

    async fn create(&self, kind: &str, body: Value) -> Result<Object> {
        self.write_part(Method::POST, &format!("{}/git/{kind}", self.root), &body)
            .await
    }

    /// Makes one write of a commit that has been begun. It waits for the next minute if it must,
    /// since starting over would repeat the writes before it.
    async fn write_part<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<T> {
        loop {
            match self
                .client
                .write_paced(Priority::Report, method.clone(), path, body)
                .await
            {
                Err(Error::Deferred(wait)) if wait <= pacing::MINUTE => {
                    tokio::time::sleep(wait).await
                }
                done => return done,
            }
        }
    }
}
