//! One job from claim to end: heartbeats and logs beside the work, and the work step by step.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use super::collect::Collector;
use super::log::Log;
use super::process::{Exit, Script};
use super::workspace::Build;
use super::{Runner, git, host, patiently};
use crate::config::Case;
use crate::model::{Environment, Failure, Measurement, Params, RowId, RowSet, Side, Status};
use crate::protocol::{Job, LinkError, Step};

/// The pauses between tries to check out a commit.
const CHECKOUT_RETRIES: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(1500)];
const BASE_ATTEMPTS: u32 = 3;
const FAREWELL: Duration = Duration::from_secs(2);

enum Halt {
    /// The job was revoked, or the runner is stopping.
    Cancelled,
    /// This machine cannot do it, through no fault of the code.
    Fault(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(error)
    }
}

impl From<LinkError> for Halt {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Revoked => Self::Cancelled,
            other => Self::Fault(other.into()),
        }
    }
}

struct Work<'a> {
    runner: &'a Runner,
    job: &'a Job,
    log: &'a Log,
    cancel: &'a CancellationToken,
    /// Each side's checkout, or what every case gives because there is none.
    sides: BTreeMap<Side, Result<Build, Measurement>>,
}

pub async fn run(runner: &Runner, job: &Job, stop: &CancellationToken) {
    let (link, claim, cancel) = (&*runner.link, &job.claim, &stop.child_token());
    let log = &Log::new(host::secrets(&runner.settings));
    tracing::info!(commit = job.spec.head.sha.short(), "started");
    let heartbeats = async {
        while patiently(|| link.heartbeat(claim)).await.is_ok() {}
        cancel.cancel();
        std::future::pending().await
    };
    let logs = async {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            drop(log.flush(link, claim).await);
        }
    };
    let mut work = Work { runner, job, log, cancel, sides: BTreeMap::new() };
    let ended = tokio::select! {
        ended = work.drive() => ended,
        never = heartbeats => never,
        never = logs => never,
    };
    let fault = match ended {
        Ok(()) => None,
        Err(Halt::Cancelled) if stop.is_cancelled() => Some(None),
        Err(Halt::Cancelled) => {
            tracing::info!("cancelled");
            None
        }
        Err(Halt::Fault(error)) => {
            tracing::warn!("handing the job back: {error:#}");
            log.note(&format!("the runner gave up: {error:#}"));
            Some(Some(format!("{error:#}")))
        }
    };
    if let Some(fault) = fault {
        // If the server does not hear of it, the lease runs out.
        let farewell = async {
            drop(log.flush(link, claim).await);
            patiently(|| link.release(claim, fault.as_deref())).await
        };
        drop(tokio::time::timeout(FAREWELL, farewell).await);
    }
    if let Err(error) = runner.workspace.prune().await {
        tracing::warn!("old builds stay for now: {error:#}");
    }
}

