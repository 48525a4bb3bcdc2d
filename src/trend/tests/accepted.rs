use super::renames::runs;
use super::*;
use crate::model::rename::FormerNames;
use crate::model::{Kind, StageKey};
use crate::verdict::{Figures, Finding, Line, RedRow};

/// The row `a` steps from 10 to 12 between the runs 3 and 4.
const STEP: &str = "a=10, a=10, a=10, a=10, a=12, a=12, a=12, a=12";

fn sha(commit: usize) -> Sha {
    format!("{commit:040x}").parse().unwrap()
}

fn perf() -> StageKey {
    StageKey::new("perf", None)
}

/// Accepts a row whose time has gone from 10 to `new`.
fn change(name: &str, finding: Finding, new: f64, reason: &str) -> AcceptedChange {
    let line = Line {
        id: RowId::named(name),
        kind: Kind::Performance,
        finding,
        cause: None,
        renamed_from: None,
        accepted_by: None,
        gates: true,
        noisy: false,
        figures: Some(Figures {
            metric: "time".into(),
            secondary: false,
            unit: "ms".into(),
            better: Better::Lower,
            new: Some(new),
            old: Some(10.0),
            noise: None,
            ruled_out: None,
            bound: None,
        }),
        note: None,
        recheck: None,
    };

    AcceptedChange {
        by: "maria".into(),
        reason: reason.into(),
        rows: [(perf(), vec![RedRow::of(&line)])].into(),
    }
}

/// Makes a merge of a slower `a`. One number is its pull request's, its commit's and its second.
fn merge(commit: usize, new: f64) -> AcceptedMerge {
    AcceptedMerge {
        pull: commit as u64,
        branch: "main".into(),
        commit: Some(sha(commit)),
        merged_at: Timestamp::from_second(commit as i64).unwrap(),
        changes: vec![change("a", Finding::Slower, new, "bounds")],
    }
}

fn branch(commits: impl IntoIterator<Item = usize>) -> Ancestry {
    let commits: Vec<Sha> = commits.into_iter().map(sha).collect();
    let mut ancestry = Ancestry::default();
    ancestry.update(&Vec::from_iter(&commits));
    ancestry
}

/// Returns what explains the first shift of these runs.
fn explained(rows: &str, merges: &[AcceptedMerge], ancestry: &Ancestry) -> String {
    let mut runs = runs(rows);
    let former_names = follow_renames(&mut runs);
    let track = Track::of(&runs, |_| true);
    let series = &track.series[0];
    let shift = &Analysis::of(&track, series).shifts[0];

    let explainer = Explainer::new(merges, &perf(), ancestry, &former_names);
    let found = explainer.shift(&track, &series.label, shift);
    let written = found.iter().map(|one| {
        let extent = if one.partly { "partly " } else { "" };
        format!("{extent}#{} {}", one.pull, one.reason)
    });
    written.collect::<Vec<_>>().join(", ")
}

#[test]
fn a_merge_explains_a_step_at_its_commit_or_one_run_beside_it() {
    for ancestry in [branch(0..8), Ancestry::default()] {
        let explains = |commit| !explained(STEP, &[merge(commit, 12.0)], &ancestry).is_empty();
        assert_eq!(Vec::from_iter((0..8).filter(|at| explains(*at))), [3, 4, 5]);
    }
}

#[test]
fn an_open_slowdown_has_neither_the_size_nor_the_commits_of_its_accepted_part() {
    let values = [[10.0; 15], [20.0; 15], [24.0; 15]].concat();
    let mut runs =
        runs(&Vec::from_iter(values.iter().map(|value| format!("a={value}"))).join(", "));
    let former_names = follow_renames(&mut runs);
    let track = Track::of(&runs, |_| true);
    let series = &track.series[0];
    let analysis = Analysis::of(&track, series);
    let gap = analysis.standing.slowdown.as_ref().unwrap();

    let ancestry = branch(0..45);
    let open = |merges: &[AcceptedMerge]| {
        let explainer = Explainer::new(merges, &perf(), &ancestry, &former_names);
        let open = explainer.unaccepted(&track, &series.label, &analysis.shifts, gap)?;
        Some((
            (100.0 * open.diff()).round(),
            open.first_run(),
            open.largest.to,
        ))
    };
    assert_eq!(open(&[]), Some((140.0, 15, 15)));
    assert_eq!(open(&[merge(15, 20.0)]), Some((20.0, 30, 30)));
    assert_eq!(open(&[merge(30, 12.0)]), Some((100.0, 15, 15)));
    assert_eq!(open(&[merge(15, 20.0), merge(30, 12.0)]), None);
}

