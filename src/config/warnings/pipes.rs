//! Finds the pipes in a shell command, and tells them from the other uses of a bar.

use crate::formats::regex;

/// Returns whether a command has a pipe at a point where it has not set `pipefail`.
pub fn hides_failure(command: &str) -> bool {
    let code = code(command);
    let case_pattern =
        regex!(r"(\bcase\s[^\n]*?\sin\b|;;)\s*\(?\s*[^\s()|]+(\s*\|\s*[^\s()|]+)+\s*\)");
    let code = case_pattern.replace_all(&code, ";");

    let mut has_pipefail = false;
    let marks = regex!(r"\|\||>\||\||\bset\s[^\n;&|]*?([-+])[a-zA-Z]*o\s+pipefail\b");
    for found in marks.captures_iter(&code) {
        match &found[0] {
            "||" | ">|" => {}
            "|" if has_pipefail => {}
            "|" => return true,
            _ => has_pipefail = &found[1] == "-",
        }
    }
    false
}

/// Returns a command without its comments and here-documents, and with `_` in place of each piece
/// of text. A command that is substituted inside double quotes stays.
fn code(command: &str) -> String {
    let text = regex!(r"^(?s:'[^']*'|\\.|\$\{[^}]*\}|\$\(\(.*?\)\))");
    let quoted_text = regex!(r"^(?s:\\.|\$\(\(.*?\)\))");
    let here_document = regex!(r#"^<<-?[ \t]*['"\\]?([\w.-]+)['"]?"#);

    let mut code = String::new();
    // These are the characters that will close the open quotes and brackets, the innermost last.
    let mut closers = Vec::new();
    let mut delimiters = Vec::new();
    let mut rest = command;
    while let Some(first) = rest.chars().next() {
        let is_quoted = closers.last() == Some(&'"');
        let text = if is_quoted { quoted_text } else { text };
        let starts_word = code.is_empty() || code.ends_with([' ', '\t', '\n', ';', '&', '(']);

        let mut length = first.len_utf8();
        if let Some(found) = text.find(rest) {
            length = found.end();
            code.push(if found.as_str() == "\\\n" { ' ' } else { '_' });
        } else if closers.last() == Some(&first) {
            closers.pop();
            code.push(if first == ')' { ')' } else { '_' });
        } else if rest.starts_with("$(") {
            length = 2;
            closers.push(')');
            code.push('(');
        } else if first == '"' || first == '`' {
            closers.push(first);
            code.push('_');
        } else if is_quoted {
            code.push('_');
        } else if first == '#' && starts_word {
            length = rest.find('\n').unwrap_or(rest.len());
        } else if let Some(found) = here_document.captures(rest) {
            length = found[0].len();
            delimiters.push(found[1].to_owned());
        } else {
            if first == '(' {
                closers.push(')');
            }
            code.push(first);
        }

        rest = &rest[length..];
        if first == '\n' && !is_quoted {
            for delimiter in delimiters.drain(..) {
                rest = after_line(rest, &delimiter);
            }
        }
    }
    code
}

/// Returns what follows the first line that has only `delimiter`.
fn after_line<'a>(mut text: &'a str, delimiter: &str) -> &'a str {
    while let Some((line, rest)) = text.split_once('\n') {
        if line.trim() == delimiter {
            return rest;
        }
        text = rest;
    }
    ""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_is_found_wherever_the_shell_would_run_it() {
        for command in [
            "./bench | tee log",
            "./bench 2>&1|tail",
            "a || b | c",
            "echo \"it's\" | cat",
            "echo 'é\\' | cat",
            "echo $# a#b ${#x} | cat",
            "x=\"$(a \"b\" | c)\"",
            "x=`a | b`",
            "(a | b)",
            "# it's a comment\na \\\n| b",
            "cat <<EOF | a\ntext\nEOF",
            "cat <<-'EOF'\nit's\n\tEOF\na | b",
            "case $x in a|b) c | d ;; esac",
            "a | b; set -o pipefail",
            "set -o pipefail; set +o pipefail; a | b",
            "# set -o pipefail\na | b",
            "bash -o pipefail -c 'a' | b",
        ] {
            assert!(hides_failure(command), "{command}");
        }
    }

    #[test]
    fn other_bars_and_guarded_pipes_are_not() {
        for command in [
            "",
            "a || b",
            "grep -E 'a|b' log",
            "./bench --filter=\"a|\\\"|$(b)|c\"",
            "echo a\\|b >| log",
            "a # b | c",
            "echo $((1 | 2)) \"$((1 | 2))\" ${x%|*}",
            "case \"$x\" in\n  a|b) c ;;\n  ('d' | e) f ;;\nesac",
            "python3 <<'EOF'\nprint(1 | 2)\nEOF\n",
            "set -o pipefail; a | b",
            "set -euo pipefail\na | b",
            "set -e -o pipefail && a | b",
            "bash -o pipefail -c 'a | b'",
        ] {
            assert!(!hides_failure(command), "{command}");
        }
    }
}
