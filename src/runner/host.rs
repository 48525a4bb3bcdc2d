//! Describes the runner's machine, and decides which of its variables a job may see.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::config::runner::RunnerSettings;

/// A job that runs as a process sees these variables of the runner's. The last three are how GPU
/// programs find their toolkit.
const ALLOWED: [&str; 9] = [
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LANGUAGE",
    "TZ",
    "LD_LIBRARY_PATH",
    "CUDA_HOME",
    "ROCM_PATH",
];
const SECRET_WORDS: [&str; 6] = ["TOKEN", "SECRET", "KEY", "PASS", "CREDENTIAL", "AUTH"];
/// The variable that names each vendor's toolkit, and where the toolkit is without it.
const TOOLKITS: [(&str, &str); 2] = [("CUDA_HOME", "/usr/local/cuda"), ("ROCM_PATH", "/opt/rocm")];
/// Programs such as PyTorch's compiler fail for a user id that has no name, unless `USER` is set.
pub const DEFAULT_USER: &str = "benchwarden";

/// Returns `PATH` with the toolkits' programs at its end, since a service's `PATH` lacks them.
pub fn search_path() -> OsString {
    let own = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut folders: Vec<PathBuf> = std::env::split_paths(&own).collect();
    for (variable, default) in TOOLKITS {
        let toolkit = std::env::var_os(variable).unwrap_or_else(|| default.into());
        let programs = PathBuf::from(toolkit).join("bin");
        if programs.is_dir() && !folders.contains(&programs) {
            folders.push(programs);
        }
    }

    std::env::join_paths(folders).unwrap_or(own)
}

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

/// A variable holds a secret if its name says so, or if its value is an address with a password, as
/// a proxy's may be.
fn is_secret(name: &str) -> bool {
    let value = std::env::var(name).unwrap_or_default();
    let has_password = url::Url::parse(&value).is_ok_and(|url| url.password().is_some());
    has_password
        || SECRET_WORDS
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

    let mut variables = BTreeMap::from([("USER".into(), DEFAULT_USER.into())]);
    variables.extend(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(allowed)));
    variables.insert("PATH".into(), search_path());
    variables
}

/// Returns the values of the variables in `pass_env` that look like secrets, so that they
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
