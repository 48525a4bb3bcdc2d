//! `benchwarden try`: the checkout at hand becomes a pull request that no GitHub has seen. The
//! same planner, runner and rules deal with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;

use super::local::Local;
use super::{Verdict, check, checkout_root, print, print_report, read_text, stop_on_signal};
use crate::config::settings::RunnerSettings;
use crate::config::{self, Config, Trigger};
use crate::model::{Commit, Digest, RepoId, Subject, Testbed, text};
use crate::plan::command::{Command, Order, Refusal};
use crate::plan::{self, Ending, Facts, Input, Record, State};
use crate::protocol::{Claim, Harness, Job};
use crate::report::comment::Report;
use crate::report::{Section, Standing, markdown, status};
use crate::runner::Runner;
use crate::runner::git::Git;
use crate::verdict::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// The branch that the change is for [default: origin's default branch, main or master]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Run only this stage and those it needs, even if its `on`, `if_label` or `paths` say no
    #[arg(long, value_name = "NAME")]
    stage: Vec<String>,
    /// Which of a stage's testbeds this machine stands for [default: the first]
    #[arg(long, value_name = "LABEL")]
    testbed: Option<Testbed>,
    /// Let the commands see this variable of yours
    #[arg(long, value_name = "NAME")]
    pass_env: Vec<String>,
    /// Where checkouts and builds are kept [default: benchwarden in your cache folder]
    #[arg(long, value_name = "FOLDER")]
    work_dir: Option<PathBuf>,
    /// Show the commands' output
    #[arg(long, short)]
    verbose: bool,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let (root, stop) = (checkout_root()?, stop_on_signal()?);
    anyhow::ensure!(root.join(".git").exists(), "this is not a git checkout");
    anyhow::ensure!(root.join(config::PATH).exists(), "there is no {}; `benchwarden init` writes one", config::PATH);
    let facts = facts(&root, args.base.as_deref()).await?;
    let work_dir = args.work_dir.clone().map_or_else(|| default_work_dir(&root), Ok)?;
    let local =
        Arc::new(Local::new(root.to_str().context("the checkout's path is not UTF-8")?.to_owned(), args.verbose)?);
    let runner = Runner::open(
        &work_dir,
        RunnerSettings { pass_env: args.pass_env.clone(), ..RunnerSettings::default() },
        local.clone(),
    )?;

    let order = |stage: &String| Order {
        command: Command::Run(Some(stage.clone())),
        by: String::new(),
        may_write: true,
        outdated: false,
    };
    let mut orders: Vec<Order> = args.stage.iter().map(order).collect();
    let (mut record, mut ended, mut outcomes) = (None::<Record>, BTreeMap::new(), Vec::new());
    let record = loop {
        let (now, serial) = (Timestamp::now(), fastrand::u32(..));
        let plan = plan::plan(&Input {
            facts: &facts,
            previous: record.as_ref(),
            passes: None,
            ended: &ended,
            begun: &BTreeSet::new(),
            orders: &orders,
            now,
            serial,
        });
        if let Some(Err(Refusal::UnknownStage(name, known))) = plan.answers.iter().find(|answer| answer.is_err()) {
            bail!("there is no stage {name:?}; the stages are {}", known.join(", "));
        }
        if plan.start.is_empty() {
            break plan.record;
        }
        for run in plan.start {
            let mut ending = Ending { passed: true, ..Ending::default() };
            if is_chosen(&args, &plan.record, &run.spec.recipe.stage, run.spec.testbed.as_ref()) {
                let job = Job { claim: Claim { run: run.id.clone(), attempt: 1 }, spec: run.spec.clone() };
                local.begin(run.clone());
                runner.run(&job, &stop).await;
                let outcome = local.end()?;
                ending = Ending::of(&outcome);
                outcomes.push(outcome);
            }
            ended.insert(run.id, ending);
        }
        (record, orders) = (Some(plan.record), Vec::new());
    };
    show(&args, &record, &outcomes)?;
    Ok(Verdict::of(outcomes.iter().all(|outcome| outcome.comparison.passes())))
}

/// There is one machine here, so a stage runs on one of its testbeds.
fn is_chosen(args: &Args, record: &Record, stage: &str, testbed: Option<&Testbed>) -> bool {
    let first = record.slots.iter().find(|slot| slot.stage == stage).and_then(|slot| slot.testbed.as_ref());
    (args.stage.is_empty() || record.orders.asked.contains(stage))
        && (testbed.is_none() || testbed == args.testbed.as_ref().or(first))
}

fn show(args: &Args, record: &Record, outcomes: &[Outcome]) -> anyhow::Result<()> {
    let mut others = String::new();
    for slot in record.slots.iter().filter(|slot| is_chosen(args, record, &slot.stage, slot.testbed.as_ref())) {
        let outcome = outcomes.iter().find(|outcome| outcome.title() == slot.title());
        if outcome.is_some_and(|outcome| outcome.gives_results) {
            continue;
        }
        let mark = match (&slot.state, record.passed(slot)) {
            (State::Done(_), Some(true)) => "✅",
            (State::Done(_), _) => "❌",
            _ => "⏭️",
        };
        others += &format!(
            "{mark} {}: {}\n\n",
            slot.title(),
            text::one_line(&status::describe(record, slot, &status::Delays::new()))
        );
        others.extend(
            outcome
                .iter()
                .flat_map(|outcome| &outcome.comparison.excerpts)
                .map(|excerpt| markdown::block(&excerpt.text, 4000) + "\n"),
        );
    }
    anyhow::ensure!(!others.is_empty() || !outcomes.is_empty(), "no stage runs on that testbed");
    print(&others)?;
    let section = |outcome| {
        let section = Section::of(outcome, Standing::Current, None);
        let base = outcome.base.as_ref().map_or("", |base| base.sha.short());
        Section { compared: format!("your checkout against the merge base `{base}`"), head: None, ..section }
    };
    print_report(&Report {
        sections: outcomes.iter().filter(|outcome| outcome.gives_results).map(section).collect(),
        ..Report::default()
    })
}

