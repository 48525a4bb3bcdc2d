//! Names an image by what it is built from. Its id cannot serve, because Docker gives even a cached
//! build a new one, and two machines that each build an image never get the same.

use std::collections::BTreeMap;
use std::path::Path;

use super::collect::read_file;
use super::git::Git;
use crate::model::Digest;

/// Returns whether a checkout has the Dockerfile. A link that leads out of it does not count, since
/// untrusted code could point one at any of the runner's files.
pub fn is_in(checkout: &Path, dockerfile: &str) -> bool {
    let Ok(checkout) = checkout.canonicalize() else {
        return false;
    };
    let real = checkout.join(dockerfile).canonicalize();
    real.is_ok_and(|real| real.starts_with(&checkout) && real.is_file())
}

/// Returns the digest of a Dockerfile, its arguments, and the files that it takes from the
/// checkout.
pub async fn digest(
    checkout: &Path,
    dockerfile: &str,
    arguments: &BTreeMap<String, String>,
) -> anyhow::Result<Digest> {
    let text = read_file(&checkout.join(dockerfile)).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);

    let mut files = String::new();
    let sources = sources(&text);
    if !sources.is_empty() {
        let mut listing = vec!["ls-files", "--stage", "-z", "--"];
        listing.extend(sources.iter().map(String::as_str));
        files = Git::within(checkout).text(&listing).await?;
    }
    Ok(Digest::of(&(text, arguments, files)))
}

/// Returns git's pathspecs for all that a Dockerfile copies or mounts from its context. They may
/// match more than that.
fn sources(dockerfile: &str) -> Vec<String> {
    let lines: Vec<&str> = dockerfile
        .lines()
        .map(str::trim_end)
        .filter(|line| !line.trim_start().starts_with('#'))
        .collect();
    let joined = lines.join("\n").replace("\\\n", " ");

    let mut sources = Vec::new();
    for line in joined.lines() {
        let mut words = line.split_whitespace().peekable();
        let instruction = words.next().unwrap_or_default().to_uppercase();
        let flags: Vec<&str> =
            std::iter::from_fn(|| words.next_if(|word| word.starts_with("--"))).collect();

        if instruction == "RUN" {
            sources.extend(flags.into_iter().filter_map(bind_mount));
        } else if ["COPY", "ADD"].contains(&instruction.as_str())
            && !flags.iter().any(|flag| flag.starts_with("--from="))
        {
            let words: Vec<String> = words.map(str::to_owned).collect();
            let mut paths = serde_json::from_str(&words.join(" ")).unwrap_or(words);
            // The last path is the destination.
            paths.pop();
            sources.extend(paths);
        }
    }

    sources.iter().map(|source| pathspec(source)).collect()
}

/// Returns the source of a `--mount` flag that binds a part of the context.
fn bind_mount(flag: &str) -> Option<String> {
    let options = flag.strip_prefix("--mount=")?.split(',');
    let options: BTreeMap<&str, &str> = options.filter_map(|pair| pair.split_once('=')).collect();
    if options.get("type").is_some_and(|kind| *kind != "bind") || options.contains_key("from") {
        return None;
    }

    let source = options.get("source").or(options.get("src"));
    Some(source.copied().unwrap_or(".").to_owned())
}

/// A variable's value is not known here, so a path matches whatever follows its plain start.
fn pathspec(source: &str) -> String {
    let plain = source.trim_matches(['"', '\'']);
    let start = plain.split(['$', '*', '?', '[']).next().unwrap_or_default();
    let parts = start
        .split('/')
        .filter(|part| !["", ".", ".."].contains(part));
    let path = parts.collect::<Vec<_>>().join("/");

    if start == plain {
        format!("./{path}")
    } else {
        format!("./{path}*")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_link_counts_only_if_it_stays_in_the_checkout() {
        let folder = tempfile::tempdir().unwrap();
        let checkout = folder.path().join("checkout");
        std::fs::create_dir(&checkout).unwrap();
        for (link, target) in [("inside", "file"), ("outside", "../file")] {
            std::fs::write(checkout.join(target), "FROM base").unwrap();
            std::os::unix::fs::symlink(target, checkout.join(link)).unwrap();
        }

        assert!(super::is_in(&checkout, "inside"));
        assert!(!super::is_in(&checkout, "outside"));
        assert!(!super::is_in(&checkout, "missing"));
    }

    #[test]
    fn only_what_comes_from_the_context_is_a_source() {
        let dockerfile = r#"
            FROM base AS tools
            # COPY commented /
            copy --chown=1:1 requirements.txt /tools/*.sh \
                 ../deps/ /opt/
            ADD ["with space", "/opt"]
            COPY --from=tools /usr/bin/tool /usr/bin/
            COPY envs/${FLAVOUR}.yml /
            RUN --mount=type=cache,target=/cache --mount=source=setup.py,target=/s make all
        "#;
        assert_eq!(
            super::sources(dockerfile),
            [
                "./requirements.txt",
                "./tools*",
                "./deps",
                "./with space",
                "./envs*",
                "./setup.py"
            ]
        );
        assert_eq!(super::sources("FROM base\nCOPY . ."), ["./"]);
    }
}
