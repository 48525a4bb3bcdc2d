//! Weighs every size of change against a metric's measurements, and answers how likely it is that
//! there is one, and which slowdowns are ruled out.
//!
//! A change is a difference in cost. Its direction is 1 for slower and -1 for faster.

use super::forecast::{self, ByNoise, Forecast, Likelihood, Series};
use super::noise::NoisePrior;
use crate::model::{Side, stats};

/// Half of all real changes are taken to be smaller than this.
const TYPICAL_CHANGE: f64 = 0.12;
/// The sizes that are tried lie close together around the measured change. Further out, each gap is
/// the exponential of this times as wide as the one before it.
const GAP_GROWTH: f64 = 0.45;
/// Sizes are tried outwards until they are this many times less likely than the best.
const NEGLIGIBLE: f64 = 1e3;
/// For a bound alone, this is enough.
const NEGLIGIBLE_FOR_A_BOUND: f64 = 30.0;
/// No size is tried that is further than this from the measured change.
const MAX_DISTANCE: f64 = 5.0;

/// The chances, before any measurement, that the change made a metric slower and faster.
#[derive(Clone, Copy, Debug)]
pub struct Prior {
    pub slower: f64,
    pub faster: f64,
}

impl Prior {
    fn of(self, direction: f64) -> f64 {
        if direction > 0.0 {
            self.slower
        } else {
            self.faster
        }
    }
}

/// Which sizes of change are tried.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Everything,
    /// Only those that [`Evidence::ruled_out`] needs for a single value.
    Bound,
}

/// One size of change, which stands for a range of this width around it.
struct Size {
    change: f64,
    width: f64,
    likelihood: ByNoise,
}

pub struct Evidence {
    /// This is the change that was measured, as a median over the head's values.
    pub measured: f64,
    noises: ByNoise,
    /// The smallest change comes first.
    sizes: Vec<Size>,
    /// This is the likelihood that nothing has changed.
    unchanged: f64,
}

