//! Decides which run is held against which.

use std::collections::HashMap;

use super::revision::{IndexedRun, Revision, TrackIndex};
use crate::model::Sha;

/// One side of a comparison, and the tracks that it may draw on.
pub struct Side<'a> {
    pub revision: &'a Revision,
    pub tracks: Vec<&'a TrackIndex>,
}

#[derive(Clone, Copy)]
pub struct Pick<'a> {
    pub track: &'a TrackIndex,
    pub run: &'a IndexedRun,
}

#[derive(Default)]
pub struct Pairing<'a> {
    /// Each pair has the base and then the head.
    pub pairs: Vec<[Pick<'a>; 2]>,
    /// Each of these sentences says why a stage is not compared.
    pub left_out: Vec<String>,
}

impl<'a> Pairing<'a> {
    /// Pairs each stage with itself, on the same testbed unless the sides name two. A stage that
    /// only one of those two has is paired with each that only the other has, since teams often
    /// have one stage for each vendor.
    pub fn of(base: &Side<'a>, head: &Side<'a>, has_two_testbeds: bool) -> Self {
        let are_twins = |one: &TrackIndex, other: &TrackIndex| {
            one.stage.stage == other.stage.stage
                && (has_two_testbeds || one.stage.testbed == other.stage.testbed)
        };
        let is_single = |track: &TrackIndex, others: &Side| {
            !others.tracks.iter().any(|other| are_twins(track, other))
        };

        let mut pairing = Self::default();
        for new in &head.tracks {
            let fits = |old: &&&TrackIndex| {
                let are_single = is_single(old, head) && is_single(new, base);
                are_twins(old, new) || (has_two_testbeds && are_single)
            };
            for old in base.tracks.iter().filter(fits) {
                let is_one_commit = has_two_testbeds && base.revision == head.revision;
                let picked = if is_one_commit {
                    at_one_commit(head.revision, old, new)
                } else {
                    at_two_revisions(base.revision, old, head.revision, new)
                };
                pairing.add(old, new, picked);
            }
        }

        for (side, other) in [(base, head), (head, base)] {
            let may_cross = has_two_testbeds && other.tracks.iter().any(|one| is_single(one, side));
            for track in side.tracks.iter().filter(|track| is_single(track, other)) {
                if !may_cross {
                    let sentence = format!("{} has runs on one side only.", track.stage);
                    pairing.left_out.push(sentence);
                }
            }
        }
        pairing
    }

    fn add(&mut self, old: &'a TrackIndex, new: &'a TrackIndex, picked: Picked<'a>) {
        match picked {
            Ok([base, head]) => self.pairs.push([
                Pick {
                    track: old,
                    run: base,
                },
                Pick {
                    track: new,
                    run: head,
                },
            ]),
            Err(why) => self.left_out.push(format!("{} {why}.", new.stage)),
        }
    }
}

/// This has the base's run and the head's, or the reason why there are none.
type Picked<'a> = Result<[&'a IndexedRun; 2], &'static str>;

fn at_two_revisions<'a>(
    base: &Revision,
    old: &'a TrackIndex,
    head: &Revision,
    new: &'a TrackIndex,
) -> Picked<'a> {
    let base_run = base.candidates(old).into_iter().next();
    let head_run = head.candidates(new).into_iter().next();
    let base_run = base_run.ok_or("has no run for the base")?;
    let head_run = head_run.ok_or("has no run for the head")?;

    if old.track == new.track && base_run == head_run {
        return Err("has one and the same run for both sides");
    }
    Ok([base_run, head_run])
}

fn at_one_commit<'a>(revision: &Revision, old: &'a TrackIndex, new: &'a TrackIndex) -> Picked<'a> {
    let best_last = revision.candidates(old).into_iter().rev();
    let on_base: HashMap<&Sha, &IndexedRun> = best_last.map(|run| (&run.commit, run)).collect();

    let mut on_head = revision.candidates(new).into_iter();
    let shared = on_head.find_map(|run| Some([*on_base.get(&run.commit)?, run]));
    shared.ok_or("has no such commit that both testbeds have measured")
}
