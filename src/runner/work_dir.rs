//! Gives a process a folder that no other benchwarden uses.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

/// A folder that this process has to itself.
pub struct LockedFolder {
    pub(super) folder: PathBuf,
    /// A random id that is kept in the folder, so that whoever locks the folder has the same id
    /// after a restart.
    pub id: String,
    _lock: File,
}

/// Locks the first numbered folder below `root` that no other runner is in.
pub fn lock_free_folder(root: &Path) -> anyhow::Result<LockedFolder> {
    for number in 0..1024 {
        if let Some(work_dir) = try_lock_folder(&root.join(number.to_string()))? {
            return Ok(work_dir);
        }
    }

    bail!("the work folder has no free seat")
}

pub fn private_folder(folder: &Path) -> anyhow::Result<()> {
    let mut builder = fs::DirBuilder::new();
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(folder)
        .with_context(|| format!("cannot create {}", folder.display()))
}

/// Locks a folder for this process, and fails if another process has it.
pub fn lock_folder(folder: &Path) -> anyhow::Result<LockedFolder> {
    try_lock_folder(folder)?
        .ok_or(TryLockError::WouldBlock)
        .with_context(|| in_use(folder))
}

fn in_use(folder: &Path) -> String {
    format!("{} is in use by another benchwarden", folder.display())
}

/// Locks a folder for this process, or returns `None` if another process has it.
fn try_lock_folder(folder: &Path) -> anyhow::Result<Option<LockedFolder>> {
    private_folder(folder)?;
    let path = folder.join("id");
    let lock = File::options()
        .create(true)
        .append(true)
        .open(&path)
        .with_context(|| format!("cannot write in {}", folder.display()))?;

    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(error) => return Err(error).with_context(|| in_use(folder)),
    }

    if lock.metadata()?.len() == 0 {
        fs::write(&path, format!("{:016x}", fastrand::u64(..)))?;
    }

    Ok(Some(LockedFolder {
        folder: folder.canonicalize()?,
        id: fs::read_to_string(&path)?.trim().to_owned(),
        _lock: lock,
    }))
}
