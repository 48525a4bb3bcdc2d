use super::*;

/// Offers 200 runs to a window. `names` gives the numbers of each run's rows.
fn runs_kept(limit: usize, names: impl Fn(usize) -> std::ops::Range<usize>) -> usize {
    let first = packed(0, 1.0, "ms", "gpu");
    let label = |name: usize| Label {
        id: RowId::named(name.to_string()),
        ..Label::clone(&first.labels[0])
    };

    let mut window = Window::new(limit);
    for run in 0..200 {
        window.push(Packed {
            labels: names(run).map(|name| label(name).into()).collect(),
            ..first.clone()
        });
    }
    window.into_runs().len()
}

#[test]
fn a_window_holds_fewer_runs_if_each_has_rows_of_its_own() {
    assert_eq!(runs_kept(10_000, |_| 0..300), 200);
    assert_eq!(runs_kept(30, |_| 0..300), 30);

    // 100 runs of 30,000 series in all are three million places.
    assert_eq!(runs_kept(10_000, |run| run * 300..(run + 1) * 300), 100);
}
