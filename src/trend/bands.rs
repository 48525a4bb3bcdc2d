//! Works out the band that a chart draws around a series.

use super::stretch::Stretch;
use super::{Cause, Series, Shift, Track};
use crate::model::stats::median;

/// The value that the runs lie around at one point, and how far they stray as a fraction.
#[derive(Clone, Copy)]
pub struct Band {
    pub level: f64,
    pub noise: f64,
}

/// Returns a band for each run that has one. The level is flat between two shifts, and follows a
/// straight line across each.
pub fn bands(track: &Track, series: &Series, shifts: &[Shift]) -> Vec<Option<Band>> {
    let mut bands = vec![None; track.runs.len()];
    for stretch in Stretch::all_of(track, series) {
        let is_own = |shift: &&Shift| {
            shift.cause != Cause::Environment && stretch.runs.binary_search(&shift.to).is_ok()
        };
        let own = shifts.iter().filter(is_own);
        let starts = own.clone().map(|shift| stretch.count_before(shift.to));
        let ends = own.map(|shift| stretch.count_before(shift.from));

        let starts = [0].into_iter().chain(starts);
        let ends = ends.chain([stretch.runs.len() - 1]);
        let mut last: Option<(usize, f64)> = None;
        for (start, end) in starts.zip(ends) {
            let end = end.max(start);
            let log = median(&stretch.logs[start..=end]);
            let noise = stretch.noise(start..end + 1);

            let first = last.map_or(start, |(last_end, _)| last_end + 1);
            for at in first..=end {
                let log_here = match last {
                    Some((from, old)) if at < start => {
                        old + (log - old) * (at - from) as f64 / (start - from) as f64
                    }
                    _ => log,
                };
                let level = stretch.value(log_here);
                bands[stretch.runs[at]] = noise.map(|noise| Band { level, noise });
            }
            last = Some((end, log));
        }
    }
    bands
}
