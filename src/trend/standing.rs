//! Says where a benchmark stands against where it was, and since when.

use serde::{Deserialize, Serialize};

use super::changes::{MIN_DRIFT, MIN_STEP, NEARBY_RUNS};
use super::stretch::{MIN_NOISE_RUNS, Stretch};
use super::{Cause, Shift, shift};
use crate::model::stats::{self, median};
use crate::model::{Better, is_default};

/// A gain offsets a slowdown that comes within this many runs.
const MAX_OFFSET_RUNS: usize = 200;
/// A better level that has held for fewer runs is a dip, and no level to measure from.
const MIN_HELD_RUNS: usize = 8;
/// A gap dates from the newest shift since which this share of it has come about.
const MAIN_SHARE: f64 = 0.9;
/// One bad run is a spike. More than this many would have shown as a step, had they been one.
const SUSPECTED_RUNS: std::ops::RangeInclusive<usize> = 2..=11;
/// A slowdown is suspected from this many times the noise.
const MIN_SUSPECTED_NOISES: f64 = 4.0;
/// This is taken as the noise where too few runs show it.
const ASSUMED_NOISE: f64 = 0.02;

/// The distance between a benchmark's present level and an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// If the environment has changed since, this is converted to the present one.
    pub before: f64,
    pub after: f64,
    /// The gap has been there since this shift.
    pub first: Shift,
    /// This shift has made the most of it.
    pub largest: Shift,
    /// This is false while too few runs have it for a lasting change.
    pub is_lasting: bool,
}

impl Gap {
    /// Returns the index of the first run that had any of the gap.
    pub fn first_run(&self) -> usize {
        self.first.first_run()
    }

    pub fn diff(&self) -> f64 {
        shift::diff(self.before, self.after)
    }

    pub fn harm(&self, better: Better) -> f64 {
        shift::harm(self.diff(), better)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// This is what its slowdowns and gains come to. It is `None` if it is where it was.
    #[serde(skip_serializing_if = "is_default")]
    pub overall: Option<Gap>,
    /// This slowdown has not been undone, although an earlier gain may offset it.
    #[serde(skip_serializing_if = "is_default")]
    pub slowdown: Option<Gap>,
    /// The newest few runs are all clearly worse than those before them.
    #[serde(skip_serializing_if = "is_default")]
    pub suspicion: Option<Gap>,
}

impl Standing {
    /// `lineage` has the eras that lead up to the present, newest first.
    pub(super) fn of(lineage: &[Era], better: Better) -> Self {
        let course = Course::of(lineage, better);
        let open = course.open_slowdown();
        let slowdown = open.map(|(index, was)| course.gap(index, was));

        let net = course.net(open.map(|(index, _)| index));
        let is_worse = net.as_ref().is_some_and(|net| net.harm(better) > 0.0);
        Self {
            overall: if is_worse { slowdown.clone() } else { net },
            slowdown,
            suspicion: lineage[0].suspicion(better),
        }
    }

    /// Joins the standings of machines that take turns. A slowdown on any of them is open, and one
    /// that they share dates from the first that showed it.
    pub(super) fn worst(all: Vec<Self>, better: Better) -> Self {
        let harm = |gap: &Option<Gap>| gap.as_ref().map_or(0.0, |gap| gap.harm(better));
        let suspicions = all.iter().map(|one| &one.suspicion);
        let suspicion = suspicions.max_by(|a, b| harm(a).total_cmp(&harm(b)));
        let suspicion = suspicion.cloned().flatten();

        let largest = all
            .iter()
            .map(|one| harm(&one.slowdown))
            .fold(0.0, f64::max);
        let is_among_worst = |one: &Self| harm(&one.slowdown) >= MAIN_SHARE * largest;
        let since = |one: &Self| {
            let gap = one.slowdown.as_ref().or(one.overall.as_ref());
            gap.map_or(usize::MAX, Gap::first_run)
        };
        let chosen = all.into_iter().filter(is_among_worst).min_by_key(since);

        Self {
            suspicion,
            ..chosen.unwrap_or_default()
        }
    }

