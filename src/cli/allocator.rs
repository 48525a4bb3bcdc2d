//! Keeps glibc from hoarding the memory that the server has freed.
//!
//! glibc gives threads heaps of their own, and what one heap has free serves no other. Work moves
//! between threads, so in the end each heap is as large as the largest run. It also stops returning
//! large buffers to the system once it has seen one freed. With 50,000 rows, the two together take
//! more memory than the work itself.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SETTINGS: [(&str, &str); 2] = [
    ("MALLOC_ARENA_MAX", "1"),
    ("MALLOC_MMAP_THRESHOLD_", "1048576"),
];

/// Replaces the process with one that has the same id and arguments, and glibc's settings in its
/// environment. glibc reads them only at the start, and to set them later takes unsafe code.
///
/// It returns if all are set already, as they are the second time or by an operator. Jobs do not
/// inherit them.
pub fn restart_with_settings() {
    let mut missing = Vec::from(SETTINGS);
    missing.retain(|(name, _)| env::var_os(name).is_none());
    if missing.is_empty() || !cfg!(target_env = "gnu") {
        return;
    }

    let mut arguments = env::args_os();
    let name = arguments.next().unwrap_or_default();
    let error = match env::current_exe() {
        Ok(program) => Command::new(program)
            .arg0(name)
            .args(arguments)
            .envs(missing)
            .exec(),
        Err(error) => error,
    };
    tracing::warn!("the server may take more memory than it needs: {error}");
}