impl Evidence {
    /// The first series must have a past and a value of the head. `measured` is their
    /// [`measured_change`].
    pub fn weigh(all: &[Series], noise: NoisePrior, measured: f64, reach: Reach) -> Self {
        let mut forecast = Forecast::new(noise);
        let scatter = scatter(all, measured);
        let runs: usize = all.iter().map(|series| series.runs.len()).sum();
        let finest = noise.likeliest * (-noise.doubt).exp() / (runs as f64).sqrt();

        let ln_negligible = match reach {
            Reach::Everything => NEGLIGIBLE.ln(),
            Reach::Bound => NEGLIGIBLE_FOR_A_BOUND.ln(),
        };

        let mut tried = vec![(measured, forecast.likelihood(all, measured))];
        let mut best = tried[0].1.ln_scale;
        for direction in [-1.0, 1.0] {
            for count in 1_u32.. {
                let distance = finest * (GAP_GROWTH * f64::from(count)).sinh();
                let change = measured + direction * distance;
                if reach == Reach::Bound && direction < 0.0 && change <= 0.0 {
                    break;
                }
                let likelihood = forecast.likelihood(all, change);
                best = best.max(likelihood.ln_scale);
                let is_negligible = likelihood.ln_scale < best - ln_negligible;
                tried.push((change, likelihood));

                // Values that disagree give the likelihood several peaks, all within their scatter.
                if (is_negligible && distance > scatter) || distance > MAX_DISTANCE {
                    break;
                }
            }
        }
        tried.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));

        let unchanged = forecast.likelihood(all, 0.0);
        best = best.max(unchanged.ln_scale);
        let scaled = |likelihood: &Likelihood| {
            let scale = (likelihood.ln_scale - best).exp();
            likelihood.by_noise.map(|share| share * scale)
        };
        let sizes = tried.iter().map(|(change, likelihood)| Size {
            change: *change,
            width: GAP_GROWTH * finest.hypot(change - measured),
            likelihood: scaled(likelihood),
        });

        Self {
            measured,
            noises: forecast.noises,
            sizes: sizes.collect(),
            unchanged: scaled(&unchanged).iter().sum(),
        }
    }

    /// Returns the chance of a change in one direction that exceeds a limit. The limit is given as
    /// a function of the noise.
    pub fn chance(&self, prior: Prior, direction: f64, limit: impl Fn(f64) -> f64) -> f64 {
        let total = (1.0 - prior.slower - prior.faster) * self.unchanged
            + prior.slower * self.support(1.0, |_| 0.0)
            + prior.faster * self.support(-1.0, |_| 0.0);
        prior.of(direction) * self.support(direction, limit) / total
    }

    /// Returns the likelihood of the changes in one direction that exceed a limit, with each size
    /// weighted by how common it is.
    fn support(&self, direction: f64, limit: impl Fn(f64) -> f64) -> f64 {
        let limits = self.noises.map(limit);
        let mut support = 0.0;
        for size in &self.sizes {
            let near = direction * size.change - size.width / 2.0;
            let far = near + size.width;
            if far <= 0.0 {
                continue;
            }

            let commonness = 2.0 * forecast::cauchy(size.change, TYPICAL_CHANGE);
            for (likelihood, limit) in size.likelihood.iter().zip(limits) {
                support += likelihood * commonness * (far - near.max(limit)).max(0.0);
            }
        }
        support
    }

    /// Returns the first slowdown with which the measurements are `odds` times less likely than
    /// they are without one. A slowdown of up to `harmless` counts as none.
    ///
    /// A single spike fits a slowdown of exactly its own size. Such a narrow peak further out is
    /// not looked at here, since [`Self::chance`] gives it the little weight that it has.
    pub fn ruled_out(&self, odds: f64, harmless: f64) -> f64 {
        let slowdowns = self
            .sizes
            .iter()
            .filter(|size| size.change > 0.0)
            .map(|size| (size.change, size.likelihood.iter().sum::<f64>()));
        let without = slowdowns
            .clone()
            .take_while(|(change, _)| *change < harmless)
            .fold(self.unchanged, |best, (_, likelihood)| best.max(likelihood));
        let limit = without / odds;

        let mut possible = (0.0, without);
        for (change, likelihood) in slowdowns {
            if likelihood >= limit {
                possible = (change, likelihood);
            } else if change >= harmless {
                // Between two sizes, the logarithm of the likelihood falls about evenly.
                let share = (possible.1 / limit).ln() / (possible.1 / likelihood).ln();
                return possible.0 + share * (change - possible.0);
            }
        }
        possible.0
    }
}

/// Returns the median by which the head's values exceed the base's in their own series. Until the
/// base has run again, the level of the past stands in for it.
pub fn measured_change(all: &[Series]) -> f64 {
    let mut differences = Vec::new();
    for series in all {
        let costs = |side: Side| {
            let own = series.runs.iter().filter(move |(own, _)| *own == side);
            own.map(|(_, cost)| *cost)
        };

        let base: Vec<f64> = costs(Side::Base).collect();
        let level = match (base.is_empty(), series.past.is_empty()) {
            (false, _) => stats::median(&base),
            (true, false) => forecast::level(&series.past),
            (true, true) => continue,
        };
        differences.extend(costs(Side::Head).map(|cost| cost - level));
    }
    stats::median(&differences)
}

/// Returns the widest range that a series' baseline and runs span, once a change is taken off.
fn scatter(all: &[Series], change: f64) -> f64 {
    let range = |series: &Series| {
        let runs = series.runs.iter().map(|&(side, cost)| match side {
            Side::Head => cost - change,
            Side::Base => cost,
        });
        let costs = runs.chain(series.past.last().copied());
        costs.clone().fold(f64::MIN, f64::max) - costs.fold(f64::MAX, f64::min)
    };
    all.iter().map(range).fold(0.0, f64::max)
}
