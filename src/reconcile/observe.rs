//! Reads from GitHub the facts that planning needs, with REST alone. It stores nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::config::settings::Settings;
use crate::config::{self, AcceptBy, Checkout, Config, ConfigError, Patterns};
use crate::formats;
use crate::github::event::MergeGroup;
use crate::github::types::Pull;
use crate::github::{self, Comparison, Repo, Result};
use crate::installations::Installations;
use crate::model::{Commit, Digest, RepoId, Sha, Subject, Target, text};
use crate::plan::{self, Behind, ConfigSource, Contents, Facts, Purpose};
use crate::protocol::{Harness, Pinned};
use crate::state::repos::RepoRecord;

const CACHED_HARNESSES: usize = 256;
const CACHED_CONTENTS: usize = 4096;

/// Returns the config at a commit, if there is one.
pub async fn config_at(api: &Repo, commit: &Sha) -> Result<Option<ConfigSource>> {
    let Some(file) = api.file(commit, config::PATH).await? else {
        return Ok(None);
    };

    let fault = match file {
        Ok(bytes) if bytes.len() <= config::MAX_BYTES => {
            return Ok(Some(ConfigSource::new(text::decode(&bytes).into_owned())));
        }
        // The text is too large to store, so only the parser's complaint about its size is kept.
        Ok(bytes) => Config::parse(&text::decode(&bytes)).err(),
        Err(why) => Some(ConfigError::whole(format!("it cannot be read: {why}"))),
    };
    Ok(Some(ConfigSource {
        text: String::new(),
        fault,
    }))
}

/// Returns the tip of a branch and the config there, if it has one.
pub async fn config_on(api: &Repo, branch: &str) -> Result<Option<(Sha, ConfigSource)>> {
    let Some(tip) = api.tip(branch).await? else {
        return Ok(None);
    };
    Ok(config_at(api, &tip).await?.map(|source| (tip, source)))
}

/// Returns the tip of each tracked branch, given the default branch's config and tip.
pub async fn tracked_tips(
    api: &Repo,
    repo: &RepoRecord,
    config: &Config,
    default_tip: &Sha,
) -> Result<BTreeMap<String, Sha>> {
    if config.branches.is_empty() {
        return Ok([(repo.default_branch.clone(), default_tip.clone())].into());
    }
    let branches = api.branches().await?.into_iter();
    Ok(branches
        .filter(|(branch, _)| config.branches.matches(branch))
        .collect())
}

pub struct Observer {
    installations: Arc<Installations>,
    settings: Arc<Settings>,
    /// The digest of a harness's files, by the digest of its commit and patterns.
    harnesses: Mutex<LruCache<Digest, Digest>>,
    /// The digest of the files that are not ignored, by the digest of their tree and the patterns.
    /// It is `None` for a tree that GitHub will not list.
    contents: Mutex<LruCache<Digest, Option<Digest>>>,
}

impl Observer {
    pub fn new(installations: Arc<Installations>, settings: Arc<Settings>) -> Self {
        Self {
            installations,
            settings,
            harnesses: Mutex::new(LruCache::new(CACHED_HARNESSES)),
            contents: Mutex::new(LruCache::new(CACHED_CONTENTS)),
        }
    }

