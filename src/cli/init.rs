//! `benchwarden init`.

use std::io::Write;

use anyhow::Context;

use super::{Verdict, checkout_root, print};
use crate::config;

#[derive(clap::Args)]
pub struct Args {
    /// Replace a config that is there already
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args) -> anyhow::Result<Verdict> {
    let path = checkout_root()?.join(config::PATH);
    anyhow::ensure!(args.force || !path.exists(), "{} is there already; --force replaces it", config::PATH);
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::File::create(&path)?.write_all(include_bytes!("../../config/starter.toml"))
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    print(&format!("Wrote {}. Put your benchmark's command in it, and run `benchwarden try`.\n", config::PATH))?;
    Ok(Verdict::Fine)
}
