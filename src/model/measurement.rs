//! The result of running one case on one commit, and the environment in which it ran.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Params, Problem, Row, Status, is_default, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Head,
    Base,
}

impl Side {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Head => "head",
            Self::Base => "base",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Head => Self::Base,
            Self::Base => Self::Head,
        }
    }
}

/// Everything about a machine that can change a measurement. Only equal environments are compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    /// The GPU's model or, for a stage without one, the processor's.
    pub device: String,
    #[serde(skip_serializing_if = "is_default")]
    pub driver: Option<String>,
    /// The container image's digest.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// The runner's `environment` setting.
    #[serde(skip_serializing_if = "is_default")]
    pub label: Option<String>,
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let driver = self
            .driver
            .as_ref()
            .map(|driver| format!("driver {driver}"));
        let parts = [
            Some(&self.device).filter(|device| !device.is_empty()),
            driver.as_ref(),
            self.label.as_ref(),
        ];
        let parts: Vec<&str> = parts.into_iter().flatten().map(String::as_str).collect();

        if parts.is_empty() {
            return f.write_str("an unknown machine");
        }
        f.write_str(&parts.join(", "))
    }
}

/// The clocks and temperature of one device during a measurement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    /// The device's index on its machine.
    pub device: String,
    /// The core clock as last seen while the case ran or, for a short case, straight after it.
    pub core_mhz: Option<f64>,
    pub memory_mhz: Option<f64>,
    /// The highest temperature that was seen.
    pub celsius: Option<f64>,
    /// Every reason for lowered clocks that was seen.
    pub throttled: Vec<String>,
}

impl Telemetry {
    /// Merges in a later reading. Clocks fall as soon as the work is over, so they count only if
    /// the device was still working.
    pub fn add(&mut self, later: &Self, working: bool) {
        if working {
            self.core_mhz = later.core_mhz;
            self.memory_mhz = later.memory_mhz;
        }

        self.celsius = self
            .celsius
            .into_iter()
            .chain(later.celsius)
            .reduce(f64::max);
        self.throttled.extend(later.throttled.iter().cloned());
        self.throttled.sort();
        self.throttled.dedup();
    }

    /// Describes why the device was slowed down, if it was. A busy GPU normally sits at its power
    /// cap, so that does not count.
    pub fn slowdown(&self) -> Option<String> {
        let reason = self
            .throttled
            .iter()
            .filter(|reason| *reason != "power cap")
            .max_by_key(|reason| reason.contains("thermal"))?;

        let temperature = match self.celsius {
            Some(celsius) => format!(" at {celsius:.0} °C"),
            None => String::new(),
        };
        Some(format!(
            "device {} was in {reason}{temperature}",
            self.device
        ))
    }
}

/// The reason why a case did not finish successfully.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "why", content = "detail")]
pub enum Failure {
    Exit(i32),
    Signal(i32),
    /// The command timed out after this many seconds.
    Timeout(f64),
    NoResults,
    Build(Box<Failure>),
    Checkout(String),
}

impl Failure {
    /// Returns whether the failure came before the case's own command started. Such a failure says
    /// nothing about the case.
    pub fn before_the_case(&self) -> bool {
        matches!(self, Self::Build(_) | Self::Checkout(_))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::Timeout(seconds) => write!(f, "timed out after {}", text::duration(*seconds)),
            Self::NoResults => f.write_str("gave no results"),
            Self::Build(why) => write!(f, "did not build (the build {why})"),
            Self::Checkout(_) => f.write_str("could not be checked out"),
        }
    }
}

/// The result of one case on one commit, with its repeats merged into samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    pub rows: Vec<Row>,
    #[serde(skip_serializing_if = "is_default")]
    pub problems: Vec<Problem>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// The last lines of output, kept when something failed.
    #[serde(skip_serializing_if = "is_default")]
    pub tail: String,
    /// How long the case ran. This includes the warm-up but not the build.
    pub seconds: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Vec<Telemetry>,
    /// The reason why the timings say more about the machine than about the code, if they do. A
    /// disturbed measurement is never reused.
    #[serde(skip_serializing_if = "is_default")]
    pub disturbed: Option<String>,
    /// The names of the rows that a re-run asked for. It is empty if all were wanted. The command
    /// may have measured others as well.
    #[serde(skip_serializing_if = "is_default")]
    pub asked: Vec<String>,
    /// The command left out rows that it was not asked for. Rows may measure differently without
    /// their neighbours, so the values are not comparable with those of a whole run.
    #[serde(skip_serializing_if = "is_default")]
    pub filtered: bool,
}

impl Measurement {
    pub fn failed(failure: Failure, tail: String) -> Self {
        Self {
            failure: Some(failure),
            tail,
            ..Self::default()
        }
    }

    /// Returns the name of each row that was not skipped. Rows may share a name.
    pub fn names_that_ran(&self) -> impl Iterator<Item = &str> {
        self.rows
            .iter()
            .filter(|row| row.status != Status::Skip)
            .map(|row| row.id.name.as_str())
    }

    pub fn has_failed_rows(&self) -> bool {
        self.rows.iter().any(|row| row.status == Status::Fail)
    }

    /// Returns the failure, unless it is only the exit status with which a test tool reports failed
    /// rows. The shell reports a missing command or a signal as 126 and above, so those always
    /// count.
    pub fn crash(&self) -> Option<&Failure> {
        let failure = self.failure.as_ref()?;
        if matches!(failure, Failure::Exit(..126)) && self.has_failed_rows() {
            return None;
        }
        Some(failure)
    }

