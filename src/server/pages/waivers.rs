//! This part of a repository's page lists its mutes and its accepted changes.

use maud::{Markup, html};

use super::layout::{moment, pull_link, table};
use crate::model::{StageKey, text};
use crate::query::waivers::{Accepted, Mute, Waivers};

/// `source` is the repository's address on GitHub.
pub fn show(waivers: &Waivers, source: &str) -> Markup {
    html! {
        @if !waivers.mutes.is_empty() {
            h2 { "Muted rows" }
            (mutes(&waivers.mutes, source))
        }
        @if !waivers.accepted.is_empty() {
            h2 { "Accepted changes" }
            (accepted(&waivers.accepted, source))
        }
    }
}

fn mutes(mutes: &[Mute], source: &str) -> Markup {
    let rows = html! {
        @for mute in mutes {
            tr {
                th scope="row" { code { (text::one_line(&mute.pattern)) } }
                td {
                    (mute.by)
                    @if let Some(pull) = mute.pull { " in " (pull_link(source, pull)) }
                }
                td { p.reason { (text::one_line(&mute.reason)) } }
                td { (moment(mute.until)) }
            }
        }
    };

    table("Muted rows", &["Rows", "By", "Why", "Until"], rows)
}

fn accepted(changes: &[Accepted], source: &str) -> Markup {
    let rows = html! {
        @for change in changes {
            tr {
                th scope="row" { (pull_link(source, change.pull)) }
                td { (accepted_rows(change)) }
                td { (change.by) }
                td { p.reason { (text::one_line(&change.reason)) } }
                td {
                    @if let Some(merge) = &change.merge {
                        "merged into " (merge.branch) " " (moment(merge.at))
                    } @else if change.row_count == 0 {
                        "open, until the next push"
                    } @else {
                        "open, until a row gets clearly worse"
                    }
                }
            }
        }
    };

    table(
        "Accepted changes",
        &["Pull request", "Rows", "By", "Why", "State"],
        rows,
    )
}

fn accepted_rows(change: &Accepted) -> Markup {
    let more = change.row_count - change.rows.len();
    html! {
        @for row in &change.rows {
            div { (row.id) " " span.muted { (StageKey::new(&row.stage, row.testbed.as_ref())) } }
        }
        @if more > 0 { div.muted { "and " (text::count(more, "more row")) } }
        @if change.row_count == 0 { "the whole commit" }
    }
}
