//! Which shifts have been announced. A shift's ends and size move a little as runs come in, so it
//! is known again by its place and direction.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, Series, Shift, Track};
use crate::model::Digest;

/// How many runs a shift's ends may move by.
const MAX_MOVE_RUNS: usize = 2;
/// A shift that has grown by this much since it was announced is news again.
const MAX_GROWTH: f64 = 0.1;

/// By series.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Announced(BTreeMap<Digest, Vec<Announcement>>);

#[derive(Debug, Serialize, Deserialize)]
struct Announcement {
    cause: Cause,
    /// The positions of its runs.
    from: String,
    to: String,
    /// The logarithm of after / before.
    size: f64,
}

impl Announced {
    /// Whether this is the first time that the shift is met. It is noted either way.
    pub fn insert(&mut self, track: &Track, series: &Series, shift: &Shift) -> bool {
        let position = |run: usize| track.runs[run.min(track.runs.len() - 1)].position();
        let earliest = position(shift.from.saturating_sub(MAX_MOVE_RUNS));
        let latest = position(shift.to + MAX_MOVE_RUNS);
        let from = position(shift.from);
        let to = position(shift.to);
        let size = shift.diff().ln_1p();

        let all = self.0.entry(series.label.series()).or_default();
        let is_same = |known: &&mut Announcement| {
            // A small step may turn out to have been the start of a drift.
            let began_drift = (known.cause, shift.cause) == (Cause::Step, Cause::Drift)
                && size / known.size > 2.0;
            let follows = shift.cause == Cause::Step && from >= known.to;
            let overlaps = known.from < latest && known.to > earliest && !follows;
            overlaps
                && known.size * size > 0.0
                && size.abs() < known.size.abs() + MAX_GROWTH
                && !began_drift
        };
        if let Some(known) = all.iter_mut().find(is_same) {
            known.to = to.max(std::mem::take(&mut known.to));
            return false;
        }

        all.push(Announcement {
            cause: shift.cause,
            from,
            to,
            size,
        });
        true
    }

    /// Forgets what lies before a track's runs.
    pub fn trim(&mut self, track: &Track) {
        let Some(first) = track.runs.first().map(|run| run.position()) else {
            return;
        };
        self.0
            .values_mut()
            .for_each(|all| all.retain(|known| known.to >= first));
        self.0.retain(|_, all| !all.is_empty());
    }
}
