//! Lists the paths that differ between base and head, for a command that chooses its work by them.

use std::path::Path;

use super::git::Git;
use super::mirror;
use crate::model::Sha;
use crate::protocol::Source;

/// The name of the list in the output folder. It is never read as a result file.
pub const FILE: &str = ".benchwarden-changed-paths";

/// Returns the list as a command reads it. A renamed file is in it under both of its names.
pub async fn list(
    source: &Source,
    mirror: &Path,
    base: &Sha,
    head: &Sha,
) -> anyhow::Result<Vec<u8>> {
    for commit in [base, head] {
        mirror::fetch(source, &source.url, mirror, commit).await?;
    }

    let arguments = [
        "diff-tree",
        "-r",
        "-z",
        "--name-only",
        "--no-renames",
        "--ignore-submodules=none",
        base.as_str(),
        head.as_str(),
    ];
    let paths = Git::within(mirror).run(&arguments, &[]).await?;
    Ok(as_lines(&paths))
}

/// Turns paths that end with a zero byte into lines. A line break inside a path is escaped, so that
/// its second half cannot pass for a path. Nothing is quoted, so that each line starts as its path.
fn as_lines(paths: &[u8]) -> Vec<u8> {
    let mut lines = Vec::with_capacity(paths.len());
    for &byte in paths {
        match byte {
            0 => lines.push(b'\n'),
            b'\n' => lines.extend(br"\n"),
            b'\r' => lines.extend(br"\r"),
            _ => lines.push(byte),
        }
    }
    lines
}
