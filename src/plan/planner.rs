//! Makes a subject's next pipeline from its facts and its previous one, and lists the runs to start
//! and to discard.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::command::{self, Command, Order, Refusal};
use super::selection::not_needed;
use super::{Ending, Facts, Finished, Hold, Passes, Pipeline, Reported, Run, StageRun, StageState};
use crate::config::{Config, Stage};
use crate::model::{Digest, RunId, StageKey, Testbed};
use crate::protocol::Spec;

/// This many finished runs of a stage are kept, so that going back to a commit costs nothing.
const MAX_FINISHED_RUNS: usize = 3;

pub struct Input<'a> {
    pub facts: &'a Facts,
    pub previous: Option<&'a Pipeline>,
    /// This is `None` where the commit's statuses were not needed, or could not be read.
    pub passes: Option<&'a Passes>,
    pub ended: &'a BTreeMap<RunId, Ending>,
    /// A runner has begun these runs.
    pub begun: &'a BTreeSet<RunId>,
    pub orders: &'a [Order],
    pub now: Timestamp,
    /// This can be any number that another plan in the same millisecond is unlikely to have.
    pub serial: u32,
}

#[derive(Debug)]
pub struct Plan {
    pub pipeline: Pipeline,
    pub start: Vec<Run>,
    /// These runs are to be stopped if they are under way, and deleted.
    pub discard: Vec<RunId>,
    /// There is one answer for each order.
    pub answers: Vec<Result<(), Refusal>>,
    /// Statuses could change this plan. If it was made without them, read them and plan again.
    pub wants_passes: bool,
}

/// Works out the state of every stage on every testbed.
///
/// It takes in the runs that have ended, applies the commands, and then goes through the stages in
/// the config's order. Orders and stage states carry over only while the head commit stays the
/// same, whereas finished runs outlive a push.
pub fn plan(input: &Input) -> Plan {
    let facts = input.facts;
    let config = facts.config().ok();
    let same_commit = input
        .previous
        .filter(|previous| previous.facts.head.sha == facts.head.sha);
    let mut pipeline = Pipeline {
        facts: facts.clone(),
        batch: same_commit.map_or_else(
            || RunId::new(input.now, input.serial),
            |previous| previous.batch.clone(),
        ),
        orders: same_commit
            .map(|previous| previous.orders.clone())
            .unwrap_or_default(),
        hold: None,
        stage_runs: Vec::new(),
        finished: input
            .previous
            .map(|previous| previous.finished.clone())
            .unwrap_or_default(),
        acceptances: Vec::new(),
    };

    let mut earlier = Vec::new();
    if let Some(previous) = input.previous {
        let mut settled = previous.clone();
        settled.absorb(input.ended);
        pipeline.finished = settled.finished;
        if same_commit.is_some() {
            earlier = settled.stage_runs;
        }
    }

    let answers: Vec<_> = input
        .orders
        .iter()
        .map(|order| command::apply(order, config.as_ref(), &mut pipeline))
        .collect();
    let run_was_ordered = input
        .orders
        .iter()
        .zip(&answers)
        .any(|(order, answer)| matches!(order.command, Command::Run(_)) && answer.is_ok());
    if run_was_ordered {
        pipeline.batch = RunId::new(input.now, input.serial);
    }

    pipeline.hold = hold(&pipeline, config.as_ref());

    let mut planner = Planner {
        input,
        earlier,
        pipeline,
        start: Vec::new(),
        wants_passes: false,
    };
    for stage in config.iter().flat_map(|config| &config.stages) {
        for testbed in &stage.testbeds {
            planner.plan_stage(stage, testbed.as_ref());
        }
    }

    planner.finish(answers)
}

/// Returns the first reason why nothing may run, if there is one.
fn hold(pipeline: &Pipeline, config: Option<&Config>) -> Option<Hold> {
    let facts = &pipeline.facts;
    let orders = &pipeline.orders;
    if let Some(label) = facts.skip_label() {
        Some(Hold::Label(label))
    } else if config.is_none() {
        Some(Hold::BrokenConfig)
    } else if !facts.trusted && orders.approved_by.is_none() {
        Some(Hold::Approval)
    } else if let Some(by) = &orders.cancelled_by {
        Some(Hold::Cancelled(by.clone()))
    } else if facts.draft && config.is_some_and(|config| !config.drafts) {
        Some(Hold::Draft)
    } else {
        None
    }
}

struct Planner<'a> {
    input: &'a Input<'a>,
    /// These are the previous pipeline's stage runs, if it was for the same commit.
    earlier: Vec<StageRun>,
    pipeline: Pipeline,
    start: Vec<Run>,
    wants_passes: bool,
}

