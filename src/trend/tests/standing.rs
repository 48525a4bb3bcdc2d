//! Where a benchmark stands. Lower is better in all of these series.

use super::*;
use crate::trend::standing::Standing;

/// Each level has its number of runs.
type Levels = [(f64, usize)];

fn standing_on(levels: &Levels, device: fn(usize) -> &'static str) -> Standing {
    let values = levels.iter().flat_map(|(value, runs)| vec![*value; *runs]);
    let track = track(&values.collect::<Vec<_>>(), device);
    Analysis::of(&track, &track.series[0]).standing
}

fn words(gap: &Option<Gap>) -> String {
    let words = |gap: &Gap| format!("{:+.0}% since {}", 100.0 * gap.diff(), gap.first_run());
    gap.as_ref().map(words).unwrap_or_default()
}

#[test]
fn a_slowdown_stands_until_it_is_undone() {
    let cases: [(&Levels, &str, &str); 10] = [
        (
            &[(10.0, 25), (15.0, 15), (14.0, 15)],
            "+40% since 25",
            "+40% since 25",
        ),
        (&[(10.0, 25), (15.0, 15), (10.0, 15)], "", ""),
        (
            &[(10.0, 25), (380.0, 15), (11.0, 15)],
            "+10% since 25",
            "+10% since 25",
        ),
        // It dates from the step that matters, and from the last time that it was fine.
        (
            &[(10.0, 25), (10.2, 25), (20.4, 15)],
            "+100% since 50",
            "+100% since 50",
        ),
        (
            &[(10.0, 20), (12.0, 20), (10.0, 20), (15.0, 20)],
            "+50% since 60",
            "+50% since 60",
        ),
        // A gain offsets a setback for a while, which is open all the same.
        (
            &[(10.0, 25), (5.0, 15), (5.5, 15)],
            "-45% since 25",
            "+10% since 40",
        ),
        (
            &[(10.0, 25), (5.0, 250), (5.5, 15)],
            "+10% since 275",
            "+10% since 275",
        ),
        (
            &[(10.0, 25), (5.0, 15), (11.0, 15)],
            "+120% since 40",
            "+120% since 40",
        ),
        // A short dip is no level to measure from, and undoes nothing.
        (&[(10.0, 25), (5.0, 4), (10.0, 25)], "", ""),
        (
            &[(10.0, 25), (15.0, 25), (10.0, 4), (15.0, 25)],
            "+50% since 25",
            "+50% since 25",
        ),
    ];

    for (levels, overall, slowdown) in cases {
        let standing = standing_on(levels, |_| "a");
        let found = [words(&standing.overall), words(&standing.slowdown)];
        assert_eq!(found, [overall, slowdown], "{levels:?}");
    }
}

#[test]
fn another_environment_neither_makes_nor_hides_a_slowdown() {
    let moved = |run| if run < 40 { "a" } else { "b" };
    assert_eq!(
        standing_on(&[(10.0, 40), (20.0, 20)], moved),
        Standing::default()
    );

    let standing = standing_on(&[(10.0, 20), (12.0, 20), (6.0, 20)], moved);
    assert_eq!(words(&standing.overall), "+20% since 20");
    assert!((standing.overall.unwrap().before - 5.0).abs() < 1e-9);

    let turns = standing_on(&[(10.0, 30), (12.0, 30)], |run| ["a", "b"][run % 2]);
    assert_eq!(words(&turns.overall), "+20% since 30");
}

#[test]
fn a_rate_of_zero_is_open_in_any_environment_until_it_recovers() {
    let slowdown = |levels: &Levels| {
        let values = levels.iter().flat_map(|(value, runs)| vec![*value; *runs]);
        let mut track = track(&Vec::from_iter(values), |run| ["a", "b", "c"][run / 40]);
        track.series[0].label.unit = "items/s".into();
        track.series[0].label.better = Better::Higher;
        let slowdown = Analysis::of(&track, &track.series[0]).standing.slowdown;
        (words(&slowdown), slowdown.map(|gap| gap.before.round()))
    };

    let cases: [(&Levels, &str, Option<f64>); 7] = [
        (&[(100.0, 40), (0.0, 20)], "-100% since 40", Some(100.0)),
        (&[(100.0, 30), (0.0, 30)], "-100% since 30", Some(100.0)),
        (&[(100.0, 30), (0.0, 10), (50.0, 20)], "", None),
        (&[(100.0, 30), (0.0, 20), (50.0, 20)], "", None),
        (&[(100.0, 40), (0.0, 40), (50.0, 20)], "", None),
        // An earlier slowdown outlasts the time at zero, on whichever side of the change that lies.
        (
            &[(100.0, 15), (80.0, 15), (0.0, 10), (40.0, 20)],
            "-20% since 15",
            Some(50.0),
        ),
        (
            &[(100.0, 20), (80.0, 20), (0.0, 10), (40.0, 20)],
            "-20% since 20",
            Some(50.0),
        ),
    ];
    for (levels, expected, before) in cases {
        assert_eq!(
            slowdown(levels),
            (expected.to_owned(), before),
            "{levels:?}"
        );
    }
}

#[test]
fn a_slowdown_on_one_of_two_machines_is_open_whichever_has_run_last() {
    for runs in [99, 100] {
        let level = |run: usize| {
            if run.is_multiple_of(2) && run >= 60 {
                12.0
            } else {
                10.0
            }
        };
        let levels: Vec<_> = (0..runs).map(|run| (level(run), 1)).collect();
        let standing = standing_on(&levels, |run| ["a", "b"][run % 2]);
        assert_eq!(words(&standing.slowdown), "+20% since 60", "{runs}");
    }
}

#[test]
fn a_machine_that_stood_in_for_a_while_keeps_no_mended_slowdown_open() {
    let device = |run| if (30..50).contains(&run) { "b" } else { "a" };
    let slowdown = |last: f64| {
        let levels = [(10.0, 20), (15.0, 10), (20.0, 20), (last, 20)];
        words(&standing_on(&levels, device).slowdown)
    };
    assert_eq!(slowdown(10.0), "");
    assert_eq!(slowdown(15.0), "+50% since 20");
}

#[test]
fn two_bad_runs_are_a_suspicion_and_one_is_not() {
    let suspicion = |levels| words(&standing_on(levels, |_| "a").suspicion);
    assert_eq!(suspicion(&[(10.0, 9), (12.0, 1)]), "");
    assert_eq!(suspicion(&[(10.0, 9), (12.0, 2)]), "+20% since 9");
    assert_eq!(
        suspicion(&[(10.0, 9), (12.0, 3)]),
        "",
        "it has become a step"
    );
    assert_eq!(suspicion(&[(10.0, 1), (12.0, 6)]), "+20% since 1");
    assert_eq!(suspicion(&[(10.0, 9), (8.0, 2)]), "");
}

#[test]
fn noise_is_seldom_suspected() {
    let is_suspected = |seed: &u64| {
        let track = track(&noisy(*seed, 0.02, 60, |_| 10.0), |_| "a");
        Analysis::of(&track, &track.series[0]).standing != Standing::default()
    };
    assert_eq!((0..300).filter(is_suspected).count(), 0);
}

#[test]
fn a_drift_dates_from_its_start_however_long_it_goes_on() {
    for runs in [35, 40, 60] {
        let track = track(&noisy(1, 0.001, runs, ramp), |_| "a");
        let slowdown = Analysis::of(&track, &track.series[0]).standing.slowdown;
        let first_run = slowdown.unwrap().first_run();
        assert!((19..=23).contains(&first_run), "{first_run} of {runs}");
    }
}