    pub fn is_clean(&self) -> bool {
        self.failure.is_none() && !self.has_failed_rows()
    }
}

/// A re-run of both sides, one straight after the other on the same device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub base: Measurement,
    pub head: Measurement,
}

impl Pair {
    /// Returns the order in which the sides of a pair run, counting pairs from 1. It alternates, so
    /// that a machine which warms up, or is slow on every second run, favours neither side.
    pub fn order(round: u32) -> [Side; 2] {
        if round % 2 == 1 {
            [Side::Base, Side::Head]
        } else {
            [Side::Head, Side::Base]
        }
    }

    pub fn of(&self, side: Side) -> &Measurement {
        match side {
            Side::Head => &self.head,
            Side::Base => &self.base,
        }
    }
}

/// The first half of a pair, whose second half has not been taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HalfPair {
    pub side: Side,
    pub measurement: Measurement,
}

/// All that is known about one case of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseEvidence {
    pub params: Params,
    /// The config's reason for not running the case.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: Option<String>,
    pub head: Option<Measurement>,
    pub base: Option<Measurement>,
    #[serde(skip_serializing_if = "is_default")]
    pub pairs: Vec<Pair>,
    /// The re-run after the last pair. It stays alone if it leaves no row in doubt.
    #[serde(skip_serializing_if = "is_default")]
    pub half: Option<HalfPair>,
}

impl CaseEvidence {
    pub fn first(&self, side: Side) -> Option<&Measurement> {
        match side {
            Side::Head => self.head.as_ref(),
            Side::Base => self.base.as_ref(),
        }
    }

    /// Returns the re-runs in the order in which they were taken, each with its round and side.
    pub fn reruns(&self) -> impl Iterator<Item = (u32, Side, &Measurement)> {
        let paired = (1..)
            .zip(&self.pairs)
            .flat_map(|(round, pair)| Pair::order(round).map(|side| (round, side, pair.of(side))));
        let open_round = self.pairs.len() as u32 + 1;
        let half = self.half.iter();
        paired.chain(half.map(move |half| (open_round, half.side, &half.measurement)))
    }

    /// Returns the first measurements, as round 0, and then the re-runs.
    pub fn all(&self) -> impl Iterator<Item = (u32, Side, &Measurement)> {
        let firsts = [Side::Head, Side::Base]
            .into_iter()
            .filter_map(|side| Some((0, side, self.first(side)?)));
        firsts.chain(self.reruns())
    }

    /// Returns the first measurement of a side, followed by its re-runs.
    pub fn measurements(&self, side: Side) -> impl Iterator<Item = &Measurement> {
        let reruns = self
            .reruns()
            .filter(move |(_, own, _)| *own == side)
            .map(|(.., measurement)| measurement);
        self.first(side).into_iter().chain(reruns)
    }

    /// Adds one half of the next pair. A half of the side that has one already replaces that.
    pub fn add_rerun(&mut self, side: Side, mut measurement: Measurement) {
        measurement.filtered = self.leaves_out_rows(side, &measurement);
        let Some(other) = self.half.take().filter(|half| half.side != side) else {
            self.half = Some(HalfPair { side, measurement });
            return;
        };

        let (base, head) = match side {
            Side::Base => (measurement, other.measurement),
            Side::Head => (other.measurement, measurement),
        };
        self.pairs.push(Pair { base, head });
    }

    fn leaves_out_rows(&self, side: Side, rerun: &Measurement) -> bool {
        if rerun.asked.is_empty() {
            return false;
        }

        let asked = rerun.asked.iter().map(String::as_str);
        let covered: HashSet<&str> = rerun.names_that_ran().chain(asked).collect();
        self.first(side)
            .into_iter()
            .flat_map(Measurement::names_that_ran)
            .any(|name| !covered.contains(name))
    }

    /// Returns a copy with only the rows of these names. Failed rows stay too, since they explain
    /// an exit status.
    ///
    /// `earlier` is empty, or is such a copy that has at least these names and may lack the newest
    /// re-runs. What it has is taken from it, so that each large measurement is not searched anew
    /// after every re-run.
    pub fn narrowed(&self, names: &HashSet<&str>, earlier: &Self) -> Self {
        let is_kept = |row: &&Row| names.contains(&*row.id.name) || row.status == Status::Fail;
        let narrow = |measurement: &Measurement| Measurement {
            rows: measurement.rows.iter().filter(is_kept).cloned().collect(),
            failure: measurement.failure.clone(),
            disturbed: measurement.disturbed.clone(),
            asked: measurement.asked.clone(),
            filtered: measurement.filtered,
            ..Measurement::default()
        };
        let narrow_pair = |pair: &Pair| Pair {
            base: narrow(&pair.base),
            head: narrow(&pair.head),
        };
        let narrow_half = |half: &HalfPair| HalfPair {
            side: half.side,
            measurement: narrow(&half.measurement),
        };
        let first = |side: Side| earlier.first(side).or(self.first(side)).map(narrow);
        let new_pairs = self.pairs.iter().skip(earlier.pairs.len());
        let pairs = earlier.pairs.iter().chain(new_pairs);

        Self {
            params: self.params.clone(),
            skipped: self.skipped.clone(),
            head: first(Side::Head),
            base: first(Side::Base),
            pairs: pairs.map(narrow_pair).collect(),
            half: self.half.as_ref().map(narrow_half),
        }
    }
}
