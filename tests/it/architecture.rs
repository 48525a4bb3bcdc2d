//! Holds the code to `docs/architecture.md`.

use std::path::Path;

use regex::Regex;

/// A module may use only those before it.
const ORDER: [&str; 18] = [
    "model", "formats", "config", "verdict", "trend", "exchange", "protocol", "plan", "report",
    "store", "github", "mail", "tool", "launch", "engine", "runner", "server", "cli",
];
const LAST_PURE: &str = "report";
/// Crates, and the only module that may use each.
const OWNERS: [(&str, &str); 5] = [
    ("redis", "store"),
    ("rusqlite", "store"),
    ("octocrab", "github"),
    ("jsonwebtoken", "github"),
    ("lettre", "mail"),
];

/// Each source file's module, path, and text up to its tests.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let source = |entry: walkdir::DirEntry| {
        let path = entry
            .path()
            .strip_prefix(&root)
            .ok()?
            .to_str()?
            .strip_suffix(".rs")?
            .to_owned();
        let text = std::fs::read_to_string(entry.path()).ok()?;

        let code = text
            .split("#[cfg(test)]")
            .next()?
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n");
        Some((path.split('/').next()?.to_owned(), path, code)).filter(|(module, path, _)| {
            !["lib", "main"].contains(&module.as_str()) && !path.ends_with("tests")
        })
    };

    walkdir::WalkDir::new(&root)
        .into_iter()
        .flatten()
        .filter_map(source)
        .collect()
}

fn rank(module: &str) -> usize {
    ORDER
        .iter()
        .position(|known| *known == module)
        .unwrap_or_else(|| panic!("{module} has no place in the order"))
}

#[test]
fn modules_import_only_downward_and_the_runner_knows_no_store_or_key() {
    let import = Regex::new(r"\bcrate::(\w+|\{)").unwrap();
    for (module, path, code) in sources() {
        for used in import.captures_iter(&code).map(|found| found[1].to_owned()) {
            assert!(rank(&used) <= rank(&module), "{path} uses {used}");
            assert!(
                module != "runner" || !["store", "github", "engine"].contains(&used.as_str()),
                "{path} uses {used}"
            );
        }
        for (name, owner) in OWNERS {
            assert!(
                module == owner || !Regex::new(&format!(r"\b{name}::")).unwrap().is_match(&code),
                "{path} uses {name}"
            );
        }
    }
}

#[test]
fn the_pure_modules_do_no_io_and_read_no_clock() {
    let impure =
        Regex::new(r"std::(fs|env|process|net)\b|tokio::|::now\(\)|fastrand|println!").unwrap();
    for (_, path, code) in sources()
        .into_iter()
        .filter(|(module, ..)| rank(module) <= rank(LAST_PURE))
    {
        assert_eq!(
            impure.find(&code).map(|found| found.as_str()),
            None,
            "{path}"
        );
    }
}
