//! Says how well a metric's measurements fit together if the head is slower by a given amount.
//!
//! That amount is taken off each of the head's values. If it is the right one, the history and the
//! runs of both sides then look like one series, in which each value can be forecast from those
//! before it. The forecast expects what real benchmarks do, so that a spike, a second mode or a
//! machine that has become slower is not mistaken for a change.

use std::f64::consts::PI;

use wide::f32x8;

use super::noise::{self, NoisePrior};
use crate::model::Side;

/// The level of a series is the median of this many of its last values.
const LEVEL_RUNS: usize = 7;
/// A value may return to any of this many last values.
pub const RECENT_RUNS: usize = 10;

/// These are the chances that a value lands near the level, near the value before it, near any of
/// the recent values, and anywhere at all.
const NEAR_LEVEL: f64 = 0.41;
const NEAR_LAST: f64 = 0.2;
const NEAR_RECENT: f64 = 0.35;
const ANYWHERE: f64 = 0.04;
/// "Near" means within about this share of the noise.
const NEARNESS: f64 = 0.55;
/// Half of the values that land anywhere are further from the level than this, plus twice the
/// noise.
const SPIKE: f64 = 0.02;

/// The noise is not known exactly, so this many noises are tried side by side.
pub const NOISES: usize = 8;
/// Neighbouring noises are this many standard deviations of the prior apart.
const NOISE_SPACING: f64 = 0.7;

/// One number for each noise that is tried.
pub type ByNoise = [f64; NOISES];

/// Costs that are comparable with each other, in the order in which they were measured.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// These costs are from before the pull request. They are only forecast from.
    pub past: Vec<f64>,
    pub runs: Vec<(Side, f64)>,
}

/// The likelihood for each noise is its entry in `by_noise`, times the exponential of `ln_scale`. A
/// plain product of many densities would overflow.
pub struct Likelihood {
    pub by_noise: ByNoise,
    pub ln_scale: f64,
}

pub struct Forecast {
    pub noises: ByNoise,
    /// This is the prior weight of each noise.
    weights: ByNoise,
    /// This is one over the distance that counts as near, for each noise.
    sharpness: f32x8,
    /// This holds the costs before the one that is forecast. It is kept only to save allocations.
    earlier: Vec<f64>,
}

impl Forecast {
    pub fn new(prior: NoisePrior) -> Self {
        let deviations: ByNoise =
            std::array::from_fn(|at| (at as f64 - (NOISES - 1) as f64 / 2.0) * NOISE_SPACING);
        let noises =
            deviations.map(|z| (prior.likeliest * (z * prior.doubt).exp()).max(noise::FLOOR));

        Self {
            noises,
            weights: deviations.map(|z| (-z * z / 2.0).exp()),
            sharpness: f32x8::from_array(noises.map(|noise| (NEARNESS * noise).recip() as f32)),
            earlier: Vec::with_capacity(2 * RECENT_RUNS),
        }
    }

    /// Returns the likelihood of all series, if the head costs `change` more than the base.
    pub fn likelihood(&mut self, all: &[Series], change: f64) -> Likelihood {
        let mut by_noise = self.weights;
        let mut ln_scale = 0.0;

        for series in all {
            self.earlier.clone_from(&series.past);
            for &(side, cost) in &series.runs {
                let cost = match side {
                    Side::Head => cost - change,
                    Side::Base => cost,
                };

                // The first value under a filter has nothing to be held against.
                if !self.earlier.is_empty() {
                    let density = self.density(cost, &self.earlier);
                    by_noise = std::array::from_fn(|at| by_noise[at] * density[at]);
                    let sum: f64 = by_noise.iter().sum();
                    let scale = sum.recip();
                    by_noise = by_noise.map(|share| share * scale);
                    ln_scale += sum.ln();
                }
                self.earlier.push(cost);
            }
        }

        Likelihood { by_noise, ln_scale }
    }

    /// Returns the probability density of a cost, given those before it.
    fn density(&self, cost: f64, earlier: &[f64]) -> ByNoise {
        let off_level = cost - level(earlier);

        // Most of the time of judging goes here, so all noises are worked out in one vector.
        let mut near = f32x8::ZERO;
        let mut add_near = |chance: f64, distance: f64| {
            near += chance as f32 * self.sharpness * student_5(distance as f32 * self.sharpness);
        };

        // A level that rests on few values is itself uncertain.
        let widening = (1.0 + 1.0 / earlier.len().min(LEVEL_RUNS) as f64).sqrt();
        add_near(NEAR_LEVEL / widening, off_level / widening);
        add_near(NEAR_LAST, cost - earlier[earlier.len() - 1]);

        let recent = &earlier[earlier.len().saturating_sub(RECENT_RUNS)..];
        for other in recent {
            add_near(NEAR_RECENT / recent.len() as f64, cost - other);
        }

        let near = near.to_array();
        std::array::from_fn(|at| {
            f64::from(near[at]) + ANYWHERE * cauchy(off_level, SPIKE + 2.0 * self.noises[at])
        })
    }
}

/// Returns the level at the end of a series that is not empty.
pub fn level(costs: &[f64]) -> f64 {
    let count = costs.len().min(LEVEL_RUNS);
    let mut buffer = [0.0; LEVEL_RUNS];
    let last = &mut buffer[..count];
    last.copy_from_slice(&costs[costs.len() - count..]);
    last.sort_unstable_by(f64::total_cmp);
    last[(count - 1) / 2].midpoint(last[count / 2])
}

/// Returns the density of Student's t with five degrees of freedom, which is a bell with heavy
/// tails. This closed form needs no exponential, and a large suite evaluates it millions of times.
fn student_5(z: f32x8) -> f32x8 {
    const PEAK: f32 = 0.3796;
    let base = 1.0 + 0.2 * z * z;
    PEAK / (base * base * base)
}

/// Returns the density of the Cauchy distribution, half of which lies within `scale` of zero.
pub fn cauchy(distance: f64, scale: f64) -> f64 {
    scale / (PI * (scale * scale + distance * distance))
}
