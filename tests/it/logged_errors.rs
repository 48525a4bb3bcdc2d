//! The world fails a test on a logged error, unless the test has announced it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::world::World;
use crate::{empty, run};

const REQUEST_FAILED: &str = "a request failed";

/// Returns a world whose server has logged an error, because a request found the store missing.
fn after_a_failed_request(setting: &'static str, value: &str) -> World {
    let mut world = empty();
    let nowhere = format!("unix://{}", world.path("no.socket").display());
    world.env.insert("REDIS_URL", nowhere);
    world.env.insert(setting, value.into());
    world.launch(&["--no-runner"]);

    assert_eq!(world.as_admin("GET", "/api/v1/queue").0, 503);
    world
}

/// Returns a world in which a command has written this line to its standard error.
fn after_a_command(line: &str) -> World {
    let world = World::empty("sh");
    run(&world, "", &["-c", "echo \"$0\" >&2", line]);
    world
}

/// Ends a world, and returns the message with which that fails the test.
#[track_caller]
fn failure(world: World) -> String {
    let panic = catch_unwind(AssertUnwindSafe(|| drop(world))).expect_err("the test would pass");
    *panic.downcast().unwrap()
}

#[test]
fn an_error_that_the_server_logs_fails_the_test_in_every_format() {
    for (setting, value) in [
        ("BENCHWARDEN_LOG_FORMAT", "text"),
        ("BENCHWARDEN_LOG_FORMAT", "json"),
        ("CLICOLOR_FORCE", "1"),
    ] {
        let failure = failure(after_a_failed_request(setting, value));
        assert!(
            failure.starts_with("an error was not expected") && failure.contains(REQUEST_FAILED),
            "{setting}={value}: {failure}"
        );
    }
}

#[test]
fn an_error_that_was_expected_or_tolerated_passes() {
    after_a_failed_request("BENCHWARDEN_LOG_FORMAT", "text").expect_error(REQUEST_FAILED);
    after_a_failed_request("BENCHWARDEN_LOG_FORMAT", "json").tolerate_error(REQUEST_FAILED);
    after_a_command(r#"{"level":"ERROR","message":"no \"key\""}"#).expect_error("no \"key\"");
}

#[test]
fn a_commands_error_counts_and_other_words_do_not_cover_it() {
    let world = after_a_command("2026-01-01T00:00:00.000000Z ERROR the disk is full");
    world.tolerate_error(REQUEST_FAILED);
    assert!(failure(world).ends_with("the disk is full"));
}

#[test]
fn an_error_that_never_comes_fails_the_test_only_if_it_was_expected() {
    empty().tolerate_error(REQUEST_FAILED);

    let world = empty();
    world.expect_error(REQUEST_FAILED);
    assert_eq!(
        failure(world),
        "an expected error was not logged: a request failed"
    );
}

#[test]
fn a_line_that_only_mentions_an_error_passes() {
    after_a_command("2026-01-01T00:00:00.000000Z  WARN the job said ERROR twice");
    after_a_command(r#"{"level":"WARN","message":"ERROR"}"#);
    after_a_command("ERROR in a benchmark's own output");
}
