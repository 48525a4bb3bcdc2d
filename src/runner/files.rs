//! Lists and deletes what lies in the runner's folder, and says how much room there is.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use walkdir::WalkDir;

/// A write that fails for lack of room may leave a little unused.
const MIN_FREE_BYTES: u64 = 256 << 10;

/// Returns how much this user may still write to the disk that has this folder.
pub fn free_bytes(folder: &Path) -> u64 {
    let Ok(disk) = rustix::fs::statvfs(folder) else {
        return u64::MAX;
    };
    let is_out_of_inodes = disk.f_files > 0 && disk.f_ffree == 0;
    let blocks = if is_out_of_inodes {
        0
    } else if rustix::process::geteuid().is_root() {
        disk.f_bfree
    } else {
        disk.f_bavail
    };
    blocks.saturating_mul(disk.f_frsize)
}

pub fn is_disk_full(folder: &Path) -> bool {
    free_bytes(folder) < MIN_FREE_BYTES
}

/// Lists a folder, which is empty if it does not exist.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

/// Deletes a file, or a folder with all that is in it. It need not exist.
pub fn remove(path: &Path) -> anyhow::Result<()> {
    if !path.exists() || fs::remove_file(path).is_ok() || fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }

    // Go and Bazel leave folders that are read-only.
    let all = WalkDir::new(path).into_iter().flatten();
    for folder in all.filter(|entry| entry.file_type().is_dir()) {
        let writable = fs::Permissions::from_mode(0o700);
        drop(fs::set_permissions(folder.path(), writable));
    }

    fs::remove_dir_all(path).with_context(|| format!("cannot delete {}", path.display()))
}
