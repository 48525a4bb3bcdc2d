//! `benchwarden try` treats the checkout at hand as a pull request that GitHub has not seen. The
//! same planner, runner and rules deal with it as on a server.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};

use super::local::LocalApi;
use super::{ExitStatus, checkout_root, print, print_report, stop_on_signal, with_file, worktree};
use crate::clock::Clock;
use crate::config;
use crate::config::runner::RunnerSettings;
use crate::model::{Digest, Testbed, text};
use crate::plan::command::{Command, Order, Refusal};
use crate::plan::{self, Ending, Input, Pipeline, StageState};
use crate::protocol::{Claim, Job};
use crate::report::comment::Report;
use crate::report::{Section, Standing, markdown, status};
use crate::runner::{self, Runner};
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
    /// A runner's settings file, for its devices, mounts and container engine
    #[arg(long, value_name = "FILE")]
    runner_config: Option<PathBuf>,
    /// Show the commands' output
    #[arg(long, short)]
    verbose: bool,
}

/// Plans the pipeline, runs the stages that it starts, and plans again until nothing more starts. A
/// stage that is not chosen counts as passed, so that the stages which need it still run.
pub async fn run(args: Args) -> anyhow::Result<ExitStatus> {
    let root = checkout_root()?;
    let stop = stop_on_signal()?;
    anyhow::ensure!(root.join(".git").exists(), "this is not a git checkout");
    anyhow::ensure!(
        root.join(config::PATH).exists(),
        "there is no {}; `benchwarden init` writes one",
        config::PATH
    );

    let source = worktree::source(&root).await?;
    let facts = worktree::facts(&root, args.base.as_deref(), &source).await?;

    let work_dir = args
        .work_dir
        .clone()
        .map_or_else(|| default_work_dir(&root), Ok)?;
    let local = Arc::new(LocalApi::new(source, args.verbose)?);
    let mut settings = with_file(args.runner_config.as_deref(), RunnerSettings::read)?;
    settings.pass_env.extend(args.pass_env.iter().cloned());
    if args.runner_config.is_none() {
        // The wait is short because somebody is watching, and their desktop may never leave the
        // device idle.
        settings.wait_for_idle = Duration::from_secs(5);
    }
    let runner = Runner::open(
        runner::lock_free_folder(&work_dir)?,
        settings,
        local.clone(),
    )
    .await?;

    let order = |stage: &String| Order {
        command: Command::Run(Some(stage.clone())),
        by: String::new(),
        may_write: true,
        outdated: false,
    };
    let mut orders: Vec<Order> = args.stage.iter().map(order).collect();
    let mut pipeline = None::<Pipeline>;
    let mut ended = BTreeMap::new();
    let mut outcomes = Vec::new();

    let pipeline = loop {
        let now = Clock::system().now();
        let serial = fastrand::u32(..);
        let plan = plan::plan(&Input {
            facts: &facts,
            previous: pipeline.as_ref(),
            passes: None,
            ended: &ended,
            begun: &BTreeSet::new(),
            orders: &orders,
            now,
            serial,
        });

        if let Some(Err(Refusal::UnknownStage(name, known))) =
            plan.answers.iter().find(|answer| answer.is_err())
        {
            bail!(
                "there is no stage {name:?}; the stages are {}",
                known.join(", ")
            );
        }

        if plan.start.is_empty() {
            break plan.pipeline;
        }

        for run in plan.start {
            let mut ending = Ending {
                passed: true,
                ..Ending::default()
            };

            if is_chosen(
                &args,
                &plan.pipeline,
                &run.spec.recipe.stage,
                run.spec.testbed.as_ref(),
            ) {
                let job = Job {
                    claim: Claim {
                        run: run.id.clone(),
                        attempt: 1,
                    },
                    spec: run.spec.clone(),
                };
                local.begin(run.clone(), Vec::new());
                runner.run(&job, &stop).await;
                let outcome = local.end()?;
                ending = Ending::of(&outcome);
                outcomes.push(outcome);
            }

            ended.insert(run.id, ending);
        }

        pipeline = Some(plan.pipeline);
        orders = Vec::new();
    };

    show(&args, &pipeline, &outcomes)?;
    Ok(ExitStatus::of(
        outcomes.iter().all(|outcome| outcome.comparison.passes()),
    ))
}

/// Returns whether a stage run is to run here. There is only one machine, so a stage runs on only
/// one of its testbeds.
fn is_chosen(args: &Args, pipeline: &Pipeline, stage: &str, testbed: Option<&Testbed>) -> bool {
    let first = pipeline
        .stage_runs
        .iter()
        .find(|stage_run| stage_run.stage == stage)
        .and_then(|stage_run| stage_run.testbed.as_ref());
    (args.stage.is_empty() || pipeline.orders.asked.contains(stage))
        && (testbed.is_none() || testbed == args.testbed.as_ref().or(first))
}

fn show(args: &Args, pipeline: &Pipeline, outcomes: &[Outcome]) -> anyhow::Result<()> {
    let mut others = String::new();
    for stage_run in pipeline
        .stage_runs
        .iter()
        .filter(|stage_run| is_chosen(args, pipeline, &stage_run.stage, stage_run.testbed.as_ref()))
    {
        let outcome = outcomes
            .iter()
            .find(|outcome| outcome.stage_key() == stage_run.stage_key());
        if outcome.is_some_and(|outcome| outcome.gives_results) {
            continue;
        }

        let mark = match (&stage_run.state, pipeline.passed(stage_run)) {
            (StageState::Done(_), Some(true)) => "✅",
            (StageState::Done(_), _) => "❌",
            _ => "⏭️",
        };

        let description = status::describe(pipeline, stage_run, &status::RunNotes::new());
        let description = text::one_line(&description);
        others += &format!("{mark} {}: {description}\n\n", stage_run.stage_key());

        others.extend(
            outcome
                .iter()
                .flat_map(|outcome| &outcome.comparison.excerpts)
                .map(|excerpt| markdown::block(&excerpt.text, 4000) + "\n"),
        );
    }

    anyhow::ensure!(
        !others.is_empty() || !outcomes.is_empty(),
        "no stage runs on that testbed"
    );
    print(&others)?;

    let section = |outcome| {
        let section = Section::of(outcome, Standing::Current, None);
        let base = outcome.base.as_ref().map_or("", |base| base.sha.short());
        Section {
            compared: format!("your checkout against the merge base `{base}`"),
            head: None,
            ..section
        }
    };

    print_report(&Report {
        sections: outcomes
            .iter()
            .filter(|outcome| outcome.gives_results)
            .map(section)
            .collect(),
        ..Report::default()
    })
}

fn default_work_dir(root: &Path) -> anyhow::Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    let cache = cache
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("there is no home folder; give --work-dir")?;
    Ok(cache
        .join("benchwarden")
        .join(Digest::of(&root.to_string_lossy()).as_str()))
}