    /// Returns the slowdowns that have not been undone, the larger first.
    pub fn open(&self, better: Better) -> impl Iterator<Item = &Gap> {
        let mut open: Vec<&Gap> = self.slowdown.iter().chain(&self.suspicion).collect();
        open.sort_by(|a, b| b.harm(better).total_cmp(&a.harm(better)));
        open.into_iter()
    }

    pub fn gaps(&self) -> impl Iterator<Item = &Gap> {
        [&self.overall, &self.slowdown, &self.suspicion]
            .into_iter()
            .flatten()
    }
}

/// A stretch up to some run, with its shifts.
pub(super) struct Era<'a> {
    stretch: &'a Stretch,
    shifts: &'a [Shift],
    /// These of the stretch's runs follow the last shift.
    last_runs: std::ops::Range<usize>,
}

impl<'a> Era<'a> {
    /// The stretch must have a run before the track's run `end`.
    pub fn new(stretch: &'a Stretch, shifts: &'a [Shift], end: usize) -> Self {
        let shifts = &shifts[..shifts.partition_point(|shift| shift.to < end)];
        let start = shifts
            .last()
            .map_or(0, |last| stretch.count_before(last.to));
        Self {
            stretch,
            shifts,
            last_runs: start..stretch.count_before(end),
        }
    }

    pub fn first_run(&self) -> usize {
        self.stretch.runs[0]
    }

    pub fn noise(&self) -> Option<f64> {
        self.stretch.noise(self.last_runs.clone())
    }

    /// Returns the level at its end. That is the last shift's, unless the runs have crept away.
    fn level(&self) -> f64 {
        let level = self.stretch.level(self.last_runs.clone());
        let Some(last) = self.shifts.last() else {
            return level;
        };

        let creep = shift::size(shift::diff(last.after, level)).abs();
        let is_negligible = creep < MIN_STEP.max(self.noise().unwrap_or_default());
        if is_negligible { last.after } else { level }
    }

    /// Returns the levels by which it is joined to the eras before and after it. Zero cannot be
    /// converted to another environment, so the nearest level above it stands in.
    fn joints(&self) -> Option<(f64, f64)> {
        let first = self.shifts.first()?;
        let last = self.shifts.last()?;
        let above_zero = |level: f64, other: f64| if level > 0.0 { level } else { other };
        Some((
            above_zero(first.before, first.after),
            above_zero(self.level(), last.before),
        ))
    }

    fn suspicion(&self, better: Better) -> Option<Gap> {
        let stretch = self.stretch;
        let logs = &stretch.logs[self.last_runs.clone()];
        let mut counts = SUSPECTED_RUNS.rev().filter(|count| *count < logs.len());

        counts.find_map(|count| {
            let (old, new) = logs.split_at(logs.len() - count);
            let old = &old[old.len().saturating_sub(NEARBY_RUNS)..];
            if !is_clearly_worse(old, new, better) {
                return None;
            }

            let to = self.last_runs.end - count;
            let shift = Shift {
                cause: Cause::Step,
                from: stretch.runs[to - 1],
                to: stretch.runs[to],
                before: stretch.value(median(old)),
                after: stretch.value(median(new)),
            };
            Some(Gap {
                before: shift.before,
                after: shift.after,
                first: shift.clone(),
                largest: shift,
                is_lasting: false,
            })
        })
    }
}

/// Returns whether each of the new logarithms is worse than nearly all of the old ones, and far
/// beyond their noise.
fn is_clearly_worse(old: &[f64], new: &[f64], better: Better) -> bool {
    let cost = |log: &f64| better.sign() * log;
    let best_new = new.iter().map(cost).fold(f64::INFINITY, f64::min);
    let as_bad = old.iter().filter(|log| cost(log) >= best_new).count();
    if as_bad > old.len() / 10 {
        return false;
    }

    let noise = if old.len() < MIN_NOISE_RUNS {
        ASSUMED_NOISE
    } else {
        stats::noise(old)
    };
    best_new - cost(&median(old)) >= MIN_STEP.max(MIN_SUSPECTED_NOISES * noise)
}

