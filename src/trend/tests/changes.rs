//! The steps that must be found whatever surrounds them, and the levels that they are given.

use proptest::prelude::*;

use super::*;

fn found(values: &[f64]) -> Vec<Shift> {
    let track = track(values, |_| "a");
    Analysis::of(&track, &track.series[0]).shifts
}

#[test]
fn a_step_is_found_in_a_series_that_keeps_flipping() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let flips: Vec<f64> = (0..120).map(|_| [1.0, 1.2][random.usize(..2)]).collect();
        let level = |run: usize| flips[run] * if run < 80 { 100.0 } else { 150.0 };

        let shifts = shifts(&noisy(seed, 0.005, 120, level), |_| "a");
        let step = (Cause::Step, 79, 80);
        assert!(shifts.contains(&step), "{seed}: {shifts:?}");
    }
}

#[test]
fn a_step_is_found_soon_after_a_larger_one_the_other_way() {
    let level = |run| match run {
        ..40 => 100.0,
        40..52 => 400.0,
        _ => 360.0,
    };
    assert_eq!(
        shifts(&noisy(1, 0.015, 70, level), |_| "a"),
        [(Cause::Step, 39, 40), (Cause::Step, 51, 52)]
    );
}

#[test]
fn a_step_is_not_measured_from_a_dip_before_it() {
    let level = |run| match run {
        60..63 => 65.0,
        68 | 73 => 200.0,
        ..80 => 100.0,
        _ if run % 2 == 0 => 300.0,
        _ => 190.0,
    };

    let last = found(&noisy(4, 0.01, 98, level)).pop().unwrap();
    assert_eq!((last.cause, last.from, last.to), (Cause::Step, 79, 80));
    assert!((95.0..105.0).contains(&last.before), "{last:?}");
}

#[test]
fn a_step_is_seldom_dated_from_the_time_when_a_fast_mode_became_rare() {
    let is_placed = |seed: &u64| {
        let mut random = fastrand::Rng::with_seed(*seed);
        let mut draw = |levels: &[f64]| levels[random.usize(..levels.len())];
        let level = |run| match run {
            ..60 => draw(&[45.0, 58.0, 58.0, 80.0, 100.0]),
            60..120 => draw(&[58.0, 100.0, 100.0, 100.0, 100.0]),
            120 => 180.0,
            _ => draw(&[95.0, 150.0, 160.0, 170.0, 175.0, 180.0]),
        };
        let levels: Vec<f64> = (0..138).map(level).collect();
        let shifts = shifts(&noisy(*seed, 0.01, 138, |run| levels[run]), |_| "a");
        !shifts.iter().any(|(_, from, to)| *from < 110 && *to >= 120)
    };
    let misplaced = (0..500).filter(|seed| !is_placed(seed)).count();
    assert!(misplaced <= 5, "{misplaced} of 500");
}

#[test]
fn a_fall_to_zero_is_a_step_and_so_is_the_way_back() {
    let diffs = |values: &[f64], unit: &str| -> Vec<f64> {
        let mut track = track(values, |_| "a");
        track.series[0].label.unit = unit.into();
        let shifts = Analysis::of(&track, &track.series[0]).shifts;
        shifts.iter().map(Shift::diff).map(f64::round).collect()
    };
    let values = [[50.0; 8], [0.0; 8], [100.0; 8]].concat();
    assert_eq!(diffs(&values, "errors"), [-1.0, f64::INFINITY]);
    assert_eq!(diffs(&values[..16], "ms"), [-1.0]);
    assert_eq!(diffs(&values, "ms"), [1.0], "no work ever took no time");

    let mut once = [50.0; 20];
    once[10] = 0.0;
    assert_eq!(found(&once), []);
}

#[test]
fn a_long_quiet_series_has_no_change_and_its_one_step_is_found() {
    let level = |run| if run < 7000 { 100.0 } else { 104.0 };
    let values = noisy(5, 0.005, 10_000, level);
    assert_eq!(shifts(&values, |_| "a"), [(Cause::Step, 6999, 7000)]);
}

fn any_level() -> impl Strategy<Value = f64> {
    let extreme = prop::sample::select(vec![0.0, 1e-300, 1e300]);
    prop_oneof![extreme, 1e-3..1e3, 99.0..103.0, -5.0..0.0]
}

proptest! {
    #[test]
    fn any_series_gives_a_survey_that_is_stored_whole_and_has_the_runs_that_it_cites(
        levels in prop::collection::vec(
            (any_level(), 1..20_usize, 0..3_usize),
            1..12,
        ),
    ) {
        let runs = levels.iter().flat_map(|level| std::iter::repeat_n(level, level.1));
        let run = |(run, (value, _, device)): (usize, &(f64, usize, usize))| {
            packed(run, *value, "ms", ["a", "a", "b"][*device])
        };
        let mut runs: Vec<Packed> = runs.enumerate().map(run).collect();
        runs.reverse();

        let text = serde_json::to_string(&Survey::of(runs).unwrap()).unwrap();
        let survey: Survey = serde_json::from_str(&text).unwrap();
        let analysis = &survey.series[0].analysis;
        let gaps = analysis.standing.gaps().flat_map(|gap| [&gap.first, &gap.largest]);
        for shift in analysis.shifts.iter().chain(gaps) {
            let span = survey.span(shift);
            prop_assert!(span.from.measured_at < span.to.measured_at);
        }
    }
}
