//! Holds the `[verdict]` tables, which say how a stage's rows are judged.

use std::sync::{Arc, OnceLock};

use globset::{Glob, GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::{Amount, Percent, Span, paths};
use crate::model::{Better, Metric, RowId, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    Adaptive,
    Percent,
    Best,
    #[serde(alias = "zscore", alias = "z_score")]
    ZScore,
}

impl Rule {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Adaptive => "adaptive",
            Self::Percent => "percent",
            Self::Best => "best",
            Self::ZScore => "z-score",
        }
    }

    pub(super) fn takes_threshold(self) -> bool {
        matches!(self, Self::Percent | Self::Best)
    }
}

/// The keys that one table sets. Without `match` and `metric` it covers every row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Tuning {
    #[serde(rename = "match", skip_serializing_if = "is_default")]
    pub pattern: Option<RowPattern>,
    #[serde(skip_serializing_if = "is_default")]
    pub metric: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rule: Option<Rule>,
    #[serde(skip_serializing_if = "is_default")]
    pub threshold: Option<Percent>,
    #[serde(skip_serializing_if = "is_default")]
    pub sigmas: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub min_change: Option<Percent>,
    #[serde(skip_serializing_if = "is_default")]
    pub detect: Option<Percent>,
    #[serde(skip_serializing_if = "is_default")]
    pub gate: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub better: Option<Better>,
    #[serde(skip_serializing_if = "is_default")]
    pub at_most: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub at_least: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerance: Option<Amount>,
}

impl Tuning {
    pub fn covers(&self, row: &RowId) -> bool {
        let pattern = self.pattern.as_ref();
        pattern.is_none_or(|pattern| pattern.matches(row))
    }

    pub fn names_metric(&self, metric: &str) -> bool {
        self.metric
            .as_ref()
            .is_some_and(|own| own.eq_ignore_ascii_case(metric))
    }
}

/// A glob for a row's name, or for its name and parameters: `bert* batch=64`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RowPattern(Arc<LazyGlob>);

/// A glob is compiled only once a row is judged, so that it costs little to validate a config.
#[derive(Debug)]
struct LazyGlob {
    glob: Glob,
    matcher: OnceLock<GlobMatcher>,
}

impl RowPattern {
    pub fn as_str(&self) -> &str {
        self.0.glob.glob()
    }

    pub fn matches(&self, row: &RowId) -> bool {
        let LazyGlob { glob, matcher } = &*self.0;
        let matcher = matcher.get_or_init(|| glob.compile_matcher());
        matcher.is_match(&row.name) || matcher.is_match(row.to_string())
    }

    /// Returns the glob that matches just this row.
    pub fn exact(row: &RowId) -> String {
        globset::escape(&row.to_string().replace('\\', r"\\"))
    }
}

impl PartialEq for RowPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.glob == other.0.glob
    }
}

impl TryFrom<String> for RowPattern {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        paths::check_size(&pattern)?;
        let glob = GlobBuilder::new(&pattern).case_insensitive(true).build();

        Ok(Self(Arc::new(LazyGlob {
            glob: glob.map_err(|error| error.to_string())?,
            matcher: OnceLock::new(),
        })))
    }
}

impl From<RowPattern> for String {
    fn from(pattern: RowPattern) -> Self {
        pattern.as_str().to_owned()
    }
}

/// What it does to the check that a pull request removes a benchmark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removed {
    #[default]
    Fail,
    Allow,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// The layers are `[verdict]`, `[stage.verdict]`, and then the overrides of both. A later layer
    /// wins.
    pub layers: Vec<Tuning>,
    /// How many earlier runs the rules take into account.
    pub history: usize,
    /// The path of a file of means and sigmas, which is read from the base branch.
    pub baseline: Option<String>,
    /// One case gets no more than this many pairs of re-runs.
    pub reruns: u32,
    /// No further pairs start once the re-runs of a stage have taken this long.
    pub rerun_time: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub removed: Removed,
    /// These are the repository's mutes. They are added when a run is judged, and are no part of a
    /// stage's definition.
    #[serde(skip)]
    pub muted: Vec<RowPattern>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            layers: Vec::new(),
            history: 50,
            baseline: None,
            reruns: 15,
            rerun_time: None,
            removed: Removed::Fail,
            muted: Vec::new(),
        }
    }
}

/// The settings that apply to one metric of one row. Sizes of change are fractions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    pub rule: Rule,
    pub threshold: f64,
    pub sigmas: f64,
    pub min_change: f64,
    /// Re-runs go on until a slowdown of this size would show. It is never under `min_change`.
    pub detect: Option<f64>,
    pub gate: bool,
    pub better: Option<Better>,
}

impl Policy {
    pub fn rules(&self, row: &RowId, metric: &str) -> Rules {
        merge_layers(self.layers.iter().filter(|layer| {
            layer.covers(row) && (layer.metric.is_none() || layer.names_metric(metric))
        }))
    }

    /// Returns the settings that apply where no override does.
    pub fn general(&self) -> Rules {
        merge_layers(
            self.layers
                .iter()
                .filter(|layer| layer.pattern.is_none() && layer.metric.is_none()),
        )
    }

    /// Returns whether a metric is judged. A row's first metric is, and so is one that is coequal
    /// with it or that an override names.
    pub fn judges(&self, row: &RowId, index: usize, metric: &Metric) -> bool {
        index == 0
            || metric.coequal
            || self
                .layers
                .iter()
                .any(|layer| layer.names_metric(&metric.name) && layer.covers(row))
    }
}

/// Applies the layers in order over the defaults.
fn merge_layers<'a>(layers: impl Iterator<Item = &'a Tuning>) -> Rules {
    let mut rules = Rules {
        rule: Rule::Adaptive,
        threshold: 0.03,
        sigmas: 3.0,
        min_change: 0.01,
        detect: None,
        gate: true,
        better: None,
    };

    let mut min_change = None;
    for layer in layers {
        // A key that only one rule takes asks for that rule, or it would be ignored in silence.
        let implied = match layer {
            Tuning {
                threshold: Some(_), ..
            } if !rules.rule.takes_threshold() => Rule::Percent,
            Tuning {
                sigmas: Some(_), ..
            } => Rule::ZScore,
            Tuning {
                detect: Some(_), ..
            } => Rule::Adaptive,
            _ => rules.rule,
        };
        rules.rule = layer.rule.unwrap_or(implied);
        rules.threshold = layer.threshold.map_or(rules.threshold, Percent::fraction);
        rules.sigmas = layer.sigmas.unwrap_or(rules.sigmas);
        rules.detect = layer.detect.map(Percent::fraction).or(rules.detect);
        rules.gate = layer.gate.unwrap_or(rules.gate);
        rules.better = layer.better.or(rules.better);
        min_change = layer.min_change.or(min_change);
    }

    // The default floor gives way to a threshold, or to a size to detect, that was set below it.
    let floor = if rules.rule.takes_threshold() {
        rules.min_change.min(rules.threshold)
    } else {
        rules.min_change.min(rules.detect.unwrap_or(f64::INFINITY))
    };
    let min_change = min_change.map_or(floor, Percent::fraction);
    Rules {
        min_change,
        detect: rules.detect.map(|detect| detect.max(min_change)),
        ..rules
    }
}
