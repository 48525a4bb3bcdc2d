//! Reads the commands in comments, and applies each to a pipeline.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use serde::{Deserialize, Serialize};

use super::selection::{not_needed, stage_keys, with_needs};
use super::{Acceptance, Pipeline};
use crate::config::Config;
use crate::model::text;

pub const PREFIX: &str = "/benchwarden";
const MAX_COMMANDS_PER_COMMENT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Run(Option<String>),
    Cancel,
    Approve(String),
    Accept(String),
    Help,
    Unknown(String),
}

#[derive(Clone, Debug)]
pub struct Order {
    pub command: Command,
    pub by: String,
    pub may_write: bool,
    /// The head has changed since the command was given, so it was meant for another commit.
    pub outdated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NoWriteAccess,
    Unknown(String),
    UnknownStage(String, Vec<String>),
    SkipLabel(String),
    BrokenConfig,
    NotApproved,
    ShortSha,
    NotTheHead(String),
    NoReason,
    Outdated,
    /// The pull request is closed, or its base branch has no config.
    NotWatched,
}

/// Returns the commands that start a line of a top-level paragraph, which leaves out quotes, code
/// and HTML.
pub fn read(comment: &str) -> Vec<Command> {
    let mut commands = Vec::new();
    let mut depth = 0;
    for (event, range) in Parser::new(comment).into_offset_iter() {
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_)) => depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::CodeBlock) => depth -= 1,
            Event::Text(_)
                if depth == 0 && (range.start == 0 || comment[..range.start].ends_with('\n')) =>
            {
                commands.extend(comment[range.start..].lines().next().and_then(parse_line));
            }
            _ => {}
        }
    }

    commands.truncate(MAX_COMMANDS_PER_COMMENT);
    commands
}

fn parse_line(line: &str) -> Option<Command> {
    fn first_word(text: &str) -> (&str, &str) {
        text.split_once(char::is_whitespace)
            .map_or((text, ""), |(word, rest)| (word, rest.trim()))
    }

    let (prefix, rest) = first_word(line.trim_end());
    if !prefix.eq_ignore_ascii_case(PREFIX) {
        return None;
    }

    let (verb, rest) = first_word(rest);
    let word = text::shorten(rest.trim_matches('`'), 100).into_owned();

    Some(match verb.to_lowercase().as_str() {
        "run" => Command::Run(Some(word).filter(|stage| !stage.is_empty())),
        "cancel" => Command::Cancel,
        "approve" => Command::Approve(first_word(&word).0.trim_matches('`').to_lowercase()),
        "accept" => Command::Accept(text::shorten(rest, 300).into_owned()),
        "help" | "" => Command::Help,
        _ => Command::Unknown(text::shorten(verb, 40).into_owned()),
    })
}

/// Records a command in the pipeline's orders, or says why it is refused.
pub(super) fn apply(
    order: &Order,
    config: Option<&Config>,
    pipeline: &mut Pipeline,
) -> Result<(), Refusal> {
    if !order.may_write {
        return Err(Refusal::NoWriteAccess);
    }

    let facts = &pipeline.facts;
    let orders = &mut pipeline.orders;
    match &order.command {
        Command::Help => {}
        Command::Unknown(verb) => return Err(Refusal::Unknown(verb.clone())),
        Command::Approve(sha) if sha.len() < 7 => return Err(Refusal::ShortSha),
        Command::Approve(sha) if !facts.head.sha.as_str().starts_with(sha) => {
            return Err(Refusal::NotTheHead(sha.clone()));
        }
        // Seven characters can be matched on purpose, by a push that races the approval.
        Command::Approve(sha) if order.outdated && sha.len() < facts.head.sha.as_str().len() => {
            return Err(Refusal::Outdated);
        }
        Command::Approve(_) => orders.approved_by = Some(order.by.clone()),
        Command::Accept(_) | Command::Cancel if order.outdated => return Err(Refusal::Outdated),
        Command::Accept(reason) if reason.is_empty() => return Err(Refusal::NoReason),
        Command::Accept(reason) => {
            orders.accepted = Some(Acceptance {
                by: order.by.clone(),
                reason: reason.clone(),
                rows: Default::default(),
            })
        }
        Command::Cancel => {
            orders.cancelled_by = Some(order.by.clone());
            orders.asked.clear();
            orders.forced.clear();
        }
        Command::Run(name) => {
            if let Some(label) = facts.skip_label() {
                return Err(Refusal::SkipLabel(label));
            }
            let config = config.ok_or(Refusal::BrokenConfig)?;
            if !facts.trusted && orders.approved_by.is_none() {
                return Err(Refusal::NotApproved);
            }

            let stages: Vec<_> = match name {
                Some(name) => config
                    .stages
                    .iter()
                    .filter(|stage| stage.name().to_lowercase() == name.to_lowercase())
                    .collect(),
                None => config
                    .stages
                    .iter()
                    .filter(|stage| not_needed(stage, facts).is_none())
                    .collect(),
            };

            if let Some(name) = name
                && stages.is_empty()
            {
                let known = config
                    .stages
                    .iter()
                    .map(|stage| stage.name().to_owned())
                    .collect();
                return Err(Refusal::UnknownStage(name.clone(), known));
            }

            if name.is_none() {
                orders.cancelled_by = None;
            }
            for stage in stages {
                orders.asked.extend(with_needs(stage, config, facts));
                orders.fresh.extend(stage_keys(stage));
                orders.forced.extend(stage_keys(stage));
            }
        }
    }

    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_starts_a_line() {
        let comment = "Looks fine.\r\n/benchwarden run perf\r\n\r\n\
                       /Benchwarden APPROVE `ABCDEF1`\n/benchwarden accept it *checks* bounds";
        let expected = [
            Command::Run(Some("perf".into())),
            Command::Approve("abcdef1".into()),
            Command::Accept("it *checks* bounds".into()),
        ];
        assert_eq!(read(comment), expected);
    }

    #[test]
    fn a_command_that_is_only_mentioned_is_none() {
        for comment in [
            "try /benchwarden run",
            "> /benchwarden run",
            "> someone said\n/benchwarden run",
            "```\n/benchwarden run\n```",
            "~~~~\n```\n/benchwarden run",
            "    /benchwarden run",
            "`/benchwarden run`",
            "`a\n/benchwarden run\nb`",
            "<!--\n/benchwarden run\n-->",
            "/benchwardens run",
        ] {
            assert_eq!(read(comment), [], "{comment}");
        }
    }
}
