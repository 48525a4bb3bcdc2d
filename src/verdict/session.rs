//! Says what to measure next, until the verdict is clear. The server and `try` both drive a
//! runner with this, so a runner holds no judgement of its own.

use serde::{Deserialize, Serialize};

use super::{CompareInput, Comparison, History, compare};
use crate::config::{Case, Policy, Recipe};
use crate::formats;
use crate::model::point::{Label, PointRow};
use crate::model::{CaseEvidence, Failure, Measurement, Pair, Side, Status, is_default, stats};

/// One measurement to take. Round 0 is the first, and each later round is one pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Step {
    pub round: u32,
    pub case: usize,
    pub side: Side,
}

/// A step that a runner is to take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepRequest {
    #[serde(flatten)]
    pub step: Step,
    /// The names of the rows that are wanted. It is empty if all are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rows: Vec<String>,
}

impl From<Step> for StepRequest {
    fn from(step: Step) -> Self {
        Self {
            step,
            rows: Vec::new(),
        }
    }
}

pub enum Next {
    Measure(Vec<StepRequest>),
    Done(Comparison),
}

pub struct Session<'a> {
    recipe: &'a Recipe,
    policy: &'a Policy,
    baseline: Baseline,
    pub cases: Vec<CaseEvidence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Baseline {
    /// A tracked branch is only measured.
    NotWanted,
    /// The pull request has no merge base.
    Missing,
    Present,
}

impl<'a> Session<'a> {
    pub fn new(recipe: &'a Recipe, policy: &'a Policy, cases: &[Case], baseline: Baseline) -> Self {
        let evidence = |case: &Case| CaseEvidence {
            params: case.params.clone(),
            skipped: case.skipped.clone(),
            ..CaseEvidence::default()
        };
        let baseline = if recipe.gives_results() {
            baseline
        } else {
            Baseline::NotWanted
        };

        Self {
            recipe,
            policy,
            baseline,
            cases: cases.iter().map(evidence).collect(),
        }
    }

    /// Takes measurements in the order of their steps. Half a pair is no pair, and is taken again.
    pub fn record(&mut self, taken: impl IntoIterator<Item = (Step, Measurement)>) {
        let mut half: Option<(Step, Measurement)> = None;
        for (step, measurement) in taken {
            let Some(case) = self.cases.get_mut(step.case) else {
                continue;
            };

            if step.round == 0 {
                match step.side {
                    Side::Head => case.head = Some(measurement),
                    Side::Base => case.base = Some(measurement),
                }
                continue;
            }

            let partner = half
                .take()
                .filter(|(other, _)| (other.round, other.case) == (step.round, step.case));
            let Some((_, other)) = partner else {
                half = Some((step, measurement));
                continue;
            };
            case.pairs.push(match step.side {
                Side::Base => Pair {
                    base: measurement,
                    head: other,
                },
                Side::Head => Pair {
                    base: other,
                    head: measurement,
                },
            });
        }
    }

    /// Returns the first measurements that are still missing. The head comes first: if it does not
    /// build, or a push replaces it, no baseline is needed, and meanwhile another run may supply
    /// one.
    pub fn missing(&self) -> Vec<Step> {
        let lacking = |side: Side| -> Vec<Step> {
            let lacks = |case: &CaseEvidence| {
                case.skipped.is_none() && case.measurements(side).next().is_none()
            };
            let cases = self
                .cases
                .iter()
                .enumerate()
                .filter(|(_, case)| lacks(case));
            cases
                .map(|(case, _)| Step {
                    round: 0,
                    case,
                    side,
                })
                .collect()
        };

        let head_steps = lacking(Side::Head);
        if !head_steps.is_empty() {
            return head_steps;
        }
        if self.baseline != Baseline::Present {
            return Vec::new();
        }

        let mut head_failures = self
            .cases
            .iter()
            .filter_map(|case| case.head.as_ref()?.failure.as_ref());
        if head_failures.any(Failure::before_the_case) {
            return Vec::new();
        }

        lacking(Side::Base)
    }

