//! Measurements that outlive their run, so that other runs can reuse them.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::subjects::data_prefix;
use crate::model::{
    CaseEvidence, Digest, Environment, PackedCase, PackedMeasurement, RepoId, Subject,
};
use crate::state::key::{Key, Prefix};
use crate::verdict::Lessons;

/// An older measurement is taken again.
pub const MAX_AGE: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CachedMeasurement {
    #[serde(serialize_with = "PackedMeasurement::serialize_packed")]
    pub measurement: PackedMeasurement,
    pub at: Timestamp,
    /// The pull request whose head was measured. The measurement is deleted with it, unless
    /// another subject has come to rely on it.
    pub owner: Option<Subject>,
    /// The number of runs that have seen the case crash.
    pub crashes: u32,
}

/// Notes that a subject made a shared measurement. It names the files that were measured, as
/// `Run::source` does.
#[derive(Serialize, Deserialize)]
pub struct OwnedMeasurement(pub String);

/// All the measurements that settled a case which had to run again, for one head and one base.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum CachedCase {
    Packed(PackedCase),
    Format2(CaseEvidence),
}

impl CachedCase {
    pub fn evidence(&self) -> &CaseEvidence {
        match self {
            Self::Packed(PackedCase(evidence)) | Self::Format2(evidence) => evidence,
        }
    }
}

/// What pull requests have taught of the noise of one stage, in one environment.
#[derive(Serialize, Deserialize)]
pub struct LearntNoise {
    pub lessons: Lessons,
    pub at: Timestamp,
}

/// The digest of the files, method and environment from which a track last got a point.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct LastMeasured(pub Digest);

pub fn last_measured(repo: RepoId, track: &Digest) -> Key<LastMeasured> {
    Key::new(format!("last-measured/{repo}/{track}"))
}

pub fn all_shared() -> Prefix<CachedMeasurement> {
    Prefix::new("measured/")
}

/// A measurement that serves the whole repository.
pub fn shared(repo: RepoId, digest: &Digest) -> Key<CachedMeasurement> {
    all_shared().key(format_args!("{repo}/{digest}"))
}

/// A measurement that serves only its own subject. See `Spec::shares_measurements`.
pub fn private(subject: &Subject, digest: &Digest) -> Key<CachedMeasurement> {
    Key::new(format!("{}measured/{digest}", data_prefix(subject)))
}

pub(super) fn all_owned(subject: &Subject) -> Prefix<OwnedMeasurement> {
    Prefix::new(format!("{}owns/", data_prefix(subject)))
}

pub fn owned(subject: &Subject, digest: &Digest) -> Key<OwnedMeasurement> {
    all_owned(subject).key(digest)
}

pub fn case(subject: &Subject, head: &Digest, base: &Digest) -> Key<CachedCase> {
    Key::new(format!("{}cases/{head}-{base}", data_prefix(subject)))
}

pub fn all_noise() -> Prefix<LearntNoise> {
    Prefix::new("noise/")
}

pub fn noise(repo: RepoId, lineage: &Digest, environment: &Environment) -> Key<LearntNoise> {
    all_noise().key(format_args!(
        "{repo}/{}",
        Digest::of(&(lineage, environment))
    ))
}
