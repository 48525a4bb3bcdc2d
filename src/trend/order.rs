//! Puts the runs of a track in the order of its branch.
//!
//! The store sorts runs by a time, so each gets one that yields the right order. As in git's commit
//! graph, that is the run's own time wherever this fits, and otherwise just after the run before.

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::Ancestry;
use crate::model::Sha;
use crate::model::point::{Provenance, RunMeta};

const STEP: SignedDuration = SignedDuration::from_millis(1);
/// The date of a pushed commit is not believed if it is older than its run by more than this.
const MAX_COMMIT_AGE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A force-push that replaces more measured commits than this has rewritten the branch, as a rebase
/// does. Their changes live on under other ids, so their runs stay.
const MAX_DROPPED_COMMITS: usize = 20;

/// Returns the sort time of a new run that belongs between these two.
pub fn between(run: &RunMeta, previous: Option<&RunMeta>, next: Option<&RunMeta>) -> Timestamp {
    let own = run.run.made_at();
    match (
        previous.map(RunMeta::sort_time),
        next.map(RunMeta::sort_time),
    ) {
        (None, None) => own,
        (Some(previous), None) => own.max(after(previous)),
        (None, Some(next)) => own.min(next - STEP).max(Timestamp::UNIX_EPOCH),
        (Some(previous), Some(next)) => previous + next.duration_since(previous) / 2,
    }
}

/// Takes all runs of a track in their stored order, and returns each one that has to change,
/// together with what it becomes. It returns none for a track that is in order.
pub fn corrections<'a>(runs: &'a [RunMeta], ancestry: &Ancestry) -> Vec<(&'a RunMeta, RunMeta)> {
    let backdated: HashSet<&Sha> = runs
        .iter()
        .filter(|run| is_backdated(run))
        .map(|run| &run.commit.sha)
        .collect();
    let entry = |old: &'a RunMeta| {
        let mut new = old.clone();
        // The time at which a run was planned stands in for a date that cannot be right.
        if is_postdated(old) || (is_own(old) && backdated.contains(&old.commit.sha)) {
            new.sorts_at.get_or_insert(old.run.made_at());
        }
        let depth = ancestry.depth(&old.commit.sha);
        Entry { old, new, depth }
    };
    let mut entries: Vec<Entry> = runs.iter().map(entry).collect();

    entries.sort_by_key(|entry| entry.new.sort_time());
    sort_by_depth(&mut entries);
    if entries.iter().map(|entry| entry.old).eq(runs) && !runs.iter().any(is_postdated) {
        entries
            .iter_mut()
            .for_each(|entry| entry.new.sorts_at = entry.old.sorts_at);
    }
    raise_times(&mut entries);
    mark_dropped(&mut entries);

    entries
        .into_iter()
        .filter(|entry| *entry.old != entry.new)
        .map(|entry| (entry.old, entry.new))
        .collect()
}

#[derive(Clone)]
struct Entry<'a> {
    old: &'a RunMeta,
    new: RunMeta,
    /// This is `None` if the commit is not among the branch's newest.
    depth: Option<usize>,
}

fn is_own(run: &RunMeta) -> bool {
    run.origin != Provenance::Import
}

/// Whether a run is sorted by a date that had not yet come when it was measured.
fn is_postdated(run: &RunMeta) -> bool {
    is_own(run) && run.sorts_at.is_none() && run.commit.date > run.measured_at
}

/// Whether a run is of a commit that is dated long before it was pushed.
fn is_backdated(run: &RunMeta) -> bool {
    run.origin == Provenance::Push && run.commit.date < run.run.made_at() - MAX_COMMIT_AGE
}

/// Sorts the runs of the branch's commits among the places that they have. All others keep theirs.
fn sort_by_depth(entries: &mut [Entry]) {
    let is_on_branch = |entry: &Entry| entry.depth.is_some();
    let mut sorted: Vec<Entry> = entries
        .iter()
        .filter(|entry| is_on_branch(entry))
        .cloned()
        .collect();
    sorted.sort_by_key(|entry| Reverse(entry.depth));

    let places = entries.iter_mut().filter(|entry| is_on_branch(entry));
    for (place, entry) in places.zip(sorted) {
        *place = entry;
    }
}

/// Raises sort times until they give the order that the entries are in.
fn raise_times(entries: &mut [Entry]) {
    for at in 1..entries.len() {
        let previous = &entries[at - 1].new;
        if entries[at].new.position() <= previous.position() {
            entries[at].new.sorts_at = Some(after(previous.sort_time()));
        }
    }
}

/// A commit that is not on the branch was dropped if its run follows that of one which is. Before
/// all those, it may merely be too old to be known. Another tool's runs are left alone.
fn mark_dropped(entries: &mut [Entry]) {
    let mut own: Vec<&mut Entry> = entries
        .iter_mut()
        .filter(|entry| is_own(entry.old))
        .collect();

    let mut depth_before = None;
    for stretch in own.chunk_by_mut(|one, next| one.depth == next.depth) {
        if let Some(depth) = stretch[0].depth {
            depth_before = Some(depth);
            stretch
                .iter_mut()
                .for_each(|entry| entry.new.dropped = false);
            continue;
        }

        let commits: HashSet<_> = stretch.iter().map(|entry| &entry.old.commit.sha).collect();
        let follows_the_tip = depth_before == Some(0);
        if follows_the_tip || (depth_before.is_some() && commits.len() <= MAX_DROPPED_COMMITS) {
            stretch
                .iter_mut()
                .for_each(|entry| entry.new.dropped = true);
        }
    }
}

