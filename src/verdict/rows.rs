//! Follows each row through every measurement of its case, on both sides, to one finding.

use std::collections::{BTreeSet, HashSet};

use indexmap::{IndexMap, IndexSet};

use super::rules::{self, RuleInput, Ruling};
use super::values::{figures, incomparable, not_positive, spread};
use super::{Comparison, Excerpt, Finding, History, Line, Recheck};
use crate::config::{Policy, Rule};
use crate::model::{
    CaseEvidence, Failure, Kind, Measurement, Metric, Row, RowId, Side, Status, stats,
};

const MAX_PROBLEMS: usize = 100;

pub struct CompareInput<'a> {
    pub stage: &'a str,
    /// A row that has no kind of its own, such as a crash, goes in the comment of this kind. It is
    /// `None` for a stage without rows.
    pub kind: Option<Kind>,
    pub cases: &'a [CaseEvidence],
    pub policy: &'a Policy,
    pub history: &'a History,
    /// This is false where there is nothing to compare with by design, as on a tracked branch.
    pub has_base: bool,
    pub may_rerun: bool,
}

/// Judges every case of a stage. Returns the comparison, and the indices of the cases that should
/// run again before it is believed.
pub fn compare(input: &CompareInput) -> (Comparison, BTreeSet<usize>) {
    let mut comparison = Comparison {
        complete: true,
        gates: input.policy.general().gate,
        ..Comparison::default()
    };

    let heads = || {
        input
            .cases
            .iter()
            .flat_map(|case| case.measurements(Side::Head))
    };
    let rows = input
        .cases
        .iter()
        .filter_map(|case| case.head.as_ref())
        .flat_map(|head| &head.rows);
    let measured_rows = rows.clone().filter(|row| row.status == Status::Ok).count();

    let base_rows = input
        .cases
        .iter()
        .filter_map(|case| case.base.as_ref())
        .flat_map(|base| &base.rows);
    let kinds: BTreeSet<Kind> = rows.chain(base_rows).filter_map(kind_of).collect();
    let kind = kinds
        .first()
        .copied()
        .or(input.kind)
        .unwrap_or(Kind::Performance);

    let mut reruns = BTreeSet::new();
    for (index, case) in input.cases.iter().enumerate() {
        let may_rerun = input.may_rerun && case.base.as_ref().is_some_and(|base| !never_ran(base));
        let reruns_left = if may_rerun {
            input.policy.reruns.saturating_sub(case.pairs.len() as u32)
        } else {
            0
        };

        let mut case_judge = CaseJudge::new(input, case, kind, measured_rows, reruns_left);
        case_judge.judge_rows();
        case_judge.discount_disturbed_runs();
        if case_judge.wants_rerun && reruns_left > 0 {
            reruns.insert(index);
        }
        case_judge.report(&mut comparison);
    }

    let stopped = heads().find_map(|head| {
        head.failure
            .as_ref()
            .filter(|failure| failure.before_the_case())
    });
    if let Some(failure) = stopped {
        comparison.failure = Some(failure.to_string());
    } else if input.kind.is_some()
        && heads().next().is_some()
        && heads().all(|head| head.rows.is_empty())
    {
        comparison.failure = Some(Failure::NoResults.to_string());
    }

    comparison.problems.truncate(MAX_PROBLEMS);
    comparison.lines.sort_by(Line::worst_first);
    (comparison, reruns)
}

fn never_ran(measurement: &Measurement) -> bool {
    measurement
        .failure
        .as_ref()
        .is_some_and(Failure::before_the_case)
}

fn kind_of(row: &Row) -> Option<Kind> {
    row.kind.or(match row.status {
        Status::Ok => Some(Kind::Performance),
        Status::Pass | Status::Fail => Some(Kind::Accuracy),
        Status::Skip => None,
    })
}

/// What one measurement says of one row.
#[derive(Clone, Copy)]
enum Observation<'a> {
    Row(&'a Row),
    /// The case ran to a good end. For the row that stands for a whole case, this is a pass.
    Finished,
    Missing,
    Crashed(&'a Failure),
}

impl<'a> Observation<'a> {
    fn row(self) -> Option<&'a Row> {
        if let Self::Row(row) = self {
            Some(row)
        } else {
            None
        }
    }

    fn is(self, status: Status) -> bool {
        self.row().is_some_and(|row| row.status == status)
    }

    fn is_good(self) -> bool {
        self.is(Status::Ok) || self.is(Status::Pass) || matches!(self, Self::Finished)
    }

    fn is_broken(self) -> bool {
        self.is(Status::Fail) || matches!(self, Self::Crashed(_))
    }

    fn failure_note(self) -> String {
        match self {
            Self::Row(row) => row.note.clone().unwrap_or_else(|| "failed".to_owned()),
            Self::Crashed(failure) => failure.to_string(),
            Self::Finished | Self::Missing => "vanished from the results".to_owned(),
        }
    }
}

