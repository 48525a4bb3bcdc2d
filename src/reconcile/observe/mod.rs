//! Reads from GitHub the facts that planning needs, with REST alone. It stores nothing.

mod complete;

use std::collections::BTreeMap;
use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::config::settings::Settings;
use crate::config::{self, AcceptBy, Config, ConfigError};
use crate::github::event::MergeGroup;
use crate::github::types::Pull;
use crate::github::{self, Comparison, Repo, Result};
use crate::installations::Installations;
use crate::model::{Digest, RepoId, Sha, Subject, Target, text};
use crate::plan::{self, Behind, ConfigSource, Facts, Purpose};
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
