use super::*;
use crate::model::{Metric, Rows};
use crate::verdict::History;

/// Commas separate the runs, oldest first. A row is written as `name=value`. The runs are returned
/// newest first.
pub(super) fn runs(text: &str) -> Vec<Packed> {
    let run = |(number, rows): (usize, &str)| {
        let mut point = packed(number, 0.0, "ms", "a").point();
        let label = point.rows.remove(0).label;
        for row in rows.split_whitespace() {
            let (name, value) = row.split_once('=').unwrap();
            point.rows.push(PointRow {
                label: Label {
                    id: RowId::named(name),
                    ..label.clone()
                },
                value: value.parse().unwrap(),
            });
        }
        Packed::of(point)
    };

    let mut runs: Vec<Packed> = text.split(',').enumerate().map(run).collect();
    runs.reverse();
    runs
}

/// Writes each series but those of `k` and `z` as its name and its values, with `-` for none.
fn series(text: &str) -> String {
    let mut runs = runs(text);
    follow_renames(&mut runs);

    let track = Track::of(&runs, |label| !["k", "z"].contains(&label.id.name.as_str()));
    let written = track.series.iter().map(|series| {
        let write = |value: &Option<f64>| value.map_or("-".to_owned(), |value| value.to_string());
        let values: Vec<String> = series.values.iter().map(write).collect();
        format!("{}: {}", series.label.id, values.join(" "))
    });

    let mut written: Vec<String> = written.collect();
    written.sort();
    written.join(", ")
}

#[test]
fn a_series_goes_on_through_chains_of_renames_and_renames_back() {
    for (runs, expected) in [
        ("a=1 k=9, a=2 k=9, b=3 k=9", "b: 1 2 3"),
        ("a=1, b=2, b=3, c=4", "c: 1 2 3 4"),
        ("a=1, b=2, a=3", "a: 1 2 3"),
        ("a=1, b=2, a=3, b=4", "b: 1 2 3 4"),
        ("a=1 k=9 m=5, b=2 k=9 n=6", "b: 1 2, n: 5 6"),
    ] {
        assert_eq!(series(runs), expected, "{runs}");
    }
}

#[test]
fn a_rename_needs_a_like_name_or_a_like_value() {
    for (runs, expected) in [
        ("gemm=1 k=9, k=9 sgemm=5", "sgemm: 1 5"),
        ("conv=10 k=9, dense=19 k=9", "dense: 10 19"),
        ("conv=10 k=9, dense=50 k=9", "conv: 10 -, dense: - 50"),
        ("conv=10 k=9, k=9 softmax=11", "softmax: 10 11"),
        ("conv=10 k=9, k=9 softmax=50", "conv: 10 -, softmax: - 50"),
    ] {
        assert_eq!(series(runs), expected, "{runs}");
    }
}

#[test]
fn rows_that_some_runs_lack_are_not_renamed() {
    for (runs, expected) in [
        ("a=1 b=1, a=1, a=1 b=1", "a: 1 1 1, b: 1 - 1"),
        ("a=1 b=2, a=1, b=2", "a: 1 1 -, b: 2 - 2"),
        ("a=1, b=2, a=1 b=2", "a: 1 - 1, b: - 2 2"),
        ("a=1 k=9, k=9, b=1 k=9", "a: 1 - -, b: - - 1"),
    ] {
        assert_eq!(series(runs), expected, "{runs}");
    }
}

#[test]
fn a_run_that_crashed_half_way_hides_no_rename() {
    for (runs, expected) in [
        ("k=9 m=2 z=9, k=9, k=9 n=3 z=9", "n: 2 - 3"),
        ("k=9 m=2 z=9, k=9 n=3, k=9 n=4 z=9", "n: 2 3 4"),
        ("k=9 m=2 z=9, k=9 m=3, k=9 n=4 z=9", "n: 2 3 4"),
    ] {
        assert_eq!(series(runs), expected, "{runs}");
    }
}

#[test]
fn a_name_that_another_row_had_long_ago_stays_that_rows() {
    let flaky = "a=1 k=9, a=1 k=9 z=9, ".repeat(4);
    let text = format!("a=1 b=7 k=9, {flaky}b=2 k=9 z=9");
    assert_eq!(
        series(&text),
        "a: 1 - - - - - - - - -, b: 7 1 1 1 1 1 1 1 1 2"
    );
}

#[test]
fn a_step_is_announced_once_whatever_its_row_is_called_later() {
    let rows = "a=10, a=10, a=10, a=10, b=12, b=12, b=12, c=12, b=12, a=12";
    let all = runs(rows);
    let mut announced = Announced::default();
    let mut told = Vec::new();

    for night in 1..=all.len() {
        let mut runs = all[all.len() - night..].to_vec();
        let former_names = follow_renames(&mut runs);
        let track = Track::of(&runs, |_| true);
        let series = &track.series[0];

        announced.follow_renames(series, &former_names);
        for shift in Analysis::of(&track, series).shifts {
            if announced.insert(&track, series, &shift) {
                told.push((night, shift.from, shift.to));
            }
        }
        announced.trim(&track);
    }
    assert_eq!(told, [(7, 3, 4)]);
}

#[test]
fn a_verdict_learns_from_what_is_known_under_former_names() {
    let mut own = runs("a=1, a=2, b=3, c=4");
    let former_names = follow_renames(&mut own);

    // The newest run is the baseline, and so is not part of the history.
    let earlier = own[1..].iter().rev().map(Packed::past_run);
    let mut history = History::new(earlier, &Rows::default());
    history.former_names = former_names;
    history.import(runs("a=1").iter().map(Packed::past_run), 10);
    history
        .lessons
        .insert(&RowId::named("b"), "time", vec![0.5]);

    let row = RowId::named("c");
    let metric = Metric::new("time", 4.0, "ms", Better::Lower);
    assert_eq!(history.values(&row, &metric, 4.0), [1.0, 1.0, 2.0, 3.0]);
    assert_eq!(history.learnt_steps(&row, "time"), [0.5]);
}