struct IndexedMeasurement<'a> {
    measurement: &'a Measurement,
    crash: Option<&'a Failure>,
    rows: IndexMap<&'a RowId, &'a Row>,
}

/// Turns the measurements of one case into lines, and decides whether the case should run again.
struct CaseJudge<'a> {
    input: &'a CompareInput<'a>,
    case: &'a CaseEvidence,
    head: Vec<IndexedMeasurement<'a>>,
    /// This is empty where there is no usable baseline.
    base: Vec<IndexedMeasurement<'a>>,
    kind: Kind,
    /// This counts the rows of the whole stage that have a value.
    measured_rows: usize,
    reruns_left: u32,
    lines: Vec<Line>,
    wants_rerun: bool,
    disturbed: bool,
}

impl<'a> CaseJudge<'a> {
    fn new(
        input: &'a CompareInput<'a>,
        case: &'a CaseEvidence,
        kind: Kind,
        measured_rows: usize,
        reruns_left: u32,
    ) -> Self {
        // A row carries its file only where a second file has it too, which may be so on one side
        // alone.
        let all = [Side::Head, Side::Base]
            .into_iter()
            .flat_map(|side| case.measurements(side))
            .flat_map(|measurement| &measurement.rows);
        let in_files: HashSet<&RowId> = all
            .map(|row| &row.id)
            .filter(|id| id.params.contains_key("file"))
            .collect();

        let id = |row: &'a Row| {
            if in_files.is_empty() {
                &row.id
            } else {
                in_files.get(&row.id_in_file()).copied().unwrap_or(&row.id)
            }
        };
        let indexed = |measurement: &'a Measurement| IndexedMeasurement {
            measurement,
            crash: measurement.crash(),
            rows: measurement.rows.iter().map(|row| (id(row), row)).collect(),
        };

        let head = case.measurements(Side::Head).map(indexed).collect();
        let base = case
            .measurements(Side::Base)
            .filter(|base| !never_ran(base))
            .map(indexed)
            .collect();

        Self {
            input,
            case,
            head,
            base,
            kind,
            measured_rows,
            reruns_left,
            lines: Vec::new(),
            wants_rerun: false,
            disturbed: false,
        }
    }

    fn id(&self) -> RowId {
        RowId::new(self.input.stage, self.case.params.clone())
    }

    /// Judges every row that either side has. The case as a whole also gets a line if its stage
    /// gives no results, or if it crashed and no row shows that.
    fn judge_rows(&mut self) {
        if let Some(reason) = &self.case.skipped {
            let line = self.line(self.id(), self.kind, Finding::Skipped, Some(reason.clone()));
            self.lines.push(line);
            return;
        }
        if self.head.is_empty() {
            return;
        }

        let ids: IndexSet<&RowId> = self
            .head
            .iter()
            .chain(&self.base)
            .flat_map(|side| side.rows.keys().copied())
            .collect();

        let mut crash_is_shown = false;
        for id in ids {
            let seen = |side: &[IndexedMeasurement<'a>]| -> Vec<Observation<'a>> {
                let seen = |one: &IndexedMeasurement<'a>| match (one.rows.get(id), one.crash) {
                    (Some(row), _) => Observation::Row(row),
                    (None, Some(failure)) => Observation::Crashed(failure),
                    (None, None) => Observation::Missing,
                };
                side.iter().map(seen).collect()
            };

            let head = seen(&self.head);
            let base = seen(&self.base);
            let before = self.lines.len();
            self.judge_row(id.clone(), &head, &base);
            crash_is_shown |= self.lines.len() > before
                && head
                    .iter()
                    .any(|seen| matches!(seen, Observation::Crashed(_)));
        }

        // A crash that cost no row still needs one.
        if self.input.kind.is_none()
            || (!crash_is_shown && self.head.iter().any(|head| head.crash.is_some()))
        {
            let ends = |side: &[IndexedMeasurement<'a>]| -> Vec<Observation<'a>> {
                side.iter()
                    .map(|one| {
                        one.crash
                            .map_or(Observation::Finished, Observation::Crashed)
                    })
                    .collect()
            };
            self.judge_row(self.id(), &ends(&self.head), &ends(&self.base));
        }
    }

    /// Adds the lines of one row, given what each measurement of the head and of the base saw of
    /// it. A row that worked in only some runs of the head is inconclusive, unless its finding is
    /// bad.
    fn judge_row(&mut self, id: RowId, head: &[Observation<'a>], base: &[Observation<'a>]) {
        // A benchmark that failed is still a benchmark, so a measured row decides before a failed
        // one.
        let rows = || head.iter().chain(base).filter_map(|seen| seen.row());
        let kind = rows().filter_map(kind_of).min().unwrap_or(self.kind);

        if let Some(skipped) = head[0].row().filter(|row| row.status == Status::Skip) {
            let line = self.line(id, kind, Finding::Skipped, skipped.note.clone());
            self.lines.push(line);
            return;
        }
        if !head.iter().any(|seen| seen.is_good()) {
            self.judge_broken(id, kind, head, base);
            return;
        }

        let first = self.lines.len();
        let with_value = head
            .iter()
            .filter_map(|seen| seen.row())
            .find(|row| row.status == Status::Ok);
        match with_value {
            Some(row) => self.judge_measured(&id, row, kind, head, base),
            None if base.iter().any(|seen| seen.is(Status::Fail)) => {
                self.lines.push(self.line(id, kind, Finding::Fixed, None));
            }
            None => {
                let (finding, note) = match self.missing_baseline(base) {
                    Some((Finding::NoBaseline, note)) => (Finding::Passes, note),
                    Some(other) => other,
                    None => (Finding::Passes, None),
                };
                self.lines.push(self.line(id, kind, finding, note));
            }
        }

        if let Some(bad) = head.iter().find(|seen| !seen.is_good()) {
            let times = head.iter().filter(|seen| !seen.is_good()).count();
            for line in self.lines[first..]
                .iter_mut()
                .filter(|line| !line.finding.is_bad())
            {
                line.finding = Finding::Inconclusive;
                line.note = Some(format!(
                    "unreliable: in {times} of {} runs, {}",
                    head.len(),
                    bad.failure_note()
                ));
            }
        }
    }

    /// Judges a row to which the head never gave a value or a pass. If the newest measurement of
    /// the base fails too, the change is not to blame. Otherwise one re-run is asked for to confirm
    /// it.
    fn judge_broken(
        &mut self,
        id: RowId,
        kind: Kind,
        head: &[Observation<'a>],
        base: &[Observation<'a>],
    ) {
        let worked = base.iter().any(|seen| seen.is_good());
        if !worked && !head.iter().any(|seen| seen.is_broken()) {
            // It was failing or skipped on the base, and has been taken out.
            return;
        }

        let failure_note = head[0].failure_note();
        let newest_base_failed = base
            .last()
            .is_some_and(|seen| seen.is_broken() || (worked && !seen.is_good()));

        let mut line = if newest_base_failed {
            self.line(
                id,
                kind,
                Finding::BrokenBefore,
                Some(format!("{failure_note}; broken on the base too")),
            )
        } else {
            let finding = if kind == Kind::Accuracy {
                Finding::Fails
            } else {
                Finding::Crashed
            };
            self.wants_rerun |= self.case.pairs.is_empty();
            let recheck = (!self.case.pairs.is_empty()).then_some(Recheck::Confirmed);
            Line {
                recheck,
                ..self.line(id, kind, finding, Some(failure_note))
            }
        };

        let old = base.iter().find_map(|seen| {
            seen.row()
                .filter(|row| row.status == Status::Ok)?
                .metrics
                .first()
        });
        line.figures = old.map(|old| figures(old, None, Some(old.value)));
        self.lines.push(line);
    }

    /// Returns the finding and note for a row that the base has nothing to compare with. Returns
    /// `None` if the row worked on the base, or if no base is wanted.
    fn missing_baseline(&self, base: &[Observation]) -> Option<(Finding, Option<String>)> {
        let none = |why: String| Some((Finding::NoBaseline, Some(format!("no baseline: {why}"))));
        if !self.input.has_base || base.iter().any(|seen| seen.is_good()) {
            return None;
        }

        let Some(first) = base.first().copied() else {
            let failure = self
                .case
                .base
                .as_ref()
                .and_then(|base| base.failure.as_ref());
            return match failure {
                Some(failure) => none(format!("the base {failure}")),
                None => none("there is no merge base".to_owned()),
            };
        };

        match first {
            Observation::Crashed(failure) => none(format!("the base {failure}")),
            _ if first.is(Status::Fail) => none("it failed on the base".to_owned()),
            _ => Some((Finding::New, None)),
        }
    }

    /// Adds a line for each of the row's metrics that the policy judges.
    fn judge_measured(
        &mut self,
        id: &RowId,
        row: &Row,
        kind: Kind,
        head: &[Observation<'a>],
        base: &[Observation<'a>],
    ) {
        for (index, metric) in row.metrics.iter().enumerate() {
            if !self.input.policy.judges(id, index, metric) {
                continue;
            }

            let mut line = self.judge_metric(id, kind, metric, head, base);
            if let Some(figures) = &mut line.figures {
                figures.secondary = index > 0 && !metric.coequal;
            }
            if kind == Kind::Accuracy {
                line.finding = match line.finding {
                    Finding::Slower | Finding::Crashed => Finding::Fails,
                    Finding::Faster => Finding::Fixed,
                    Finding::Unchanged => Finding::Passes,
                    other => other,
                };
            }
            self.lines.push(line);
        }
    }

    /// Makes the line of one metric. A missing baseline and values that are not above zero are
    /// settled here, since a rule takes only positive numbers. All else goes to the configured
    /// rule.
    fn judge_metric(
        &mut self,
        id: &RowId,
        kind: Kind,
        metric: &Metric,
        head: &[Observation],
        base: &[Observation],
    ) -> Line {
        let rules = self.input.policy.rules(id, &metric.name);
        let metric = &Metric {
            better: rules.better.unwrap_or(metric.better),
            ..metric.clone()
        };

        let values = |side: &[Observation]| -> Vec<f64> {
            side.iter()
                .filter_map(|seen| {
                    seen.row()
                        .filter(|row| row.status != Status::Fail)?
                        .value_of(metric)
                })
                .collect()
        };

        let new = values(head);
        let mut old = values(base);
        let reference = if rules.rule == Rule::ZScore {
            self.input.history.reference(id, metric)
        } else {
            None
        };
        if old.is_empty() && self.input.has_base {
            old.extend(reference.map(|(mean, _)| mean));
        }

        let mut line = Line {
            gates: rules.gate,
            ..self.line(id.clone(), kind, Finding::Unchanged, None)
        };
        let mut shown = figures(metric, new.first().copied(), old.first().copied());
        if old.is_empty() {
            let base_headline = base.iter().find_map(|seen| seen.row()?.metrics.first());
            (line.finding, line.note) = self
                .missing_baseline(base)
                .unwrap_or_else(|| incomparable(metric, base_headline));
        } else if new.iter().chain(&old).any(|value| *value <= 0.0) {
            (line.finding, line.note) = not_positive(metric, &new, &old);
            self.wants_rerun |= (line.finding.is_bad() || line.finding == Finding::Faster)
                && self.case.pairs.is_empty();
        } else {
            let base_metric = base.iter().find_map(|seen| {
                seen.row()?
                    .metrics
                    .iter()
                    .find(|own| metric.scale_of(own).is_some())
            });

            let best = |seen: &Observation| {
                let (scale, own) = seen
                    .row()?
                    .metrics
                    .iter()
                    .find_map(|own| Some((metric.scale_of(own)?, own)))?;
                if own.samples.len() < 5 {
                    return None;
                }
                let best = scale * stats::quantile(&own.samples, 0.5 - 0.25 * metric.better.sign());
                (best > 0.0).then_some(best)
            };
            let best_pairs: Vec<(f64, f64)> = base
                .iter()
                .zip(head)
                .skip(1)
                .filter_map(|(base, head)| best(base).zip(best(head)))
                .collect();
            let largest_spread = [Some(metric), base_metric]
                .into_iter()
                .flatten()
                .filter_map(spread)
                .reduce(f64::max);

            let output = rules::judge(&RuleInput {
                best_pairs: &best_pairs,
                rules,
                better: metric.better,
                history: &self.input.history.values(id, metric, old[0]),
                base: &old,
                head: &new,
                spread: largest_spread,
                reference,
                reruns_left: self.reruns_left,
                reruns_base: self.reruns_left > 0 || !self.case.pairs.is_empty(),
                rows: self.measured_rows,
            });

            shown.new = Some(output.new);
            shown.old = Some(output.old);
            shown.noise = output.noise;
            self.wants_rerun |= output.ruling == Ruling::Rerun;

            let (finding, recheck) = match output.ruling {
                Ruling::Unchanged => (Finding::Unchanged, Some(Recheck::Cleared)),
                Ruling::Faster => (Finding::Faster, Some(Recheck::Confirmed)),
                Ruling::Slower => (Finding::Slower, Some(Recheck::Confirmed)),
                Ruling::Inconclusive | Ruling::Rerun => (Finding::Inconclusive, None),
            };
            line.finding = finding;
            line.note = output.note;
            if output.suspected && new.len() > 1 {
                line.recheck = recheck;
            }

            if metric.guessed
                && rules.better.is_none()
                && matches!(finding, Finding::Slower | Finding::Faster)
            {
                let word = if metric.better.sign() > 0.0 {
                    "lower"
                } else {
                    "higher"
                };
                line.note = Some(format!(
                    "{word} is better by a guess; the config key better decides"
                ));
            }
        }

        Line {
            figures: Some(shown),
            ..line
        }
    }

    /// Makes the performance lines that a disturbance may have spoilt inconclusive. A device that
    /// was too hot or in use is never the pull request's fault, and running on it again would only
    /// waste its time.
    fn discount_disturbed_runs(&mut self) {
        let sides = [&self.head, &self.base];
        let Some(why) = sides
            .iter()
            .flat_map(|side| side.iter())
            .find_map(|one| one.measurement.disturbed.as_ref())
        else {
            return;
        };

        let from_the_start = sides
            .iter()
            .filter_map(|side| side.first())
            .any(|one| one.measurement.disturbed.is_some());
        let timed_out = self.head.iter().any(|one| {
            matches!(one.crash, Some(Failure::Timeout(_))) && one.measurement.disturbed.is_some()
        });

        for line in self
            .lines
            .iter_mut()
            .filter(|line| line.kind == Kind::Performance)
        {
            let spoilt = match line.finding {
                Finding::Slower | Finding::Faster | Finding::Inconclusive => true,
                Finding::Unchanged => from_the_start || line.recheck.is_some(),
                finding => finding == Finding::Crashed && timed_out,
            };
            if spoilt {
                line.finding = Finding::Inconclusive;
                line.note = Some(why.clone());
                line.recheck = None;
            }
        }

        self.disturbed = true;
        self.wants_rerun &=
            self.lines.iter().any(|line| line.finding.is_bad()) && self.case.pairs.is_empty();
    }

    fn line(&self, id: RowId, kind: Kind, finding: Finding, note: Option<String>) -> Line {
        // On a tracked branch there is no base to show that a row's failure is new.
        let gates = self.input.policy.rules(&id, "").gate
            && (self.input.has_base || self.input.kind.is_none());
        Line {
            id,
            kind,
            finding,
            gates,
            figures: None,
            note,
            recheck: None,
        }
    }

    /// Adds the case's lines, its problems and the last output of a failure to the stage's
    /// comparison.
    fn report(self, comparison: &mut Comparison) {
        let unmeasured = self.input.has_base
            && self.case.skipped.is_none()
            && self.base.iter().all(|base| base.crash.is_some());
        comparison.complete &= !unmeasured
            && !self.disturbed
            && !self
                .lines
                .iter()
                .any(|line| line.finding == Finding::NoBaseline);

        if let Some(head) = &self.case.head {
            comparison
                .problems
                .extend(head.problems.iter().take(MAX_PROBLEMS).cloned());
        }

        let failed = |line: &&Line| {
            matches!(
                line.finding,
                Finding::Crashed | Finding::Fails | Finding::BrokenBefore
            )
        };
        let tail = self
            .head
            .iter()
            .map(|head| &head.measurement.tail)
            .find(|tail| !tail.is_empty());
        if let Some(line) = self.lines.iter().find(failed)
            && let Some(tail) = tail
            && !comparison.excerpts.iter().any(|known| known.text == *tail)
        {
            comparison.excerpts.push(Excerpt {
                id: self.id(),
                kind: line.kind,
                text: tail.clone(),
            });
        }

        comparison.lines.extend(self.lines);
    }
}
