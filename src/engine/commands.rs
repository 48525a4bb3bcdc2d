//! Takes commands to the planner once, however often they are delivered, and answers them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::dossier::Moment;
use super::inbox::{CommandRequest, Reason};
use super::keys;
use super::look::Reconciliation;
use crate::github::Error;
use crate::model::Sha;
use crate::plan::Facts;
use crate::plan::command::{Command, Order, Refusal};
use crate::report::reply;
use crate::store::Batch;

/// Committed together with the command's effect.
#[derive(Debug, Serialize, Deserialize)]
pub struct CommandReceipt {
    pub at: Timestamp,
    /// Without one, a reaction is the answer.
    reply: Option<String>,
    answered: bool,
}

impl Reconciliation<'_> {
    fn said(&self) -> impl Iterator<Item = &CommandRequest> {
        self.hints.iter().filter_map(|hint| {
            if let Reason::Commands(said) = &hint.news {
                Some(said)
            } else {
                None
            }
        })
    }

    fn obeyed_key(&self, said: &CommandRequest) -> String {
        keys::obeyed(
            self.subject.repo,
            &format!("{}/{}", self.subject.target, said.id),
        )
    }

    /// What has been said and not yet obeyed, oldest first.
    pub(super) async fn unheard(&self) -> anyhow::Result<Vec<CommandRequest>> {
        let mut unheard = Vec::new();
        for said in self.said() {
            if !self.engine.store.contains(&self.obeyed_key(said)).await? {
                unheard.push(said.clone());
            }
        }
        unheard.sort_by_key(|said| (said.when.happened, said.comment));
        Ok(unheard)
    }

    pub(super) async fn orders(
        &self,
        said: &[CommandRequest],
        facts: &Facts,
        head_since: Option<Moment>,
    ) -> anyhow::Result<Vec<Order>> {
        let mut orders = Vec::new();
        for said in said {
            // The button of an older commit's check asks for nothing that is still wanted.
            let applies = said
                .commit
                .as_ref()
                .is_none_or(|commit| *commit == facts.head.sha);
            let may_write = applies && self.api.may_write(&said.by).await?;
            let outdated = head_since.is_some_and(|since| said.when < since);
            orders.extend(said.commands.iter().map(|command| Order {
                command: command.clone(),
                by: said.by.clone(),
                may_write,
                outdated,
            }));
        }

        Ok(orders)
    }

    /// `answers` has one entry for each command of `said`, in order.
    pub(super) fn note_answers(
        &self,
        said: &[CommandRequest],
        answers: &[Result<(), Refusal>],
        head: &Sha,
        batch: &mut Batch,
    ) {
        let mut answers = answers.iter();
        for said in said {
            let words =
                said.commands.iter().zip(&mut answers).filter_map(
                    |(command, answer)| match answer {
                        Err(refusal) => Some(reply::refusal(refusal, head)),
                        Ok(()) => (*command == Command::Help).then(reply::help),
                    },
                );
            let mut words: Vec<String> = words.collect();

            words.dedup();
            let reply = Some(words.join("\n\n")).filter(|reply| !reply.is_empty());
            batch.check(self.obeyed_key(said), None).put(
                self.obeyed_key(said),
                &CommandReceipt {
                    at: Timestamp::now(),
                    reply,
                    answered: false,
                },
            );
        }
    }

    pub(super) async fn refuse_commands(&self, head: &Sha) -> anyhow::Result<()> {
        let said = self.unheard().await?;
        let mut batch = Batch::default();
        let refusals: Vec<_> = said
            .iter()
            .flat_map(|said| &said.commands)
            .map(|_| Err(Refusal::NotWatched))
            .collect();
        self.note_answers(&said, &refusals, head, &mut batch);

        self.engine.store.commit(batch).await?;
        self.answer_commands().await
    }

    pub(super) async fn answer_commands(&self) -> anyhow::Result<()> {
        for said in self.said() {
            let (Some(comment), Some(number)) = (said.comment, self.subject.number()) else {
                continue;
            };
            let key = self.obeyed_key(said);
            let Some(obeyed) = self
                .engine
                .store
                .value::<CommandReceipt>(&key)
                .await?
                .filter(|obeyed| !obeyed.answered)
            else {
                continue;
            };

            let answered = match &obeyed.reply {
                Some(words) => self.reply(number, comment, words).await,
                None => self.api.react(comment, "+1").await,
            };

            match answered {
                Err(error @ Error::Refused { .. }) => {
                    tracing::warn!("a command goes unanswered: {error}")
                }
                other => other?,
            }

            self.engine
                .store
                .put(
                    key,
                    &CommandReceipt {
                        answered: true,
                        ..obeyed
                    },
                )
                .await?;
        }

        Ok(())
    }

    async fn reply(&self, number: u64, comment: u64, words: &str) -> Result<(), Error> {
        let marker = reply::marker(comment);
        if self.failures > 0 {
            let own = self
                .api
                .comments_by(number, &self.app.info().await?.login())
                .await?;
            if own.iter().any(|own| {
                own.body
                    .as_ref()
                    .is_some_and(|body| body.starts_with(&marker))
            }) {
                return Ok(());
            }
        }

        self.api
            .post_comment(number, &format!("{marker}\n{words}"))
            .await
            .map(drop)
    }
}
