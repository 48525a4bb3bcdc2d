//! Stands in for the server during `try`. It leads the runner through one job in memory, and shows
//! progress.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::{Mutex, MutexGuard};

use crate::clock::Clock;
use crate::model::{Environment, Measurement, text};
use crate::plan::Run;
use crate::protocol::{
    Assignment, Capabilities, Claim, JobApi, JobApiError, Source, Step, StepRequest,
};
use crate::runner::NOTE;
use crate::verdict::session::{Next, Session};
use crate::verdict::{DeviceTime, History, Outcome};

pub struct LocalApi {
    /// The checkout to fetch from.
    source: Source,
    verbose: bool,
    progress: ProgressBar,
    job: Mutex<Option<Job>>,
}

struct Job {
    run: Run,
    measurements: BTreeMap<Step, Measurement>,
    ended: Option<Result<Outcome, String>>,
}

impl LocalApi {
    pub fn new(source: Source, verbose: bool) -> anyhow::Result<Self> {
        let progress = if std::io::stderr().is_terminal() && !verbose {
            ProgressBar::new(0)
        } else {
            ProgressBar::hidden()
        };
        progress.set_style(ProgressStyle::with_template(
            "{spinner} {prefix:.bold} {pos}/{len} {elapsed:.dim} {wide_msg}",
        )?);
        progress.enable_steady_tick(Duration::from_millis(250));

        Ok(Self {
            source,
            verbose,
            progress,
            job: Mutex::default(),
        })
    }

    fn job(&self) -> MutexGuard<'_, Option<Job>> {
        self.job.lock()
    }

    pub fn begin(&self, run: Run) {
        self.progress.reset();
        self.progress.set_length(0);
        self.progress.set_prefix(run.spec.recipe.stage.clone());
        *self.job() = Some(Job {
            run,
            measurements: BTreeMap::new(),
            ended: None,
        });
    }

    pub fn end(&self) -> anyhow::Result<Outcome> {
        self.progress.finish_and_clear();
        self.job()
            .take()
            .and_then(|job| job.ended)
            .unwrap_or_else(|| Err("interrupted".to_owned()))
            .map_err(|why| anyhow!(why))
    }
}

#[async_trait]
impl JobApi for LocalApi {
    async fn claim(&self, _: &Capabilities, _: Duration) -> Result<Assignment, JobApiError> {
        Ok(Assignment::Nothing)
    }

    async fn heartbeat(&self, _: &Claim) -> Result<(), JobApiError> {
        std::future::pending().await
    }

    async fn source(&self, _: &Claim, _: bool) -> Result<Source, JobApiError> {
        Ok(self.source.clone())
    }

    async fn log(&self, _: &Claim, _: u64, lines: &str) -> Result<(), JobApiError> {
        if self.verbose {
            eprint!("{lines}");
            return Ok(());
        }

        for note in lines
            .lines()
            .filter_map(|line| line.strip_prefix(NOTE))
            .map(text::one_line)
        {
            if self.progress.is_hidden() {
                eprintln!("{NOTE}{note}")
            } else {
                self.progress.set_message(note)
            }
        }

        Ok(())
    }

    async fn record(
        &self,
        _: &Claim,
        _: &Environment,
        step: Step,
        measurement: &Measurement,
    ) -> Result<(), JobApiError> {
        self.job()
            .as_mut()
            .ok_or(JobApiError::Revoked)?
            .measurements
            .insert(step, measurement.clone());
        self.progress.inc(1);
        Ok(())
    }

    async fn next(
        &self,
        _: &Claim,
        environment: &Environment,
    ) -> Result<Vec<StepRequest>, JobApiError> {
        let mut job = self.job();
        let Job {
            run,
            measurements,
            ended,
        } = job.as_mut().ok_or(JobApiError::Revoked)?;
        let mut session = Session::new(
            &run.spec.recipe,
            &run.policy,
            &run.spec.cases,
            run.baseline(),
        );
        session.record(measurements.clone());

        match session.next(&History::new([], &run.reference)) {
            Next::Measure(steps) => {
                self.progress.inc_length(steps.len() as u64);
                Ok(steps)
            }
            Next::Done(comparison) => {
                let mut time = DeviceTime::default();
                measurements
                    .iter()
                    .for_each(|(step, measurement)| time.count(*step, measurement, false));
                let now = Clock::system().now();
                let outcome = run
                    .spec
                    .outcome(environment, now, time, comparison, session.cases);
                *ended = Some(Ok(outcome));
                Ok(Vec::new())
            }
        }
    }

    async fn release(&self, _: &Claim, fault: Option<&str>) -> Result<(), JobApiError> {
        self.job().as_mut().ok_or(JobApiError::Revoked)?.ended =
            fault.map(|fault| Err(fault.to_owned()));
        Ok(())
    }
}
