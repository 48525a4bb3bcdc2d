//! Draws charts as inline SVG. Lines are stretched to any width, while text and marks are placed by
//! per cent and keep their size, so one drawing serves a phone and a wide screen.

use std::fmt::Write;

use maud::{Markup, html};

use super::layout::with_unit;
use crate::model::stats;
use crate::query::{Run, Trend};
use crate::report::{shifts, words};
use crate::trend::Cause;

/// With more runs than this, their dots would run together.
const MAX_DOTS: usize = 250;
const MAX_SAMPLES: usize = 40;

/// A scale maps a value to its distance from the low end, in per cent.
struct Scale {
    low: f64,
    high: f64,
}

impl Scale {
    /// Fits a scale to these values. It spans at least the fraction `min_span` of their size, so
    /// that noise does not look like a mountain.
    fn of(values: impl Iterator<Item = f64>, min_span: f64) -> Self {
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| {
            (low.min(value), high.max(value))
        });

        let middle = low.midpoint(high);
        let half = ((high / 2.0 - low / 2.0) * 1.15).max(middle.abs() * min_span / 2.0);
        let half = if half > 0.0 { half } else { 1.0 };
        Self {
            low: middle - half,
            high: middle + half,
        }
    }

    fn share(&self, value: f64) -> f64 {
        100.0 * (value - self.low) / (self.high - self.low)
    }

    fn y(&self, value: f64) -> f64 {
        100.0 - self.share(value)
    }

    /// Returns the round values to mark on the axis, each with its text.
    fn ticks(&self) -> Vec<(f64, String)> {
        let rough = (self.high - self.low) / 6.0;
        let power = rough.log10().floor();
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|times| times * 10_f64.powf(power))
            .into_iter()
            .find(|step| *step >= rough);
        let step = step.unwrap_or(rough);
        let size = self.high.abs().max(self.low.abs());

        let tick = |at: i32| {
            let value = ((self.low / step).ceil() + f64::from(at)) * step + 0.0;
            let decimals = |power: f64| (power - step.log10().floor()).max(0.0) as usize;
            let plain = (1e-3..1e7).contains(&size);
            let text = if plain {
                format!("{value:.*}", decimals(0.0))
            } else {
                format!("{value:.*e}", decimals(size.log10().floor()))
            };
            (value, text)
        };

        (0..7)
            .map(tick)
            .filter(|(value, _)| *value <= self.high)
            .collect()
    }
}

/// Returns the middle of a run's column, in per cent of the width.
fn x(run: f64, runs: usize) -> f64 {
    100.0 * (run + 0.5) / runs as f64
}

fn percent(value: f64) -> String {
    format!("{value:.3}%")
}

fn points(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.fold(String::new(), |mut text, (x, y)| {
        write!(text, "{x:.2},{y:.1} ").expect("a string takes anything");
        text
    })
}

fn stretched(content: Markup) -> Markup {
    html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" width="100%" height="100%" {
            (content)
        }
    }
}

pub fn sparkline(values: &[Option<f64>]) -> Markup {
    let scale = Scale::of(values.iter().flatten().copied(), 0.05);
    let placed = || {
        values
            .iter()
            .enumerate()
            .filter_map(|(run, value)| Some((x(run as f64, values.len()), scale.y((*value)?))))
    };
    let ends = values
        .iter()
        .flatten()
        .next()
        .zip(values.iter().flatten().last());

    let description = ends
        .map(|(first, last)| format!("From {} to {}", words::number(*first), words::number(*last)));
    html! {
        svg.spark role="img" aria-label=[description] {
            (stretched(html! { polyline.line points=(points(placed())) {} }))
            @if let Some((x, y)) = placed().next_back() {
                circle.dot cx=(percent(x)) cy=(percent(y)) r="2.5" {}
            }
        }
    }
}

/// Draws the base's samples as rings above, and the head's as dots below.
pub fn samples(base: &[f64], head: &[f64]) -> Markup {
    let scale = Scale::of(base.iter().chain(head).copied(), 0.02);
    let spread = |values: &[f64]| -> Vec<f64> {
        let quantile = |at: usize| stats::quantile(values, at as f64 / (MAX_SAMPLES - 1) as f64);
        if values.len() <= MAX_SAMPLES {
            values.to_vec()
        } else {
            (0..MAX_SAMPLES).map(quantile).collect()
        }
    };

    let description = format!("{} of the base and {} of the head", base.len(), head.len());
    html! {
        svg.spark role="img" aria-label=(description) {
            @for (values, class, y) in [(base, "ring", "28%"), (head, "dot", "72%")] {
                @for value in spread(values) {
                    circle class=(class) cx=(percent(scale.share(value))) cy=(y) r="2.5" {}
                }
            }
        }
    }
}

