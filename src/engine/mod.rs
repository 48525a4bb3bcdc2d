//! Puts the pure parts to work on GitHub and the store.
//!
//! Webhooks, sweeps and finished jobs only leave a hint in the `inbox`. The `scheduler` gives each
//! subject with hints to one `look` at a time, and that look owns every change to it: `observe`,
//! plan, `publish`, and at the end `backup` and `cleanup`. Runners meet the engine in `dispatch`
//! and `measuring`. A `night` and its `parcels` are chores, which are looked at in the same way.

mod backup;
mod baselines;
mod cleanup;
mod commands;
pub mod dashboard;
mod dispatch;
mod dossier;
pub mod history;
mod inbox;
mod keys;
mod launching;
mod links;
mod look;
mod measuring;
mod merge_queue;
mod metrics;
mod night;
mod observe;
mod parcels;
mod publish;
mod recovery;
mod repos;
mod scheduler;
mod sources;
mod sweep;
mod usage;
mod views;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, watch};
use tokio_util::sync::CancellationToken;

use crate::config::settings::Settings;
use crate::github::App;
use crate::mail::Mailer;
use crate::store::Store;
pub use links::Scope;
pub use night::Started;
pub use repos::RepoRecord;
pub use views::View;

pub struct Engine {
    pub settings: Settings,
    /// The base of links.
    pub public_url: String,
    store: Store,
    mailer: Option<Mailer>,
    /// Set at start, or by the set-up page.
    app: SetOnce<App>,
    /// Names this server in leases. With SQLite it lasts, so a restart need not wait for its own.
    node: String,
    started: Instant,
    /// Read from the store when it is first needed.
    link_key: tokio::sync::OnceCell<String>,
    /// There are new hints.
    hinted: Notify,
    sweep_now: Notify,
    /// Counts the changes to the queue, for those who wait on it.
    queue_changed: watch::Sender<u64>,
    queue: dispatch::Snapshot,
    metrics: metrics::Metrics,
    harnesses: Mutex<observe::HarnessCache>,
    /// GitHub asks for commits to one branch to be made one at a time.
    committing: tokio::sync::Mutex<()>,
    /// Pages read a lot of history, and anybody may ask for a public repository's.
    readers: tokio::sync::Semaphore,
}

impl Engine {
    pub fn new(
        settings: Settings,
        public_url: String,
        store: Store,
        mailer: Option<Mailer>,
        node: String,
    ) -> Arc<Self> {
        Arc::new(Self {
            link_key: tokio::sync::OnceCell::new(),
            settings,
            public_url,
            store,
            mailer,
            app: SetOnce::new(),
            node,
            started: Instant::now(),
            hinted: Notify::new(),
            sweep_now: Notify::new(),
            queue_changed: watch::Sender::new(0),
            queue: dispatch::Snapshot::default(),
            metrics: metrics::Metrics::default(),
            harnesses: Mutex::new(observe::HarnessCache::new(256)),
            committing: tokio::sync::Mutex::default(),
            readers: tokio::sync::Semaphore::new(2),
        })
    }

    pub fn app(&self) -> Option<&App> {
        self.app.get()
    }

    /// False if there is an App already.
    pub fn set_app(&self, app: App) -> bool {
        self.app.set(app).is_ok()
    }

    /// Works until `stop`. What is under way then is in the store, and is taken up at the next
    /// start.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let work = async {
            let app = self.app.wait().await;
            tokio::join!(
                self.clone().schedule(),
                self.sweep_forever(app),
                self.launch_forever(app),
                self.keep_time()
            );
        };

        stop.run_until_cancelled(work).await;
    }

    pub async fn is_ready(&self) -> bool {
        self.store.contains(keys::LINK_KEY).await.is_ok()
    }

    /// A public App can be installed by anyone, and must not run their code.
    async fn serves(&self, app: &App, owner: &str) -> anyhow::Result<bool> {
        let same = |allowed: &str| allowed.eq_ignore_ascii_case(owner);
        Ok(match self.settings.allowed_owners.as_slice() {
            [] => app
                .info()
                .await?
                .owner
                .as_ref()
                .is_some_and(|own| same(&own.login)),
            allowed => allowed.iter().any(|allowed| same(allowed)),
        })
    }

    fn touch_queue(&self) {
        self.queue_changed.send_modify(|changes| *changes += 1);
    }
}

/// 256 random bits, in hexadecimal.
pub fn random_token() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("the system gives no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}
