//! The server's clock is wrong. A test cannot move it, so it moves GitHub's the other way.

use jiff::{SignedDuration, Timestamp};

use crate::empty;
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
