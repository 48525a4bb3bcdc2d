//! What the services' unit tests share: a real store in a temporary folder, and a clock that they
//! advance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tempfile::TempDir;

use crate::clock::TestClock;
use crate::config::settings::Settings;
use crate::metrics::Metrics;
use crate::model::{Commit, RepoId, RunId, Sha, Subject};
use crate::plan::{self, ConfigSource, Facts, Input, Purpose, Run};
use crate::state::repos::RepoRecord;
use crate::state::subjects::{Sent, SubjectState};
use crate::state::{Database, State, service};
use crate::store::{Batch, Store};

pub const REPO: RepoId = RepoId(1);
const CONFIG: &str = "[[stage]]\nname = 'perf'\nrun = 'x'\nformat = 'csv'\n";

pub struct Fixture {
    pub time: Arc<TestClock>,
    pub store: Store,
    pub database: Database,
    pub settings: Arc<Settings>,
    _folder: TempDir,
}

impl Fixture {
    pub async fn new() -> Self {
        Self::with_env(&[]).await
    }

    pub async fn with_env(env: &[(&str, &str)]) -> Self {
        let env: BTreeMap<String, String> = env
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let settings = Settings::resolve(None, &|name| env.get(name).cloned()).unwrap();

        let time = TestClock::new();
        let folder = tempfile::tempdir().unwrap();
        let store = Store::sqlite(&folder.path().join("store")).await.unwrap();
        let database = Database::new(store.clone(), time.clock(), Metrics::default());
        Self {
            time,
            store,
            database,
            settings: Arc::new(settings),
            _folder: folder,
        }
    }

    pub fn state<S>(&self) -> State<S> {
        State::new(&self.database)
    }

    pub fn now(&self) -> Timestamp {
        self.database.clock().now()
    }

    pub async fn count(&self, prefix: &str) -> usize {
        self.store.keys(prefix).await.unwrap().len()
    }

    /// Puts something under a key that cannot be decoded as any record.
    pub async fn damage(&self, key: &str) {
        let mut batch = Batch::default();
        batch.put(key, &"not a record");
        assert!(self.store.commit(batch).await.unwrap());
    }

    /// Stores a subject with one stage, and queues that stage's job. The head is commit `head`, and
    /// a pull request has that number too. Its merge base is commit 0.
    pub async fn queue(&self, purpose: Purpose, head: u64) -> Run {
        let facts = facts(purpose, head);
        let plan = plan::plan(&Input {
            facts: &facts,
            previous: None,
            passes: None,
            ended: &BTreeMap::new(),
            begun: &BTreeSet::new(),
            orders: &[],
            known: &plan::Known::default(),
            now: self.now(),
            serial: head as u32,
        });
        let run = plan.start[0].clone();

        let subject = SubjectState {
            pipeline: plan.pipeline,
            opened_at: self.now(),
            head_since: None,
            updated_at: None,
            gone_since: None,
            sent: Sent::default(),
            backup: None,
        };
        let mut tx = self.state::<service::Reconcile>().begin();
        tx.enqueue(&run, &repo().name);
        tx.commit_subject(None, subject).await.unwrap();
        run
    }
}

pub fn repo() -> RepoRecord {
    RepoRecord {
        id: REPO,
        name: "acme/kernels".parse().unwrap(),
        installation: 7,
        private: false,
        default_branch: "main".to_owned(),
    }
}

fn commit(number: u64) -> Commit {
    let sha: Sha = format!("{number:040}").parse().unwrap();
    Commit {
        tree: sha.clone(),
        sha,
        date: Timestamp::from_second(number as i64).unwrap(),
    }
}

fn facts(purpose: Purpose, head: u64) -> Facts {
    let sha = commit(head).sha;
    let subject = if purpose.has_base() {
        Subject::pull(REPO, head)
    } else if purpose.is_part_of_night() {
        Subject::night(REPO, sha, "main", &RunId::new(Timestamp::UNIX_EPOCH, 0))
    } else {
        Subject::push(REPO, sha, "main")
    };

    let config = ConfigSource::new(CONFIG.to_owned());
    Facts {
        base: purpose.has_base().then(|| commit(0)),
        ..Facts::bare(
            &subject,
            purpose,
            "main",
            commit(0).sha,
            commit(head),
            config,
        )
    }
}
