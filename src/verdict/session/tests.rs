//! Leads whole jobs through a session, with a closure in place of the runner.

use super::*;
use crate::config::Config;
use crate::model::Measurement;
use crate::verdict::replay::{self, Replayed};
use crate::verdict::rules::{Budget, Ruling, Sides};
use crate::verdict::sensitivity::normal;
use crate::verdict::tests::measured;
use crate::verdict::{Finding, Tally};

/// How a job ended, with the re-runs that it asked for, as `base 0 [a]` for case 0 and row `a`.
struct Played {
    comparison: Comparison,
    reruns: Vec<String>,
    session: Session,
}

impl Played {
    fn line(&self, name: &str) -> &Line {
        let mut lines = self.comparison.lines.iter();
        lines.find(|line| line.id.name == name).unwrap()
    }
}

/// Plays a job of the stage with these further keys. `run` returns the rows that a step prints, as
/// [`measured`] reads them. Each step takes a second.
fn play(keys: &str, mut run: impl FnMut(&StepRequest) -> String) -> Played {
    let config = format!("[[stage]]\nname = 's'\nrun = 'x'\nformat = 'csv'\n{keys}");
    let stage = Config::parse(&config).unwrap().stages.remove(0);
    let mut session = Session::new(
        &stage.recipe,
        &stage.policy,
        &stage.cases(None),
        Baseline::Present,
    );

    let mut reruns = Vec::new();
    loop {
        let requests = match session.next(&History::default()) {
            Next::Measure(requests) => requests,
            Next::Done(comparison) => {
                return Played {
                    comparison,
                    reruns,
                    session,
                };
            }
        };

        for request in requests {
            let Step { round, case, side } = request.step;
            if round > 0 {
                reruns.push(format!(
                    "{} {case} [{}]",
                    side.as_str(),
                    request.rows.join(" ")
                ));
            }
            let measurement = Measurement {
                asked: request.rows.clone(),
                seconds: 1.0,
                ..measured(&run(&request))
            };
            session.record(request.step, measurement, Origin::ThisRun);
        }
    }
}

/// Prints the rows `a` to `h`, or those of them that are asked for if `obeys` is true.
fn rows(request: &StepRequest, obeys: bool, value: impl Fn(&str) -> f64) -> String {
    let is_wanted = |name: &&str| {
        !obeys || request.rows.is_empty() || request.rows.iter().any(|own| own == name)
    };
    let rows: Vec<String> = ["a", "b", "c", "d", "e", "f", "g", "h"]
        .into_iter()
        .filter(is_wanted)
        .map(|name| format!("{name},{},ms", value(name)))
        .collect();
    rows.join(" ")
}

fn is_head(request: &StepRequest) -> bool {
    request.step.side == Side::Head
}

#[test]
fn the_filter_narrows_as_rows_are_cleared_and_the_rest_have_not_vanished() {
    let played = play("", |request| {
        rows(request, true, |name| match name {
            "a" if is_head(request) => 120.0,
            "b" if is_head(request) && request.step.round == 0 => 150.0,
            _ => 100.0,
        })
    });

    let expected = ["base 0 [a b]", "head 0 [a b]", "head 0 [a]", "base 0 [a]"];
    assert_eq!(played.reruns, expected);
    assert_eq!(played.line("a").recheck, Some(Recheck::Confirmed));
    assert_eq!(played.line("b").recheck, Some(Recheck::Cleared));
    assert_eq!(
        Tally::of(&played.comparison, None).with(Finding::Unchanged),
        7
    );
    assert_eq!(played.comparison.waste.rows, 0);
}

#[test]
fn a_huge_slowdown_that_needs_the_other_rows_is_not_cleared_without_them() {
    for rule in ["adaptive", "percent"] {
        for lasts in [true, false] {
            let played = play(&format!("verdict.rule = '{rule}'"), |request| {
                let is_slow = request.rows.is_empty() && (lasts || request.step.round == 0);
                rows(request, true, |name| {
                    if name == "h" && is_head(request) && is_slow {
                        200.0
                    } else {
                        100.0
                    }
                })
            });

            let expected = if lasts {
                Finding::Slower
            } else {
                Finding::Unchanged
            };
            assert_eq!(
                played.line("h").finding,
                expected,
                "{rule}: {:?}",
                played.reruns
            );
        }
    }
}

#[test]
fn a_row_says_that_its_values_are_of_filtered_runs_if_that_changes_them() {
    let played = play("", |request| {
        let alone = if request.rows.is_empty() { 1.0 } else { 0.5 };
        rows(request, true, |name| {
            alone
                * if name == "a" && is_head(request) {
                    120.0
                } else {
                    100.0
                }
        })
    });
    assert_eq!(
        played.line("a").note.as_deref(),
        Some("measured without the other rows")
    );
}

#[test]
fn the_best_samples_find_a_slowdown_that_load_hides_but_clear_none_in_the_slow_samples() {
    let samples = |best: f64, median: f64| {
        let values = [best, best, median, median, median];
        values.map(|value| format!("a,{value},ms")).join(" ")
    };

    let under_load = |has_samples: bool| {
        let mut loads = [1.0, 1.1, 1.0, 1.3, 1.0, 1.2, 1.1].into_iter().cycle();
        let played = play("", |request| {
            let best = if is_head(request) { 110.0 } else { 100.0 };
            let median = best * loads.next().unwrap();
            samples(if has_samples { best } else { median }, median)
        });
        played.line("a").finding
    };
    assert_eq!(
        [under_load(true), under_load(false)],
        [Finding::Slower, Finding::Unchanged]
    );

    let in_the_tail = play("", |request| {
        samples(100.0, if is_head(request) { 120.0 } else { 100.0 })
    });
    assert_eq!(in_the_tail.line("a").finding, Finding::Slower);
}

