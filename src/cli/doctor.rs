//! `benchwarden doctor`: tries everything that the server depends on, and says how to mend what
//! fails.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Verdict, print, serve};
use crate::clock::Clock;
use crate::config::settings::Settings;
use crate::github::{App, requirements};
use crate::mail::Mailer;
use crate::model::text;
use crate::runner::{self, git::Git};

#[derive(clap::Args)]
pub struct Args {
    /// The server's settings file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Default)]
struct Findings {
    text: String,
    failed: bool,
}

impl Findings {
    fn say(&mut self, mark: &str, what: &str, words: &str) {
        self.text += &format!("{mark} {what}: {}\n", text::one_line(words));
    }

    fn check<T>(
        &mut self,
        what: &str,
        found: anyhow::Result<(T, String)>,
        mend: &str,
    ) -> Option<T> {
        match &found {
            Ok((_, words)) => self.say("✅", what, words),
            Err(error) => self.say("❌", what, &format!("{error:#}. {mend}")),
        }
        self.failed |= found.is_err();
        found.ok().map(|(value, _)| value)
    }

    fn lacking(&mut self, what: &str, missing: &[String], mend: &str) {
        let found = if missing.is_empty() {
            Ok(((), "all that is needed".to_owned()))
        } else {
            Err(anyhow::anyhow!("missing {}", missing.join(", ")))
        };
        self.check(what, found, mend);
    }
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let mut settings = serve::settings(args.config.as_deref())?;
    let mut findings = Findings::default();
    let key = serve::credentials(&mut settings).and_then(|credentials| {
        let credentials = credentials.ok_or_else(|| anyhow::anyhow!("there are no credentials"))?;
        Ok((
            App::new(&settings.github.api, credentials, Clock::system())?,
            "it signs".to_owned(),
        ))
    });

    if let Some(app) = findings.check(
        "key",
        key,
        "Start `benchwarden serve` and open its link, or set the App's id, key and webhook secret.",
    ) {
        github(&app, &settings, &mut findings).await;
    }

    store(&settings, &mut findings).await;
    let git = Git::within(Path::new("/"))
        .text(&["--version"])
        .await
        .map(|version| ((), version));
    findings.check("git", git, "Install git.");

    let machine = runner::survey(&settings.runner)
        .await
        .map(|words| ((), words));
    findings.check(
        "devices",
        machine,
        "Check the vendor's tool, the container engine, and the [runner] table.",
    );

    mail(&settings, &mut findings).await;
    print(&findings.text)?;
    Ok(Verdict::of(!findings.failed))
}

async fn github(app: &App, settings: &Settings, findings: &mut Findings) {
    let known = app
        .info()
        .await
        .map(|info| (info, format!("GitHub knows it as {}", info.slug)))
        .map_err(Into::into);
    let Some(info) = findings.check(
        "App",
        known,
        "Check GITHUB_API_URL, that the key is this App's, and this machine's clock.",
    ) else {
        return;
    };
    let missing = |granted: &BTreeMap<String, String>| -> Vec<String> {
        let lacks = |(name, level): &(&str, &str)| {
            granted
                .get(*name)
                .is_none_or(|granted| granted != level && granted != "write")
        };
        requirements::permissions(settings)
            .into_iter()
            .filter(lacks)
            .map(|(name, level)| format!("{name}: {level}"))
            .collect()
    };
    let mend = "Add them under Permissions & events in the App's settings.";
    findings.lacking("permissions", &missing(&info.permissions), mend);
    // GitHub sends the events of its own check runs to an App without being asked.
    let unheard = requirements::EVENTS
        .iter()
        .filter(|event| **event != "check_suite" && !info.events.iter().any(|own| own == *event));
    findings.lacking(
        "events",
        &unheard.map(ToString::to_string).collect::<Vec<_>>(),
        mend,
    );

    let installed = app
        .installations()
        .await
        .map_err(anyhow::Error::from)
        .and_then(|all| {
            anyhow::ensure!(!all.is_empty(), "there are none");
            let words = text::count(all.len(), "installation");
            Ok((all, words))
        });
    for installation in findings
        .check(
            "installations",
            installed,
            "Install the App from its page on GitHub.",
        )
        .into_iter()
        .flatten()
    {
        let what = format!(
            "permissions on {}",
            installation.account.unwrap_or_default().login
        );
        findings.lacking(
            &what,
            &missing(&installation.permissions),
            "An owner must accept the App's new permissions in the installation's settings.",
        );
    }
    let backups = settings
        .backup_repos()
        .into_iter()
        .map(|name| ("backup repository", name));
    for (what, name) in backups.chain(
        settings
            .reports_repos()
            .into_iter()
            .map(|name| ("reports repository", name)),
    ) {
        let reached = async {
            Ok((
                (),
                format!(
                    "{name} is there, with the branch {}",
                    app.find_repo(name).await?.info().await?.default_branch
                ),
            ))
        };
        findings.check(
            what,
            reached.await,
            &format!("Create {name}, and install the App on it."),
        );
    }
    if settings.backup_repos().is_empty() {
        findings.say(
            "⚠️",
            "backup repository",
            "none is set, so merged results stay in the store. Set BENCHWARDEN_BACKUP_REPO.",
        );
    }
}

async fn store(settings: &Settings, findings: &mut Findings) {
    let tried = async {
        runner::private_folder(&settings.data_dir)?;
        let database = serve::open_database(settings).await?;
        Ok((
            database.diagnose().await?,
            format!(
                "{} can be read and written",
                if database.is_shared() {
                    "Redis"
                } else {
                    "SQLite"
                }
            ),
        ))
    };

    for risk in findings
        .check(
            "store",
            tried.await,
            "Check REDIS_URL, or that BENCHWARDEN_DATA_DIR is writable.",
        )
        .into_iter()
        .flatten()
    {
        findings.say("⚠️", "store", risk);
    }
}

async fn mail(settings: &Settings, findings: &mut Findings) {
    let Some(mailer) = Mailer::new(settings).transpose() else {
        return findings.say(
            "⏭️",
            "mail",
            "SMTP_URL is not set, so nights are not mailed",
        );
    };

    let tried = async {
        mailer?
            .check()
            .await
            .map(|()| ((), "the server lets it in; nothing was sent".to_owned()))
    };
    findings.check(
        "mail",
        tried.await,
        "Check SMTP_URL, the addresses, and that this machine trusts the server's certificate.",
    );
}
