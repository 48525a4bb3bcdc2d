//! `benchwarden init` writes a first config that suits the project in this checkout.

use std::path::Path;

use anyhow::Context;
use walkdir::{DirEntry, WalkDir};

use super::{ExitStatus, checkout_root, print};
use crate::config::{self, starter};
use crate::model::text;

const FOREIGN_FOLDERS: [&str; 7] = [
    "third_party",
    "thirdparty",
    "3rdparty",
    "external",
    "extern",
    "vendor",
    "node_modules",
];
/// These entries mark a folder as a submodule, a build folder of Cargo or CMake, or a Python
/// environment.
const FOREIGN_MARKS: [&str; 5] = [
    ".git",
    "CACHEDIR.TAG",
    "CMakeCache.txt",
    "pyvenv.cfg",
    "conda-meta",
];

#[derive(clap::Args)]
pub struct Args {
    /// Replace a config that is there already
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitStatus> {
    let root = checkout_root()?;
    let path = root.join(config::PATH);
    anyhow::ensure!(
        args.force || !path.exists(),
        "{} is there already; --force replaces it",
        config::PATH
    );

    let starter = starter::choose(&project_files(&root));
    let written = path
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| std::fs::write(&path, starter.config));
    written.with_context(|| format!("cannot write {}", path.display()))?;

    print(&match starter.found {
        Some(found) => format!(
            "Wrote {} for {found}. `benchwarden try` runs it.\n",
            config::PATH
        ),
        None => format!(
            "Wrote {}. Put your benchmark's command in it, and run `benchwarden try`.\n",
            config::PATH
        ),
    })?;

    Ok(ExitStatus::Success)
}

/// Reads the files that can change the choice of a starter. It leaves out what the project has
/// built, installed or vendored.
fn project_files(root: &Path) -> Vec<(String, String)> {
    let is_own = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let has_mark = || {
            FOREIGN_MARKS
                .iter()
                .any(|mark| entry.path().join(mark).exists())
        };
        entry.depth() == 0
            || !entry.file_type().is_dir()
            || !(name.starts_with('.') || FOREIGN_FOLDERS.contains(&&*name) || has_mark())
    };

    let read = |entry: DirEntry| {
        let path = entry
            .path()
            .strip_prefix(root)
            .ok()?
            .to_str()
            .filter(|path| starter::is_relevant(path))?;
        Some((
            path.to_owned(),
            text::decode(&crate::runner::read_file(entry.path()).ok()?).into_owned(),
        ))
    };

    WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_own)
        .flatten()
        .filter_map(read)
        .collect()
}