    /// Returns the measurements to take next, or the comparison once none is needed. The first
    /// measurements come first, and then one more pair for each case that is in doubt. Re-runs stop
    /// when their time is used up, or when a checkout or build has failed in one.
    pub fn next(&self, history: &History) -> Next {
        let missing = self.missing();
        if !missing.is_empty() {
            return Next::Measure(missing.into_iter().map(Into::into).collect());
        }

        let pairs = || self.cases.iter().flat_map(|case| &case.pairs);
        let spent: f64 = pairs()
            .map(|pair| pair.base.seconds + pair.head.seconds)
            .sum();
        let usable = !pairs()
            .flat_map(|pair| [&pair.base.failure, &pair.head.failure])
            .flatten()
            .any(Failure::before_the_case);
        let within_budget = self
            .policy
            .rerun_time
            .is_none_or(|budget| spent < budget.0.as_secs_f64());

        let kind = self
            .recipe
            .outputs
            .iter()
            .map(|output| output.kind.unwrap_or(formats::kind_of(&output.format)))
            .min();
        let (comparison, doubtful) = compare(&CompareInput {
            stage: &self.recipe.stage,
            kind,
            cases: &self.cases,
            policy: self.policy,
            history,
            has_base: self.baseline != Baseline::NotWanted,
            may_rerun: usable && within_budget,
        });

        if doubtful.is_empty() {
            return Next::Done(comparison);
        }

        // The order alternates, so that a machine that warms up favours neither side.
        let pair = |case: usize| {
            let round = self.cases[case].pairs.len() as u32 + 1;
            let sides = if round % 2 == 1 {
                [Side::Base, Side::Head]
            } else {
                [Side::Head, Side::Base]
            };
            sides.map(|side| Step { round, case, side })
        };

        Next::Measure(
            doubtful
                .into_iter()
                .flat_map(pair)
                .map(Into::into)
                .collect(),
        )
    }

    /// Returns the head's values for a branch's history. A disturbed measurement is left out.
    pub fn point_rows(&self) -> Vec<PointRow> {
        let rows = self
            .cases
            .iter()
            .filter_map(|case| case.head.as_ref())
            .filter(|head| head.disturbed.is_none())
            .flat_map(|head| &head.rows);

        let mut points = Vec::new();
        for row in rows.filter(|row| row.status == Status::Ok) {
            for (index, metric) in row.metrics.iter().enumerate() {
                let rules = self.policy.rules(&row.id, &metric.name);
                let label = Label {
                    id: row.id.clone(),
                    metric: metric.name.clone(),
                    unit: metric.unit.clone(),
                    better: rules.better.unwrap_or(metric.better),
                    secondary: !self.policy.judges(&row.id, index, metric),
                };
                points.push(PointRow {
                    label,
                    value: metric.value,
                });
            }
        }

        points
    }
}

/// Returns the measurement of a side to keep for later runs, or `None` unless there are two or more
/// re-runs and none failed or was disturbed. The median of the re-runs replaces the first values,
/// so that the next pull request does not pay for the same outlier.
pub fn settled(case: &CaseEvidence, side: Side) -> Option<Measurement> {
    let reruns: Vec<&Measurement> = case.measurements(side).skip(1).collect();
    if reruns.len() < 2 {
        return None;
    }
    if reruns
        .iter()
        .any(|rerun| rerun.failure.is_some() || rerun.disturbed.is_some())
    {
        return None;
    }

    let mut kept = (*reruns.last()?).clone();
    let indexed: Vec<std::collections::HashMap<_, _>> = reruns
        .iter()
        .map(|rerun| rerun.rows.iter().map(|row| (&row.id, row)).collect())
        .collect();

    for row in &mut kept.rows {
        for metric in &mut row.metrics {
            let values: Vec<f64> = indexed
                .iter()
                .filter_map(|rows| rows.get(&row.id)?.value_of(metric))
                .collect();
            let scale = stats::median(&values) / metric.value;
            if scale.is_finite() {
                metric.value = stats::median(&values);
                metric
                    .samples
                    .iter_mut()
                    .for_each(|sample| *sample *= scale);
            }
        }
    }

    Some(kept)
}