impl Planner<'_> {
    /// Adds the stage run of one stage on one testbed. Its earlier state counts only while its
    /// fingerprint is the same.
    fn plan_stage(&mut self, stage: &Stage, testbed: Option<&Testbed>) {
        let facts = self.input.facts;
        let reference = stage
            .policy
            .baseline
            .as_ref()
            .and_then(|path| facts.references.get(path));
        let base = facts.base.as_ref().map(|base| &base.sha);

        // Further repositories count by name and not by commit, or every push to one of them would
        // run every stage again.
        let others: Vec<_> = facts
            .extras
            .checkouts
            .iter()
            .map(|other| (other.id, &other.path))
            .collect();
        let sources = (
            facts.harness.as_ref().map(|harness| &harness.content),
            facts.extras.submodules,
            facts.extras.lfs,
            others,
        );

        let mut stage_run = StageRun {
            stage: stage.name().to_owned(),
            testbed: testbed.cloned(),
            fingerprint: Digest::of(&(stage.definition(testbed), base, sources, reference)),
            state: StageState::Held,
        };
        let earlier = self
            .earlier
            .iter()
            .find(|earlier| earlier.stage_key() == stage_run.stage_key())
            .cloned();

        let has_skip_label = matches!(self.pipeline.hold, Some(Hold::Label(_)));
        // Under the skip label nothing can be measured again, so what was measured stands.
        let earlier = earlier.filter(|earlier| {
            earlier.fingerprint == stage_run.fingerprint
                || (has_skip_label && earlier.state.is_final())
        });
        if let Some(earlier) = &earlier {
            stage_run.fingerprint = earlier.fingerprint.clone();
        }

        let earlier = earlier.map(|earlier| earlier.state);
        stage_run.state = self
            .state_without_run(stage, &stage_run, earlier.as_ref())
            .unwrap_or_else(|| self.start_or_wait(stage, &stage_run, earlier.as_ref()));

        if !stage_run.state.is_final() && !matches!(stage_run.state, StageState::NotNeeded(_)) {
            let is_new = matches!(earlier, None | Some(StageState::NotNeeded(_)));
            let has_begun = self.has_begun(&stage_run.state);
            self.wants_passes |= is_new || (!stage.skip_if_passed.is_empty() && !has_begun);
        }

        self.pipeline.stage_runs.push(stage_run);
    }

    /// Returns whether the state is that of a run which a runner has begun.
    fn has_begun(&self, state: &StageState) -> bool {
        matches!(state, StageState::Active(run) if self.input.begun.contains(run))
    }

    /// Returns the state of a stage that needs no run, or `None` if it needs one.
    ///
    /// A command that forces a run comes first. After it, the first of these decides: a final state
    /// on this commit, a finished run of this commit, a reason why the stage does not apply, this
    /// App's own earlier status, and a pass from another CI system.
    fn state_without_run(
        &self,
        stage: &Stage,
        stage_run: &StageRun,
        earlier: Option<&StageState>,
    ) -> Option<StageState> {
        let facts = self.input.facts;
        let orders = &self.pipeline.orders;
        let passes = self.input.passes;
        let has_skip_label = matches!(self.pipeline.hold, Some(Hold::Label(_)));
        if orders.forced.contains(&stage_run.stage_key()) && !has_skip_label {
            return None;
        }

        let is_active = matches!(earlier, Some(StageState::Active(_)));
        let measured =
            |finished: &&Finished| finished.is_for(stage_run) && finished.head == facts.head.sha;
        let stands = |state: &&StageState| {
            state.is_final() && (has_skip_label || !matches!(state, StageState::FailedBefore))
        };
        if let Some(state) = earlier.filter(stands) {
            return Some(state.clone());
        }

        // The stage may have been measured on this commit before a push or a retarget that has been
        // taken back, or before a second run that the skip label has now stopped.
        if let Some(finished) = self.pipeline.finished.iter().rfind(measured)
            && (has_skip_label || (earlier.is_none() && finished.ending.stands()))
        {
            return Some(StageState::Done(finished.run.clone()));
        }

        if !orders.asked.contains(stage.name())
            && let Some(reason) = not_needed(stage, facts)
        {
            return Some(StageState::NotNeeded(reason));
        }
        if orders.fresh.contains(&stage_run.stage_key()) {
            return None;
        }

        if facts.purpose().reuses_results()
            && let Some(passes) = passes
        {
            match passes.own(
                &facts.context(&stage_run.stage_key()),
                &stage_run.fingerprint,
            ) {
                Some(Reported::Success) if !is_active => return Some(StageState::PassedBefore),
                Some(Reported::Failure) if has_skip_label => return Some(StageState::FailedBefore),
                _ => {}
            }
        }

        if has_skip_label {
            return None;
        }
        if earlier.is_some_and(|state| self.has_begun(state)) {
            return None;
        }

        match passes {
            Some(passes) => passes
                .any_of(&stage.skip_if_passed)
                .map(StageState::PassedElsewhere),
            None => earlier
                .filter(|state| matches!(state, StageState::PassedElsewhere(_)))
                .cloned(),
        }
    }

    /// Returns the state of a stage that is still to be run. It starts a run unless the pipeline is
    /// held, one is already active, or a stage that it needs has not passed.
    fn start_or_wait(
        &mut self,
        stage: &Stage,
        stage_run: &StageRun,
        earlier: Option<&StageState>,
    ) -> StageState {
        let asked = self.pipeline.orders.asked.contains(stage.name());
        if let Some(hold) = &self.pipeline.hold
            && !(asked && hold.yields_to_command())
        {
            return StageState::Held;
        }
        if let Some(active @ StageState::Active(_)) = earlier {
            self.pipeline.orders.forced.remove(&stage_run.stage_key());
            return active.clone();
        }

        let needed = || {
            self.pipeline
                .stage_runs
                .iter()
                .filter(|other| stage.needs.contains(&other.stage))
        };
        if let Some(failed) = needed().find(|other| self.pipeline.passed(other) == Some(false)) {
            return StageState::Blocked(failed.stage_key());
        }
        if let Some(unfinished) = needed().find(|other| self.pipeline.passed(other).is_none()) {
            return if unfinished.state == StageState::Held {
                StageState::Held
            } else {
                StageState::Waiting(unfinished.stage.clone())
            };
        }

        let facts = self.input.facts;
        let id = RunId::new(
            self.input.now,
            (self.input.serial << 8) | self.start.len() as u32,
        );
        // With equal contents, one measurement would serve both sides and nothing would be
        // compared.
        let contents = facts
            .contents
            .get(stage.name())
            .filter(|contents| !contents.are_equal());

        self.pipeline.orders.forced.remove(&stage_run.stage_key());
        self.start.push(Run {
            id: id.clone(),
            spec: Spec {
                subject: facts.subject.clone(),
                branch: facts.branch.clone(),
                base_branch: facts.base_branch.clone(),
                head: facts.head.clone(),
                base: facts.base.clone(),
                harness: facts.harness.clone(),
                base_harness: None,
                image_harness: None,
                extras: facts.extras.clone(),
                recipe: stage.recipe.clone(),
                cases: stage.cases(stage_run.testbed.as_ref()),
                limits: stage.limits.clone(),
                testbed: stage_run.testbed.clone(),
                trusted: facts.trusted,
                batch: self.pipeline.batch.clone(),
            },
            purpose: facts.purpose,
            contents: contents.cloned(),
            policy: stage.policy.clone(),
            reference: stage
                .policy
                .baseline
                .as_ref()
                .and_then(|path| facts.references.get(path))
                .cloned()
                .unwrap_or_default(),
            forced: !facts.purpose().reuses_results()
                || self.pipeline.orders.fresh.contains(&stage_run.stage_key()),
        });

        StageState::Active(id)
    }

    /// Drops the oldest finished runs, and discards every run that the pipeline no longer names.
    fn finish(mut self, answers: Vec<Result<(), Refusal>>) -> Plan {
        if self.pipeline.stage_runs.is_empty() {
            // The config is broken. What this commit has measured stands all the same.
            self.pipeline.stage_runs = self
                .earlier
                .into_iter()
                .filter(|stage_run| stage_run.state.is_final())
                .collect();
        }

        let Pipeline {
            stage_runs,
            finished,
            ..
        } = &mut self.pipeline;
        let mut newer: BTreeMap<StageKey, usize> = BTreeMap::new();
        finished.reverse();
        finished.retain(|run| {
            let count = newer.entry(run.stage_key()).or_default();
            *count += 1;
            *count <= MAX_FINISHED_RUNS
                || stage_runs
                    .iter()
                    .any(|stage_run| stage_run.run() == Some(&run.run))
        });
        finished.reverse();

        let kept: BTreeSet<&RunId> = self.pipeline.runs().collect();
        let before: BTreeSet<&RunId> = self
            .input
            .previous
            .into_iter()
            .flat_map(Pipeline::runs)
            .collect();
        let discard = before.difference(&kept).map(|run| (*run).clone()).collect();

        Plan {
            pipeline: self.pipeline,
            start: self.start,
            discard,
            answers,
            wants_passes: self.wants_passes,
        }
    }
}
