//! Where a runner fetches a job's code from, and the token that lets it.

use std::collections::BTreeSet;

use anyhow::Context;
use secrecy::{ExposeSecret, SecretString};

use super::{Engine, RepoRecord, keys};
use crate::github;
use crate::github::types::Repository;
use crate::protocol::{Extras, JobApiError, Source, Spec};

impl Engine {
    pub(super) async fn source_for(&self, spec: &Spec, renew: bool) -> Result<Source, JobApiError> {
        let repo: RepoRecord = self
            .store
            .value(&keys::repo(spec.subject.repo))
            .await?
            .context("the repository is not known")?;
        let token =
            self.read_token(&repo, &spec.extras, renew)
                .await
                .map_err(|error| match error {
                    github::Error::Refused { .. } | github::Error::Uninstalled => {
                        JobApiError::Refused(error.to_string())
                    }
                    _ => JobApiError::Unavailable(error.into()),
                })?;

        let server = self.settings.github.web.clone();
        Ok(Source {
            url: format!("{server}/{}.git", repo.name),
            server,
            origin: None,
            token: token.map(|token| token.expose_secret().to_owned()),
        })
    }

    /// A token can name only repositories of its installation. Public ones beyond that need none.
    async fn read_token(
        &self,
        repo: &RepoRecord,
        extras: &Extras,
        renew: bool,
    ) -> github::Result<Option<SecretString>> {
        let app = self.app.wait().await;
        let mut ids = BTreeSet::from([repo.id]);
        if extras.submodules || !extras.checkouts.is_empty() {
            // Submodules nest, so which they are is not known before they are fetched.
            let needed = |other: &&Repository| {
                extras.checkouts.iter().any(|pinned| pinned.id == other.id)
                    || (extras.submodules && self.settings.may_read(&repo.name, &other.full_name))
            };
            ids.extend(
                app.repositories(repo.installation)
                    .await?
                    .iter()
                    .filter(needed)
                    .map(|other| other.id),
            );
        }

        app.read_token(repo.installation, ids.into_iter().collect(), renew)
            .await
    }
}
