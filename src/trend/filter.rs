//! Cuts runs down to a few rows as they are read, so that a long history takes little memory.

use std::collections::HashSet;
use std::sync::Arc;

use super::track::{Labels, Packed};
use crate::model::RowId;

pub struct RowFilter<'a> {
    rows: HashSet<&'a RowId>,
    /// This caches the last list of labels, the indices of those that are kept, and those labels.
    last: Option<(Labels, Vec<usize>, Labels)>,
}

impl<'a> RowFilter<'a> {
    pub fn new(rows: impl IntoIterator<Item = &'a RowId>) -> Self {
        Self {
            rows: rows.into_iter().collect(),
            last: None,
        }
    }

    pub fn apply(&mut self, run: Packed) -> Packed {
        let known = self.last.take();
        let known = known.filter(|(last, ..)| Arc::ptr_eq(last, &run.labels));
        let (_, indices, labels) = self.last.insert(known.unwrap_or_else(|| {
            let is_kept = |at: &usize| self.rows.contains(&run.labels[*at].id);
            let indices: Vec<usize> = (0..run.labels.len()).filter(is_kept).collect();
            let labels = indices.iter().map(|at| run.labels[*at].clone()).collect();
            (run.labels.clone(), indices, labels)
        }));

        let mut values = Vec::new();
        let mut rest = run.values.as_str();
        let mut passed = 0;
        for at in indices {
            rest = skip_words(rest, *at - passed);
            passed = *at;
            values.extend(rest.split(' ').next());
        }

        Packed {
            meta: run.meta,
            labels: labels.clone(),
            values: values.join(" "),
        }
    }
}

/// Returns what follows the first `count` words. Spaces are counted a block at a time, which is
/// many times faster than splitting at each.
fn skip_words(text: &str, mut count: usize) -> &str {
    let mut rest = text.as_bytes();
    while let Some((block, after)) = rest.split_first_chunk::<128>() {
        let spaces = usize::from(block.iter().map(|byte| u8::from(*byte == b' ')).sum::<u8>());
        if spaces >= count {
            break;
        }
        rest = after;
        count -= spaces;
    }

    let rest = rest.splitn(count + 1, |byte| *byte == b' ').nth(count);
    &text[text.len() - rest.map_or(0, <[u8]>::len)..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_are_skipped_wherever_the_blocks_end() {
        let words: Vec<String> = (0..300).map(|at| at.to_string().repeat(at % 5)).collect();
        let text = words.join(" ");
        for count in 0..=words.len() {
            assert_eq!(super::skip_words(&text, count), words[count..].join(" "));
        }
    }
}
