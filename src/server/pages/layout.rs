//! Renders the parts that several pages share.

use jiff::Timestamp;
use maud::{Markup, html};

use crate::model::Sha;

/// Renders a table. A column whose name ends in `#` has numbers.
pub fn table(name: &str, columns: &[&str], rows: Markup) -> Markup {
    let headings = html! {
        @for column in columns {
            th.number[column.ends_with('#')] scope="col" { (column.trim_end_matches('#')) }
        }
    };
    table_with(name, columns, headings, rows)
}

/// Renders a table with headings of the caller's. On a narrow screen each row becomes a card, and
/// each number is preceded by its column's name, which must therefore be a constant.
pub fn table_with(name: &str, columns: &[&str], headings: Markup, rows: Markup) -> Markup {
    let mut labels = String::new();
    for (number, column) in (1..).zip(columns) {
        if let Some(label) = column.strip_suffix('#') {
            labels += &format!("--label-{number}:'{label} ';");
        }
    }

    html! {
        div.scroll role="region" aria-label=(name) tabindex="0" {
            table style=(labels) {
                thead { tr { (headings) } }
                tbody { (rows) }
            }
        }
    }
}

/// Renders a row's name, of which a table shows four lines at most if it is very long. `details`
/// tell it from its namesakes, and are always shown.
pub fn row_name(name: &str, details: &str, link: Option<&str>) -> Markup {
    const MAX_UNCUT_CHARS: usize = 200;
    let is_long = name.chars().nth(MAX_UNCUT_CHARS).is_some();
    let title = is_long.then_some(name);

    html! {
        @if let Some(link) = link {
            a.cut[is_long] href=(link) title=[title] { (name) }
        } @else {
            span.cut[is_long] title=[title] { (name) }
        }
        @if !details.is_empty() { " " span.muted { (details) } }
    }
}

/// Renders the links to the neighbours of a page, if it has any. Pages are counted from 1.
pub fn pager(name: &str, page: usize, pages: usize, link: impl Fn(usize) -> String) -> Markup {
    html! {
        @if pages > 1 {
            nav.bar aria-label=(name) {
                @if page > 1 { a rel="prev" href=(link(page - 1)) { "Previous" } }
                span { "Page " (page) " of " (pages) }
                @if page < pages { a rel="next" href=(link(page + 1)) { "Next" } }
            }
        }
    }
}

/// Renders a labelled list to choose from. `any` is the text of an entry that chooses nothing.
pub fn choice(label: &str, name: &str, any: Option<&str>, all: &[String], chosen: &str) -> Markup {
    html! {
        label {
            (label) " "
            select name=(name) {
                @if let Some(any) = any { option value="" { (any) } }
                @for one in all { option value=(one) selected[one == chosen] { (one) } }
            }
        }
    }
}

pub fn moment(at: Timestamp) -> Markup {
    html! { time datetime=(at.strftime("%FT%TZ")) { (at.strftime("%F %R UTC")) } }
}

pub fn day(at: Timestamp) -> Markup {
    html! { time datetime=(at.strftime("%FT%TZ")) { (at.strftime("%F")) } }
}

/// Links to a pull request on GitHub. `source` is the repository's address there.
pub fn pull_link(source: &str, number: u64) -> Markup {
    html! { a href={ (source) "/pull/" (number) } { "#" (number) } }
}

pub fn commit_link(source: &str, commit: &Sha) -> Markup {
    html! { a href={ (source) "/commit/" (commit) } { code { (commit.short()) } } }
}

pub fn tile(name: &str, value: impl maud::Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}
