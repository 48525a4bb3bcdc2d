//! Writes the history's values in units that are easy to read.

use jiff::Timestamp;
use maud::{Markup, html};

use super::layout::day;
use crate::model::unit;
use crate::query::{Standing, Standings};
use crate::report::words;

/// From here on, a factor is easier to read than a percentage.
const MIN_FACTOR: f64 = 10.0;

/// A unit to show values in, and the factor that converts them to it.
pub struct ShownUnit {
    pub factor: f64,
    pub name: String,
}

impl ShownUnit {
    /// Chooses the unit that suits a typical value. One that has no larger or smaller relative gets
    /// a prefix, or a power of ten.
    pub fn suiting(value: f64, unit: &str) -> Self {
        let (factor, name) = unit::readable(value, unit);
        let (scale, prefix) = match (value * factor).abs() {
            1e21.. | ..1e-12 => return Self { factor, name },
            1e18.. => (1e18, "E"),
            1e15.. => (1e15, "P"),
            1e12.. => (1e12, "T"),
            1e9.. => (1e9, "G"),
            1e6.. => (1e6, "M"),
            1e-3.. => return Self { factor, name },
            1e-6.. => (1e-6, "×10⁻⁶"),
            1e-9.. => (1e-9, "×10⁻⁹"),
            _ => (1e-12, "×10⁻¹²"),
        };

        Self {
            factor: factor / scale,
            name: format!("{prefix} {name}").trim_end().to_owned(),
        }
    }

    pub fn write(&self, value: f64) -> String {
        format!("{} {}", words::number(value * self.factor), self.name)
    }
}

pub fn with_unit(value: f64, unit: &str) -> String {
    ShownUnit::suiting(value, unit).write(value)
}

/// Writes a value, or a dash where there is none.
pub fn figure(value: Option<f64>, write: impl Fn(f64) -> String) -> String {
    value.map_or_else(|| "–".to_owned(), write)
}

/// Says how far a benchmark is from where it was, and since when.
pub fn standing(standing: &Standing) -> Markup {
    let size = if (MIN_FACTOR..1e6).contains(&(standing.diff + 1.0)) {
        format!("{:.0} times", standing.diff + 1.0)
    } else {
        words::diff(standing.diff)
    };

    html! {
        (standing.mark) "\u{a0}"
        @if standing.diff.is_finite() {
            strong { (size) } " " (standing.verdict)
        } @else {
            (standing.verdict) ", " strong { (size) ","}
        }
        " since " (day(standing.since))
        @if standing.accepted { " " span.tag { "accepted" } }
    }
}

pub fn stopped(last_measured_at: Timestamp) -> Markup {
    html! { "⏸️ not measured since " (day(last_measured_at)) }
}

/// Returns where a benchmark stands, and then its open slowdown if that is another matter.
pub fn distinct(standings: &Standings) -> impl Iterator<Item = &Standing> {
    let overall = standings.standing.as_ref();
    let is_other = move |open: &&Standing| overall.is_none_or(|own| own.diff != open.diff);
    let open = standings.open_slowdown.as_ref().filter(is_other);
    overall.into_iter().chain(open)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_needs_an_exponent_or_a_count_of_its_digits() {
        for (value, unit, expected) in [
            (3_523_078_747.0, "ns", "3.523 s"),
            (6.5e7, "points/s", "65.00 M points/s"),
            (6.5e7, "", "65.00 M"),
            (1.124e-6, "x", "1.124 ×10⁻⁶ x"),
            (0.0, "ms", "0 ms"),
            (812.5, "images/s", "812.50 images/s"),
        ] {
            assert_eq!(with_unit(value, unit), expected);
        }
    }
}
