//! Learns the noise of rows that have little history from the measurements of pull requests.

use std::collections::HashMap;

use super::observation::CaseIndex;
use super::rules::noise::KNOWN_STEPS;
use super::{Comparison, Finding, History, Lessons, Line, metric};
use crate::model::{CaseEvidence, Metric, RowId, Side, stats};

/// This many of a row's newest steps are kept.
const MAX_STEPS: usize = 24;
/// One pull request gives a row no more steps than this from each side's re-runs, so that one bad
/// hour does not set the noise.
const MAX_STEPS_PER_SIDE: usize = 2;

/// Returns the history's lessons with those of one more run. A row that is gone, or that has enough
/// history by now, is dropped.
pub fn after(cases: &[CaseEvidence], comparison: &Comparison, history: &History) -> Lessons {
    let mut wanted: HashMap<&RowId, Vec<(&Line, Metric)>> = HashMap::new();
    for line in &comparison.lines {
        let Some(figures) = &line.figures else {
            continue;
        };
        let Some(old) = figures.old else {
            continue;
        };

        let metric = Metric::new(&figures.metric, old, &figures.unit, figures.better);
        // A renamed row would be stored under a name that the base branch does not have.
        if line.renamed_from.is_none() && history.values(&line.id, &metric, old).len() < KNOWN_STEPS
        {
            wanted.entry(&line.id).or_default().push((line, metric));
        }
    }

    let mut lessons = Lessons::default();
    if wanted.is_empty() {
        return lessons;
    }
    for index in cases.iter().map(CaseIndex::new) {
        for (line, metric) in index.ids().filter_map(|id| wanted.get(id)).flatten() {
            let mut steps = history.learnt_steps(&line.id, &metric.name).to_vec();
            steps.extend(steps_seen(&index, line, metric));
            steps.drain(..steps.len().saturating_sub(MAX_STEPS));
            lessons.insert(&line.id, &metric.name, steps);
        }
    }
    lessons
}

/// Returns the steps between each side's whole runs. Unless the row has or may have changed, the
/// step from the base to the head is noise too.
fn steps_seen(index: &CaseIndex, line: &Line, metric: &Metric) -> Vec<f64> {
    let [base, head] = [Side::Base, Side::Head].map(|side| -> Vec<f64> {
        index
            .trace(&line.id)
            .filter(|(one, _)| one.side == side && one.filter.is_none())
            .filter_map(|(_, seen)| metric::value(seen, metric))
            .map(f64::ln)
            .collect()
    });

    let mut steps: Vec<f64> = [&base, &head]
        .into_iter()
        .flat_map(|values| stats::steps(values).take(MAX_STEPS_PER_SIDE))
        .collect();
    let is_unchanged = line.noisy || matches!(line.finding, Finding::Unchanged | Finding::Passes);
    if is_unchanged && let Some((base, head)) = base.first().zip(head.first()) {
        steps.push((head - base).abs());
    }

    // A value of zero has no logarithm. Five decimals keep the record small.
    steps.retain(|step| step.is_finite());
    steps
        .iter()
        .map(|step| (step * 1e5).round() / 1e5)
        .collect()
}