    /// Returns `None` if the base branch has no config. What the `known` facts say of the same head
    /// is not asked again. The facts under the pull request's own config are read only if it
    /// `may_adopt` that.
    pub async fn pull_request(
        &self,
        api: &Repo,
        repo: &RepoRecord,
        pull: &Pull,
        known: Option<&Facts>,
        may_adopt: bool,
    ) -> Result<Option<Facts>> {
        let Some((tip, source)) = config_on(api, &pull.base.branch).await? else {
            return Ok(None);
        };
        let known = known.filter(|known| known.head.sha == pull.head.sha);
        let head = match known {
            Some(known) => known.head.clone(),
            None => api.commit(&pull.head.sha).await?,
        };

        let head_repo = pull.head.repo.map(|repo| RepoId(repo.id));
        let may_write = if known.is_some_and(|known| known.trusted) {
            true
        } else if let Some(author) = &pull.user
            && head_repo == Some(repo.id)
        {
            api.may_write(&author.login).await?
        } else {
            false
        };

        let Comparison {
            merge_base,
            changed,
        } = api.compare(&tip, &head.sha, Some(pull.number)).await?;
        let subject = Subject::pull(repo.id, pull.number);
        let mut facts = Facts {
            branch: pull.head.branch.clone(),
            base: merge_base,
            labels: pull.labels(),
            draft: pull.draft,
            trusted: plan::is_trusted(repo.id, head_repo, may_write),
            ..Facts::bare(
                &subject,
                Purpose::PullRequest,
                &pull.base.branch,
                tip,
                head,
                source,
            )
        };

        if facts
            .config()
            .is_ok_and(|own| own.accept_by == AcceptBy::Others)
        {
            facts.barred = pull.user.as_ref().map(|author| author.login.clone());
        }

        let changed = changed.as_deref();
        if let Some(edit) = config_edit(api, &facts, changed).await? {
            facts.config_edit = Some(Digest::of(&edit.text));
            facts.proposed_fault = edit.clone().parse().err();
            if may_adopt && facts.proposed_fault.is_none() {
                let mut proposal = facts.clone().with_config(edit);
                self.complete(api, repo, &mut proposal, changed).await?;
                facts.proposal = Some(Box::new(proposal));
            }
        }
        self.complete(api, repo, &mut facts, changed).await?;
        Ok(Some(facts))
    }

    /// Returns `None` unless the branch is tracked and the commit has a config.
    ///
    /// The default branch's config, `general`, says which branches are tracked, so that a topic
    /// branch cannot track itself. Only if there is none does the commit's own config decide.
    pub async fn push(
        &self,
        api: &Repo,
        repo: &RepoRecord,
        commit: &Sha,
        branch: &str,
        general: Option<&ConfigSource>,
    ) -> Result<Option<Facts>> {
        let tracks_branch = |source: &ConfigSource| {
            Config::parse(&source.text)
                .is_ok_and(|config| config.tracks(branch, &repo.default_branch))
        };
        if general.is_some_and(|general| !tracks_branch(general)) {
            return Ok(None);
        }
        let Some(source) = config_at(api, commit).await? else {
            return Ok(None);
        };
        if general.is_none() && !tracks_branch(&source) {
            return Ok(None);
        }

        let subject = Subject::push(repo.id, commit.clone(), branch);
        let head = api.commit(commit).await?;
        let mut facts = Facts::bare(
            &subject,
            Purpose::Push,
            branch,
            commit.clone(),
            head,
            source,
        );
        self.complete(api, repo, &mut facts, None).await?;
        Ok(Some(facts))
    }

    /// A merge group is compared with the commit that it was made on. It is trusted even if it came
    /// from a fork, since somebody with write access has asked for it to be merged.
    ///
    /// Its config and harness come from that commit too, which has the changes that are ahead of it
    /// in the queue. If its pull request `is_adopted`, the group's own config is obeyed.
    pub async fn merge_group(
        &self,
        api: &Repo,
        repo: &RepoRecord,
        commit: &Sha,
        group: &MergeGroup,
        is_adopted: bool,
    ) -> Result<Option<Facts>> {
        let base_branch = group.base_ref.trim_start_matches("refs/heads/");
        let Some((mut tip, mut source)) = config_on(api, base_branch).await? else {
            return Ok(None);
        };
        let Ok(base) = group.base_sha.parse::<Sha>() else {
            tracing::warn!(
                base = group.base_sha,
                "the merge group's base is not a commit"
            );
            return Ok(None);
        };

        if base != tip
            && let Some(ahead) = config_at(api, &base).await?
        {
            tip = base.clone();
            source = ahead;
        }

        // The labels of the group's pull request hold here too.
        let mut labels = Vec::new();
        if let Some(number) = queued_pull(&group.head_ref)
            && let Some(pull) = github::optional(api.pull(number).await)?
        {
            labels = pull.labels();
        }

        let subject = Subject {
            repo: repo.id,
            target: Target::Queue(commit.clone()),
        };
        let Comparison {
            merge_base,
            changed,
        } = api.compare(&base, commit, None).await?;
        let head = api.commit(commit).await?;
        let mut facts = Facts {
            branch: group.head_ref.trim_start_matches("refs/heads/").to_owned(),
            base: merge_base,
            labels,
            ..Facts::bare(
                &subject,
                Purpose::MergeGroup,
                base_branch,
                tip,
                head,
                source,
            )
        };

        let changed = changed.as_deref();
        if is_adopted && let Some(edit) = config_edit(api, &facts, changed).await? {
            facts = facts.with_config(edit);
        }
        self.complete(api, repo, &mut facts, changed).await?;
        Ok(Some(facts))
    }

