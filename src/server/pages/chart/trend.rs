//! Draws one benchmark's values, with its noise, its lasting changes, and a pull request's value.

use jiff::Timestamp;
use maud::{Markup, html};

use super::drawing::{
    axis_title, date_axis, overflow_mark, percent, points, stretched, value_axis, x,
};
use super::scale::{Scale, without_spikes};
use crate::query::{PullValue, Run, Trend};
use crate::report::shifts;
use crate::server::pages::figures::ShownUnit;
use crate::trend::Cause;

/// With more runs than this, their dots would run together.
const MAX_DOTS: usize = 250;
/// The numbers of changes need this much of the width between them, in per cent. A narrow screen
/// shows the first set, and a wide one the second.
const LABEL_SPACING: [(&str, f64); 2] = [("narrow", 16.0), ("wide", 6.5)];

/// The band is twice the noise on each side of the level.
pub fn trend(trend: &Trend, unit: &ShownUnit) -> Markup {
    let runs = trend.runs.len();
    let series = |value: &dyn Fn(&Run) -> Option<f64>| -> Vec<(usize, f64)> {
        let shown = |(at, run)| Some((at, value(run)? * unit.factor));
        trend.runs.iter().enumerate().filter_map(shown).collect()
    };
    let values = series(&|run| run.value);
    let [upper, lower] =
        [2.0, -2.0].map(|by| series(&|run| Some(run.level? * (by * run.noise?).exp())));

    let mut fitted = without_spikes(&Vec::from_iter(values.iter().map(|(_, value)| *value)));
    fitted.extend(upper.iter().chain(&lower).map(|(_, value)| value));
    if let Some(pull) = &trend.pull {
        let own = pull.base.into_iter().chain([pull.value]);
        fitted.extend(own.map(|value| value * unit.factor));
    }
    let scale = Scale::of(fitted, 0.02);

    let place = |(at, value): &(usize, f64)| (x(*at, runs), scale.y(*value));
    let lines = html! {
        polygon.band points=(points(upper.iter().chain(lower.iter().rev()).map(place))) {}
        polyline.line points=(points(values.iter().map(place))) {}
    };
    let times: Vec<Timestamp> = trend.runs.iter().map(|run| run.measured_at).collect();
    let description = format!(
        "{} over {runs} runs. The tables below have its figures.",
        shifts::name(&trend.label)
    );

    html! {
        figure.chart {
            svg role="img" aria-label=(description) {
                (value_axis(&scale))
                (date_axis(&times))
                (change_marks(trend))
                (stretched(lines))
                @if let Some(pull) = &trend.pull { (pull_mark(pull, unit, &scale)) }
                @for (at, value) in &values {
                    (overflow_mark(x(*at, runs), *value, &scale))
                    (run_mark(trend, *at, scale.y(*value), unit))
                }
                (axis_title(&unit_and_direction(trend, unit), &scale))
            }
        }
    }
}

pub fn unit_and_direction(trend: &Trend, unit: &ShownUnit) -> String {
    let direction = shifts::direction(trend.label.better);
    match unit.name.as_str() {
        "" => direction.to_owned(),
        name => format!("{name}, {direction}"),
    }
}

/// Marks each lasting change, with the number that it has in the table below the chart.
fn change_marks(trend: &Trend) -> Markup {
    let runs = trend.runs.len();
    let place = |age: usize| x((runs - 1).saturating_sub(age), runs);
    let changes = trend.changes.iter();
    let spans: Vec<[f64; 2]> = changes
        .map(|one| [one.ages.0, one.ages.1].map(place))
        .collect();
    let middles: Vec<f64> = spans.iter().map(|[from, to]| from.midpoint(*to)).collect();

    html! {
        @for (change, [from, to]) in trend.changes.iter().zip(spans) {
            @let middle = percent(from.midpoint(to));
            g.change.moved[change.kind == Cause::Environment] {
                @if change.kind == Cause::Drift {
                    rect x=(percent(from)) width=(percent(to - from)) height="100%" {}
                } @else {
                    line x1=(middle) x2=(middle) y1="0" y2="100%" {}
                }
            }
        }
        @for (screen, spacing) in LABEL_SPACING {
            g class={ "numbers " (screen) } {
                @for (place, numbers) in labels(&middles, spacing) {
                    text x=(percent(place)) y="-7" text-anchor="middle" { (numbers) }
                }
            }
        }
    }
}

/// Numbers the marks at these places. Marks that are too close for a label each share one.
fn labels(places: &[f64], spacing: f64) -> Vec<(f64, String)> {
    let mut groups: Vec<(f64, usize, usize)> = Vec::new();
    for (number, place) in (1..).zip(places) {
        match groups.last_mut() {
            Some((start, _, last)) if place - *start < spacing => *last = number,
            _ => groups.push((*place, number, number)),
        }
    }

    let label = |(place, first, last)| {
        if first == last {
            (place, format!("{first}"))
        } else {
            (place, format!("{first}–{last}"))
        }
    };
    groups.into_iter().map(label).collect()
}

/// Draws a pull request's value as a line across the chart, and its base's as a ring.
fn pull_mark(pull: &PullValue, unit: &ShownUnit, scale: &Scale) -> Markup {
    let height = scale.y(pull.value * unit.factor);
    let y = percent(height);
    let label_offset = if height < 50.0 { "18" } else { "-10" };

    html! {
        g.pull {
            line x1="0" x2="100%" y1=(y) y2=(y) {}
            @if let Some(base) = pull.base {
                circle.ring cx="100%" cy=(percent(scale.y(base * unit.factor))) r="4.5" {}
            }
            circle cx="100%" cy=(y) r="4.5" {}
            text x="100%" y=(y) dx="-8" dy=(label_offset) text-anchor="end" {
                "#" (pull.number) ": " (unit.write(pull.value))
            }
        }
    }
}

/// Draws the dot of the run with the index `at`, and the caption that appears when the reader
/// points at its column.
fn run_mark(trend: &Trend, at: usize, y: f64, unit: &ShownUnit) -> Markup {
    let runs = trend.runs.len();
    let run = &trend.runs[at];
    let middle = x(at, runs);
    let left = middle - 50.0 / runs as f64;
    let width = 100.0 / runs as f64;
    let value = run.value.map(|value| unit.write(value)).unwrap_or_default();

    html! {
        g.run.dense[runs > MAX_DOTS] {
            rect x=(percent(left)) width=(percent(width)) height="100%" {}
            circle.dot cx=(percent(middle)) cy=(percent(y)) r="2" {}
            text x="-56" y="-42" { (run.commit.short()) " · " (value) }
            text x="-56" y="-25" { (run.measured_at.strftime("%F %R")) " · " (run.environment) }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn marks_that_are_close_share_a_label() {
        let labels = super::labels(&[10.0, 12.0, 15.0, 21.0, 60.0], 10.0);
        let texts: Vec<&str> = labels.iter().map(|(_, text)| text.as_str()).collect();
        assert_eq!(texts, ["1–3", "4", "5"]);
    }
}
