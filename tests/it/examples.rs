//! Every example in `config/`, `docs/` and the README is loaded by the binary.

use std::path::{Path, PathBuf};

use crate::{empty, run};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(root().join(folder))
        .into_iter()
        .flatten()
        .map(walkdir::DirEntry::into_path);
    all.filter(|path| path.extension().is_some_and(|own| own == extension))
        .collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    files("docs", "md")
        .into_iter()
        .chain([root().join("README.md")])
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// Returns the TOML files in `config/`, and the TOML blocks of the pages, with where each is from.
fn examples() -> Vec<(PathBuf, String)> {
    let blocks = pages().into_iter().flat_map(|(path, text)| {
        text.split("```toml\n")
            .skip(1)
            .map(|block| (path.clone(), block.split("```").next().unwrap().to_owned()))
            .collect::<Vec<_>>()
    });

    files("config", "toml")
        .into_iter()
        .chain(files("examples", "toml"))
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .chain(blocks)
        .collect()
}

#[test]
fn every_toml_example_is_a_valid_config_or_settings_file() {
    let mut world = empty();
    // Settings are read before the address is bound, so this stops a server whose file is good.
    world.env.insert("BENCHWARDEN_LISTEN", "no address".into());

    let examples = examples();
    assert!(examples.len() > 8);

    for (path, text) in examples {
        world.write("example.toml", &text);
        if text.contains("[[stage]]") {
            let (_, said, errors) = run(&world, "", &["check", "example.toml"]);
            assert_eq!(errors, "", "{}", path.display());
            assert!(!said.contains("Warning"), "{}: {said}", path.display());
        } else if path.ends_with("runner.toml") {
            let errors = run(
                &world,
                "",
                &[
                    "runner",
                    "--server",
                    "no address",
                    "--config",
                    "example.toml",
                ],
            )
            .2;
            assert!(errors.contains("--server must be a URL"), "{errors}");
        } else {
            let errors = run(&world, "", &["serve", "--config", "example.toml"]).2;
            assert!(
                errors.contains("cannot listen on no address"),
                "{}: {errors}",
                path.display()
            );
        }
    }
}

#[test]
fn every_command_and_flag_in_the_docs_exists() {
    let world = empty();
    let mut seen = 0;
    let command = regex::Regex::new(
        r"(?m)(?:^|`|\$ )(?:benchwarden|cargo run --release --) ([a-z]+)([^`\n]*)(?:`|$)",
    )
    .unwrap();

    for (path, text) in pages() {
        let code: String = pulldown_cmark::Parser::new(&text)
            .fold(
                (String::new(), false),
                |(code, inside), event| match event {
                    pulldown_cmark::Event::Start(pulldown_cmark::Tag::CodeBlock(_)) => (code, true),
                    pulldown_cmark::Event::End(pulldown_cmark::TagEnd::CodeBlock) => (code, false),
                    pulldown_cmark::Event::Code(text) => (code + &text + "\n", inside),
                    pulldown_cmark::Event::Text(text) if inside => (code + &text, inside),
                    _ => (code, inside),
                },
            )
            .0;

        for found in command.captures_iter(&code) {
            let (status, help, _) = run(&world, "", &[&found[1], "--help"]);
            let mut flags = found[2]
                .split([' ', '[', ']', '|'])
                .filter(|word| word.starts_with("--"));
            assert!(
                status == 0 && flags.all(|flag| help.contains(flag)),
                "{}: {}",
                path.display(),
                &found[0]
            );
            seen += 1;
        }
    }

    assert!(seen > 10);
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    for (path, text) in pages() {
        for event in pulldown_cmark::Parser::new_ext(&text, pulldown_cmark::Options::ENABLE_TABLES)
        {
            if let pulldown_cmark::Event::Start(
                pulldown_cmark::Tag::Link { dest_url, .. }
                | pulldown_cmark::Tag::Image { dest_url, .. },
            ) = event
            {
                let file = dest_url.split('#').next().unwrap();
                assert!(
                    file.contains("://") || path.parent().unwrap().join(file).exists(),
                    "{}: {dest_url}",
                    path.display()
                );
            }
        }
    }
}
