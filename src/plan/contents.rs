//! Tells commits apart by the files that can change a stage's measurements, so that commits which
//! differ only in ignored files share them.

use serde::{Deserialize, Serialize};

use crate::config::Patterns;
use crate::model::{Digest, Side};

/// The digests of each side's files, without those that a stage ignores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub head: Digest,
    pub base: Option<Digest>,
}

impl Contents {
    /// Returns the digest of one commit. Each file is given as its path, and as anything that
    /// changes with its mode and its bytes.
    pub fn digest<'a, Version: Serialize>(
        files: impl IntoIterator<Item = (&'a str, Version)>,
        ignore: &Patterns,
    ) -> Digest {
        let kept: Vec<(&str, Version)> = files
            .into_iter()
            .filter(|(path, _)| !ignore.matches(path))
            .collect();
        Digest::of(&kept)
    }

    pub fn of(&self, side: Side) -> Option<&Digest> {
        match side {
            Side::Head => Some(&self.head),
            Side::Base => self.base.as_ref(),
        }
    }

    pub fn are_equal(&self) -> bool {
        self.base.as_ref() == Some(&self.head)
    }
}
