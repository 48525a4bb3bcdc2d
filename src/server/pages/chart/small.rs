//! Draws the charts that fit in a table's cell.

use maud::{Markup, html};

use super::drawing::{percent, points, stretched, x};
use super::scale::{Scale, without_spikes};
use crate::model::stats;
use crate::server::pages::figures::with_unit;

const MAX_SAMPLES: usize = 40;

pub fn sparkline(values: &[Option<f64>], unit: &str) -> Markup {
    let measured: Vec<f64> = values.iter().flatten().copied().collect();
    let scale = Scale::of(without_spikes(&measured), 0.05);
    let place =
        |(run, value): (usize, &Option<f64>)| Some((x(run, values.len()), scale.y((*value)?)));
    let placed = || values.iter().enumerate().filter_map(place);

    let description = measured.first().zip(measured.last()).map(|(first, last)| {
        let [first, last] = [first, last].map(|value| with_unit(*value, unit));
        format!("From {first} to {last}")
    });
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
