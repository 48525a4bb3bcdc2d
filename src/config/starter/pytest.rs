//! Tells whether a project is tested with pytest, and how pytest can collect its benchmarks.

use std::collections::BTreeSet;

use crate::formats::regex;

/// What pytest must be told in order to collect a project's benchmarks.
#[derive(Debug, PartialEq)]
pub struct Collection {
    /// The folders of the benchmarks, which are often outside the project's `testpaths`.
    pub paths: String,
    /// Settings for the names that pytest would pass over. Each starts with a space.
    pub options: String,
}

/// Returns whether the tests of a project are pytest's. One that is built with another tool often
/// has a Python test among its scripts, so it needs a further sign.
pub fn is_project(files: &[(String, String)]) -> bool {
    let in_root = |name: &::regex::Regex, content: &::regex::Regex| {
        let mut files = files.iter();
        files.any(|(path, text)| name.is_match(path) && content.is_match(text))
    };
    let anything = regex!("");
    let settings = regex!(r"^(pyproject\.toml|setup\.cfg|tox\.ini)$");
    let build_file = regex!(r"^((GNUm|M|m)akefile|CMakeLists\.txt|meson\.build)$");

    if in_root(regex!(r"^pytest\.ini$"), anything)
        || in_root(settings, regex!(r"(?m)^\[(tool[.:])?pytest"))
    {
        return true;
    }
    if !files.iter().any(|(path, _)| is_collected_by_default(path)) {
        return false;
    }
    if !in_root(build_file, anything) {
        return true;
    }

    let package = regex!(r"(?m)^\[(project|build-system|tool\.poetry|metadata)\]");
    if in_root(regex!(r"^setup\.py$"), anything) || in_root(settings, package) {
        return true;
    }

    // A Makefile that compiles nothing is only a list of a Python project's commands.
    let compiler = regex!(
        r"(?-u)\$[({](CC|CXX|FC|NVCC|HIPCC|MAKE)\b|\b(g?cc|clang|nvcc|hipcc)\b|\.(c|cpp|cu|o)\b"
    );
    in_root(build_file, regex!(r"(?m)^\t[^#\n]*pytest")) && !in_root(build_file, compiler)
}

/// Finds the files that use the fixture `benchmark`. Returns `None` if there are none.
pub fn benchmarks(files: &[(String, String)]) -> Option<Collection> {
    let mentioned = |word: &str| files.iter().any(|(_, text)| text.contains(word));
    let has_own_names = mentioned("python_functions");
    let knows_pytest = mentioned("pytest");

    let mut found = BTreeSet::new();
    let mut has_bench_functions = false;
    for (path, text) in files {
        // The path goes into a shell command as it is.
        if !regex!(r"^\w[\w./-]*\.py$").is_match(path) {
            continue;
        }

        // Any script may have a parameter called `benchmark`, but the fixture is also called.
        let calls_fixture = knows_pytest && regex!(r"\bbenchmark(\.pedantic)?\(").is_match(text);
        for function in functions_with_fixture(text) {
            let is_bench = calls_fixture && function.starts_with("bench");
            has_bench_functions |= is_bench;
            if function.starts_with("test")
                || is_bench
                || (calls_fixture && has_own_names)
                || is_collected_by_default(path)
            {
                found.insert(path.as_str());
            }
        }
    }
    if found.is_empty() {
        return None;
    }

    let mut options = String::new();
    let patterns = file_patterns(&found, files);
    if !patterns.is_empty() {
        let patterns = spaced(patterns);
        options += &format!(" -o python_files='test_*.py *_test.py {patterns}'");
    }
    if has_bench_functions && !has_own_names {
        options += " -o python_functions='test bench'";
    }

    let paths = spaced(found.into_iter().map(argument).collect());
    Some(Collection { paths, options })
}

/// Returns the names of the functions that have a parameter `benchmark` without a default.
fn functions_with_fixture(text: &str) -> impl Iterator<Item = &str> {
    regex!(r"(?m)^[ \t]*(?:async )?def (\w+)\((?:[^)]*[,\n])?\s*benchmark\s*(?::[^,=)]*)?[,)#]")
        .captures_iter(text)
        .filter_map(|found| Some(found.get(1)?.as_str()))
}

