//! `benchwarden passed` prints the contexts that have passed on a commit.

use super::{ExitStatus, print};
use crate::clock::Clock;
use crate::config::settings::GitHubUrls;
use crate::github::{Client, Repo};
use crate::model::{RepoName, text};

#[derive(clap::Args)]
#[command(after_help = "It reads GITHUB_TOKEN, and GITHUB_API_URL for an Enterprise Server.")]
pub struct Args {
    #[arg(long, value_name = "OWNER/NAME")]
    repo: RepoName,
    /// The commit
    #[arg(long, value_parser = commit)]
    sha: String,
}

fn commit(text: &str) -> Result<String, &'static str> {
    let valid =
        (7..=64).contains(&text.len()) && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    valid
        .then(|| text.to_lowercase())
        .ok_or("a commit's id has 7 or more hexadecimal digits")
}

pub async fn run(args: Args) -> anyhow::Result<ExitStatus> {
    let env = |name: &str| {
        std::env::var(name)
            .ok()
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    };
    let urls = GitHubUrls::resolve(env("GITHUB_API_URL"), env("GITHUB_SERVER_URL"))?;
    let token = env("GITHUB_TOKEN");
    let hint = if token.is_none() {
        " (GITHUB_TOKEN is not set)"
    } else {
        ""
    };

    let api = Repo::new(
        Client::new(&urls.api, token.map(Into::into), Clock::system())?,
        &args.repo,
    );
    let mut pauses = [500, 1500].into_iter();
    let (statuses, checks) = loop {
        let lists = tokio::try_join!(api.statuses(&args.sha), api.check_runs(&args.sha));
        if let Err(crate::github::Error::Unavailable(_)) = lists
            && let Some(pause) = pauses.next()
        {
            tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
            continue;
        }
        break lists.map_err(|error| anyhow::anyhow!("{error}{hint}"))?;
    };

    let lines: String = Repo::passes(&statuses, &checks, None)
        .contexts()
        .iter()
        .map(|context| text::one_line(context) + "\n")
        .collect();
    print(&lines)?;
    Ok(ExitStatus::Success)
}
