//! Text that comes from users and their tools.

use std::borrow::Cow;

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// What a terminal would show: no colour codes, and of a line that was redrawn only the last state.
pub fn as_shown(text: &str) -> String {
    let stripped: String = anstream::adapter::strip_str(text).collect();
    let mut shown = String::with_capacity(stripped.len());
    for line in stripped.lines() {
        shown.extend(line.rsplit('\r').find(|state| !state.is_empty()));
        shown.push('\n');
    }
    shown
}

/// Without colour codes and no-break spaces, and with every kind of line end as `\n`. A redrawn
/// line becomes several.
pub fn as_lines(text: &str) -> String {
    let stripped = anstream::adapter::strip_str(text)
        .collect::<String>()
        .replace('\u{a0}', " ");
    let mut lines = String::with_capacity(stripped.len() + 1);
    lines.extend(
        stripped
            .lines()
            .flat_map(|line| line.trim_end_matches('\r').split('\r'))
            .flat_map(|line| [line, "\n"]),
    );
    lines
}

/// At most `max_chars` characters, the last of them an ellipsis if any were cut.
pub fn shorten(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.chars().nth(max_chars) {
        None => text.into(),
        Some(_) => text
            .chars()
            .take(max_chars.saturating_sub(1))
            .chain(['…'])
            .collect(),
    }
}

/// One line, without the characters that move the cursor or reverse the text around them.
pub fn one_line(text: &str) -> String {
    let unsafe_char = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || matches!(c, '\u{200e}' | '\u{200f}')
    };
    text.chars()
        .map(|c| if unsafe_char(c) { ' ' } else { c })
        .collect()
}

/// A spreadsheet would run a cell that starts like a formula. The apostrophe marks it as text.
pub fn to_cell(text: &str) -> String {
    if is_formula(text.trim_start_matches('\'')) {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}

/// Undoes [`to_cell`].
pub fn from_cell(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|text| is_formula(text.trim_start_matches('\'')))
        .unwrap_or(cell)
}

fn is_formula(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err()
}

/// `1 row`, `2 rows`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// A length of time, to the precision that a reader wants.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..9.95 => format!("{seconds:.1} s").replace(".0 ", " "),
        ..119.5 => format!("{seconds:.0} s"),
        ..7170.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_and_progress_leave_no_trace() {
        assert_eq!(
            as_shown("10%\r99%\r\x1b[32mdone\x1b[0m\r\nnext\ta\n"),
            "done\nnext\ta\n"
        );
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("äöüß", 4), "äöüß");
        assert_eq!(shorten("äöüßx", 4), "äöü…");
    }
}