fn default_work_dir(root: &Path) -> anyhow::Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let cache = cache
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no home folder; give --work-dir")?;
    Ok(cache.join("benchwarden").join(Digest::of(&root.to_string_lossy()).as_str()))
}

async fn facts(root: &Path, base: Option<&str>) -> anyhow::Result<Facts> {
    let config_text = read_text(&root.join(config::PATH))?;
    let config = Config::parse(&config_text).map_err(|error| anyhow!(error.in_file(config::PATH)))?;
    let git = || Git::within(root);
    let (base_branch, tip) = base_tip(root, base).await?;
    let merge_base = git()
        .text(&["merge-base", tip.sha.as_str(), "HEAD"])
        .await
        .with_context(|| format!("HEAD and {base_branch} share no commit"))?;
    let (head, base) = (snapshot(root).await?, commit(root, &merge_base).await?);
    let changed =
        git().text(&["diff", "--name-only", "--no-renames", "-z", base.sha.as_str(), head.sha.as_str()]).await?;
    let changed: Vec<String> = changed.split_terminator('\0').map(str::to_owned).collect();
    let mut references = BTreeMap::new();
    for stage in &config.stages {
        let rows = check::reference(root, &config_text, stage).map_err(|error| anyhow!(error.in_file(config::PATH)))?;
        references.extend(stage.policy.baseline.clone().map(|path| (path, rows)));
    }
    let mut harness = None;
    // Until the harness has been merged, this checkout's own serves both sides.
    for from in [&tip, &head].into_iter().filter(|_| !config.harness.is_empty()) {
        let mut files = git().files(from.sha.as_str()).await?;
        files.retain(|(_, path)| config.harness.matches(&String::from_utf8_lossy(path)));
        let own = || Harness {
            commit: from.sha.clone(),
            paths: config.harness.clone(),
            content: Digest::of(&(&config.harness, &files)),
        };
        harness = harness.or((!files.is_empty()).then(own));
    }
    Ok(Facts {
        branch: git().text(&["branch", "--show-current"]).await?,
        base: Some(base),
        untouched: Facts::untouched_stages(&config, Some(&changed)),
        harness,
        references,
        ..Facts::bare(
            &Subject::pull(RepoId(0), 0),
            Trigger::PullRequest,
            &base_branch,
            tip.sha,
            head,
            (config_text, None),
        )
    })
}

async fn base_tip(root: &Path, given: Option<&str>) -> anyhow::Result<(String, Commit)> {
    for name in given.map_or(vec!["origin/HEAD", "main", "master", "origin/main", "origin/master"], |given| vec![given])
    {
        if let Ok(tip) = commit(root, name).await {
            return Ok((name.to_owned(), tip));
        }
    }
    match given {
        Some(given) => bail!("--base {given} names no commit in this checkout"),
        None => bail!("there is no branch main or master with a commit; name the base with --base"),
    }
}

async fn commit(root: &Path, name: &str) -> anyhow::Result<Commit> {
    let shown = Git::within(root)
        .text(&[
            "log",
            "-1",
            "--no-show-signature",
            "--format=%H %T %ct",
            "--end-of-options",
            &format!("{name}^{{commit}}"),
            "--",
        ])
        .await?;
    let read = |[sha, tree, date]: [&str; 3]| {
        Some(Commit {
            sha: sha.parse().ok()?,
            tree: tree.parse().ok()?,
            date: Timestamp::from_second(date.parse().ok()?).ok()?,
        })
    };
    shown
        .split(' ')
        .collect::<Vec<_>>()
        .try_into()
        .ok()
        .and_then(read)
        .with_context(|| format!("git describes {name} as {shown:?}"))
}

/// The working tree as a commit that no ref names. Ignored files are left out, as they are in CI.
/// The user's index and branches stay as they are.
async fn snapshot(root: &Path) -> anyhow::Result<Commit> {
    let scratch = tempfile::tempdir()?;
    let index = scratch.path().join("index");
    // From a copy of the real index, git need not read the files that have not changed. The copy
    // keeps its time, by which git knows the entries that were written too recently to be trusted.
    let real = root.join(Git::within(root).text(&["rev-parse", "--git-path", "index"]).await?);
    if real.exists() {
        std::fs::copy(&real, &index)?;
        std::fs::File::options().write(true).open(&index)?.set_modified(real.metadata()?.modified()?)?;
    }
    let git = || Git::within(root).env("GIT_INDEX_FILE", &index);
    git().text(&["add", "--all"]).await?;
    let (tree, head) = (git().text(&["write-tree"]).await?, commit(root, "HEAD").await?);
    if tree == head.tree.as_str() {
        return Ok(head);
    }
    let identity = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
    let git = identity.into_iter().fold(git(), |git, name| git.env(name, "benchwarden"));
    commit(root, &git.text(&["commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "Uncommitted changes", &tree]).await?)
        .await
}
