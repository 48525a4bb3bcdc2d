//! Reads JUnit's XML. Each test case passes, fails or is skipped, and its time is not read as a
//! benchmark.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::json::LineCounter;
use super::{Format, MAX_DEPTH, Sink, Unreadable, regex};
use crate::model::{Kind, Row, RowId, Status};

pub const FORMAT: Format = Format {
    kind: Kind::Accuracy,
    ..Format::new(
        "junit",
        &["<testsuite"],
        |text| root(text, 0).is_some(),
        read,
    )
};

/// Returns where the next document's first suite starts. The tag must begin a line or follow other
/// markup, so that a log which only mentions one is not taken for XML.
fn root(text: &str, from: usize) -> Option<usize> {
    regex!(r"(?m)(?:^|>)[ \t]*(<testsuites?[\s>/])")
        .captures_at(text, from)?
        .get(1)
        .map(|found| found.start())
}

fn attribute(tag: &BytesStart, name: &str) -> String {
    let found = tag
        .attributes()
        .with_checks(false)
        .map_while(Result::ok)
        .find(|attribute| attribute.key.as_ref() == name);
    let Some(found) = found else {
        return String::new();
    };

    match quick_xml::escape::unescape(&found.value) {
        Ok(text) => text.into_owned(),
        Err(_) => found.value.to_string(),
    }
}

fn read(text: &str, sink: &mut Sink) {
    let mut lines = LineCounter::of(text);
    let mut at = 0;
    while !sink.is_refused()
        && let Some(start) = root(text, at)
    {
        match document(&text[start..], &mut lines, sink) {
            Some(length) => at = start + length,
            None => return,
        }
    }
}

/// Reads the XML document at the start of `text`. Returns its length, or `None` if it is broken or
/// the file is refused.
fn document(text: &str, lines: &mut LineCounter, sink: &mut Sink) -> Option<usize> {
    let mut reader = Reader::from_str(text);
    let mut depth = 0;
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;

    let mut suites: Vec<String> = Vec::new();
    let mut case: Option<(usize, Row)> = None;
    while !sink.is_refused() {
        let mut line = |offset: u64| lines.at(&text[text.floor_char_boundary(offset as usize)..]);
        let before = reader.buffer_position();
        match reader.read_event() {
            Ok(Event::Start(_)) if depth == MAX_DEPTH => sink.refuse(Unreadable::TooDeep),
            Ok(Event::Start(tag)) => {
                depth += 1;
                match tag.name().as_ref() {
                    "testsuite" => suites.push(attribute(&tag, "name")),
                    "testcase" => case = Some((line(before), test_case(&tag, suites.last()))),
                    "failure" | "error" => set_status(&mut case, Status::Fail, &tag),
                    "skipped" => set_status(&mut case, Status::Skip, &tag),
                    _ => {}
                }
            }
            Ok(Event::End(tag)) => {
                match tag.name().as_ref() {
                    "testsuite" => {
                        suites.pop();
                    }
                    "testcase" => {
                        if let Some((line, mut row)) = case.take() {
                            row.kind = Some(Kind::Accuracy);
                            sink.row(line, row);
                        }
                    }
                    _ => {}
                }
                depth -= 1;
                if depth == 0 {
                    return Some(text.floor_char_boundary(reader.buffer_position() as usize - 1));
                }
            }
            Ok(Event::Eof) => {
                return stop(sink, line(before.saturating_sub(1)), "the XML is cut off");
            }
            Err(error) => {
                return stop(
                    sink,
                    line(reader.error_position()),
                    &format!("the XML is broken: {error}"),
                );
            }
            Ok(_) => {}
        }
    }

    None
}

/// Gives the open test case a status, with the first line of the tag's message or type as its note.
/// A case that has already failed keeps its first failure.
fn set_status(case: &mut Option<(usize, Row)>, status: Status, tag: &BytesStart) {
    let Some((_, row)) = case else { return };
    if row.status == Status::Fail {
        return;
    }

    let mut reason = attribute(tag, "message");
    if reason.is_empty() {
        reason = attribute(tag, "type");
    }
    let note = reason.lines().next().unwrap_or_default();
    *row = Row::unmeasured(row.id.clone(), status, note);
}

fn stop(sink: &mut Sink, line: usize, why: &str) -> Option<usize> {
    sink.problem(line, why);
    None
}

fn test_case(tag: &BytesStart, suite: Option<&String>) -> Row {
    let name = attribute(tag, "name");
    let class = attribute(tag, "classname");
    let class = if class.is_empty() {
        suite.map_or("", String::as_str)
    } else {
        &class
    };

    // CTest repeats the name as the class.
    let name = if class.is_empty() || class == name || name.is_empty() {
        name
    } else {
        format!("{class}.{name}")
    };

    let status = attribute(tag, "status").to_lowercase();
    let result = attribute(tag, "result");
    let is_skipped = matches!(status.as_str(), "disabled" | "notrun" | "skipped")
        || matches!(result.as_str(), "skipped" | "suppressed");
    let status = if is_skipped {
        Status::Skip
    } else {
        Status::Pass
    };

    Row::unmeasured(RowId::named(name), status, "")
}
