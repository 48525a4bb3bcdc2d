//! Records in the store that cannot be decoded. None may stop other work, or its own for ever.

use crate::world::{PERF, World, perf};
use crate::{empty, serving};

/// Damages every record whose key has this text.
fn damage(world: &World, part_of_key: &str) {
    world.expect_error("cannot be read");

    let mut keys = world.stored("");
    keys.retain(|key| key.contains(part_of_key));
    assert!(!keys.is_empty(), "no key has {part_of_key}");
    for key in keys {
        world.put_record(&key, r#"{"cut": "sho"#);
    }
}

#[test]
fn a_server_whose_every_record_is_damaged_judges_and_backs_up_old_and_new_pull_requests() {
    let mut world = serving(PERF, &[]);
    world.push_branch("main", "pushed", &[]);
    let old = world.open("old", &[]);
    world.expect_gate(old, "success");
    world.settle();

    world.server = None;
    damage(&world, "");
    world.put_record("format", "3");
    world.serve(&[]);

    let new = world.open("new", &[]);
    world.push(
        old,
        "slower",
        &[("perf.csv", &perf(&[("resnet", 500.0), ("bert", 200.0)]))],
    );
    world.expect_gate(new, "success");
    world.expect_gate(old, "failure");
    assert_eq!(world.comments(old, "performance").len(), 1);

    world.merge(new);
    world.wait("its data is gone", || !world.held(new));
    let path = format!("acme/kernels/pulls/{new}/perf.json");
    assert!(world.backup.read("main", &path).is_some());
    assert_eq!(world.as_admin("GET", "/repos/acme/kernels").0, 200);
}

#[test]
fn a_pull_request_whose_job_is_damaged_is_measured_without_a_further_event() {
    let mut world = empty();
    world.seed(PERF, &[]);
    world.serve(&["--no-runner"]);
    let pr = world.open("head", &[]);
    world.digest();

    damage(&world, "queue/");
    let _runner = world.runner(&[], "");

    world.wait("it runs", || !world.ran("head").is_empty());
    world.expect_gate(pr, "success");
    assert_eq!(world.ran("head"), ["perf"]);
}

#[test]
fn a_merge_whose_message_is_damaged_keeps_its_data_until_it_is_backed_up() {
    let mut world = empty();
    world.seed(PERF, &[]);
    world
        .env
        .insert("BENCHWARDEN_BACKUP_REPO", "acme/missing".into());
    world.serve(&[]);
    let pr = world.open("head", &[]);
    world.expect_gate(pr, "success");
    world.merge(pr);
    world.wait("the backup waits", || {
        !world.stored("awaited_by").is_empty()
    });

    world.server = None;
    damage(&world, "parcel/");
    world
        .env
        .insert("BENCHWARDEN_BACKUP_REPO", "acme/backup".into());
    world.env.insert("BENCHWARDEN_SWEEP_INTERVAL", "1s".into());
    world.serve(&[]);

    world.wait("its data is gone", || !world.held(pr));
    let path = format!("acme/kernels/pulls/{pr}/perf.json");
    assert!(world.backup.read("main", &path).is_some());
}

#[test]
fn a_damaged_run_does_not_keep_later_ones_out_of_the_backup() {
    let mut world = empty();
    world.seed(PERF, &[]);
    world.env.remove("BENCHWARDEN_BACKUP_REPO");
    world.serve(&[]);
    world.push_branch("main", "damaged", &[]);
    world.settle();

    world.server = None;
    damage(&world, "history/");
    world
        .env
        .insert("BENCHWARDEN_BACKUP_REPO", "acme/backup".into());
    world.serve(&[]);
    let later = world.push_branch("main", "later", &[]);
    world.settle();

    let files = world.backup.text(&["ls-tree", "-r", "--name-only", "main"]);
    assert!(files.unwrap().contains(&later[..7]));
}
