//! Takes commands to the planner once, however often they are delivered, and answers them.

use super::Transaction;
use super::context::Context;
use crate::error::Result;
use crate::github::{self, Priority};
use crate::model::Sha;
use crate::plan::Facts;
use crate::plan::command::{Answer, Command, Order, Refusal};
use crate::report::reply;
use crate::state::inbox::{CommandRequest, Moment, Reason};
use crate::state::receipts::{self, CommandReceipt};

fn requests<'a>(cx: &'a Context<'_>) -> Vec<&'a CommandRequest> {
    let mut requests = Vec::new();
    for reason in cx.reasons() {
        if let Reason::Commands(request) = reason {
            requests.push(request);
        }
    }
    requests
}

pub fn asks_to_adopt(cx: &Context<'_>) -> bool {
    let mut requests = requests(cx).into_iter();
    requests.any(|request| request.commands.contains(&Command::Adopt))
}

/// Returns the requests that have no receipt yet, oldest first.
pub async fn unhandled<'a>(cx: &'a Context<'_>) -> Result<Vec<&'a CommandRequest>> {
    let mut unhandled = Vec::new();
    for request in requests(cx) {
        if !cx
            .state
            .contains(&receipts::command(cx.subject, request))
            .await?
        {
            unhandled.push(request);
        }
    }

    unhandled.sort_by_key(|request| (request.when.happened, request.comment));
    Ok(unhandled)
}

/// Returns one order for each command, with what the planner needs to know of its author and time.
pub async fn orders(
    cx: &Context<'_>,
    requests: &[&CommandRequest],
    facts: &Facts,
    head_since: Option<Moment>,
) -> Result<Vec<Order>> {
    let mut orders = Vec::new();
    for request in requests {
        // The button of an older commit's check asks for nothing that is still wanted.
        let applies = request
            .commit
            .as_ref()
            .is_none_or(|commit| *commit == facts.head.sha);
        let may_write = applies && cx.api.may_write(&request.by).await?;
        let outdated = head_since.is_some_and(|since| request.when < since);

        orders.extend(request.commands.iter().map(|command| Order {
            command: command.clone(),
            by: request.by.clone(),
            may_write,
            outdated,
        }));
    }
    Ok(orders)
}

/// Writes each request's receipt with its reply. `answers` has one entry for each command of the
/// requests, in order.
pub fn write_receipts(
    cx: &Context<'_>,
    tx: &mut Transaction,
    requests: &[&CommandRequest],
    answers: &[Answer],
    head: &Sha,
) {
    let mut answers = answers.iter();
    for request in requests {
        let mut paragraphs = Vec::new();
        for (command, answer) in request.commands.iter().zip(&mut answers) {
            match answer {
                Err(refusal) => paragraphs.push(reply::refusal(refusal, head)),
                Ok(Some(notice)) => paragraphs.push(reply::notice(notice, head)),
                Ok(None) if *command == Command::Help => paragraphs.push(reply::help()),
                Ok(None) => {}
            }
        }
        paragraphs.dedup();

        let receipt = CommandReceipt {
            at: cx.state.clock().now(),
            reply: Some(paragraphs.join("\n\n")).filter(|reply| !reply.is_empty()),
            answered: false,
        };
        tx.swap(receipts::command(cx.subject, request), None, receipt);
    }
}

/// Answers the commands on a pull request that is closed or has no config.
pub async fn refuse_all(cx: &Context<'_>, head: &Sha) -> Result<()> {
    let requests = unhandled(cx).await?;
    let count = requests.iter().map(|request| request.commands.len()).sum();
    let refusals = vec![Err(Refusal::NotWatched); count];

    let mut tx = cx.state.begin();
    write_receipts(cx, &mut tx, &requests, &refusals, head);
    tx.commit().await?;
    answer(cx).await
}

/// Posts the reply or the reaction of each comment whose receipt has not been answered.
pub async fn answer(cx: &Context<'_>) -> Result<()> {
    let Some(number) = cx.subject.number() else {
        return Ok(());
    };

    for request in requests(cx) {
        let Some(comment) = request.comment else {
            continue;
        };
        let key = receipts::command(cx.subject, request);
        let Some(receipt) = cx.state.value(&key).await? else {
            continue;
        };
        if receipt.answered {
            continue;
        }

        let posted = match &receipt.reply {
            Some(text) => post_reply(cx, number, comment, text).await,
            None => cx.api.react(comment, "+1").await,
        };
        match posted {
            Err(error @ github::Error::Refused { .. }) => {
                tracing::warn!("a command goes unanswered: {error}")
            }
            other => other?,
        }
        cx.state
            .put(
                key,
                &CommandReceipt {
                    answered: true,
                    ..receipt
                },
            )
            .await?;
    }
    Ok(())
}

/// After a failed attempt the reply may be there already, and is first looked for by its marker.
async fn post_reply(cx: &Context<'_>, number: u64, comment: u64, text: &str) -> github::Result<()> {
    let marker = reply::marker(comment);
    if cx.failures > 0 {
        let login = cx.app.info().await?.login();
        let own = cx.api.comments_by(number, &login).await?;
        if own
            .iter()
            .filter_map(|own| own.body.as_ref())
            .any(|body| body.starts_with(&marker))
        {
            return Ok(());
        }
    }

    cx.api
        .post_comment(number, &format!("{marker}\n{text}"), Priority::Report)
        .await?;
    Ok(())
}
