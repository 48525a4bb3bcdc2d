//! A lasting change of one benchmark.

use jiff::Timestamp;
use serde::Serialize;

use crate::model::Sha;
use crate::model::point::Label;
use crate::report::shifts;
use crate::trend::{Cause, Explainer, Explanation, Shift, Track};

#[derive(Serialize)]
pub struct Change {
    pub kind: Cause,
    /// The last commit at the old level.
    pub from: Sha,
    /// The first commit at the new level.
    pub to: Sha,
    pub at: Timestamp,
    pub before: f64,
    pub after: f64,
    pub diff: f64,
    pub verdict: String,
    pub compare_url: String,
    /// These acceptances explain the change. The last merge comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<Explanation>,
    #[serde(skip)]
    pub mark: &'static str,
    /// The range of commits, as a page shows it.
    #[serde(skip)]
    pub commits: String,
    /// The indices of `from` and `to` among the runs.
    #[serde(skip)]
    pub runs: (usize, usize),
}

impl Change {
    /// `source` is the repository's address on GitHub.
    pub(super) fn of(
        track: &Track,
        label: &Label,
        shift: &Shift,
        source: &str,
        explainer: &Explainer,
    ) -> Self {
        let from = &track.runs[shift.from];
        let to = &track.runs[shift.to];
        let (mark, verdict) = shifts::verdict(label, shift, from, to);
        let (commits, compare_url) = shifts::range(source, from, to);

        Self {
            kind: shift.cause,
            from: from.commit.sha.clone(),
            to: to.commit.sha.clone(),
            at: to.measured_at,
            before: shift.before,
            after: shift.after,
            diff: shift.diff(),
            verdict,
            compare_url,
            accepted: explainer.shift(track, label, shift),
            mark,
            commits,
            runs: (shift.from, shift.to),
        }
    }
}
