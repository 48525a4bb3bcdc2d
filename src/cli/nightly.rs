//! `benchwarden nightly` asks a running server to start a nightly run now.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{ExitStatus, print, serve};
use crate::config::settings::base_url;
use crate::model::{RepoName, text};

#[derive(clap::Args)]
#[command(
    after_help = "It needs BENCHWARDEN_ADMIN_TOKEN, and returns once the night has been started."
)]
pub struct Args {
    /// [default: every repository whose config has [nightly]]
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Vec<RepoName>,
    /// [default: BENCHWARDEN_PUBLIC_URL, or else the address that the server listens on]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The server's settings file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitStatus> {
    let settings = serve::settings(args.config.as_deref())?;
    let token = settings
        .admin_token
        .context("BENCHWARDEN_ADMIN_TOKEN is not set")?;

    let local = format!(
        "http://{}",
        settings
            .listen
            .replace("0.0.0.0", "127.0.0.1")
            .replace("[::]", "[::1]")
    );
    let server = base_url(
        "--server",
        &args.server.or(settings.public_url).unwrap_or(local),
        true,
    )?;

    let client = reqwest::Client::builder()
        .timeout(Duration::from_secs(60))
        .redirect(reqwest::redirect::Policy::none())
        .build()?;

    let call = async |method: Method, path: String| {
        let request = client
            .request(method, format!("{server}/api/v1/repos{path}"))
            .bearer_auth(token.expose_secret());
        let response = request
            .send()
            .await
            .with_context(|| format!("the server at {server} does not answer"))?;

        let status = response.status();
        let body = response.text().await?;
        ensure!(
            status.is_success(),
            "the server answers {status}: {}",
            text::one_line(&text::shorten(body.trim(), 300))
        );
        Ok(serde_json::from_str::<Value>(&body)?)
    };

    let mut repos = args.repo;
    if repos.is_empty() {
        let listed = call(Method::GET, String::new()).await?;
        let scheduled = listed["repositories"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|repo| !repo["next_night"].is_null());
        repos = scheduled
            .filter_map(|repo| repo["name"].as_str()?.parse().ok())
            .collect();
        ensure!(
            !repos.is_empty(),
            "no repository has [nightly] in its config; name one with --repo"
        );
    }

    for repo in repos {
        let response = call(Method::POST, format!("/{repo}/nightly"))
            .await
            .with_context(|| format!("cannot start {repo}"))?;
        let state = if response["started"] == true {
            "started"
        } else {
            "a night is under way already"
        };
        print(&format!("{repo}: {state}\n"))?;
    }

    Ok(ExitStatus::Success)
}
