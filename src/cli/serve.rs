//! `benchwarden serve`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::serve::ListenerExt;
use secrecy::ExposeSecret;
use tokio::net::TcpListener;

use super::{Verdict, read_text, stop_on_signal};
use crate::config::settings::{Key, Settings};
use crate::engine::Engine;
use crate::github::{App, Credentials};
use crate::mail::Mailer;
use crate::runner::{self, Runner, Shift};
use crate::server::Server;
use crate::server::setup::{self, Setup};
use crate::store::Store;

const STORE: &str = "benchwarden.sqlite";
/// How long requests that are under way get to finish.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// A settings file; the environment beats it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run no jobs on this machine
    #[arg(long)]
    no_runner: bool,
    /// The address to listen on [default: 127.0.0.1:3000]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where the store, credentials and checkouts are kept [default: benchwarden-data]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    hide_from_jobs();
    let stop = stop_on_signal()?;
    let mut settings = settings(args.config.as_deref())?;
    settings.listen = args.listen.unwrap_or(settings.listen);
    settings.data_dir = args.data_dir.unwrap_or(settings.data_dir);
    let app = credentials(&mut settings)?
        .map(|credentials| App::new(&settings.github.api, credentials))
        .transpose()?;
    let mailer = Mailer::new(&settings)?;
    if mailer.is_none() && !settings.all_recipients().is_empty() {
        tracing::warn!("there are recipients but no SMTP_URL, so no mail is sent");
    }
    let listener = TcpListener::bind(&settings.listen)
        .await
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    let address = listener.local_addr()?;
    let public_url = settings
        .public_url
        .clone()
        .unwrap_or_else(|| format!("http://{address}"));
    let seat = runner::occupy(&settings.data_dir)?;
    let store = open_store(&settings).await?;
    // Replicas may have been copied from one disk, so that cannot name them.
    let node = if store.is_shared() {
        crate::engine::random_token()?
    } else {
        seat.id.clone()
    };
    let engine = Engine::new(settings, public_url, store, mailer, node);

    let settings = &engine.settings;
    let mut runner = None;
    if !args.no_runner {
        let own = Runner::open(
            runner::occupy(&settings.data_dir.join("runner"))?,
            settings.runner.clone(),
            engine.clone(),
        )
        .await?;
        tracing::info!("{}", own.describe());
        // If the store is down, the runner says so itself when it asks for work.
        drop(engine.register_runner(&own.capabilities()).await);
        runner = Some(own);
    }
    let setup = app.is_none().then(Setup::new).transpose()?;
    tracing::info!("listening on http://{address}");
    if let Some(setup) = &setup {
        super::print(&format!(
            "There are no credentials yet. To register the GitHub App, open\n\n  {}\n\n",
            setup.link(&engine.public_url)
        ))?;
    }
    if let Some(app) = app {
        engine.set_app(app);
    }

    let server = std::sync::Arc::new(Server {
        engine: engine.clone(),
        setup,
        stop: stop.clone(),
    });
    if let Some(address) = &settings.metrics_listen {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, server.clone().metrics_router()).into_future());
    }
    let router = server.router();
    let http = tokio::spawn(
        axum::serve(
            listener.tap_io(|stream| drop(stream.set_nodelay(true))),
            router,
        )
        .with_graceful_shutdown(stop.clone().cancelled_owned())
        .into_future(),
    );
    let reconciler = tokio::spawn(engine.clone().run(stop.clone()));
    let jobs = async {
        match &runner {
            Some(runner) => runner.serve(Shift::Forever, &stop).await,
            None => Ok(()),
        }
    };
    tokio::try_join!(jobs, async {
        reconciler.await.context("the engine has stopped")
    })?;
    drop(tokio::time::timeout(DRAIN, http).await);
    tracing::info!("stopped");
    Ok(Verdict::Fine)
}

pub(super) fn settings(file: Option<&std::path::Path>) -> anyhow::Result<Settings> {
    super::with_file(file, |file| {
        Settings::resolve(file, &|name| std::env::var(name).ok())
    })
}

pub(super) fn lacks_store(settings: &Settings) -> bool {
    settings.redis_url.is_none() && !settings.data_dir.join(STORE).exists()
}

/// For a command that reads the store, also while a server has it open.
pub(super) async fn existing_store(settings: &Settings) -> anyhow::Result<Store> {
    let path = settings.data_dir.join(STORE);
    anyhow::ensure!(
        !lacks_store(settings),
        "there is no store at {}; set BENCHWARDEN_DATA_DIR",
        path.display()
    );
    open_store(settings).await
}

pub(super) async fn open_store(settings: &Settings) -> anyhow::Result<Store> {
    match &settings.redis_url {
        Some(url) => Store::redis(url.expose_secret()).await,
        None => Store::sqlite(&settings.data_dir.join(STORE)).await,
    }
}

pub(super) fn credentials(settings: &mut Settings) -> anyhow::Result<Option<Credentials>> {
    let Some(app) = settings.app.take() else {
        return setup::load(&settings.data_dir);
    };

    let pem = match app.key {
        Key::Pem(pem) => pem,
        Key::File(path) => read_text(&path)
            .context("the App's private key is missing")?
            .into(),
    };
    Ok(Some(Credentials {
        id: app.id,
        pem,
        webhook_secret: app.webhook_secret,
    }))
}

/// Jobs run as this user, and could otherwise read this process's environment and memory in
/// `/proc`.
pub(super) fn hide_from_jobs() {
    #[cfg(target_os = "linux")]
    if let Err(error) =
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
    {
        tracing::warn!("jobs may be able to read this process's environment: {error}");
    }
}