impl Work<'_> {
    async fn drive(&mut self) -> Result<(), Halt> {
        let (link, claim) = (&*self.runner.link, &self.job.claim);
        let environment: &Environment = &host::environment(&self.runner.settings);
        self.log.note(&format!("attempt {} on {environment}", claim.attempt));
        loop {
            self.ask(|| self.log.flush(link, claim)).await?;
            let steps = self.ask(|| link.next(claim, environment)).await?;
            if steps.is_empty() {
                return Ok(());
            }
            // While the server is away the round goes on, and its measurements wait here.
            let mut unsent = VecDeque::new();
            for step in steps {
                unsent.push_back((step, self.take(step).await?));
                while let Some((step, measurement)) = unsent.front() {
                    match link.record(claim, environment, *step, measurement).await {
                        Err(LinkError::Unavailable(_)) => break,
                        sent => unsent.pop_front().map_or(Ok(()), |_| sent)?,
                    }
                }
            }
            for (step, measurement) in &unsent {
                self.ask(|| link.record(claim, environment, *step, measurement)).await?;
            }
        }
    }

    async fn ask<T, F: Future<Output = Result<T, LinkError>>>(&self, call: impl Fn() -> F) -> Result<T, Halt> {
        Ok(self.cancel.run_until_cancelled(patiently(call)).await.ok_or(Halt::Cancelled)??)
    }

    /// A failure on the base excuses the head, and is stored, so it must not be a fluke. A timeout is
    /// too dear to try again.
    async fn take(&mut self, step: Step) -> Result<Measurement, Halt> {
        let first = self.measure(step).await?;
        let dear = first
            .failure
            .as_ref()
            .is_some_and(|failure| failure.before_the_case() || matches!(failure, Failure::Timeout(_)));
        if step.side == Side::Head || step.round > 0 || first.is_clean() || dear {
            return Ok(first);
        }
        let second = self.measure(step).await?;
        let seconds = first.seconds + second.seconds;
        let harm = |measurement: &Measurement| {
            (measurement.crash().is_some(), measurement.rows.iter().filter(|row| row.status == Status::Fail).count())
        };
        Ok(Measurement { seconds, ..std::cmp::min_by_key(first, second, harm) })
    }

    async fn measure(&mut self, step: Step) -> Result<Measurement, Halt> {
        if !self.sides.contains_key(&step.side) {
            let prepared = self.prepare(step.side).await?;
            self.sides.insert(step.side, prepared);
        }
        let spec = &self.job.spec;
        let build = match &self.sides[&step.side] {
            Ok(build) => build,
            Err(failed) => return Ok(failed.clone()),
        };
        let case = spec.cases.get(step.case).context("the server asked for a case that the job lacks")?;
        let again = if step.round > 0 { format!(", re-run {}", step.round) } else { String::new() };
        self.log.note(&format!(
            "{}{again}: {}",
            step.side.as_str(),
            RowId::new(&spec.recipe.stage, case.params.clone())
        ));
        let (mut whole, mut rows) = (Measurement::default(), RowSet::default());
        for execution in 0..spec.recipe.warmup + spec.recipe.repeat {
            let one = self.execute(step.side, build, case).await?;
            whole.seconds += one.seconds;
            // A warm-up counts only if it fails, since then there will be nothing else.
            if execution < spec.recipe.warmup
                && one.failure.as_ref().is_none_or(|failure| *failure == Failure::NoResults)
            {
                continue;
            }
            if !one.is_clean() {
                whole.tail = one.tail;
            }
            one.rows.into_iter().for_each(|row| rows.add(row));
            let news: Vec<_> = one.problems.into_iter().filter(|problem| !whole.problems.contains(problem)).collect();
            whole.problems.extend(news);
            whole.problems.truncate(100);
            whole.failure = one.failure;
            if let Some(failure) = &whole.failure {
                self.log.note(&format!("it {failure}"));
                break;
            }
        }
        Ok(Measurement { rows: rows.into_rows(), ..whole })
    }

    async fn execute(&self, side: Side, build: &Build, case: &Case) -> Result<Measurement, Halt> {
        let (spec, out) = (&self.job.spec, self.runner.workspace.scratch()?);
        let collector = Collector::before(&spec.recipe, out.path(), &build.checkout()).await?;
        let script = Script {
            text: &spec.recipe.run,
            folder: &build.checkout(),
            env: self.variables(side, build, &case.params, out.path()),
            timeout: spec.limits.timeout.0,
            keep_output: collector.reads_output(),
        };
        let exit = script.run(self.runner.workspace.id(), self.log, self.cancel).await?;
        // Also after a cancellation, so that what it wrote does not stay in the checkout.
        let measurement =
            tokio::task::block_in_place(|| collector.after(exit.as_ref().unwrap_or(&Exit::default()), &case.params));
        exit.map(|_| measurement).ok_or(Halt::Cancelled)
    }

    /// Checks out and builds one side, unless that is there already.
    async fn prepare(&self, side: Side) -> Result<Result<Build, Measurement>, Halt> {
        let (spec, workspace) = (&self.job.spec, &self.runner.workspace);
        let build = workspace.build(spec, side).context("the server asked for a base that the job lacks")?;
        if let Some(failed) = workspace.failure_of(&build) {
            return Ok(Err(failed));
        }
        if workspace.reuse(&build)? {
            return Ok(Ok(build));
        }
        let made = self.make(side, &build).await;
        match &made {
            Ok(None) => workspace.keep(&build)?,
            _ => workspace.remove(&build).await?,
        }
        Ok(made?.inspect(|failed| workspace.note_failure(&build, failed)).map_or(Ok(build), Err))
    }

    /// Returns what went wrong, where that is something to report.
    async fn make(&self, side: Side, build: &Build) -> Result<Option<Measurement>, Halt> {
        let spec = &self.job.spec;
        self.log.note(&format!("{}: checking out {}", side.as_str(), build.commit.short()));
        match self.cancel.run_until_cancelled(self.check_out(build)).await.ok_or(Halt::Cancelled)? {
            Ok(()) => {}
            // An outage is waited out by later attempts. A base that stays away is no baseline.
            Err(error) if side == Side::Base && (git::is_missing(&error) || self.job.claim.attempt > BASE_ATTEMPTS) => {
                self.log.note(&format!("{error:#}"));
                return Ok(Some(Measurement::failed(Failure::Checkout(format!("{error:#}")), String::new())));
            }
            Err(error) => return Err(error.context("the commit could not be checked out").into()),
        }
        let Some(command) = &spec.recipe.build else { return Ok(None) };
        self.log.note(&format!("{}: building", side.as_str()));
        let out = self.runner.workspace.scratch()?;
        let script = Script {
            text: command,
            folder: &build.checkout(),
            env: self.variables(side, build, &Params::new(), out.path()),
            timeout: spec.limits.build_timeout.0,
            keep_output: false,
        };
        let exit = script.run(self.runner.workspace.id(), self.log, self.cancel).await?.ok_or(Halt::Cancelled)?;
        Ok(exit.failure.map(|failure| Measurement::failed(Failure::Build(Box::new(failure)), exit.tail)))
    }

    async fn check_out(&self, build: &Build) -> anyhow::Result<()> {
        let mut pauses = CHECKOUT_RETRIES.iter();
        loop {
            let renew = pauses.len() < CHECKOUT_RETRIES.len();
            let source = patiently(|| self.runner.link.source(&self.job.claim, renew)).await?;
            self.runner.workspace.clear(build).await?;
            let done = git::check_out(
                &source,
                &build.mirror(),
                &build.checkout(),
                &build.commit,
                self.job.spec.harness.as_ref(),
            )
            .await;
            match (done, pauses.next()) {
                (Err(_), Some(pause)) => tokio::time::sleep(*pause).await,
                (done, _) => return done,
            }
        }
    }

    /// All that a command sees. No text from GitHub reaches it in any other way.
    fn variables(&self, side: Side, build: &Build, case: &Params, out: &Path) -> BTreeMap<OsString, OsString> {
        let spec = &self.job.spec;
        let own: [(&str, OsString); 8] = [
            ("SHA", spec.commit(side).map_or("", |commit| commit.sha.as_str()).into()),
            ("BRANCH", if side == Side::Head { &spec.branch } else { &spec.base_branch }.into()),
            (
                "PR",
                spec.subject
                    .number()
                    .filter(|number| *number > 0)
                    .map(|number| number.to_string())
                    .unwrap_or_default()
                    .into(),
            ),
            ("STAGE", spec.recipe.stage.as_str().into()),
            ("TESTBED", spec.testbed.as_ref().map_or("", |testbed| testbed.as_str()).into()),
            ("SIDE", side.as_str().into()),
            ("OUT", out.into()),
            ("CACHE", build.cache().into()),
        ];
        let mut env = host::allowed_variables(&self.runner.settings);
        env.extend(spec.recipe.env.iter().chain(case).map(|(name, value)| (name.into(), value.into())));
        env.extend(own.map(|(name, value)| (format!("BENCHWARDEN_{name}").into(), value)));
        env
    }
}
