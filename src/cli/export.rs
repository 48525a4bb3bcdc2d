//! `benchwarden export` writes the history to standard output.

use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::path::PathBuf;

use super::{ExitStatus, serve};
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

pub async fn run(args: Args) -> anyhow::Result<ExitStatus> {
    let database = serve::existing_database(&serve::settings(args.config.as_deref())?).await?;
    transfer::repositories(&database, args.repo.as_ref()).await?;

    let mut output = Output {
        stdout: BufWriter::new(io::stdout()),
        reader_has_left: false,
    };
    let as_table = args.format.eq_ignore_ascii_case("csv");
    if as_table {
        writeln!(output.stdout, "{}", table::COLUMNS.join(","))?;
    }

    let emit = |item: Item| {
        if as_table {
            output.write(&csv_lines(&item)?)
        } else {
            output.write(lines::write(&item).as_bytes())
        }
    };
    let exported = transfer::export(&database, args.repo.as_ref(), args.all, emit)
        .await
        .and_then(|()| output.flush());

    // A reader that has left, as `head` does, is no error.
    if !output.reader_has_left {
        exported?;
    }
    Ok(ExitStatus::Success)
}

/// Returns a line for each of a run's values. Other items have no place in the table.
fn csv_lines(item: &Item) -> anyhow::Result<Vec<u8>> {
    let Item::Run(home, point) = item else {
        return Ok(Vec::new());
    };

    let mut writer = csv::Writer::from_writer(Vec::new());
    table::lines(home, point).try_for_each(|cells| writer.write_record(cells))?;
    Ok(writer.into_inner()?)
}

struct Output {
    stdout: BufWriter<Stdout>,
    /// Whether a write has failed because the pipe was closed at its other end.
    reader_has_left: bool,
}

impl Output {
    fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.stdout
            .write_all(bytes)
            .map_err(|error| self.note_failure(error))
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.stdout
            .flush()
            .map_err(|error| self.note_failure(error))
    }

    fn note_failure(&mut self, error: io::Error) -> anyhow::Error {
        self.reader_has_left = error.kind() == ErrorKind::BrokenPipe;
        error.into()
    }
}
