//! Jobs can check out further repositories, submodules and large files.

use crate::empty;
use crate::world::{PERF, UNIT, World};

fn allow_utils(world: &mut World) {
    world.write(
        "settings.toml",
        "[[repo]]\nname = 'acme/kernels'\nmay_read = ['acme/utils']",
    );
    world.serve(&["--config", "settings.toml"]);
}

fn tokens_cover(world: &World, repos: &[usize]) -> bool {
    let ids: Vec<u64> = repos
        .iter()
        .map(|repo| world.github.state().repos[*repo].id)
        .collect();
    world.github.calls("git-upload-pack").iter().all(|call| {
        call.grant
            .as_ref()
            .is_some_and(|grant| grant.read_only && grant.repos.as_ref() == Some(&ids))
    })
}

#[test]
fn a_second_repository_is_at_one_commit_for_both_sides_if_the_operator_allows_it() {
    let mut world = empty();
    let utils = world.github.state().add_repo("acme/utils");
    utils.commit_to("main", &[("version", "one")]);

    let checkout = "[[checkout]]\nrepo = 'acme/utils'\nref = 'main'\npath = 'third/utils'\n";
    world.seed(
        &format!("{checkout}{PERF}"),
        &[(
            "hook.sh",
            "echo $(cat ID) $(cat third/utils/version) >> $T/seen",
        )],
    );

    world.serve(&[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "failure");
    assert!(
        world
            .check_text(pr)
            .contains(":2: checkout.repo: acme/utils cannot be used: the server's may_read")
    );

    world.server = None;
    allow_utils(&mut world);
    world.expect_gate(pr, "success");
    utils.commit_to("main", &[("version", "two")]);
    world.label(pr, &[]);
    world.open("next", &[]);
    world.settle();
    assert_eq!(
        world.read("seen"),
        "head one\nbase one\nnext two\nbase two\n"
    );
    assert!(tokens_cover(&world, &[0, 2]));
}

#[test]
fn private_submodules_are_fetched_and_leave_no_token_behind() {
    let mut world = empty();
    let pinned = world
        .github
        .state()
        .add_repo("acme/utils")
        .commit_to("main", &[("version", "pinned")]);
    let modules = "[submodule \"lib\"]\npath = lib\nurl = ../utils.git\n";
    let parent = world.seed(
        &format!("submodules = true\n{UNIT}"),
        &[
            (".gitmodules", modules),
            (
                "hook.sh",
                "{ cat lib/version; grep -rIi -e ghs_ -e authorization .git; } > $T/seen",
            ),
        ],
    );

    let listing = format!(
        "{}\n160000 commit {pinned}\tlib\n",
        world.repo.text(&["ls-tree", "main"]).unwrap()
    );
    let tree = String::from_utf8(
        crate::github::git::git(&world.repo.0, &["mktree"], listing.as_bytes(), &[]).unwrap(),
    )
    .unwrap();

    world
        .repo
        .text(&[
            "update-ref",
            "refs/heads/main",
            &world.repo.commit_tree(tree.trim(), Some(&parent), "add"),
        ])
        .unwrap();

    allow_utils(&mut world);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    assert_eq!(world.read("seen"), "pinned");
    assert!(tokens_cover(&world, &[0, 2]));
}

#[test]
#[ignore = "needs git-lfs"]
fn large_files_are_fetched_once() {
    use sha2::Digest;
    let mut world = empty();
    let content = "the weights";
    let id = hex::encode(sha2::Sha256::digest(content));
    world
        .github
        .state()
        .large_files
        .insert(id.clone(), content.into());

    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize {}\n",
        content.len()
    );
    let files = [
        (".gitattributes", "*.bin filter=lfs -text"),
        ("model.bin", &pointer),
        ("hook.sh", "cat model.bin >> $T/seen"),
    ];

    world.seed(&format!("lfs = true\n{PERF}"), &files);
    world.serve(&[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");

    assert_eq!(
        (
            world.read("seen"),
            world.github.calls("GET .*/info/lfs/objects/").len()
        ),
        (content.repeat(2), 1)
    );
}

#[test]
fn a_damaged_mirror_is_fetched_again_and_costs_no_attempt_and_no_baseline() {
    let damages = [
        "find objects -type f -exec truncate -s 0 {} +",
        "touch shallow.lock config.lock packed-refs.lock HEAD.lock",
        "echo [broken > config",
        "rm -r objects/*",
    ];
    for damage in damages {
        let world = crate::serving(PERF, &[]);
        let first = world.open("first", &[]);
        world.expect_gate(first, "success");

        // Without its build, the base has to come from the mirror for the re-runs.
        let script = format!(
            "cd data/runner/scopes/*; rm -r builds; cd mirror.git; chmod -R u+w .; {damage}"
        );
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", &script]).current_dir(world.path(""));
        assert!(shell.status().unwrap().success());

        let slower = crate::world::perf(&[("resnet", 500.0), ("bert", 200.0)]);
        let pr = world.open("slower", &[("perf.csv", &slower)]);
        world.expect_gate(pr, "failure");
        world.expect_row(pr, "performance", &["resnet", "🔴", "confirmed"]);
        assert!(
            !world.read("log").contains("handing the job back"),
            "{damage}"
        );
    }
}
