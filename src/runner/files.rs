//! Lists and deletes what lies in the runner's folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use walkdir::WalkDir;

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
