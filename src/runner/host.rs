//! Describes the runner's machine, and decides which of its variables a job may see.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::config::runner::RunnerSettings;

const ALLOWED: [&str; 5] = ["PATH", "HOME", "LANG", "LANGUAGE", "TZ"];
const SECRET_WORDS: [&str; 6] = ["TOKEN", "SECRET", "KEY", "PASS", "CREDENTIAL", "AUTH"];

pub fn processor() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or_else(
        || format!("{} CPU", std::env::consts::ARCH),
        |(_, model)| model.trim().to_owned(),
    )
}

fn is_secret(name: &str) -> bool {
    SECRET_WORDS
        .iter()
        .any(|word| name.to_uppercase().contains(word))
}

/// Returns the names in `pass_env` that a job gets. Untrusted code gets none that looks like a
/// secret.
pub fn passed(settings: &RunnerSettings, trusted: bool) -> Vec<String> {
    settings
        .pass_env
        .iter()
        .filter(|name| trusted || !is_secret(name))
        .cloned()
        .collect()
}

pub fn variables(passed: &[String]) -> BTreeMap<OsString, OsString> {
    let allowed = |name: &str| {
        ALLOWED.contains(&name)
            || name.starts_with("LC_")
            || passed.iter().any(|passed| passed == name)
    };
    std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(allowed))
        .collect()
}

/// Returns the values of the variables in `pass_env` whose names look like secrets, so that they
/// can be kept out of logs.
pub fn secrets(settings: &RunnerSettings) -> Vec<String> {
    let names = settings.pass_env.iter().filter(|name| is_secret(name));
    let values: Vec<String> = names.filter_map(|name| std::env::var(name).ok()).collect();
    values
        .iter()
        .flat_map(|value| value.lines())
        .filter(|line| line.len() >= 6)
        .map(str::to_owned)
        .collect()
}
