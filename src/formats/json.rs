//! JSON as tools write it, with the line of each part for the messages about it.

use serde_json::Value;

use super::number;

/// Gives the line of a part of a text. Asked in order, it reads the text once.
pub struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    pub fn at(&mut self, part: &str) -> usize {
        let offset = (part.as_ptr().addr() - self.text.as_ptr().addr()).min(self.text.len());
        let between = self.text[offset.min(self.offset)..offset.max(self.offset)].matches('\n').count();
        self.line = if offset < self.offset { self.line - between } else { self.line + between };
        self.offset = offset;
        self.line
    }
}

/// Without the position, which counts from where the reader began.
pub fn broken(error: &serde_json::Error) -> String {
    let message = error.to_string();
    format!("the JSON is broken: {}", message.rsplit_once(" at line ").map_or(message.as_str(), |(why, _)| why))
}

/// Some tools write their numbers as strings.
pub fn number(value: &Value) -> Result<f64, String> {
    match value {
        Value::Null => Err("the value is missing".to_owned()),
        Value::String(text) => number::plain(text),
        other => other.as_f64().ok_or_else(|| format!("{other} is not a number")),
    }
}
