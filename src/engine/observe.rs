//! Reads from GitHub how things stand, with REST alone.

use std::collections::{BTreeMap, BTreeSet};

use hashlink::LruCache;

use super::RepoRecord;
use super::look::Reconciliation;
use crate::config::{self, Checkout, Config, ConfigError, Patterns};
use crate::formats;
use crate::github::types::Pull;
use crate::github::{self, Repo};
use crate::model::{Digest, RepoId, Sha, text};
use crate::plan::{self, Facts, Purpose};
use crate::protocol::{Harness, Pinned};

/// The digest of a harness's files, by the digest of its commit and patterns.
pub type HarnessCache = LruCache<Digest, Digest>;

/// A config's text, and what keeps it from being read.
pub type ConfigSource = (String, Option<ConfigError>);

pub async fn config_at(api: &Repo, commit: &Sha) -> anyhow::Result<Option<ConfigSource>> {
    Ok(api
        .file(commit, config::PATH)
        .await?
        .map(|file| match file {
            Ok(bytes) if bytes.len() <= config::MAX_BYTES => {
                (text::decode(&bytes).into_owned(), None)
            }
            Ok(bytes) => (String::new(), Config::parse(&text::decode(&bytes)).err()),
            Err(why) => (
                String::new(),
                Some(ConfigError::whole(format!("it cannot be read: {why}"))),
            ),
        }))
}

/// The tip of a branch and the config there, if it has one.
pub async fn config_on(api: &Repo, branch: &str) -> anyhow::Result<Option<(Sha, ConfigSource)>> {
    let Some(tip) = api.tip(branch).await? else {
        return Ok(None);
    };
    Ok(config_at(api, &tip).await?.map(|written| (tip, written)))
}

/// By the default branch's config and tip.
pub async fn tracked_tips(
    api: &Repo,
    repo: &RepoRecord,
    config: &Config,
    tip: &Sha,
) -> anyhow::Result<BTreeMap<String, Sha>> {
    if config.branches.is_empty() {
        return Ok([(repo.default_branch.clone(), tip.clone())].into());
    }
    Ok(api
        .branches()
        .await?
        .into_iter()
        .filter(|(branch, _)| config.branches.matches(branch))
        .collect())
}

