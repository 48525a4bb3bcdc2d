//! Estimates a metric's noise, which is the standard deviation of its cost from run to run.

use super::RuleInput;
use crate::model::stats;

/// No timing is taken to be steadier than this.
pub(super) const FLOOR: f64 = 0.001;
/// With this many steps between runs, a row's own noise counts as known.
pub const KNOWN_STEPS: usize = 7;
/// This many recent steps show whether a row has lately become noisier or quieter.
const RECENT_STEPS: usize = 12;
/// With fewer rows than this, the scatter of a stage's rows may well be the change itself.
const MIN_PEERS: usize = 5;
/// This is the noise that is assumed of a row of which nothing is known.
pub const USUAL_NOISE: f64 = 0.015;
/// A noise that was learnt earlier is today's only to within this standard deviation of its
/// logarithm, which is about a factor of two.
const LEARNT_DOUBT: f64 = 0.75;
/// The same for a noise that is only guessed, which is about a factor of four and a half.
const GUESSED_DOUBT: f64 = 1.5;

/// What is believed of a metric's noise before its re-runs.
#[derive(Clone, Copy, Debug)]
pub(super) struct NoisePrior {
    pub likeliest: f64,
    /// This is the standard deviation of the noise's logarithm.
    pub doubt: f64,
    pub is_known: bool,
}

impl NoisePrior {
    /// Takes the noise from the row's history or, while that is short, from what earlier pull
    /// requests measured. With little of either, it starts from the stage's other rows.
    pub fn of(input: &RuleInput, past: &[f64]) -> Self {
        let mut steps: Vec<f64> = stats::steps(past).collect();
        if steps.len() < KNOWN_STEPS {
            steps.extend(input.learnt_steps);
        }
        let least = FLOOR.max(input.spread.unwrap_or(0.0));

        if steps.len() >= KNOWN_STEPS {
            return Self {
                likeliest: learnt(&steps, least),
                doubt: LEARNT_DOUBT,
                is_known: true,
            };
        }

        // The fewer steps there are, the more the guess counts.
        let guess = match input.suite.typical_noise {
            Some(typical) => typical.max(stats::MIN_NOISE),
            None => USUAL_NOISE,
        };
        let seen = stats::noise_of_steps(&steps).max(least);
        let own = steps.len() as f64 / (steps.len() + 2) as f64;
        let guess = guess.max(least).powf(1.0 - own) * seen.powf(own);

        // A noisy row among quiet ones shows that in its re-runs.
        Self {
            likeliest: guess.max(stats::noise_of_steps(&input.rerun_steps())),
            doubt: GUESSED_DOUBT * (1.0 - own) + LEARNT_DOUBT * own,
            is_known: false,
        }
    }
}

/// Returns the noise that the rule would learn from a history of these values.
pub fn of_runs(values: &[f64]) -> f64 {
    let logarithms: Vec<f64> = values.iter().map(|value| value.ln()).collect();
    learnt(&Vec::from_iter(stats::steps(&logarithms)), FLOOR)
}

/// Returns the geometric mean of the noise in all steps and in the recent ones, each taken to be no
/// less than `least`.
fn learnt(steps: &[f64], least: f64) -> f64 {
    let recent = &steps[steps.len().saturating_sub(RECENT_STEPS)..];
    let [overall, lately] = [steps, recent].map(|steps| stats::noise_of_steps(steps).max(least));
    (overall * lately).sqrt()
}

/// Estimates the noise of a stage's typical row from each row's first difference in cost between
/// head and base. It is their scatter around the median, so a change of all rows does not count.
pub fn typical(differences: &[f64]) -> Option<f64> {
    if differences.len() < MIN_PEERS {
        return None;
    }

    let median = stats::median(differences);
    let deviations: Vec<f64> = differences
        .iter()
        .map(|difference| (difference - median).abs())
        .collect();
    Some(stats::noise_of_steps(&deviations))
}