/// Draws a benchmark's values, with a band of twice the noise on each side of the level.
pub fn trend(trend: &Trend) -> Markup {
    let runs = trend.runs.len();
    let unit = &trend.label.unit;
    let band = |side: f64| {
        let edge = move |(at, run): (usize, &Run)| {
            Some((at, run.level? * (side * 2.0 * run.noise?).exp()))
        };
        trend.runs.iter().enumerate().filter_map(edge)
    };

    let values = || {
        trend
            .runs
            .iter()
            .enumerate()
            .filter_map(|(at, run)| Some((at, run.value?)))
    };
    let scale = Scale::of(
        values()
            .chain(band(1.0))
            .chain(band(-1.0))
            .map(|(_, value)| value),
        0.02,
    );

    let place = |(at, value): (usize, f64)| (x(at as f64, runs), scale.y(value));
    let description = format!(
        "{} over {runs} runs. The tables below have its figures.",
        shifts::name(&trend.label)
    );
    let outline = band(1.0).chain(band(-1.0).rev()).map(place);
    let lines = html! {
        polygon.band points=(points(outline)) {}
        polyline.line points=(points(values().map(place))) {}
    };

    html! {
        figure.chart {
            svg role="img" aria-label=(description) {
                (value_axis(&scale))
                (date_axis(&trend.runs))
                (change_marks(trend))
                (stretched(lines))
                @for (at, value) in values() {
                    (run_mark(trend, at, value, &scale))
                }
                text.hint x="-56" y="-29" {
                    (unit)
                    @if !unit.is_empty() { ", " }
                    (shifts::direction(trend.label.better))
                }
            }
        }
    }
}

fn value_axis(scale: &Scale) -> Markup {
    html! {
        @for (value, text) in scale.ticks() {
            @let y = percent(scale.y(value));
            line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
            text x="-8" y=(y) dy="4" text-anchor="end" { (text) }
        }
    }
}

fn date_axis(runs: &[Run]) -> Markup {
    let count = runs.len();
    let dates = if count > 4 {
        vec![(0, "start"), (count / 2, "middle"), (count - 1, "end")]
    } else {
        vec![(0, "start")]
    };

    html! {
        @for (at, anchor) in dates {
            text x=(percent(x(at as f64, count))) y="100%" dy="18" text-anchor=(anchor) {
                (runs[at].measured_at.strftime("%F"))
            }
        }
    }
}

/// Marks each lasting change, with the number that it has in the table below the chart.
fn change_marks(trend: &Trend) -> Markup {
    let runs = trend.runs.len();

    html! {
        @for (number, change) in (1..).zip(&trend.changes) {
            @let from = x(change.runs.0 as f64, runs);
            @let to = x(change.runs.1 as f64, runs);
            @let middle = percent(from.midpoint(to));
            g.change.moved[change.kind == Cause::Environment] {
                @if change.kind == Cause::Drift {
                    rect x=(percent(from)) width=(percent(to - from)) height="100%" {}
                } @else {
                    line x1=(middle) x2=(middle) y1="0" y2="100%" {}
                }
                circle cx=(middle) cy="0" r="9" {}
                text x=(middle) y="4" text-anchor="middle" { (number) }
            }
        }
    }
}

/// Draws the dot of the run with the index `at`, and the caption that appears when the reader
/// points at its column.
fn run_mark(trend: &Trend, at: usize, value: f64, scale: &Scale) -> Markup {
    let runs = trend.runs.len();
    let run = &trend.runs[at];
    let middle = x(at as f64, runs);
    let left = middle - 50.0 / runs as f64;
    let width = 100.0 / runs as f64;
    let shown_value = with_unit(value, &trend.label.unit);

    html! {
        g.run.dense[runs > MAX_DOTS] {
            rect x=(percent(left)) width=(percent(width)) height="100%" {}
            circle.dot cx=(percent(middle)) cy=(percent(scale.y(value))) r="2" {}
            text x="-56" y="-38" { (run.commit.short()) " · " (shown_value) }
            text x="-56" y="-20" { (run.measured_at.strftime("%F %R")) " · " (run.environment) }
        }
    }
}
