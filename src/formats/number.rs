//! Reads numbers as spreadsheets write them. The meaning of `1,234` follows from how the file's
//! other numbers are written, and it is refused if they do not settle it.

use super::regex;

/// Spaces and apostrophes only ever group digits.
const GROUPING: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// What the numbers of one file show about its decimal mark.
#[derive(Clone, Copy, Debug, Default)]
pub struct Notation {
    /// Some number can only be read with a decimal point.
    point: bool,
    /// Some number can only be read with a decimal comma.
    comma: bool,
    /// Semicolons separate the cells, as they do in locales where `1.234` means 1234.
    continental: bool,
}

impl Notation {
    pub fn of<'a>(numbers: impl Iterator<Item = &'a str>, separator: u8) -> Self {
        let mut notation = Self {
            continental: separator == b';',
            ..Self::default()
        };

        for number in numbers {
            match (with_mark(number, '.'), with_mark(number, ',')) {
                (Some(_), None) => notation.point = true,
                (None, Some(_)) => notation.comma = true,
                _ => {}
            }
        }

        notation
    }

    pub fn read(self, text: &str) -> Result<f64, String> {
        match (with_mark(text, '.'), with_mark(text, ',')) {
            (Some(point), Some(comma)) if point != comma && !point.is_nan() => {
                match (self.point, self.comma) {
                    (true, false) => Ok(point),
                    (false, true) => Ok(comma),
                    (_, false) if text.contains('.') && !self.continental => Ok(point),
                    _ => Err(format!(
                        "{text:?} could be {point} or {comma}; write it without a thousands \
                         separator, or with other than three decimals"
                    )),
                }
            }
            (Some(value), _) | (_, Some(value)) => Ok(value),
            (None, None) if text.is_empty() => Err("the value is missing".to_owned()),
            (None, None) => Err(format!("{text:?} is not a number")),
        }
    }
}

/// Parses a number on the assumption that `mark` is the decimal mark, and that any other mark
/// groups thousands.
fn with_mark(text: &str, mark: char) -> Option<f64> {
    let needs_rewriting =
        |c: char| c == ',' || (c == '.' && mark == ',') || c == '−' || GROUPING.contains(&c);
    if !text.contains(needs_rewriting) {
        return text.parse().ok();
    }

    let other = if mark == '.' { ',' } else { '.' };
    let groups = |c: char| c == other || GROUPING.contains(&c);
    let text = text.replace('−', "-");
    let (whole, fraction) = text.split_at(text.find(mark).unwrap_or(text.len()));

    if whole.contains(groups) {
        let grouped = regex!(r"^[-+]?[1-9][0-9]{0,2}(_[0-9]{2,3})*_[0-9]{3}$");
        if !grouped.is_match(&whole.replace(groups, "_")) {
            return None;
        }
    }

    let normalised = whole.replace(groups, "") + &fraction.replacen(mark, ".", 1);
    normalised.parse().ok()
}

/// Parses a number as a program prints it, with no locale.
pub fn plain(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .map_err(|_| format!("{text:?} is not a number"))
}

/// Parses a plain number, or one with a locale's separators if they can be read in only one way.
pub fn printed(text: &str) -> Result<f64, String> {
    plain(text).or_else(|_| Notation::default().read(text.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(numbers: &[&str], separator: u8) -> Result<f64, String> {
        Notation::of(numbers.iter().copied(), separator).read(numbers[0])
    }

    #[test]
    fn the_other_numbers_of_a_file_decide() {
        assert_eq!(read(&["1,234", "7.5"], b','), Ok(1234.0));
        assert_eq!(read(&["1,234", "7,5"], b';'), Ok(1.234));
        assert_eq!(read(&["1.234", "7,5"], b';'), Ok(1234.0));
        assert_eq!(read(&["1.234"], b','), Ok(1.234));
        assert_eq!(read(&["1 234,5"], b';'), Ok(1234.5));
        assert_eq!(read(&["1'234'567.5"], b','), Ok(1234567.5));
        assert_eq!(read(&["0,125"], b';'), Ok(0.125));
        assert_eq!(read(&["1,23E+02"], b';'), Ok(123.0));
    }

    #[test]
    fn a_number_that_could_be_two_is_refused() {
        assert!(
            read(&["1,234", "5"], b'\t')
                .unwrap_err()
                .contains("could be 1234 or 1.234")
        );
        assert!(
            read(&["1.234", "5"], b';')
                .unwrap_err()
                .contains("could be 1.234 or 1234")
        );
        assert!(read(&["1,2,3"], b';').unwrap_err().contains("not a number"));
    }
}