#[test]
fn the_branch_places_a_merge_that_was_not_measured_whatever_its_time() {
    let merges = [merge(99, 12.0)];
    for (commits, expected) in [
        (&[0, 1, 2, 3, 99, 4, 5, 6, 7][..], "#99 bounds"),
        (&[0, 99, 1, 2, 3, 4, 5, 6, 7], ""),
        (&[0, 1, 2, 3, 4, 5, 6, 7], ""),
    ] {
        let ancestry = branch(commits.iter().copied());
        assert_eq!(explained(STEP, &merges, &ancestry), expected, "{commits:?}");
    }
}

#[test]
fn a_merge_whose_commit_is_not_known_counts_only_on_its_own_branch() {
    let mut merges = [merge(4, 12.0)];
    merges[0].commit = None;
    assert_eq!(explained(STEP, &merges, &branch(0..8)), "#4 bounds");

    merges[0].branch = "release".into();
    assert_eq!(explained(STEP, &merges, &branch(0..8)), "");
}

#[test]
fn a_larger_change_is_partly_accepted_until_the_merges_add_up_to_it() {
    let ancestry = branch(0..8);
    let merges = [merge(3, 11.0), merge(4, 11.0)];
    assert_eq!(explained(STEP, &merges[1..], &ancestry), "partly #4 bounds");
    assert_eq!(explained(STEP, &merges, &ancestry), "#4 bounds, #3 bounds");
}

#[test]
fn the_last_acceptance_of_a_row_on_a_pull_request_counts() {
    let mut merges = [merge(4, 11.0)];
    merges[0].changes.extend([
        change("a", Finding::Slower, 12.0, "more"),
        change("b", Finding::Slower, 12.0, "another row"),
    ]);
    assert_eq!(explained(STEP, &merges, &branch(0..8)), "#4 more");
}

#[test]
fn an_acceptance_follows_its_row_through_a_rename() {
    let rows = format!("{STEP}, b=12");
    assert_eq!(
        explained(&rows, &[merge(4, 12.0)], &branch(0..9)),
        "#4 bounds"
    );
}

#[test]
fn another_row_metric_stage_or_finding_explains_nothing_and_a_gain_needs_nothing() {
    let ancestry = branch(0..8);
    let slower = || change("a", Finding::Slower, 12.0, "");
    let mut other_metric = slower();
    other_metric.rows.get_mut(&perf()).unwrap()[0].metric = "memory".into();
    let mut other_stage = slower();
    let rows = other_stage.rows.remove(&perf()).unwrap();
    other_stage.rows.insert(StageKey::new("other", None), rows);

    for change in [
        change("b", Finding::Slower, 12.0, ""),
        change("a", Finding::Crashed, 12.0, ""),
        other_metric,
        other_stage,
    ] {
        let merges = [AcceptedMerge {
            changes: vec![change],
            ..merge(4, 12.0)
        }];
        assert_eq!(explained(STEP, &merges, &ancestry), "", "{merges:?}");
    }

    let gain = STEP.replace("12", "8");
    assert_eq!(explained(&gain, &[merge(4, 12.0)], &ancestry), "");
}

#[test]
fn a_row_that_breaks_is_explained_by_an_accepted_break_but_not_by_a_slowdown() {
    let runs = runs("a=10, a=10");
    let ancestry = branch(0..2);
    let former_names = FormerNames::default();

    for (finding, expected) in [(Finding::Crashed, 1), (Finding::Slower, 0)] {
        let merges = [AcceptedMerge {
            changes: vec![change("a", finding, 12.0, "")],
            ..merge(1, 12.0)
        }];
        let explainer = Explainer::new(&merges, &perf(), &ancestry, &former_names);
        let found = explainer.breakage(&RowId::named("a"), &runs[1].meta, &runs[0].meta);
        assert_eq!(found.len(), expected, "{finding:?}");
    }
}