/// Returns values of `python_files` for the benchmarks that pytest would pass over. A glob such as
/// `bench_*.py` covers files that are added later. pytest runs what it imports, so a file is named
/// in full if its glob would take in other scripts.
fn file_patterns(found: &BTreeSet<&str>, files: &[(String, String)]) -> BTreeSet<String> {
    let others: Vec<&str> = files
        .iter()
        .filter(|(path, _)| path.ends_with(".py") && !found.contains(path.as_str()))
        .map(|(path, _)| file_name(path))
        .collect();

    let pattern = |path: &&str| {
        let name = file_name(path);
        let Some(affix) = regex!(r"^([a-z]*bench[a-z]*_|perf_)|(_bench[a-z]*|_perf)\.py$")
            .find(name)
            .map(|affix| affix.as_str())
        else {
            return name.to_owned();
        };

        let is_shared = |other: &&str| other.starts_with(affix) || other.ends_with(affix);
        if others.iter().any(is_shared) {
            name.to_owned()
        } else if affix.ends_with(".py") {
            format!("*{affix}")
        } else {
            format!("{affix}*.py")
        }
    };

    let passed_over = found.iter().filter(|path| !is_collected_by_default(path));
    passed_over.map(pattern).collect()
}

/// Returns the argument that leads pytest to a file: its folder, unless that is the root.
fn argument(path: &str) -> String {
    let argument = match path.rsplit_once('/') {
        Some((folder, _)) => folder,
        None if path == "conftest.py" => ".",
        None => path,
    };
    argument.to_owned()
}

fn is_collected_by_default(path: &str) -> bool {
    regex!(r"^(test_.+|.+_test|conftest)\.py$").is_match(file_name(path))
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn spaced(words: BTreeSet<String>) -> String {
    Vec::from_iter(words).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEST: &str = "def test_add(benchmark):\n    benchmark(add)\n";
    const BENCH: &str = "import pytest\ndef bench_add(benchmark):\n    benchmark(add)\n";

    fn owned(files: &[(&str, &str)]) -> Vec<(String, String)> {
        let own = |(path, text): &(&str, &str)| (path.to_string(), text.to_string());
        files.iter().map(own).collect()
    }

    #[test]
    fn pytest_is_told_of_the_names_that_it_would_pass_over() {
        let files = |patterns: &str| format!(" -o python_files='test_*.py *_test.py {patterns}'");
        let script = ("perf/bench_plot.py", "plot()");
        let settings = ("pytest.ini", "[pytest]\npython_functions = time_*");
        for (project, paths, options) in [
            (&[("perf/test_a.py", TEST)][..], "perf", String::new()),
            (&[("perf/bench_a.py", TEST)], "perf", files("bench_*.py")),
            (&[("a_bench.py", TEST)], "a_bench.py", files("*_bench.py")),
            (
                &[("perf/bench_a.py", TEST), script],
                "perf",
                files("bench_a.py"),
            ),
            (
                &[("a/speed.py", TEST), ("b/test_b.py", TEST)],
                "a b",
                files("speed.py"),
            ),
            (
                &[("perf/bench_a.py", BENCH)],
                "perf",
                files("bench_*.py") + " -o python_functions='test bench'",
            ),
            (
                &[("perf/a.py", &BENCH.replace("bench_", "time_")), settings],
                "perf",
                files("a.py"),
            ),
        ] {
            let paths = paths.to_owned();
            let expected = Some(Collection { paths, options });
            assert_eq!(benchmarks(&owned(project)), expected, "{project:?}");
        }
    }

    #[test]
    fn not_every_mention_of_a_benchmark_is_the_fixture() {
        for (path, text) in [
            ("bench/run.py", "def run(benchmark):\n    benchmark()"),
            ("bench/run.py", "def bench(benchmark):\n    benchmark()"),
            ("test_a.py", "def test_a(mode='benchmark'): ..."),
            ("test_a.py", "def test_a(benchmark: bool = False): ..."),
            ("test_a.py", "# def test_a(benchmark): ..."),
            ("$(odd) folder/test_a.py", TEST),
        ] {
            assert_eq!(benchmarks(&owned(&[(path, text)])), None, "{text}");
        }
    }

    #[test]
    fn a_python_test_does_not_make_a_compiled_project_one_of_pytest() {
        let test = ("tests/test_cli.py", "def test_cli(): ...");
        let make = ("Makefile", "k: k.c\n\t$(CC) k.c\ncheck:\n\tpytest tests\n");
        for (project, expected) in [
            (&[test][..], true),
            (&[("tools/plot.py", "")], false),
            (&[test, make], false),
            (&[test, ("Makefile", "all:\n\t./build.sh\n")], false),
            (&[test, ("CMakeLists.txt", "")], false),
            (&[test, make, ("pyproject.toml", "[tool.ruff]")], false),
            (&[test, make, ("tools/pytest.ini", "[pytest]")], false),
            (&[test, make, ("pytest.ini", "")], true),
            (&[test, make, ("pyproject.toml", "[project]")], true),
            (&[test, make, ("setup.py", "")], true),
            (&[test, ("Makefile", "test:\n\tpython -m pytest\n")], true),
        ] {
            assert_eq!(is_project(&owned(project)), expected, "{project:?}");
        }
    }
}
