//! `benchwarden import` brings history into the store from an export, another tool's results, or
//! the backup.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use secrecy::ExposeSecret;
use walkdir::WalkDir;

use super::{ExitStatus, print, read_text, serve};
use crate::clock::Clock;
use crate::config::settings::Settings;
use crate::exchange::{self, Item, Reading, Target, lines, migraphx};
use crate::github::App;
use crate::model::{Problem, RepoName, Testbed, text};
use crate::protocol::Source;
use crate::runner::git::Git;
use crate::state::transfer::{self, Importer};

/// This limits a file that is read whole, and one line of an export, which is read line by line.
const MAX_BYTES: u64 = 1 << 30;
const MAX_PROBLEMS: usize = 100;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["paths", "from_backup"]).required(true))]
#[command(after_help = "The exit status is 1 if some records were left out, and 2 if all were.")]
pub struct Args {
    /// An export, a CSV, a data.js, or - for standard input. A folder is searched for MIGraphX's
    /// result folders, data.js, and a backup's history
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read the history in the backup repositories
    #[arg(long, conflicts_with_all = ["repo", "branch", "stage", "testbed"])]
    from_backup: bool,
    /// Where the runs go [default: as the file says]
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<RepoName>,
    /// [default: as the file says, or else the default branch]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// [default: as the file says, or else perf]
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// [default: as the file says]
    #[arg(long, value_name = "LABEL")]
    testbed: Option<Testbed>,
    /// The server's settings file, which says where the store is
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

struct Import {
    importer: Importer,
    target: Target,
    from_backup: bool,
    runs: Counts,
    others: Counts,
    problems: usize,
}

#[derive(Default)]
struct Counts {
    new: usize,
    /// This many were in the store already.
    known: usize,
}

pub async fn run(args: Args) -> anyhow::Result<ExitStatus> {
    let mut settings = serve::settings(args.config.as_deref())?;
    if let Some(missing) = args
        .paths
        .iter()
        .find(|path| *path != Path::new("-") && !path.exists())
    {
        anyhow::bail!("there is no {}", missing.display());
    }

    crate::runner::private_folder(&settings.data_dir)?;
    if serve::lacks_store(&settings) {
        eprintln!(
            "note: this starts a new store in {}",
            settings.data_dir.display()
        );
    }

    let database = serve::open_database(&settings).await?;
    let default_branches = transfer::repositories(&database, None)
        .await?
        .into_iter()
        .map(|repo| (repo.name, repo.default_branch))
        .collect();

    // A date without a zone may be a day ahead.
    let latest = Some(Clock::system().now() + jiff::SignedDuration::from_hours(24));
    let target = Target {
        repo: args.repo,
        branch: args.branch,
        stage: args.stage,
        testbed: args.testbed,
        default_branches,
        latest,
    };

    let mut import = Import {
        importer: Importer::new(database, args.from_backup),
        target,
        from_backup: args.from_backup,
        runs: Counts::default(),
        others: Counts::default(),
        problems: 0,
    };

    if args.from_backup {
        import.import_backups(&mut settings).await?;
    }
    for path in &args.paths {
        import.import_path(path, Path::new("")).await?;
    }

    import.importer.survey().await?;
    import.report()
}

/// Opens standard input as a file, which has a size if a file was redirected to it.
fn standard_input() -> std::io::Result<File> {
    Ok(std::io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Finds the file with this name in a folder, in any letter case.
fn find_in(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut entries = Path::new(".").join(folder).read_dir().ok()?.flatten();
    entries
        .find(|entry| entry.file_name().eq_ignore_ascii_case(name))
        .map(|entry| folder.join(entry.file_name()))
}

impl Import {
    /// Prints the notes and the totals. It is an error if no record at all could be read.
    fn report(&self) -> anyhow::Result<ExitStatus> {
        for note in self.importer.notes.iter().take(MAX_PROBLEMS) {
            eprintln!("note: {}", text::one_line(note));
        }
        if self.problems > MAX_PROBLEMS {
            let unlisted = self.problems - MAX_PROBLEMS;
            eprintln!("and {}", text::count(unlisted, "more problem"));
        }

        let found = self.runs.new + self.runs.known + self.others.new + self.others.known;
        ensure!(found > 0, "nothing was found that could be imported");

        let runs = text::count(self.runs.new, "run");
        let others = if self.others.new > 0 {
            format!(" and {}", text::count(self.others.new, "other record"))
        } else {
            String::new()
        };
        let known = self.runs.known;
        let problems = text::count(self.problems, "problem");
        print(&format!(
            "Imported {runs}{others}; {known} there already, {problems}.\n"
        ))?;
        Ok(ExitStatus::of(self.problems == 0))
    }

    /// Imports the history in each backup repository. It clones with git, which takes one request
    /// where the API would take one for each run.
    async fn import_backups(&mut self, settings: &mut Settings) -> anyhow::Result<()> {
        let credentials = serve::credentials(settings)?;
        let no_credentials = "the App's credentials are not set; set them, \
            or clone the backup repository and import that folder";
        let app = App::new(
            &settings.github.api,
            credentials.context(no_credentials)?,
            Clock::system(),
        )?;
        ensure!(
            !settings.backup_repos().is_empty(),
            "no backup repository is set; set BENCHWARDEN_BACKUP_REPO"
        );

        for name in settings.backup_repos() {
            let scratch = tempfile::tempdir_in(&settings.data_dir)?;
            let server = settings.github.web.clone();
            let fetch = async {
                let installation = app.installation_of(name).await?;
                let repo = app.repo(installation, name).info().await?;
                let token = app.read_token(installation, vec![repo.id], false).await?;

                let token = token.map(|token| token.expose_secret().to_owned());
                let source = Source {
                    url: format!("{server}/{name}.git"),
                    server,
                    origin: None,
                    token,
                };
                Git::within(scratch.path())
                    .reading(&source)
                    .text(&["clone", "-q", "--depth=1", "--", &source.url, name.as_str()])
                    .await
            };

            fetch
                .await
                .with_context(|| format!("cannot fetch {name}"))?;
            self.import_path(&scratch.path().join(name.as_str()), scratch.path())
                .await?;
        }

        Ok(())
    }

    /// Imports a file, standard input, or what is recognised below a folder. Messages leave out
    /// `hidden` from the start of a path.
    async fn import_path(&mut self, path: &Path, hidden: &Path) -> anyhow::Result<()> {
        if path == Path::new("-") {
            return self.import_file("standard input", standard_input()?).await;
        }

        let entries = WalkDir::new(path)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git");
        for entry in entries {
            let entry = entry?;
            let file = entry.path();
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let shown = file.strip_prefix(hidden).unwrap_or(file);
            let named = entry.depth() == 0 && !file.is_dir();
            let in_history = name.ends_with(".jsonl") && file.iter().any(|part| part == "history");
            let folder = file.parent().unwrap_or(file);
            let is_migraphx = name == migraphx::RESULTS
                && (!named || find_in(folder, migraphx::COMMIT).is_some());

            if !named && !entry.file_type().is_file() {
                continue;
            }
            if self.from_backup && !in_history {
                continue;
            }

            if is_migraphx {
                let reading = self
                    .read_migraphx(file, folder)
                    .unwrap_or_else(|error| unreadable(&error));
                let locate = |file: Option<&str>| {
                    let path = folder.join(file.unwrap_or(migraphx::RESULTS));
                    path.display().to_string()
                };
                self.import_reading(reading, locate).await?;
            } else if named || in_history || name == "data.js" {
                let opened =
                    File::open(file).with_context(|| format!("cannot read {}", shown.display()))?;
                self.import_file(&shown.display().to_string(), opened)
                    .await?;
            } else if name == migraphx::COMMIT && find_in(folder, migraphx::RESULTS).is_none() {
                self.importer.notes.insert(format!(
                    "{} has no {}",
                    folder.display(),
                    migraphx::RESULTS
                ));
            } else if entry.depth() == 1 && (name.ends_with(".csv") || name.ends_with(".jsonl")) {
                self.importer.notes.insert(format!(
                    "{} was not read; name it to import it",
                    shown.display()
                ));
            }
        }

        Ok(())
    }

    fn read_migraphx(&self, results: &Path, folder: &Path) -> anyhow::Result<Reading> {
        let commit =
            find_in(folder, migraphx::COMMIT).context("there is no commit.txt beside it")?;
        let commit = read_text(&commit)?;
        let rocm = find_in(folder, migraphx::ROCM)
            .map(|file| read_text(&file))
            .transpose()?
            .unwrap_or_default();

        let folder = Path::new(".").join(folder).canonicalize()?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let results = read_text(results)?;

        let files = migraphx::Folder {
            name: &name,
            results: &results,
            commit: &commit,
            rocm: &rocm,
        };
        Ok(migraphx::read(&files, &self.target))
    }

    /// Imports an export line by line, and any other input whole.
    async fn import_file(&mut self, name: &str, file: File) -> anyhow::Result<()> {
        let too_large =
            || format!("{name} is larger than the limit of 1 GiB; split it, or use JSON lines");
        let size = file.metadata()?.len();
        let mut input = BufReader::new(file);
        let by_line = input.fill_buf()?.starts_with(b"{\"format\"");
        ensure!(by_line || size <= MAX_BYTES, too_large());

        let mut bytes = Vec::new();
        for number in 1.. {
            // A pipe has no size, and neither has a line until it has been read.
            bytes.clear();
            let mut limited = input.by_ref().take(MAX_BYTES + 1);
            let length = if by_line {
                limited.read_until(b'\n', &mut bytes)
            } else {
                limited.read_to_end(&mut bytes)
            };
            if length.with_context(|| format!("cannot read {name}"))? == 0 {
                break;
            }
            ensure!(bytes.len() as u64 <= MAX_BYTES, too_large());

            let mut reading = Reading::default();
            if by_line {
                lines::read(number, &text::decode(&bytes), &self.target, &mut reading);
            } else {
                reading = exchange::read(&text::decode(&bytes), &self.target);
            }

            self.import_reading(reading, |_| name.to_owned()).await?;
        }

        Ok(())
    }

    /// Stores what was read, counts it, and prints its problems. `file` turns the file that a
    /// problem names into the path to show.
    async fn import_reading(
        &mut self,
        reading: Reading,
        file: impl Fn(Option<&str>) -> String,
    ) -> anyhow::Result<()> {
        for item in reading.items {
            let counts = if matches!(item, Item::Run(..)) {
                &mut self.runs
            } else {
                &mut self.others
            };
            if self.importer.import(item).await? {
                counts.new += 1;
            } else {
                counts.known += 1;
            }
        }

        self.importer.notes.extend(reading.notes);
        let conflicts = self.importer.conflicts.drain(..).map(|message| Problem {
            file: None,
            line: None,
            message,
        });

        for problem in reading.problems.into_iter().chain(conflicts) {
            self.problems += 1;
            if self.problems <= MAX_PROBLEMS {
                let file = Some(file(problem.file.as_deref()));
                let located = Problem { file, ..problem };
                eprintln!("{}", text::one_line(&located.to_string()));
            }
        }

        Ok(())
    }
}

fn unreadable(error: &anyhow::Error) -> Reading {
    Reading {
        problems: vec![Problem::in_file(migraphx::RESULTS, format!("{error:#}"))],
        ..Reading::default()
    }
}
