//! Works out which way is better, and in which unit a value is, where a file does not say.

use super::regex;
use crate::model::{Better, Metric, unit};

/// Makes a metric whose unit decides its direction. If the unit implies none, the direction is
/// guessed from `name`, or else is `usual`.
pub fn metric(metric: &str, value: f64, unit: &str, name: &str, usual: Better) -> Metric {
    let known = unit::direction(unit);
    let better = known.or_else(|| by_name(name)).unwrap_or(usual);
    Metric {
        guessed: known.is_none(),
        ..Metric::new(metric, value, unit, better)
    }
}

/// Makes a metric of a counter, which is an extra figure that a benchmark has named itself.
pub fn counter(name: &str, value: f64, unit: &str) -> Metric {
    metric(name, value, unit, name, Better::Lower)
}

/// Guesses the direction from the words in a name. Words such as "accuracy" and "score" are
/// ignored, since a file of errors may well have them in its name.
pub fn by_name(name: &str) -> Option<Better> {
    let decide = |higher: bool, lower: bool| match (higher, lower) {
        (true, false) => Some(Better::Higher),
        (false, true) => Some(Better::Lower),
        _ => None,
    };
    let name = name.to_lowercase();

    let explicit = decide(
        regex!("bigger|higher|larger").is_match(&name),
        regex!("smaller|lower.?is").is_match(&name),
    );
    if explicit.is_some() {
        return explicit;
    }

    let higher = regex!("throughput|flops|bandwidth|speedup|gbps|per.?sec");
    let lower =
        regex!("latency|duration|runtime|elapsed|(^|[^a-z])(time|times|ms|us|ns)($|[^a-z])");
    decide(higher.is_match(&name), lower.is_match(&name))
}

/// Returns the unit in a label such as `GB/s`, `Time (ms)`, `time [us]`, `time_ms` or
/// `images_per_sec`.
pub fn unit_in(label: &str) -> Option<String> {
    let bracketed = regex!(r"[(\[]([^(\[]+)[)\]]$")
        .captures(label)
        .map(|found| found[1].to_owned());
    let rate = regex!(r"(?i)([^\s_(]+)[_ ]per[_ ]([a-z]+)$")
        .captures(label)
        .map(|found| format!("{}/{}", &found[1], &found[2]));

    // `time_s` is in seconds, but `tokens_s` is not.
    let is_plain = |word: &&str| match word.to_lowercase().as_str() {
        "s" | "sec" | "second" => {
            label.len() == word.len() || by_name(label) == Some(Better::Lower)
        }
        other => other.len() > 1 && other != "min",
    };
    let last = if rate.is_none() {
        let word = label.rsplit(['_', ' ']).next();
        word.filter(is_plain).map(str::to_owned)
    } else {
        None
    };

    [bracketed, rate, last]
        .into_iter()
        .flatten()
        .find(|unit| unit == "%" || unit::direction(unit).is_some())
}
