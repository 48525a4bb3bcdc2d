use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::command::{Command, Order};
use super::*;
use crate::model::{Commit, RepoId, RunId, Sha, StageKey, Subject};

const CONFIG: &str = "[[stage]]\nname = 'unit'\nrun = 'x'\n\
                      [[stage]]\nname = 'perf'\nrun = 'x'\nneeds = ['unit']\ntestbeds = ['a', 'b']";

fn commit(n: usize) -> Commit {
    let sha: Sha = format!("{n:040}").parse().unwrap();
    Commit {
        tree: sha.clone(),
        sha,
        date: Timestamp::UNIX_EPOCH,
    }
}

struct Scenario {
    facts: Facts,
    pipeline: Option<Pipeline>,
    /// These runs have been started, and have been neither discarded nor ended.
    running: BTreeSet<RunId>,
    serial: u32,
}

impl Scenario {
    fn new() -> Self {
        let facts = Facts::bare(
            &Subject::pull(RepoId(1), 1),
            Purpose::PullRequest,
            "main",
            commit(0).sha,
            commit(1),
            ConfigSource::new(CONFIG.into()),
        );

        Self {
            facts,
            pipeline: None,
            running: BTreeSet::new(),
            serial: 0,
        }
    }

    /// Plans once more, and returns the stage keys of the runs that the plan starts.
    fn replan(&mut self, command: Option<Command>, ending: Option<bool>) -> Vec<String> {
        self.serial += 1;
        let ended = ending.and_then(|passed| {
            Some((
                self.running.pop_first()?,
                Ending {
                    passed,
                    complete: true,
                    ..Ending::default()
                },
            ))
        });

        let orders: Vec<Order> = command
            .into_iter()
            .map(|command| Order {
                command,
                by: "w".into(),
                may_write: true,
                outdated: false,
            })
            .collect();

        let plan = plan(&Input {
            facts: &self.facts,
            previous: self.pipeline.as_ref(),
            passes: None,
            ended: &ended.into_iter().collect(),
            begun: &BTreeSet::new(),
            orders: &orders,
            known: &Known::default(),
            now: Timestamp::UNIX_EPOCH,
            serial: self.serial,
        });

        self.running.retain(|run| !plan.discard.contains(run));
        self.running
            .extend(plan.start.iter().map(|run| run.id.clone()));
        self.pipeline = Some(plan.pipeline);
        plan.start
            .iter()
            .map(|run| StageKey::new(&run.spec.recipe.stage, run.spec.testbed.as_ref()).to_string())
            .collect()
    }

    fn gate(&self) -> Gate {
        self.pipeline.as_ref().unwrap().gate()
    }
}

#[test]
fn going_back_to_a_commit_that_was_measured_runs_nothing() {
    let mut scenario = Scenario::new();
    assert_eq!(scenario.replan(None, None), ["unit"]);
    assert_eq!(scenario.replan(None, Some(true)), ["perf (a)", "perf (b)"]);

    scenario.replan(None, Some(true));
    scenario.replan(None, Some(false));
    scenario.facts.head = commit(2);
    assert_eq!(scenario.replan(None, None), ["unit"]);

    scenario.facts.head = commit(1);
    assert!(scenario.replan(None, None).is_empty() && scenario.running.is_empty());
    assert_eq!(scenario.gate(), Gate::Failure);
}

#[test]
fn a_command_runs_a_stage_of_a_draft_after_what_it_needs() {
    let mut scenario = Scenario::new();
    scenario.facts.draft = true;
    assert!(scenario.replan(None, None).is_empty());
    assert_eq!(
        scenario.replan(Some(Command::Run(Some("perf".into()))), None),
        ["unit"]
    );
    assert_eq!(scenario.replan(None, Some(true)), ["perf (a)", "perf (b)"]);
}

#[test]
fn a_check_run_under_way_hides_an_older_pass_and_only_success_passes() {
    let entry = |id, context: &str, state| Entry {
        id,
        context: context.into(),
        state,
        description: String::new(),
        login: "ci[bot]".into(),
        writer: Writer::Other,
        at: Timestamp::from_second(id.cast_signed()).ok(),
    };

    let statuses = vec![
        entry(5, "both", Reported::Failure),
        entry(1, "mended", Reported::Failure),
    ];
    let checks = [
        (3, "again", Reported::Pending),
        (2, "again", Reported::Success),
        (4, "both", Reported::Success),
        (6, "mended", Reported::Success),
        (7, "neutral", Reported::Other),
    ];

    assert_eq!(
        Passes::new(
            statuses,
            checks
                .map(|(id, context, state)| entry(id, context, state))
                .into()
        )
        .contexts(),
        ["mended"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_happens_the_rules_hold_and_a_second_plan_changes_nothing(
        trusted: bool,
        actions in prop::collection::vec(0..11, 1..25),
    ) {
        let mut scenario = Scenario::new();
        scenario.facts.trusted = trusted;
        let mut approved = false;
        for action in actions {
            let facts = &mut scenario.facts;
            let mut command = None;
            let mut ending = None;
            match action {
                0 => {
                    facts.head = commit(scenario.serial as usize + 2);
                    approved = false;
                }
                1 if facts.labels.is_empty() => {
                    facts.labels = vec![crate::config::DEFAULT_SKIP_LABEL.into()];
                }
                1 => facts.labels.clear(),
                2 => facts.draft = !facts.draft,
                3 => facts.base = Some(commit(scenario.serial as usize % 2)),
                4 => {
                    command = Some(Command::Approve(facts.head.sha.to_string()));
                    approved = true;
                }
                5 => command = Some(Command::Run(None)),
                6 => command = Some(Command::Cancel),
                _ => ending = Some(action < 10),
            }

            scenario.replan(command, ending);
            let pipeline = scenario.pipeline.clone().unwrap();
            let active: BTreeSet<_> = pipeline.active_runs().cloned().collect();
            prop_assert_eq!(&active, &scenario.running);
            if !scenario.facts.labels.is_empty() || (!trusted && !approved) {
                prop_assert!(scenario.running.is_empty() && scenario.gate() != Gate::Success);
            }

            let all_passed = pipeline
                .stage_runs
                .iter()
                .all(|stage_run| pipeline.passed(stage_run) == Some(true));
            prop_assert_eq!(
                scenario.gate() == Gate::Success,
                scenario.facts.labels.is_empty() && all_passed
            );

            prop_assert!(scenario.replan(None, None).is_empty());
            prop_assert_eq!(scenario.pipeline.as_ref(), Some(&pipeline));
        }
    }
}
