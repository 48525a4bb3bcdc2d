//! Finds the runs that a commit, a date or a branch stands for.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use crate::model::point::RunMeta;
use crate::model::{Digest, Sha, StageKey};

/// Git abbreviates an id to no fewer digits than this.
const MIN_PREFIX_DIGITS: usize = 4;

/// All that is needed to choose among a track's runs.
pub struct TrackIndex {
    pub branch: String,
    pub stage: StageKey,
    pub track: Digest,
    /// The newest run comes first.
    pub runs: Vec<IndexedRun>,
}

#[derive(PartialEq)]
pub struct IndexedRun {
    pub commit: Sha,
    pub measured_at: Timestamp,
    pub position: String,
}

impl From<RunMeta> for IndexedRun {
    fn from(run: RunMeta) -> Self {
        Self {
            position: run.position(),
            commit: run.commit.sha,
            measured_at: run.measured_at,
        }
    }
}

/// A point in the history of one branch.
#[derive(Clone, PartialEq)]
pub struct Revision {
    pub branch: String,
    pub point: Point,
}

#[derive(Clone, PartialEq)]
pub enum Point {
    /// This is the last run that had been measured by then.
    Time(Timestamp),
    /// This has a commit, and then its ancestors as far as they are known, the nearest first.
    Lineage(Vec<Sha>),
}

impl Revision {
    /// Returns the commit that was asked for, if one was.
    pub fn commit(&self) -> Option<&Sha> {
        match &self.point {
            Point::Time(_) => None,
            Point::Lineage(commits) => commits.first(),
        }
    }

    /// Returns the runs of a track that can stand for this revision, the best first.
    pub fn candidates<'a>(&self, track: &'a TrackIndex) -> Vec<&'a IndexedRun> {
        let runs = track.runs.iter();
        match &self.point {
            Point::Time(until) => runs.filter(|run| run.measured_at <= *until).collect(),
            Point::Lineage(commits) => {
                let newest: HashMap<&Sha, _> = runs.rev().map(|run| (&run.commit, run)).collect();
                let measured = commits.iter().filter_map(|commit| newest.get(commit));
                measured.copied().collect()
            }
        }
    }
}

/// Reads a date as its last moment, and a time without a zone as UTC.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    // Without its hyphens, a date could be a commit's id.
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    if let Ok(moment) = text.parse() {
        return Some(moment);
    }

    let local = match text.len() {
        10 => text.parse::<Date>().ok()?.at(23, 59, 59, 999_999_999),
        _ => text.parse::<DateTime>().ok()?,
    };
    TimeZone::UTC.to_timestamp(local).ok()
}

pub fn may_be_commit(text: &str) -> bool {
    text.len() >= MIN_PREFIX_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns the measured commits whose ids start like this, each with the first branch that has it.
pub fn commits_like<'a>(prefix: &str, tracks: &'a [TrackIndex]) -> HashMap<&'a Sha, &'a str> {
    let prefix = prefix.to_ascii_lowercase();
    let mut found = HashMap::new();
    for track in tracks {
        let commits = track.runs.iter().map(|run| &run.commit);
        for commit in commits.filter(|commit| commit.as_str().starts_with(&prefix)) {
            found.entry(commit).or_insert(track.branch.as_str());
        }
    }
    found
}

/// Returns the branch that has measured the nearest of a commit's ancestors.
pub fn nearest_branch<'a>(lineage: &[Sha], tracks: &'a [TrackIndex]) -> Option<&'a str> {
    let distances: HashMap<&Sha, usize> = lineage.iter().zip(0..).collect();
    let distance = |track: &'a TrackIndex| {
        let own = track
            .runs
            .iter()
            .filter_map(|run| distances.get(&run.commit));
        Some((own.min()?, track.branch.as_str()))
    };

    let nearest = tracks
        .iter()
        .filter_map(distance)
        .min_by_key(|(own, _)| *own);
    nearest.map(|(_, branch)| branch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_means_its_end_and_digits_alone_are_no_date() {
        for (text, expected) in [
            ("2026-03-01", Some("2026-03-01T23:59:59.999999999Z")),
            ("2026-03-01 14:30", Some("2026-03-01T14:30:00Z")),
            ("2026-03-01T14:30:00+02:00", Some("2026-03-01T12:30:00Z")),
            ("20260301", None),
            ("2026-13-01", None),
            ("2026-rc1", None),
        ] {
            let time = parse_time(text).map(|time| time.to_string());
            assert_eq!(time.as_deref(), expected, "{text}");
        }
    }
}
