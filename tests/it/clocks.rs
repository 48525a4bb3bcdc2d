//! The server's clock is wrong. A test cannot move it, so it moves GitHub's the other way.

use jiff::{SignedDuration, Timestamp};

use crate::empty;
use crate::github::INSTALLATION;
use crate::world::PERF;

#[test]
fn a_server_whose_clock_is_a_year_off_works_by_githubs_time_and_deletes_nothing_early() {
    for days in [-365, 365] {
        let mut world = empty();
        let offset = SignedDuration::from_hours(24 * days);
        world.github.state().clock_offset = offset;
        world.seed(PERF, &[]);
        world.serve(&[]);
        assert!(world.read("log").contains("this machine's clock says"));

        let pushed = world.push_branch("main", "pushed", &[]);
        world.settle();
        let run: serde_json::Value =
            serde_json::from_str(&crate::run(&world, "", &["export"]).1).unwrap();
        let measured_at: Timestamp = run["measured_at"].as_str().unwrap().parse().unwrap();
        assert_eq!(
            measured_at
                .duration_since(Timestamp::now() + offset)
                .as_hours(),
            0
        );

        // A start brings a sweep, and a round of deleting old records.
        world.server = None;
        world.serve(&[]);
        world.expect_gate(world.open("head", &[]), "success");
        assert_eq!(world.ran("pushed"), ["perf"], "the baseline is kept");
        assert!(
            world
                .stored(&pushed)
                .iter()
                .any(|key| key.contains("/pushes/"))
        );
    }
}

#[test]
fn times_that_a_wrong_clock_has_stored_strand_nothing() {
    let mut world = crate::serving(PERF, &[]);
    world.server = None;
    let next_year = format!(
        "\"{}\"",
        Timestamp::now() + SignedDuration::from_hours(8760)
    );
    for key in [&format!("pause/{INSTALLATION}"), "swept", "recovered"] {
        world.put_record(key, &next_year);
    }
    let repo = world.github.state().repos[0].id;
    world.put_record(
        &format!("turn/{repo}/pulls/1"),
        &format!(r#"{{"holder": "another server", "until": {next_year}, "failures": 1}}"#),
    );

    let pull = world.open("head", &[]);
    world.say(pull, "writer", "/benchwarden help");
    world.serve(&[]);
    world.expect_gate(pull, "success");
    assert_eq!(
        world.comments(pull, "reply").len(),
        1,
        "the command is recovered"
    );
}
