//! The parts that all charts are made of. Positions are in per cent of the plot.

use std::fmt::Write;

use jiff::Timestamp;
use maud::{Markup, html};

use super::scale::Scale;

/// Returns the middle of a run's column.
pub fn x(run: usize, runs: usize) -> f64 {
    100.0 * (run as f64 + 0.5) / runs as f64
}

pub fn percent(value: f64) -> String {
    format!("{value:.3}%")
}

pub fn points(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.fold(String::new(), |mut text, (x, y)| {
        write!(text, "{x:.2},{y:.1} ").expect("a string takes anything");
        text
    })
}

pub fn stretched(content: Markup) -> Markup {
    html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" width="100%" height="100%" {
            (content)
        }
    }
}

pub fn value_axis(scale: &Scale) -> Markup {
    html! {
        @for (value, text) in scale.ticks() {
            @let y = percent(scale.y(value));
            line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
            text.tick x="-8" y=(y) dy="4" text-anchor="end" { (text) }
        }
    }
}

/// Takes the time of each column.
pub fn date_axis(times: &[Timestamp]) -> Markup {
    let count = times.len();
    let dates = match count {
        0 => Vec::new(),
        1..=4 => vec![(0, "start")],
        _ => vec![(0, "start"), (count / 2, "middle"), (count - 1, "end")],
    };

    html! {
        @for (at, anchor) in dates {
            text x=(percent(x(at, count))) y="100%" dy="22" text-anchor=(anchor) {
                (times[at].strftime("%F"))
            }
        }
    }
}

/// Says above the plot what the value axis shows.
pub fn axis_title(words: &str, scale: &Scale) -> Markup {
    html! {
        text.hint x="-56" y="-32" {
            (words)
            @if scale.is_logarithmic { ", logarithmic" }
        }
    }
}

/// Marks a value that is off the scale, at the edge that it has passed.
pub fn overflow_mark(x: f64, value: f64, scale: &Scale) -> Markup {
    let share = scale.share(value);
    html! {
        @if !(0.0..=100.0).contains(&share) {
            text.off x=(percent(x)) y=(percent(scale.y(value))) dy="4" text-anchor="middle" {
                @if share > 0.0 { "▲" } @else { "▼" }
            }
        }
    }
}
