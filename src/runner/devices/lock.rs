//! Provides the locks that all runners on a machine share. They are file locks, so a runner that
//! dies releases its own.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Locks(PathBuf);

impl Locks {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        if !folder.is_dir() {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            // Runners may belong to different users.
            drop(fs::set_permissions(
                folder,
                fs::Permissions::from_mode(0o1777),
            ));
        }

        Ok(Self(folder.to_owned()))
    }

    /// Takes a lock without waiting, or returns `None` if another holder has it.
    pub fn try_acquire(&self, name: &str, shared: bool) -> anyhow::Result<Option<File>> {
        let path = self.0.join(name.replace('/', "_"));
        // Reading is enough to lock, and is all that another user's file allows.
        let file = File::create_new(&path)
            .or_else(|_| File::open(&path))
            .with_context(|| format!("cannot open the lock {}", path.display()))?;

        let locked = if shared {
            file.try_lock_shared()
        } else {
            file.try_lock()
        };
        match locked {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    async fn acquire(&self, name: &str, shared: bool) -> anyhow::Result<File> {
        loop {
            match self.try_acquire(name, shared)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Takes the machine's lock, which all work holds. The lock is shared unless the caller wants
    /// the machine `alone`. Whoever waits for it holds a second lock as a turnstile, so that a
    /// stream of others cannot starve them.
    pub async fn machine(&self, alone: bool) -> anyhow::Result<File> {
        let _turnstile = self.acquire("door", false).await?;
        self.acquire("machine", !alone).await
    }
}
