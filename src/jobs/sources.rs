//! Where a runner fetches a job's code from, and the token that lets it.

use std::collections::BTreeSet;

use anyhow::anyhow;
use secrecy::{ExposeSecret, SecretString};

use crate::config::settings::Settings;
use crate::error::Error;
use crate::github::{self, App};
use crate::installations::Installations;
use crate::protocol::{Extras, JobApiError, Source, Spec};
use crate::state::repos::RepoRecord;

pub async fn source(
    installations: &Installations,
    settings: &Settings,
    spec: &Spec,
    renew: bool,
) -> Result<Source, JobApiError> {
    let Some(repo) = installations.repo(spec.subject.repo).await? else {
        return Err(Error::internal(anyhow!("the repository is not known")).into());
    };

    let app = installations.app().await;
    let token = match read_token(app, settings, &repo, &spec.extras, renew).await {
        Ok(token) => token,
        Err(error @ (github::Error::Refused { .. } | github::Error::Uninstalled)) => {
            return Err(JobApiError::Refused(error.to_string()));
        }
        Err(error) => return Err(JobApiError::Unavailable(error.into())),
    };

    let server = settings.github.web.clone();
    Ok(Source {
        url: format!("{server}/{}.git", repo.name),
        server,
        origin: None,
        token: token.map(|token| token.expose_secret().to_owned()),
    })
}

/// A token can name only repositories of its own installation. Public ones elsewhere need none.
async fn read_token(
    app: &App,
    settings: &Settings,
    repo: &RepoRecord,
    extras: &Extras,
    renew: bool,
) -> github::Result<Option<SecretString>> {
    let mut ids = BTreeSet::from([repo.id]);
    if extras.submodules || !extras.checkouts.is_empty() {
        for other in app.repositories(repo.installation).await? {
            let is_pinned = extras.checkouts.iter().any(|pinned| pinned.id == other.id);
            // Submodules nest, so it is not known which they are before they are fetched.
            let may_be_submodule =
                extras.submodules && settings.may_read(&repo.name, &other.full_name);
            if is_pinned || may_be_submodule {
                ids.insert(other.id);
            }
        }
    }

    app.read_token(repo.installation, ids.into_iter().collect(), renew)
        .await
}
