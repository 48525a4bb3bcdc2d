//! The geometric mean over time, and the comparison of two runs.

use super::*;
use crate::trend::contrast::{Contrast, Verdict};

/// Takes each run's device, and its rows as `name=value` with `/s` after a rate.
fn suite(runs: &[(&str, &str)]) -> Track {
    let run = |(run, (device, rows)): (usize, &(&str, &str))| {
        let mut point = packed(run, 0.0, "ms", device).point();
        let model = point.rows.remove(0);
        for (name, value) in rows.split(' ').filter_map(|row| row.split_once('=')) {
            let mut row = model.clone();
            row.label.id = RowId::named(name);
            row.value = value.trim_end_matches("/s").parse().unwrap();
            if value.ends_with("/s") {
                row.label.unit = "items/s".into();
                row.label.better = Better::Higher;
            }
            point.rows.push(row);
        }
        Packed::of(point)
    };
    Track::of(
        &Vec::from_iter(runs.iter().enumerate().rev().map(run)),
        |_| true,
    )
}

#[test]
fn the_mean_follows_the_code_and_neither_its_rows_nor_its_machine() {
    let track = suite(&[
        ("a", "x=10 y=100/s"),
        ("a", "x=20 y=50/s"),
        ("a", "x=20 y=50/s new=9000"),
        ("a", "x=20 new=9000"),
        ("b", "x=5 y=200/s new=2000"),
        ("b", "x=40 y=200/s new=2000"),
    ]);

    let means = suite::mean_over_time(&track, &Vec::from_iter(&track.series));
    let factors: Vec<f64> = means
        .iter()
        .map(|mean| (mean.exp() * 1e6).round() / 1e6)
        .collect();
    assert_eq!(factors, [1.0, 2.0, 2.0, 2.0, 2.0, 4.0]);
}

#[test]
fn no_single_run_decides_where_the_mean_ends_up() {
    let flat = ("a", "x=10 y=10");
    let spike = ("a", "x=100 y=10");
    let moved = ("b", "x=5 y=5");
    let histories = [
        [vec![spike], vec![flat; 19]],
        [vec![flat; 19], vec![spike]],
        [[vec![flat; 9], vec![spike]].concat(), vec![moved; 10]],
        [
            [vec![flat; 9], vec![spike]].concat(),
            vec![("a", "y=10"); 10],
        ],
        [
            [vec![flat; 9], vec![("a", "x=100")]].concat(),
            vec![flat; 10],
        ],
    ];

    for (number, history) in histories.iter().enumerate() {
        let track = suite(&history.concat());
        let means = suite::mean_over_time(&track, &Vec::from_iter(&track.series));
        let (start, end) = suite::end_levels(&means);
        assert!((end - start).abs() < 1e-9, "history {number}: {means:?}");
    }

    let stepped = [[0.0; 30].as_slice(), &[0.2; 3]].concat();
    assert_eq!(suite::end_levels(&stepped), (0.0, 0.2));
}

#[test]
fn a_difference_is_judged_by_the_noise_of_its_own_row() {
    let earlier = [
        ("a", "steady=100 noisy=100 rate=100/s gone=1"),
        ("a", "steady=100.2 noisy=110 rate=100/s gone=1"),
    ];
    let base = suite(&[earlier, earlier, earlier].concat()[..5]);
    let head = suite(&[("a", "steady=105 noisy=105 rate=200/s new=1")]);

    let Contrast { rows, mean } = Contrast::of(&base, &head);
    let verdicts = rows
        .iter()
        .map(|row| (row.label.id.name.as_str(), row.verdict));
    assert_eq!(
        verdicts.collect::<Vec<_>>(),
        [
            ("steady", Verdict::Worse),
            ("rate", Verdict::Better),
            ("noisy", Verdict::WithinNoise),
            ("gone", Verdict::OnlyBase),
            ("new", Verdict::OnlyHead),
        ]
    );

    let mean = mean.unwrap();
    assert_eq!(mean.rows, 3);
    assert!((mean.change - ((1.05_f64 * 1.05 / 2.0).cbrt() - 1.0)).abs() < 1e-12);
    assert!((0.05..0.1).contains(&mean.noise.unwrap()), "{mean:?}");
}

#[test]
fn a_time_of_zero_is_not_judged_and_a_rate_of_zero_is_worse() {
    let working = suite(&[("a", "time=10 rate=10/s"); 5]);
    let broken = suite(&[("a", "time=0 rate=0/s")]);
    let verdicts = |base, head| {
        let rows = Contrast::of(base, head).rows;
        Vec::from_iter(rows.iter().map(|row| row.verdict))
    };
    assert_eq!(
        verdicts(&working, &broken),
        [Verdict::Worse, Verdict::Unknown]
    );
    assert_eq!(
        verdicts(&broken, &working),
        [Verdict::Better, Verdict::Unknown]
    );
}

#[test]
fn two_lone_runs_differ_by_an_unknown_noise() {
    let Contrast { rows, mean } = Contrast::of(&suite(&[("a", "x=1")]), &suite(&[("a", "x=2")]));
    assert_eq!(
        (rows[0].verdict, rows[0].diff),
        (Verdict::Unknown, Some(1.0))
    );
    assert_eq!(mean.unwrap().noise, None);
}
