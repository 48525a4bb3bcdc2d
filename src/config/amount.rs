//! Reads the amounts of bounds and tolerances, such as `0.2` and `"16 GiB"`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::values::Scalar;
use crate::model::unit;

const MAX_UNIT_BYTES: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "Scalar")]
pub struct Amount {
    pub value: f64,
    /// This is empty for a bare number, which is in the unit of whichever row it is held against.
    pub unit: String,
}

impl Amount {
    /// Returns the amount in a row's unit, or `None` if it measures something else.
    pub fn in_unit(&self, wanted: &str) -> Option<f64> {
        if self.unit.is_empty() {
            return Some(self.value);
        }
        Some(self.value * unit::factor(&self.unit, wanted)?)
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a number, or one with a unit such as \"16 GiB\"");
        let (number, unit) = split(text.trim());
        let is_unit = unit.is_empty() || unit.starts_with(|c: char| c.is_alphabetic() || c == '%');
        if !is_unit || unit.len() > MAX_UNIT_BYTES {
            return Err(invalid());
        }

        if let Some((whole, rest)) = number.split_once(',')
            && whole != "0"
            && rest.len() == 3
        {
            return Err(format!(
                "the comma in {text:?} could mark decimals or thousands; write a point or nothing"
            ));
        }

        let value = number.replace(',', ".").parse::<f64>().ok();
        Ok(Self {
            value: value
                .filter(|value| value.is_finite())
                .ok_or_else(invalid)?,
            unit: unit::spelling(unit),
        })
    }
}

/// Splits a text after its number. An `e` is part of the number only if an exponent follows it.
fn split(text: &str) -> (&str, &str) {
    let is_numeric = |c: char| c.is_ascii_digit() || "+-.,".contains(c);
    let mut rest = text.trim_start_matches(is_numeric);
    if let Some(exponent) = rest.strip_prefix(['e', 'E'])
        && exponent.starts_with(is_numeric)
    {
        rest = exponent.trim_start_matches(is_numeric);
    }
    (&text[..text.len() - rest.len()], rest.trim_start())
}

impl TryFrom<Scalar> for Amount {
    type Error = String;

    fn try_from(value: Scalar) -> Result<Self, String> {
        value.0.parse()
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The debug form has an exponent where the plain one would have many zeros.
        let number = format!("{:?}", self.value);
        f.write_str(number.trim_end_matches(".0"))?;
        if !self.unit.is_empty() {
            write!(f, " {}", self.unit)?;
        }
        Ok(())
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_read_as_people_type_it_and_is_written_so_that_it_reads_back() {
        for (text, unit, expected) in [
            ("0.2", "%", 0.2),
            ("1e-3", "", 0.001),
            ("5E-7", "ms", 5e-7),
            ("-3 dB", "dB", -3.0),
            ("16 GiB", "MiB", 16384.0),
            (" 16gib ", "GiB", 16.0),
            ("50µs", "ms", 0.05),
            ("1,5 ms", "us", 1500.0),
            ("0,001", "", 0.001),
            ("76%", "%", 76.0),
            ("2elems/s", "elems/s", 2.0),
            ("100", "ms", 100.0),
        ] {
            let amount: Amount = text.parse().unwrap();
            let value = amount.in_unit(unit).unwrap();
            assert!((value / expected - 1.0).abs() < 1e-12, "{text}: {value}");
            assert_eq!(amount.to_string().parse(), Ok(amount));
        }
    }

    #[test]
    fn what_is_no_amount_or_could_be_two_is_refused() {
        for text in [
            "",
            "GiB",
            "nan",
            "inf",
            "1e999",
            "1.2.3",
            "16 384 MiB",
            "1-2 ms",
        ] {
            let error = text.parse::<Amount>().unwrap_err();
            assert!(error.contains("is not a number"), "{text}: {error}");
        }
        let error = "16,384 MiB".parse::<Amount>().unwrap_err();
        assert!(error.contains("decimals or thousands"), "{error}");
    }

    #[test]
    fn an_amount_of_something_else_does_not_convert() {
        let amount: Amount = "16 GiB".parse().unwrap();
        assert_eq!((amount.in_unit("ms"), amount.in_unit("")), (None, None));
    }
}