#[test]
fn filtered_values_never_replace_a_stored_measurement() {
    for obeys in [true, false] {
        let played = play("", |request| {
            rows(request, obeys, |name| {
                if name == "a" && is_head(request) {
                    120.0
                } else {
                    100.0
                }
            })
        });

        let kept = crate::verdict::settled::of(&played.session.cases[0], Side::Base);
        assert_eq!(kept.is_none(), obeys);
        assert_eq!(played.comparison.waste.rows, if obeys { 0 } else { 4 * 7 });
    }
}

#[test]
fn a_case_runs_whole_if_only_one_side_obeys_the_filter() {
    let played = play("", |request| {
        let obeys = is_head(request);
        rows(request, obeys, |name| {
            if name == "a" && obeys { 120.0 } else { 100.0 }
        })
    });

    assert_eq!(
        played.reruns[..3],
        ["base 0 [a]", "head 0 [a]", "head 0 []"]
    );
    assert_eq!(played.line("a").finding, Finding::Slower);
}

#[test]
fn failures_and_rules_that_look_at_the_history_get_whole_runs() {
    let slower = |request: &StepRequest| {
        rows(request, true, |name| {
            if name == "a" && is_head(request) {
                120.0
            } else {
                100.0
            }
        })
    };
    assert_eq!(play("verdict.rule = 'best'", slower).reruns[0], "base 0 []");
    assert_eq!(
        play("verdict.rule = 'percent'", slower).reruns[0],
        "base 0 [a]"
    );

    let played = play("", |request| {
        let status = if is_head(request) { "fail" } else { "pass" };
        format!("a,,,{status} b,,,pass")
    });
    assert_eq!(played.reruns, ["base 0 []", "head 0 []"]);
}

#[test]
fn a_base_whose_re_runs_crash_confirms_nothing_and_is_soon_left_alone() {
    for rule in ["adaptive", "percent"] {
        let played = play(&format!("verdict.rule = '{rule}'"), |request| {
            match (request.step.side, request.step.round) {
                (Side::Head, _) => "a,200,ms",
                (Side::Base, 0) => "a,100,ms",
                (Side::Base, _) => "!",
            }
            .to_owned()
        });

        let line = played.line("a");
        assert_eq!((line.finding, line.recheck), (Finding::Inconclusive, None));
        assert!(
            line.note.as_ref().unwrap().contains("base's re-runs"),
            "{line:?}"
        );
        assert_eq!(
            (played.reruns.len(), played.comparison.complete),
            (4, false)
        );
    }
}

#[test]
fn short_time_goes_to_the_largest_slowdown_and_the_others_say_that_it_ended() {
    let keys = "matrix = { n = [0, 1, 2] }\nverdict.rerun_time = '4s'";
    let played = play(keys, |request| {
        let case = request.step.case;
        let value = if is_head(request) {
            [120, 200, 130][case]
        } else {
            100
        };
        format!("row{case},{value},ms")
    });

    assert_eq!(
        played.reruns,
        ["base 1 []", "head 1 []", "head 1 []", "base 1 []"]
    );
    assert_eq!(played.line("row1").finding, Finding::Slower);
    for name in ["row0", "row2"] {
        let line = played.line(name);
        assert_eq!(line.finding, Finding::Inconclusive);
        assert!(line.note.as_ref().unwrap().contains("budget"), "{line:?}");
    }
}

#[test]
fn a_forgotten_half_is_taken_again() {
    let mut session = play("", |_| "a,100,ms".to_owned()).session;
    let step = |round, side| Step {
        round,
        case: 0,
        side,
    };
    session.record(step(0, Side::Head), measured("a,200,ms"), Origin::ThisRun);
    session.record(step(1, Side::Base), measured("a,100,ms"), Origin::ThisRun);
    session.forget_half(step(1, Side::Base));

    let Next::Measure(requests) = session.next(&History::default()) else {
        panic!("the row is in doubt");
    };
    assert_eq!(requests[0].step, step(1, Side::Base));
}

/// `judge` and `backtest` score the rules through `replay`, so it must do what a session does.
#[test]
fn a_replay_takes_the_same_runs_to_the_same_verdict() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let tape: Vec<f64> = (0..32)
            .map(|_| 100.0 * (0.02 * normal(&mut random)).exp())
            .collect();
        let factor = [1.0, 1.04, 1.1][seed as usize % 3];
        let value = |at: usize, side| {
            if side == Side::Head {
                tape[at] * factor
            } else {
                tape[at]
            }
        };

        let mut at = 0;
        let played = play("", |request| {
            at += 1;
            format!("a,{},ms", value(at - 1, request.step.side))
        });

        let mut rows = [Replayed {
            rules: Policy::default().general(),
            better: crate::model::Better::Lower,
            history: &[],
            base: vec![value(1, Side::Base)],
            head: vec![value(0, Side::Head)],
            budget: Budget {
                sides: Sides::Both,
                pairs: Policy::default().reruns,
                is_spent: false,
            },
        }];
        let outputs = replay::together(&mut rows, |_, row, suite| {
            row.settle(suite, |taken, side| Some(value(taken + 2, side)))
        });

        assert_eq!(played.reruns.len(), rows[0].rerun_count(), "seed {seed}");
        let is_slower = played.line("a").finding == Finding::Slower;
        assert_eq!(
            is_slower,
            outputs[0].ruling == Ruling::Slower,
            "seed {seed}"
        );
    }
}
