//! Lists the files of a finished build, so that one which has since lost any is not reused. A
//! cleaner of temporary files deletes old ones, and a power cut leaves new ones empty.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

/// An entry starts with one of these marks, goes on with a path, and ends with a zero byte.
const HAS_CONTENT: u8 = b'+';
const MAY_BE_EMPTY: u8 = b'-';
/// `stat` counts blocks of this many bytes.
const BLOCK_BYTES: u64 = 512;

pub struct Inventory {
    pub entries: Vec<u8>,
    /// The room that the files take on the disk.
    pub bytes: u64,
}

pub fn take(checkout: &Path) -> Inventory {
    let mut entries = Vec::new();
    let mut bytes = 0;
    for entry in WalkDir::new(checkout).into_iter().flatten() {
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        let Ok(path) = entry.path().strip_prefix(checkout) else {
            continue;
        };

        let has_content = metadata.is_file() && metadata.len() > 0;
        entries.push(if has_content {
            HAS_CONTENT
        } else {
            MAY_BE_EMPTY
        });
        entries.extend(path.as_os_str().as_bytes());
        entries.push(0);
        bytes += metadata.blocks() * BLOCK_BYTES;
    }

    Inventory { entries, bytes }
}

/// Returns whether every listed file is still there, and has not been emptied.
pub fn is_complete(checkout: &Path, entries: &[u8]) -> bool {
    let is_there = |(mark, path): (&u8, &[u8])| {
        let metadata = checkout.join(OsStr::from_bytes(path)).symlink_metadata();
        metadata.is_ok_and(|metadata| *mark == MAY_BE_EMPTY || metadata.len() > 0)
    };

    let mut listed = entries
        .split(|byte| *byte == 0)
        .filter_map(<[u8]>::split_first);
    !entries.is_empty() && listed.all(is_there)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn files_may_be_added_and_changed_but_not_deleted_or_emptied() {
        let checkout = tempfile::tempdir().unwrap();
        let path = |name: &str| checkout.path().join(name);
        fs::write(path("object"), "code").unwrap();
        fs::write(path("stamp"), "").unwrap();
        let entries = take(checkout.path()).entries;

        fs::write(path("results"), "1").unwrap();
        fs::write(path("object"), "more code").unwrap();
        assert!(is_complete(checkout.path(), &entries));

        fs::write(path("object"), "").unwrap();
        assert!(!is_complete(checkout.path(), &entries));

        fs::write(path("object"), "code").unwrap();
        fs::remove_file(path("stamp")).unwrap();
        assert!(!is_complete(checkout.path(), &entries));
    }
}