/// A shift, with its levels as logarithms that say how much worse they are than the present one.
struct Move<'a> {
    shift: &'a Shift,
    before: f64,
    after: f64,
    /// A later level has undone the move if it is within this distance of `before`.
    tolerance: f64,
}

impl Move<'_> {
    fn harm(&self) -> f64 {
        self.after - self.before
    }
}

/// The moves that have led to a benchmark's present level. A change of environment is not one.
struct Course<'a> {
    /// The oldest comes first.
    moves: Vec<Move<'a>>,
    present: &'a Era<'a>,
    better: Better,
}

impl<'a> Course<'a> {
    fn of(lineage: &'a [Era], better: Better) -> Self {
        let mut moves: Vec<Move> = Vec::new();
        let mut offset = 0.0;
        for era in lineage {
            let Some((start, end)) = era.joints() else {
                continue;
            };
            let is_still_zero = moves.is_empty() && era.level() == 0.0 && lineage[0].level() == 0.0;
            let level = if is_still_zero { 0.0 } else { end };
            let cost = |value: f64| offset + shift::harm(shift::diff(level, value), better);
            let beyond_noise = MIN_DRIFT.max(3.0 * era.noise().unwrap_or_default());

            moves.extend(era.shifts.iter().rev().map(|shift| Move {
                shift,
                before: cost(shift.before),
                after: cost(shift.after),
                tolerance: (shift.harm(better).abs() / 2.0).clamp(MIN_STEP, beyond_noise),
            }));
            offset = cost(start);
        }
        moves.reverse();

        Self {
            moves,
            present: &lineage[0],
            better,
        }
    }

    /// Returns whether the level after a move is a short dip between two worse ones.
    fn is_dip(&self, index: usize) -> bool {
        let own = &self.moves[index];
        self.moves.get(index + 1).is_some_and(|next| {
            let is_brief = next.shift.from < own.shift.to + MIN_HELD_RUNS - 1;
            is_brief && own.harm() < 0.0 && next.harm() > 0.0
        })
    }

    /// Returns the move with which the open slowdown began, and the level that it has left.
    fn open_slowdown(&self) -> Option<(usize, f64)> {
        let mut open = Vec::new();
        let mut best_later: f64 = 0.0;
        for (index, own) in self.moves.iter().enumerate().rev() {
            if !self.is_dip(index) {
                best_later = best_later.min(own.after);
            }

            let follows_dip = index > 0 && self.is_dip(index - 1);
            let was = self.moves[index - usize::from(follows_dip)].before;
            if own.harm() > 0.0 && best_later - was >= own.tolerance {
                open.push((index, was));
            }
        }

        let (_, best) = *open.last()?;
        open.into_iter().find(|(_, was)| was / best >= MAIN_SHARE)
    }

    /// Returns what the moves come to, from a while before the open slowdown or the last move.
    fn net(&self, slowdown: Option<usize>) -> Option<Gap> {
        let last = slowdown.or(self.moves.len().checked_sub(1))?;
        let oldest_run = self.moves[last].shift.to.saturating_sub(MAX_OFFSET_RUNS);
        let first = self.moves.partition_point(|own| own.shift.to < oldest_run);

        let was = self.moves[first].before;
        if was.abs() < self.moves[first].tolerance {
            return None;
        }

        let has_made_it = |own: &Move| own.before / was >= MAIN_SHARE && own.harm() * was < 0.0;
        let since = first + self.moves[first..].iter().rposition(has_made_it)?;
        Some(self.gap(since, was))
    }

    /// Describes the gap to the level `was`, which the move with this index has opened.
    fn gap(&self, index: usize, was: f64) -> Gap {
        let first = &self.moves[index];
        let share = |own: &&Move| -own.harm() / was;
        let largest = self.moves[index..].iter();
        let largest = largest.max_by(|one, other| share(one).total_cmp(&share(other)));

        let after = self.present.level();
        Gap {
            before: first.shift.level_before(after, was, self.better),
            after,
            first: first.shift.clone(),
            largest: largest.unwrap_or(first).shift.clone(),
            is_lasting: true,
        }
    }
}
