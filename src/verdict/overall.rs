//! Sums up a stage in the geometric mean of its rows' changes, and says how far noise moves that.

use std::f64::consts::SQRT_2;

use super::rules::noise;
use super::{Cause, Figures, Finding, History, Line, Overall};
use crate::model::{Kind, Metric, stats};

/// The margin covers this share of what noise does to the mean.
const COVERAGE: f64 = 0.95;
/// For normal noise, that share lies within this many standard deviations.
const DEVIATIONS: f64 = 1.96;

/// Returns the mean over the headline metrics that were compared and are not too noisy, if there
/// are at least two. Sizes count only in a stage that has nothing else.
pub fn of(lines: &[Line], history: &History) -> Option<Overall> {
    let (sizes, speeds): (Vec<_>, Vec<_>) = lines
        .iter()
        .filter(|line| line.kind == Kind::Performance && !line.noisy)
        .filter(|line| !line.is_broken() && line.cause != Some(Cause::UnknownDirection))
        .filter_map(|line| Some((line, line.figures.as_ref()?)))
        .filter(|(_, figures)| !figures.secondary && figures.slowdown().is_some())
        .partition(|(_, figures)| figures.is_size());
    let of_sizes = speeds.is_empty();
    let rows = if of_sizes { sizes } else { speeds };
    if rows.len() < 2 {
        return None;
    }

    let slowdowns: Vec<f64> = rows
        .iter()
        .filter_map(|(_, figures)| figures.slowdown())
        .collect();
    let margin = margin_from_history(&rows, history).unwrap_or_else(|| margin_from_rows(&rows));

    Some(Overall {
        rows: rows.len(),
        change: stats::mean(&slowdowns).exp_m1(),
        margin: margin.max(stats::MIN_NOISE).exp_m1(),
        of_sizes,
    })
}

/// Returns how far the same mean moves from one run of the history to the next.
///
/// Rows that share a machine move together, so their noise does not cancel out as it would if they
/// were independent. The history of the mean itself shows how much of it does.
fn margin_from_history(rows: &[(&Line, &Figures)], history: &History) -> Option<f64> {
    // For each step back from the newest run, this has the sum and the count of the rows' steps.
    let mut by_age: Vec<(f64, usize)> = Vec::new();
    for (line, figures) in rows {
        let old = figures.old?;
        let metric = Metric::new(&figures.metric, old, &figures.unit, figures.better);
        let values = history.values(line.id_on_base(), &metric, old);

        by_age.resize(by_age.len().max(values.len()), (0.0, 0));
        for ((sum, count), pair) in by_age.iter_mut().zip(values.windows(2).rev()) {
            *sum += figures.better.sign() * (pair[1] / pair[0]).ln();
            *count += 1;
        }
    }

    let steps: Vec<f64> = by_age
        .iter()
        .filter(|(_, count)| 2 * count > rows.len())
        .map(|(sum, count)| (sum / *count as f64).abs())
        .collect();
    (steps.len() >= noise::KNOWN_STEPS).then(|| stats::quantile(&steps, COVERAGE))
}

/// Returns a cautious margin for a stage without history, by taking its rows to move together.
///
/// The noise comes from how the rows that have not changed scatter. If those are few, it comes from
/// the rows whose noise is known.
fn margin_from_rows(rows: &[(&Line, &Figures)]) -> f64 {
    let unchanged: Vec<f64> = rows
        .iter()
        .filter(|(line, _)| !matches!(line.finding, Finding::Slower | Finding::Faster))
        .filter_map(|(_, figures)| figures.slowdown())
        .collect();
    let noises: Vec<f64> = rows
        .iter()
        .filter_map(|(_, figures)| figures.noise)
        .collect();

    let noise = match noise::typical(&unchanged) {
        Some(typical) => typical,
        None if !noises.is_empty() => stats::mean(&noises),
        None if !unchanged.is_empty() => {
            let steps: Vec<f64> = unchanged.iter().map(|slowdown| slowdown.abs()).collect();
            stats::noise_of_steps(&steps)
        }
        None => noise::USUAL_NOISE,
    };
    DEVIATIONS * SQRT_2 * noise
}
