//! Says how a stage's shell is started, on the machine and in a container.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio::process::Command;

use super::host;
use crate::config::Shell;

/// With these options, bash stops at the first command that fails, also inside a pipe.
const BASH_OPTIONS: [&str; 3] = ["-e", "-o", "pipefail"];
const NEEDS_BASH: &str = r#"the stage has shell = "bash""#;

/// Returns the command that runs a script as a process. It fails if the machine lacks the shell.
pub fn command(shell: Shell, script: &str) -> anyhow::Result<Command> {
    let mut command = match shell {
        Shell::Sh => Command::new("/bin/sh"),
        Shell::Bash => {
            let bash = find_program("bash")
                .with_context(|| format!("{NEEDS_BASH}, and the runner has no bash"))?;
            let mut command = Command::new(bash);
            command.args(BASH_OPTIONS);
            command
        }
    };

    command.arg("-c").arg(script);
    Ok(command)
}

/// Returns the line of `sh` that runs the script in `$0`, for a container. If the image lacks the
/// shell, the line says so and fails as a missing command does.
pub fn in_container(shell: Shell) -> String {
    match shell {
        Shell::Sh => r#"sh -c "$0""#.to_owned(),
        Shell::Bash => {
            let run = format!(r#"bash {} -c "$0""#, BASH_OPTIONS.join(" "));
            let refuse = format!("echo '{NEEDS_BASH}, and its image has no bash' >&2; exit 127");
            format!("if command -v bash > /dev/null; then {run}; else {refuse}; fi")
        }
    }
}

/// Looks on the runner's own `PATH`, since a stage's `env` may give its commands another.
fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&host::search_path())
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_container_only_bash_sees_a_failure_inside_a_pipe() {
        let status = |shell| {
            let mut sh = std::process::Command::new("sh");
            sh.args(["-c", &in_container(shell), "(exit 3) | cat; true"]);
            sh.status().unwrap().code()
        };

        assert_eq!(status(Shell::Sh), Some(0));
        assert_eq!(status(Shell::Bash), Some(3));
    }
}