fn after(time: Timestamp) -> Timestamp {
    time.checked_add(STEP).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Commit, Digest, Environment, RunId};

    const START: i64 = 1_700_000_000;
    const YEAR: i64 = 365 * 24 * 3600;

    fn sha(commit: usize) -> Sha {
        format!("{commit:040}").parse().unwrap()
    }

    /// Returns a track as its commits' dates order it. Each run is given as its commit and that
    /// commit's date in seconds from the start, and the runs were made a minute apart.
    fn track(runs: impl IntoIterator<Item = (usize, i64)>) -> Vec<RunMeta> {
        let run = |(minute, (commit, date)): (i64, (usize, i64))| {
            let measured_at = Timestamp::constant(START + 60 * minute, 0);
            RunMeta {
                run: RunId::new(measured_at, 0),
                branch: "main".to_owned(),
                stage: "perf".to_owned(),
                testbed: None,
                commit: Commit {
                    sha: sha(commit),
                    tree: sha(commit),
                    date: Timestamp::constant(START + date, 0),
                },
                measured_at,
                origin: Provenance::Push,
                environment: Environment::default(),
                method: Digest::of(&0),
                sorts_at: None,
                dropped: false,
            }
        };

        let mut runs: Vec<RunMeta> = (1..).zip(runs).map(run).collect();
        runs.sort_by_key(RunMeta::position);
        runs
    }

    /// Corrects a track for a branch with these commits, and returns the commits that it then
    /// shows. A second pass must find nothing to do.
    fn shown(runs: &mut [RunMeta], branch: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let commits: Vec<Sha> = branch.into_iter().map(sha).collect();
        let mut ancestry = Ancestry::default();
        ancestry.update(&Vec::from_iter(&commits));

        let before = runs.to_vec();
        for (old, new) in corrections(&before, &ancestry) {
            *runs.iter_mut().find(|run| *run == old).unwrap() = new;
        }
        runs.sort_by_key(RunMeta::position);
        assert_eq!(corrections(runs, &ancestry), []);

        let kept = runs.iter().filter(|run| !run.dropped);
        kept.map(|run| run.commit.sha.as_str().parse().unwrap())
            .collect()
    }

    #[test]
    fn a_track_that_is_in_order_is_not_touched() {
        let mut runs = track([(0, -YEAR), (1, 0), (2, 0), (3, 100)]);
        let before = runs.clone();
        shown(&mut runs, 0..=3);
        assert_eq!(runs, before);
    }

    #[test]
    fn a_wrong_date_is_mended_even_if_its_commit_is_too_old_to_be_known() {
        let mut runs = track([(1, 50), (2, 20 * YEAR), (3, 170), (4, -20 * YEAR), (5, 290)]);
        assert_eq!(shown(&mut runs, [5]), [1, 2, 3, 4, 5]);
    }

    #[test]
    fn a_night_stays_behind_the_push_of_its_backdated_commit() {
        let mut runs = track([(1, 0), (2, -YEAR), (2, -YEAR)]);
        runs[1].origin = Provenance::Nightly;
        assert_eq!(shown(&mut runs, 1..=2), [1, 2, 2]);
        assert_eq!(runs[2].origin, Provenance::Nightly);
    }

    #[test]
    fn a_dropped_commit_is_hidden_until_it_returns() {
        let mut runs = track([(1, 0), (2, 100), (3, 50)]);
        assert_eq!(shown(&mut runs, [1, 3]), [1, 3]);
        assert_eq!(shown(&mut runs, [1]), [1]);
        assert_eq!(shown(&mut runs, [1, 2]), [1, 2]);
    }

    #[test]
    fn a_rewritten_branch_keeps_its_runs_but_one_that_was_reset_does_not() {
        let mut runs = track((1..=30).map(|commit| (commit, 0)));
        assert_eq!(shown(&mut runs, 101..=130).len(), 30);
        assert_eq!(shown(&mut runs, [1, 102, 103]).len(), 30);
        assert_eq!(shown(&mut runs, [1, 2]), [1, 2]);
    }

    proptest! {
        #[test]
        fn the_branch_decides_whatever_the_dates_and_the_order_of_the_runs(
            commits in Just(Vec::from_iter(0..12_usize)).prop_shuffle(),
            dates in prop::collection::vec(prop_oneof![-2..2_i64, -20 * YEAR..20 * YEAR], 12),
        ) {
            let mut runs = track(commits.into_iter().zip(dates));
            prop_assert_eq!(shown(&mut runs, 0..12), Vec::from_iter(0..12));
        }
    }
}