impl Reconciliation<'_> {
    /// None if the base branch has no config.
    pub(super) async fn observe_pull(
        &self,
        pull: &Pull,
        known: Option<&Facts>,
    ) -> anyhow::Result<Option<Facts>> {
        let api = &self.api;
        let subject = self.subject;
        let Some((tip, written)) = config_on(api, &pull.base.branch).await? else {
            return Ok(None);
        };

        let known = known.filter(|known| known.head.sha == pull.head.sha);
        let head = match known {
            Some(known) => known.head.clone(),
            None => api.commit(&pull.head.sha).await?,
        };
        let source = pull.head.repo.map(|repo| RepoId(repo.id));
        let may_write = match &pull.user {
            _ if known.is_some_and(|known| known.trusted) => true,
            Some(author) if source == Some(subject.repo) => api.may_write(&author.login).await?,
            _ => false,
        };

        let mut facts = Facts {
            branch: pull.head.branch.clone(),
            base: api.merge_base(&tip, &head.sha).await?,
            labels: pull.labels(),
            draft: pull.draft,
            trusted: plan::is_trusted(subject.repo, source, may_write),
            ..Facts::bare(
                subject,
                Purpose::PullRequest,
                &pull.base.branch,
                tip,
                head,
                written,
            )
        };

        let changed = api
            .changed_files(&facts.tip, &facts.head.sha, Some(pull.number))
            .await?;
        facts.proposed_fault = proposed_fault(api, &facts, changed.as_deref()).await?;
        self.complete(&mut facts, changed.as_deref()).await?;
        Ok(Some(facts))
    }

    /// None unless the branch is tracked, and the commit has a config.
    pub(super) async fn observe_push(
        &self,
        commit: &Sha,
        branch: &str,
    ) -> anyhow::Result<Option<Facts>> {
        let api = &self.api;
        let subject = self.subject;
        let default_branch = &self.repo.default_branch;

        // The default branch says which are tracked, so that a topic branch cannot track itself.
        let tracked = |(text, _): &ConfigSource| {
            Config::parse(text).is_ok_and(|config| config.tracks(branch, default_branch))
        };
        let general = config_on(api, default_branch)
            .await?
            .map(|(_, written)| written);

        if let Some(config) = general
            .as_ref()
            .and_then(|(text, _)| Config::parse(text).ok())
        {
            self.engine.note_schedule(self.repo.id, &config).await?;
        }

        let general = general.as_ref().map(tracked);
        if general == Some(false) {
            return Ok(None);
        }
        let Some(written) = config_at(api, commit)
            .await?
            .filter(|own| general.is_some() || tracked(own))
        else {
            return Ok(None);
        };

        let mut facts = Facts::bare(
            subject,
            Purpose::Push,
            branch,
            commit.clone(),
            api.commit(commit).await?,
            written,
        );

        self.complete(&mut facts, None).await?;
        Ok(Some(facts))
    }

    /// Adds what only the config can ask for.
    pub(super) async fn complete(
        &self,
        facts: &mut Facts,
        changed: Option<&[String]>,
    ) -> anyhow::Result<()> {
        let api = &self.api;
        let Ok(config) = facts.config() else {
            return Ok(());
        };

        facts.untouched = Facts::untouched_stages(&config, changed);
        if !config.harness.is_empty() {
            let content = self.harness_content(&facts.tip, &config.harness).await?;
            facts.harness = Some(Harness {
                commit: facts.tip.clone(),
                paths: config.harness.clone(),
                content,
            });
        }

        facts.extras.submodules = config.submodules;
        facts.extras.lfs = config.lfs;
        for checkout in &config.checkouts {
            match self.pin(checkout).await? {
                Ok(pinned) => facts.extras.checkouts.push(pinned),
                Err(why) => {
                    facts.config_fault = Some(ConfigError::about_value(
                        &facts.config_text,
                        "checkout.repo",
                        checkout.repo.as_str(),
                        &why,
                    ))
                }
            }
        }

        let paths: BTreeSet<&String> = config
            .stages
            .iter()
            .filter_map(|stage| stage.policy.baseline.as_ref())
            .collect();

        for path in paths {
            let file = api
                .file(&facts.tip, path)
                .await?
                .unwrap_or(Err("there is no such file"));

            match file
                .map_err(str::to_owned)
                .and_then(|bytes| formats::read_reference(&bytes))
            {
                Ok(rows) => drop(facts.references.insert(path.clone(), rows)),
                Err(why) => {
                    facts.config_fault = Some(ConfigError::about_value(
                        &facts.config_text,
                        "verdict.baseline",
                        path,
                        &why,
                    ))
                }
            }
        }

        Ok(())
    }

    /// The inner error is the config's.
    async fn pin(&self, checkout: &Checkout) -> anyhow::Result<Result<Pinned, String>> {
        if !self
            .engine
            .settings
            .may_read(&self.repo.name, &checkout.repo)
        {
            return Ok(Err(
                "the server's may_read does not list it for this repository".to_owned(),
            ));
        }

        let api = self.app.repo(self.repo.installation, &checkout.repo);
        let Some(other) = github::optional(api.info().await)? else {
            return Ok(Err("the App's installation cannot see it".to_owned()));
        };

        let name = checkout.reference.as_ref().unwrap_or(&other.default_branch);
        let pinned = |commit| Pinned {
            repo: checkout.repo.clone(),
            id: other.id,
            commit,
            path: checkout.path.clone(),
        };
        Ok(api
            .resolve(name)
            .await?
            .map(pinned)
            .ok_or_else(|| format!("it has no commit {name:?}")))
    }

    async fn harness_content(&self, tip: &Sha, paths: &Patterns) -> anyhow::Result<Digest> {
        let key = Digest::of(&(tip, paths));
        let cache = || self.engine.harnesses.lock();
        if let Some(known) = cache().get(&key) {
            return Ok(known.clone());
        }

        let content = self.api.files(tip).await?.map_or_else(
            || key.clone(),
            |files| {
                let files = files.iter().filter(|file| paths.matches(&file.path));
                Digest::of(&(
                    paths,
                    files
                        .map(|file| (&file.path, &file.mode, &file.sha))
                        .collect::<Vec<_>>(),
                ))
            },
        );

        cache().insert(key, content.clone());
        Ok(content)
    }
}

/// A pull request's own version of the config is validated, and never obeyed.
async fn proposed_fault(
    api: &Repo,
    facts: &Facts,
    changed: Option<&[String]>,
) -> anyhow::Result<Option<ConfigError>> {
    if changed.is_some_and(|changed| !changed.iter().any(|path| path == config::PATH)) {
        return Ok(None);
    }
    let proposed = config_at(api, &facts.head.sha).await?;
    if let (None, Some(base)) = (changed, &facts.base)
        && proposed == config_at(api, &base.sha).await?
    {
        return Ok(None);
    }

    Ok(proposed.and_then(|(text, fault)| fault.or_else(|| Config::parse(&text).err())))
}
