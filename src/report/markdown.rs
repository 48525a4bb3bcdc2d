//! Makes untrusted text safe in GitHub's Markdown. Mentions, references and HTML have no effect
//! inside code, and only there, so anything but the plainest text becomes code.

use crate::model::text;

const MAX_CODE_CHARS: usize = 200;

/// Makes a code span that cannot be closed from within, and is safe in a table's cell.
pub fn code(text: &str) -> String {
    code_within(text, MAX_CODE_CHARS).replace('|', "\\|")
}

/// Makes a code span for use outside tables, where a backslash before a pipe would show.
pub fn code_within(text: &str, max_chars: usize) -> String {
    let text = text::one_line(&text::shorten(text, max_chars));
    if text.trim().is_empty() {
        return String::new();
    }

    let fence = "`".repeat(longest_run(&text) + 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

/// Returns the text as it is if nothing in it can become markup, a link or a mention. Otherwise it
/// returns a code span.
pub fn plain(text: &str) -> String {
    let lower = text.to_lowercase();
    let is_plain = |c: char| c.is_alphanumeric() || " ,.:;()%=±+-/'°".contains(c);
    let has_link = ["://", "www.", "gh-"]
        .iter()
        .any(|link| lower.contains(link));
    if text.chars().all(is_plain) && !has_link && text.len() <= MAX_CODE_CHARS {
        text.to_owned()
    } else {
        code(text)
    }
}

/// Makes a fenced block of the end of the text, of which it takes at most `max_bytes` bytes.
pub fn block(text: &str, max_bytes: usize) -> String {
    let text = &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..];
    // A comment's own markers start a line. Output must not be able to pass for one.
    let line = |line: &str| {
        let indent = if line.starts_with("<!--") { " " } else { "" };
        format!("{indent}{}\n", text::one_line(line))
    };

    let lines: String = text.lines().map(line).collect();
    let fence = "`".repeat((longest_run(&lines) + 1).max(3));
    format!("{fence}text\n{lines}{fence}\n")
}

/// Makes a table of cells that are Markdown already. The columns that `numeric` names are aligned
/// right.
pub fn table(headings: &[&str], numeric: &[&str], rows: &[Vec<String>]) -> String {
    let filled = filled_columns(rows);
    let line = |cell: &dyn Fn(usize) -> String| {
        let cells: Vec<String> = filled.iter().map(|column| cell(*column)).collect();
        format!("| {} |\n", cells.join(" | "))
    };

    let alignment = |column: usize| {
        if numeric.contains(&headings[column]) {
            "--:"
        } else {
            ":--"
        }
        .to_owned()
    };

    let body: String = rows
        .iter()
        .map(|row| line(&|column| row[column].clone()))
        .collect();
    if body.is_empty() {
        return body;
    }

    let header = line(&|column| headings[column].to_owned());
    format!("{header}{}{body}\n", line(&alignment))
}

/// Makes a [`table`] of cells that are plain text.
pub fn text_table(headings: &[&str], numeric: &[&str], rows: &[Vec<String>]) -> String {
    let escaped: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| plain(cell)).collect())
        .collect();
    table(headings, numeric, &escaped)
}

/// Returns the indices of the columns that some row fills. A table leaves out the others.
pub fn filled_columns(rows: &[Vec<String>]) -> Vec<usize> {
    (0..rows.first().map_or(0, Vec::len))
        .filter(|column| rows.iter().any(|row| !row[*column].is_empty()))
        .collect()
}

fn longest_run(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_cell_or_its_code_span() {
        assert_eq!(code("a|b\r\nc"), "`a\\|b  c`");
        assert_eq!(code("`` @team"), "``` `` @team ```");
        assert_eq!(plain("exited with status 3"), "exited with status 3");

        for text in [
            "@octocat",
            "#12",
            "GH-12",
            "<img src=x>",
            "www.example.com",
            "[a](b)",
            "$x$",
        ] {
            assert_eq!(plain(text), format!("`{text}`"));
        }
    }

    #[test]
    fn output_cannot_close_its_block() {
        assert_eq!(
            block("a\n```\n<!-- b -->", 100),
            "````text\na\n```\n <!-- b -->\n````\n"
        );
    }
}
