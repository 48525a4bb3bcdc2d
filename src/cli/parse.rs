//! `benchwarden parse`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{Verdict, print};
use crate::formats::{self, Reading};
use crate::model::{Problem, Row, text};
use crate::report::{markdown, terminal, words};

#[derive(clap::Args)]
pub struct Args {
    /// A result file, or - for standard input
    file: PathBuf,
    /// The format's id
    #[arg(long, value_name = "ID", default_value = formats::AUTO)]
    format: String,
    /// Print every metric and sample as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<Verdict> {
    let name = args.file.file_stem().filter(|stem| *stem != "-").map_or("stdin".into(), |stem| stem.to_string_lossy());
    let reading = read(&args.file, &args.format, &name)?;
    print(&if args.json { serde_json::to_string_pretty(&reading)? + "\n" } else { table(&reading) })?;
    for problem in reading.problems.iter().filter(|_| !args.json || reading.rows.is_empty()) {
        let problem = Problem { file: Some(args.file.display().to_string()), ..problem.clone() };
        eprintln!("{}", text::one_line(&problem.to_string()));
    }
    anyhow::ensure!(!reading.rows.is_empty(), "no row could be read from {}", args.file.display());
    Ok(Verdict::Fine)
}

/// `name` names the rows that the tool leaves unnamed.
pub(super) fn read(path: &Path, format: &str, name: &str) -> anyhow::Result<Reading> {
    let read = || {
        let mut bytes = Vec::new();
        if path == "-" {
            std::io::stdin().take(formats::MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        } else {
            bytes = crate::runner::read_file(path)?;
        }
        anyhow::Ok(formats::read(&bytes, format, name)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn table(reading: &Reading) -> String {
    let word = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let cells = |row: &Row| {
        let shown = row.metrics.iter().enumerate().filter(|(index, metric)| *index == 0 || metric.coequal).map(
            |(_, metric)| {
                let better = word(serde_json::json!(metric.better)) + if metric.guessed { " (a guess)" } else { "" };
                [words::number(metric.value), metric.unit.clone(), better, metric.samples.len().to_string()]
            },
        );
        let figures: Vec<[String; 4]> = shown.chain(row.metrics.is_empty().then(Default::default)).collect();
        let about = [row.id.name.clone(), row.id.params_text(), word(serde_json::json!(row.status))];
        figures
            .into_iter()
            .map(|figures| [&about[..], &figures, &[row.note.clone().unwrap_or_default()]].concat())
            .collect::<Vec<_>>()
    };
    let rows: Vec<Vec<String>> = reading.rows.iter().flat_map(cells).collect();
    let headings = ["Name", "Parameters", "Status", "Value", "Unit", "Better", "Samples", "Note"];
    let table = if std::io::stdout().is_terminal() {
        terminal::table(&headings, &["Value", "Samples"], &rows)
    } else {
        let escaped: Vec<Vec<String>> =
            rows.iter().map(|row| row.iter().map(|cell| markdown::plain(cell)).collect()).collect();
        markdown::table(&headings, &["Value", "Samples"], &escaped)
    };
    format!("{} in the format {}\n\n{table}", text::count(reading.rows.len(), "row"), reading.format)
}
