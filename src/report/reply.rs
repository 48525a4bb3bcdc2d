//! Writes the replies to commands in comments.

use super::markdown::code_within;
use crate::model::Sha;
use crate::plan::command::{PREFIX, Refusal};

/// Returns the marker by which a reply is found again, so that it is not posted twice.
pub fn marker(comment: u64) -> String {
    format!("<!-- benchwarden:reply {comment} -->")
}

pub fn refusal(refusal: &Refusal, head: &Sha) -> String {
    let quoted = |text: &str| code_within(text, 100);
    let approve = format!("`{PREFIX} approve {head}`");

    match refusal {
        Refusal::NoWriteAccess => "Commands need write access to this repository.".to_owned(),
        Refusal::Unknown(verb) => format!(
            "There is no command {}. `{PREFIX} help` lists them.",
            quoted(verb)
        ),
        Refusal::UnknownStage(name, known) => {
            let known: Vec<String> = known.iter().map(|name| quoted(name)).collect();
            format!(
                "There is no stage {}. The stages are {}.",
                quoted(name),
                known.join(", ")
            )
        }
        Refusal::SkipLabel(label) => {
            format!("Nothing runs while the label {} is on.", quoted(label))
        }
        Refusal::BrokenConfig => {
            "Nothing can run, because the base branch's config is broken. The check says where."
                .to_owned()
        }
        Refusal::NotApproved => format!("This commit needs approval first: {approve}."),
        Refusal::ShortSha => {
            format!("Name the commit that you have read, with 7 characters or more: {approve}.")
        }
        Refusal::NotTheHead(sha) => {
            format!(
                "{} is not the newest commit, which is `{}`. Nothing was approved.",
                quoted(sha),
                head.short()
            )
        }
        Refusal::NoReason => {
            format!(
                "Give the reason as well: `{PREFIX} accept the old kernel skipped a bounds check`."
            )
        }
        Refusal::NotWatched => {
            "This pull request is closed, or its base branch has no config.".to_owned()
        }
        Refusal::Outdated => format!(
            "The commit `{}` arrived after this command, so nothing was done. \
             Repeat it if it still holds.",
            head.short()
        ),
    }
}

pub fn help() -> String {
    let commands = [
        (
            "run [stage]",
            "Runs the stages, or one, again. Earlier passes do not count.",
        ),
        ("cancel", "Stops the work on this commit."),
        (
            "approve <sha>",
            "Lets this commit run, although it comes from a fork or an author \
             without write access.",
        ),
        (
            "accept <reason>",
            "Passes the check despite a regression that is intended. It covers this commit only.",
        ),
        ("help", "Shows this table."),
    ];

    let rows: String = commands
        .iter()
        .map(|(command, effect)| format!("| `{PREFIX} {command}` | {effect} |\n"))
        .collect();
    format!(
        "A command starts a line, and needs write access.\n\n\
         | Command | Effect |\n| :-- | :-- |\n{rows}"
    )
}