    /// Adds the facts that only the config can ask for: untouched stages, contents, the harness,
    /// further checkouts and baseline files. `changed` is `None` if the changed files are not
    /// known.
    pub async fn complete(
        &self,
        api: &Repo,
        repo: &RepoRecord,
        facts: &mut Facts,
        changed: Option<&[String]>,
    ) -> Result<()> {
        let Ok(config) = facts.config() else {
            return Ok(());
        };
        facts.untouched = Facts::untouched_stages(&config, changed);
        facts.edited_images = Facts::stages_with_edited_image(&config, changed.unwrap_or_default());
        facts.extras.submodules = config.submodules;
        facts.extras.lfs = config.lfs;

        for stage in &config.stages {
            if let Some(contents) = self.contents(api, facts, &stage.ignore).await? {
                facts.contents.insert(stage.name().to_owned(), contents);
            }
        }

        if !config.harness.is_empty() {
            facts.harness = Some(self.harness_at(api, &facts.tip, &config.harness).await?);
            facts.own_harness = self.own_harness(api, facts, changed).await?;
        }

        for checkout in &config.checkouts {
            match self.pin(repo, checkout).await? {
                Ok(pinned) => facts.extras.checkouts.push(pinned),
                Err(why) => blame_config(facts, "checkout.repo", checkout.repo.as_str(), &why),
            }
        }

        let baselines: BTreeSet<&String> = config
            .stages
            .iter()
            .filter_map(|stage| stage.policy.baseline.as_ref())
            .collect();
        for path in baselines {
            let mut file = api.file(&facts.tip, path).await?;
            // An adopted config may name a file that comes with it.
            if file.is_none() && facts.replaced_config.is_some() {
                file = api.file(&facts.head.sha, path).await?;
            }
            match file
                .unwrap_or(Err("there is no such file"))
                .map_err(str::to_owned)
                .and_then(|bytes| formats::read_reference(&bytes))
            {
                Ok(rows) => {
                    facts.references.insert(path.clone(), rows);
                }
                Err(why) => blame_config(facts, "verdict.baseline", path, &why),
            }
        }
        Ok(())
    }

    /// Resolves a `[[checkout]]` to a commit. The inner error says what is wrong with the config.
    async fn pin(
        &self,
        repo: &RepoRecord,
        checkout: &Checkout,
    ) -> Result<std::result::Result<Pinned, String>> {
        if !self.settings.may_read(&repo.name, &checkout.repo) {
            let why = "the server's may_read does not list it for this repository";
            return Ok(Err(why.to_owned()));
        }
        let api = self
            .installations
            .app()
            .await
            .repo(repo.installation, &checkout.repo);
        let Some(other) = github::optional(api.info().await)? else {
            return Ok(Err("the App's installation cannot see it".to_owned()));
        };
        let name = checkout.reference.as_ref().unwrap_or(&other.default_branch);
        let Some(commit) = api.resolve(name).await? else {
            return Ok(Err(format!("it has no commit {name:?}")));
        };

        Ok(Ok(Pinned {
            repo: checkout.repo.clone(),
            id: other.id,
            commit,
            path: checkout.path.clone(),
        }))
    }

    /// Returns `None` if nothing is ignored, or if GitHub will not list every file of a side. All
    /// files then count.
    async fn contents(
        &self,
        api: &Repo,
        facts: &Facts,
        ignore: &Patterns,
    ) -> Result<Option<Contents>> {
        if ignore.is_empty() {
            return Ok(None);
        }
        let Some(head) = self.content(api, &facts.head, ignore).await? else {
            return Ok(None);
        };
        let Some(base) = &facts.base else {
            return Ok(Some(Contents { head, base: None }));
        };

        let base = self.content(api, base, ignore).await?;
        Ok(base.is_some().then_some(Contents { head, base }))
    }

