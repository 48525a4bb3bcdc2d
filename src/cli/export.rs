//! `benchwarden export` writes the history to standard output.

use std::io::{BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use super::{Verdict, serve};
use crate::exchange::{Item, lines, table};
use crate::model::RepoName;
use crate::state::transfer;

#[derive(clap::Args)]
pub struct Args {
    /// [default: every repository]
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<RepoName>,
    /// jsonl has a run on each line, and the archive too; csv has a value on each line
    #[arg(long, value_parser = ["jsonl", "csv"], ignore_case = true, default_value = "jsonl")]
    format: String,
    /// Add every other record, to move a stopped server to another store. Keep that file private
    #[arg(long, conflicts_with_all = ["repo", "format"])]
    all: bool,
    /// The server's settings file, which says where the store is
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let database = serve::existing_database(&serve::settings(args.config.as_deref())?).await?;
    transfer::repositories(&database, args.repo.as_ref()).await?;
    let mut out = BufWriter::new(std::io::stdout());
    let as_table = args.format.eq_ignore_ascii_case("csv");
    if as_table {
        writeln!(out, "{}", table::COLUMNS.join(","))?;
    }

    let write = |item: Item| match item {
        _ if !as_table => Ok(out.write_all(lines::write(&item).as_bytes())?),
        Item::Run(home, point) => {
            let mut writer = csv::Writer::from_writer(Vec::new());
            table::lines(&home, &point).try_for_each(|cells| writer.write_record(cells))?;
            Ok(out.write_all(&writer.into_inner()?)?)
        }
        Item::Archived { .. } | Item::Record { .. } => Ok(()),
    };

    let written = transfer::export(&database, args.repo.as_ref(), args.all, write)
        .await
        .and_then(|()| Ok(out.flush()?));
    match written {
        // A reader that has left, as `head` does, is no error.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) =>
        {
            Err(error)
        }
        _ => Ok(Verdict::Fine),
    }
}
