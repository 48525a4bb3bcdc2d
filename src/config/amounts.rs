//! Finds the bounds and the tolerance that apply to a metric.

use super::{Amount, Policy, Tuning};
use crate::model::{Better, Metric, RowId};

/// The amounts that one metric is held against. Each of them converts to the metric's unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts<'a> {
    pub at_most: Option<&'a Amount>,
    pub at_least: Option<&'a Amount>,
    pub tolerance: Option<&'a Amount>,
    /// The amounts take the place of the rule, unless this is true.
    pub keeps_rule: bool,
}

impl Amounts<'_> {
    pub fn has_bound(self) -> bool {
        self.at_most.is_some() || self.at_least.is_some()
    }

    pub fn is_empty(self) -> bool {
        !self.has_bound() && self.tolerance.is_none()
    }

    /// Returns which way is better, as far as a single bound shows that.
    fn direction(self) -> Option<Better> {
        match (self.at_most, self.at_least) {
            (Some(_), None) => Some(Better::Lower),
            (None, Some(_)) => Some(Better::Higher),
            _ => None,
        }
    }
}

impl Tuning {
    pub fn amounts(&self) -> impl Iterator<Item = &Amount> {
        [&self.at_most, &self.at_least, &self.tolerance]
            .into_iter()
            .flatten()
    }

    fn names_rule(&self) -> bool {
        self.rule.is_some()
            || self.threshold.is_some()
            || self.sigmas.is_some()
            || self.detect.is_some()
    }

    /// Returns whether an amount of this table is meant for the metric at `index` of a row.
    ///
    /// Without `metric`, it is meant for the metrics that are judged anyway. If its unit fits none
    /// of those, as "16 GiB" fits no time, it is meant for the first metric that it does fit.
    fn aims_at(&self, amount: &Amount, metrics: &[Metric], index: usize) -> bool {
        let fits = |at: usize| amount.in_unit(&metrics[at].unit).is_some();
        if !fits(index) {
            return false;
        }
        if self.metric.is_some() {
            return self.names_metric(&metrics[index].name);
        }

        let is_main = |at: usize| at == 0 || metrics[at].coequal;
        let mut fitting = (0..metrics.len()).filter(|at| fits(*at));
        is_main(index) || (!fitting.clone().any(is_main) && fitting.next() == Some(index))
    }
}

impl Policy {
    pub fn has_amounts(&self) -> bool {
        self.layers
            .iter()
            .flat_map(Tuning::amounts)
            .next()
            .is_some()
    }

    /// Returns whether an override that matches a row by its name gives it a rule.
    pub fn has_own_rule(&self, row: &RowId) -> bool {
        let mut layers = self.layers.iter();
        layers.any(|layer| layer.pattern.is_some() && layer.names_rule() && layer.covers(row))
    }

    /// Returns which way the config says is better. The key `better` overrules anything, and a
    /// single bound overrules a guess.
    pub fn direction(&self, row: &RowId, metric: &Metric, amounts: Amounts) -> Option<Better> {
        let stated = self.rules(row, &metric.name).better;
        if metric.guessed {
            stated.or(amounts.direction())
        } else {
            stated
        }
    }

    /// Returns the amounts for the metric at `index` of a row. A later layer wins.
    pub fn amounts<'a>(&'a self, row: &RowId, metrics: &[Metric], index: usize) -> Amounts<'a> {
        let mut amounts = Amounts::default();
        if !self.has_amounts() {
            return amounts;
        }

        for layer in self.layers.iter().filter(|layer| layer.covers(row)) {
            let own = |amount: &'a Option<Amount>| {
                let amount = amount.as_ref()?;
                layer.aims_at(amount, metrics, index).then_some(amount)
            };
            let set = Amounts {
                at_most: own(&layer.at_most),
                at_least: own(&layer.at_least),
                tolerance: own(&layer.tolerance),
                keeps_rule: layer.names_rule(),
            };

            if !set.is_empty() {
                amounts = Amounts {
                    at_most: set.at_most.or(amounts.at_most),
                    at_least: set.at_least.or(amounts.at_least),
                    tolerance: set.tolerance.or(amounts.tolerance),
                    keeps_rule: set.keeps_rule,
                };
            } else if layer.metric.is_none() || layer.names_metric(&metrics[index].name) {
                amounts.keeps_rule |= set.keeps_rule;
            }
        }
        amounts
    }
}