    async fn content(
        &self,
        api: &Repo,
        commit: &Commit,
        ignore: &Patterns,
    ) -> Result<Option<Digest>> {
        let key = Digest::of(&(&commit.tree, ignore));
        if let Some(known) = self.contents.lock().get(&key) {
            return Ok(known.clone());
        }

        let content = api.files(&commit.sha).await?.map(|files| {
            let versions = files
                .iter()
                .map(|file| (file.path.as_str(), (&file.mode, &file.sha)));
            Contents::digest(versions, ignore)
        });
        self.contents.lock().insert(key, content.clone());
        Ok(content)
    }

    /// Returns the head's version of the harness, if the change edits it and the base branch does
    /// not have that version already.
    async fn own_harness(
        &self,
        api: &Repo,
        facts: &Facts,
        changed: Option<&[String]>,
    ) -> Result<Option<Harness>> {
        let (Some(harness), Some(base)) = (&facts.harness, &facts.base) else {
            return Ok(None);
        };
        let paths = &harness.paths;
        if changed.is_some_and(|changed| !changed.iter().any(|path| paths.matches(path))) {
            return Ok(None);
        }

        let own = self.harness_at(api, &facts.head.sha, paths).await?;
        // Without the list of changed files, the merge base shows whether the harness was edited.
        if changed.is_none() && own.content == self.harness_content(api, &base.sha, paths).await? {
            return Ok(None);
        }
        Ok(Some(own).filter(|own| own.content != harness.content))
    }

    async fn harness_at(&self, api: &Repo, commit: &Sha, paths: &Patterns) -> Result<Harness> {
        Ok(Harness {
            commit: commit.clone(),
            paths: paths.clone(),
            content: self.harness_content(api, commit, paths).await?,
        })
    }

    /// Returns a digest of the harness's files alone, so that other commits to the branch do not
    /// change it. If GitHub will not list the whole tree, the commit has to stand for them.
    async fn harness_content(&self, api: &Repo, tip: &Sha, paths: &Patterns) -> Result<Digest> {
        let key = Digest::of(&(tip, paths));
        if let Some(known) = self.harnesses.lock().get(&key) {
            return Ok(known.clone());
        }

        let content = match api.files(tip).await? {
            Some(files) => {
                let matching: Vec<_> = files
                    .iter()
                    .filter(|file| paths.matches(&file.path))
                    .map(|file| (&file.path, &file.mode, &file.sha))
                    .collect();
                Digest::of(&(paths, matching))
            }
            None => key.clone(),
        };

        self.harnesses.lock().insert(key, content.clone());
        Ok(content)
    }
}

fn blame_config(facts: &mut Facts, key: &str, value: &str, why: &str) {
    facts.config_fault = Some(ConfigError::about_value(
        &facts.config_text,
        key,
        value,
        why,
    ));
}

/// Reads the pull request's number from a branch such as `gh-readonly-queue/BASE/pr-N-SHA`.
pub fn queued_pull(branch: &str) -> Option<u64> {
    let (_, rest) = branch.rsplit_once("/pr-")?;
    rest.split('-').next()?.parse().ok()
}

/// Returns a change's own version of the config, if it edits that and the base branch does not have
/// that version already.
async fn config_edit(
    api: &Repo,
    facts: &Facts,
    changed: Option<&[String]>,
) -> Result<Option<ConfigSource>> {
    if changed.is_some_and(|changed| !changed.iter().any(|path| path == config::PATH)) {
        return Ok(None);
    }
    let proposed = config_at(api, &facts.head.sha).await?;

    // Without the list of changed files, the merge base shows whether the config was edited.
    if changed.is_none()
        && let Some(base) = &facts.base
        && proposed == config_at(api, &base.sha).await?
    {
        return Ok(None);
    }
    Ok(proposed.filter(|source| source.fault.is_some() || source.text != facts.config_text))
}

/// Says what the base branch has changed since the merge base. Where GitHub will not list the
/// files of a change, none of them counts.
pub async fn behind(api: &Repo, facts: &Facts) -> Result<Option<Behind>> {
    let Some(base) = &facts.base else {
        return Ok(None);
    };
    let number = facts.subject.number();
    let moved = api.compare(&base.sha, &facts.tip, None).await?.changed;
    let own = api
        .compare(&facts.tip, &facts.head.sha, number)
        .await?
        .changed;
    let behind = Behind::of(facts, &moved.unwrap_or_default(), &own.unwrap_or_default());
    Ok(Some(behind))
}
