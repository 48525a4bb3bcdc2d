//! Tests the default rule on simulated noise with a fixed seed.

use super::*;
use crate::config::{Policy, Rules};
use crate::model::{Better, Side};
use crate::verdict::replay::{self, Replayed};
use crate::verdict::sensitivity::normal;

const BUDGET: Budget = Budget {
    sides: Sides::Both,
    pairs: 15,
    is_spent: false,
};

struct Machine {
    random: fastrand::Rng,
    noise: f64,
    rules: Rules,
    budget: Budget,
    rows: usize,
    typical_noise: Option<f64>,
}

impl Machine {
    fn new(noise: f64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(5),
            noise,
            rules: Policy::default().general(),
            budget: BUDGET,
            rows: 10,
            typical_noise: None,
        }
    }

    fn measure(&mut self, level: f64) -> f64 {
        level * (self.noise * normal(&mut self.random)).exp()
    }

    fn runs(&mut self, count: usize, level: f64) -> Vec<f64> {
        (0..count).map(|_| self.measure(level)).collect()
    }

    /// Takes re-runs for as long as the rule asks, and also returns how many that was. `level` gets
    /// the number of re-runs so far and the side.
    fn settle(
        &mut self,
        history: &[f64],
        (baseline, first): (f64, f64),
        level: impl Fn(usize, Side) -> f64,
    ) -> (RuleOutput, usize) {
        let mut row = Replayed {
            rules: self.rules,
            better: Better::Lower,
            history,
            base: vec![baseline],
            head: vec![first],
            budget: self.budget,
        };
        let suite = Suite {
            rows: self.rows,
            typical_noise: self.typical_noise,
            ..Suite::default()
        };
        let output = row.settle(suite, |taken, side| Some(self.measure(level(taken, side))));
        (output, row.rerun_count())
    }

    fn pull_request(&mut self, history: &[f64], old: f64, new: f64) -> (RuleOutput, usize) {
        let firsts = (self.measure(old), self.measure(new));
        self.settle(history, firsts, levels(old, new))
    }

    /// Returns how many of 100 pull requests end with this ruling, and their re-runs on average.
    fn share(&mut self, history_runs: usize, new: f64, ruling: Ruling) -> (usize, f64) {
        let mut count = 0;
        let mut reruns = 0;
        for _ in 0..100 {
            let history = self.runs(history_runs, 100.0);
            let (output, taken) = self.pull_request(&history, 100.0, new);
            count += usize::from(output.ruling == ruling);
            reruns += taken;
        }
        (count, reruns as f64 / 100.0)
    }
}

fn levels(old: f64, new: f64) -> impl Fn(usize, Side) -> f64 {
    move |_, side| if side == Side::Head { new } else { old }
}

#[test]
fn on_day_one_a_small_change_costs_nothing_and_a_real_one_few_runs() {
    let rulings = [100.9, 103.0, 110.0, 95.0, 1000.0]
        .map(|new| Machine::new(0.0).pull_request(&[], 100.0, new))
        .map(|(output, reruns)| (output.ruling, reruns));
    assert_eq!(
        rulings,
        [
            (Ruling::Unchanged, 0),
            (Ruling::Slower, 4),
            (Ruling::Slower, 4),
            (Ruling::Faster, 5),
            (Ruling::Slower, 4),
        ]
    );
}

#[test]
fn with_and_without_history_a_change_is_found_and_no_change_is_cheap() {
    for (history_runs, most_reruns) in [(0, 1.5), (49, 0.8)] {
        let mut machine = Machine::new(0.02);
        let (false_alarms, reruns) = machine.share(history_runs, 100.0, Ruling::Slower);
        assert!(false_alarms == 0 && reruns < most_reruns, "{reruns}");

        let (found, reruns) = machine.share(history_runs, 110.0, Ruling::Slower);
        assert!(found >= 92 && reruns < 8.0, "{found} in {reruns}");
    }
}

#[test]
fn a_noisy_row_among_quiet_ones_is_seldom_accused_on_day_one() {
    let mut machine = Machine::new(0.1);
    machine.typical_noise = Some(0.002);
    let false_alarms: usize = (0..5)
        .map(|_| machine.share(0, 100.0, Ruling::Slower).0)
        .sum();
    assert!(false_alarms <= 2, "{false_alarms} of 500");
}

#[test]
fn one_run_of_the_base_clears_a_machine_that_has_become_slower() {
    let mut machine = Machine::new(0.002);
    let history = machine.runs(49, 100.0);
    let (output, reruns) = machine.settle(&history, (100.0, 115.0), levels(115.0, 115.0));
    assert_eq!((output.ruling, reruns), (Ruling::Unchanged, 1));
    assert!(output.suspected && output.old > 114.0, "{output:?}");
}

#[test]
fn one_pair_clears_a_spike_and_the_spike_is_not_shown() {
    let mut machine = Machine::new(0.002);
    let history = machine.runs(49, 100.0);
    let (output, reruns) = machine.settle(&history, (100.0, 130.0), levels(100.0, 100.0));
    assert_eq!((output.ruling, reruns), (Ruling::Unchanged, 2));
    assert!(output.new < 101.0, "{output:?}");
}

#[test]
fn no_slow_spell_and_no_rhythm_of_the_machine_is_taken_for_a_change() {
    let mut patterns: Vec<Box<dyn Fn(usize) -> bool>> = Vec::new();
    for start in 0..8 {
        for end in start..12 {
            patterns.push(Box::new(move |run| (start..=end).contains(&run)));
        }
    }
    for (period, phase) in [(2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3)] {
        patterns.push(Box::new(move |run| run % period == phase));
    }

    for (number, is_slow) in patterns.iter().enumerate() {
        for (history_runs, detect) in [(0, None), (49, None), (49, Some(0.01))] {
            let mut machine = Machine::new(0.005);
            machine.rules.detect = detect;
            let history = machine.runs(history_runs, 100.0);
            let level = |run: usize| if is_slow(run) { 120.0 } else { 100.0 };

            let (output, _) =
                machine.settle(&history, (100.0, level(0)), |taken, _| level(taken + 1));
            let has_changed = matches!(output.ruling, Ruling::Slower | Ruling::Faster);
            assert!(
                !has_changed,
                "pattern {number}, {history_runs} runs: {output:?}"
            );
        }
    }
}

#[test]
fn spikes_and_an_earlier_shift_do_not_pass_for_noise() {
    let mut machine = Machine::new(0.003);
    let mut history = [machine.runs(20, 150.0), machine.runs(29, 100.0)].concat();
    history[10] = 400.0;
    history[30] = 60.0;
    history[45] = 130.0;

    let (output, _) = machine.pull_request(&history, 100.0, 103.0);
    assert!(
        output.ruling == Ruling::Slower && output.noise.unwrap() < 0.008,
        "{output:?}"
    );
}

#[test]
fn undoing_the_change_of_the_last_merge_is_found() {
    for (before, expected) in [(120.0, Ruling::Slower), (80.0, Ruling::Faster)] {
        let mut machine = Machine::new(0.003);
        let history = machine.runs(49, before);
        assert_eq!(
            machine.pull_request(&history, 100.0, before).0.ruling,
            expected
        );
    }
}

#[test]
fn a_plain_change_is_confirmed_however_many_rows_there_are() {
    for (new, expected) in [(105.0, Ruling::Slower), (80.0, Ruling::Faster)] {
        let mut machine = Machine::new(0.003);
        machine.rows = 50_000;
        let history = machine.runs(49, 100.0);
        assert_eq!(
            machine.pull_request(&history, 100.0, new).0.ruling,
            expected
        );
    }
}

#[test]
fn a_row_too_noisy_to_settle_costs_little_and_says_what_it_could_hide() {
    let mut machine = Machine::new(0.15);
    machine.rows = 40;
    let (too_noisy, reruns) = machine.share(49, 100.0, Ruling::TooNoisy);
    assert!(too_noisy > 80 && reruns < 0.5, "{too_noisy} in {reruns}");

    let history = machine.runs(49, 100.0);
    let (output, _) = machine.settle(&history, (100.0, 100.0), levels(100.0, 100.0));
    let note = output.note.unwrap();
    assert!(note.starts_with("noise could hide a regression"), "{note}");
}

#[test]
fn steady_samples_are_not_shown_as_the_noise_beside_a_note_that_blames_noise() {
    let shown = |history: &[f64], first: f64, typical_noise: f64| {
        let once = measured_once(history, 100.0, first, 10);
        let output = judge(&RuleInput {
            spread: Some(0.002),
            budget: BUDGET,
            suite: Suite {
                typical_noise: Some(typical_noise),
                ..once.suite
            },
            ..once
        });
        (output.noise, output.note.is_some())
    };

    assert_eq!(shown(&[], 99.8, 0.005), (Some(0.002), false));
    assert_eq!(shown(&[], 96.0, 0.08), (None, true));

    let (noise, has_note) = shown(&Machine::new(0.08).runs(49, 100.0), 96.0, 0.005);
    assert!(noise.unwrap() > 0.05 && has_note, "{noise:?}");
}

#[test]
fn what_a_row_rules_out_is_seldom_there_and_never_less_than_it_shows() {
    let mut machine = Machine::new(0.02);
    let mut wrong = 0;
    for trial in 0..400 {
        let history = machine.runs(49, 100.0);
        let slowdown = f64::from(trial % 8 + 1) / 100.0;
        let (output, _) = machine.pull_request(&history, 100.0, 100.0 * (1.0 + slowdown));
        if let Some(ruled_out) = output.ruled_out {
            assert!(ruled_out >= output.new / output.old - 1.0, "{output:?}");
            wrong += usize::from(ruled_out < slowdown);
        }
    }
    assert!(wrong <= 20, "{wrong} of 400");
}

#[test]
fn one_pair_confirms_nothing_and_says_that_the_budget_ended() {
    let mut machine = Machine::new(0.001);
    machine.budget.pairs = 1;
    let history = machine.runs(49, 100.0);
    let (output, reruns) = machine.pull_request(&history, 100.0, 150.0);
    assert_eq!((output.ruling, reruns), (Ruling::Inconclusive, 2));
    assert_eq!(output.note.as_deref(), Some(BUDGET_ENDED));
}

#[test]
fn detect_finds_what_a_first_measurement_would_miss() {
    let mut machine = Machine::new(0.015);
    let (without, _) = machine.share(49, 103.0, Ruling::Slower);
    machine.rules.detect = Some(0.03);
    let (with, _) = machine.share(49, 103.0, Ruling::Slower);
    let (missed, _) = machine.share(49, 103.0, Ruling::Unchanged);
    assert!(
        with >= without + 20 && missed <= 8,
        "{without}, {with}, {missed}"
    );

    let (unchanged, reruns) = machine.share(49, 100.0, Ruling::Unchanged);
    assert!(unchanged >= 95 && reruns < 8.0, "{unchanged} in {reruns}");
}

#[test]
fn detect_is_not_met_by_one_lucky_value_of_a_row_whose_noise_is_not_known() {
    let mut machine = Machine::new(0.005);
    machine.rules.detect = Some(0.03);
    let (output, _) = machine.settle(&[], (100.0, 100.0), levels(100.0, 105.0));
    assert_eq!(output.ruling, Ruling::Slower);
}

#[test]
fn detect_spends_nothing_on_a_row_for_which_the_budget_is_too_small() {
    let mut machine = Machine::new(0.04);
    machine.rules.detect = Some(0.01);
    let history = machine.runs(49, 100.0);
    let (output, reruns) = machine.settle(&history, (100.0, 100.0), levels(100.0, 100.0));
    assert_eq!((output.ruling, reruns), (Ruling::TooNoisy, 0));
}

#[test]
fn the_largest_budget_overflows_nothing() {
    for noise in [0.0, 0.5] {
        let mut machine = Machine::new(noise);
        let row = Replayed {
            rules: machine.rules,
            better: Better::Lower,
            history: &[],
            base: machine.runs(101, 100.0),
            head: machine.runs(101, 300.0),
            budget: BUDGET,
        };
        assert_eq!(row.judge(Suite::default()).ruling, Ruling::Slower);
    }
}

#[test]
fn a_confirmed_row_makes_a_small_change_in_the_others_worth_a_look() {
    let found = |lead: f64| {
        let machine = Machine::new(0.0);
        let history = [99.0, 100.0, 101.0, 100.0, 102.0, 98.0, 100.0].repeat(7);
        let level = |row: usize| if row == 0 { lead } else { 103.0 };
        let mut rows: Vec<Replayed> = (0..8)
            .map(|row| Replayed {
                rules: machine.rules,
                better: Better::Lower,
                history: &history,
                base: vec![100.0],
                head: vec![if row == 0 { lead } else { 101.6 }],
                budget: BUDGET,
            })
            .collect();

        let outputs = replay::together(&mut rows, |index, row, suite| {
            row.settle(suite, |taken, side| {
                Some(levels(100.0, level(index))(taken, side))
            })
        });
        outputs
            .iter()
            .filter(|own| own.ruling == Ruling::Slower)
            .count()
    };
    assert_eq!([found(100.0), found(120.0)], [0, 8]);
}

#[test]
fn values_under_a_filter_are_held_only_against_the_base_under_the_same_filter() {
    let history = Machine::new(0.002).runs(49, 100.0);
    let ruling = |values: &[(f64, usize)]| {
        let sides = [Side::Base, Side::Head, Side::Head, Side::Base];
        let reruns: Vec<Rerun> = values
            .iter()
            .zip(sides)
            .zip([1, 1, 2, 2])
            .map(|((&(value, filter), side), round)| Rerun {
                round,
                side,
                value,
                filter: Some(filter),
            })
            .collect();
        let once = measured_once(&history, 100.0, 115.0, 10);
        let input = RuleInput {
            reruns: &reruns,
            budget: BUDGET,
            ..once
        };
        judge(&input).ruling
    };

    // A base that is as slow alone as the head was among the others clears nothing by itself.
    assert_eq!(ruling(&[(115.0, 0)]), Ruling::Rerun);
    assert_eq!(ruling(&[(115.0, 0), (115.0, 0)]), Ruling::Unchanged);
    // A head that is as fast alone as the baseline is still slower than the base alone.
    let slower = [(87.0, 0), (100.0, 0), (69.0, 1), (60.0, 1)];
    assert_eq!(ruling(&slower), Ruling::Slower);
}

fn measured_once(history: &[f64], baseline: f64, first: f64, rows: usize) -> RuleInput<'_> {
    let rules = Policy::default().general();
    RuleInput::measured_once(rules, Better::Lower, history, baseline, first, rows)
}

#[test]
fn without_the_base_more_rows_or_scattered_samples_ask_for_a_larger_change() {
    let history = Machine::new(0.01).runs(49, 100.0);
    let ruling = |history: &[f64], rows, spread| {
        let input = RuleInput {
            spread,
            budget: Budget {
                sides: Sides::Head,
                ..BUDGET
            },
            ..measured_once(history, 100.5, 102.5, rows)
        };
        judge(&input).ruling
    };

    assert_eq!(
        [ruling(&history, 2, None), ruling(&history, 5000, None)],
        [Ruling::Rerun, Ruling::Unchanged]
    );
    assert_eq!(
        [ruling(&[], 2, Some(0.001)), ruling(&[], 2, Some(0.02))],
        [Ruling::Rerun, Ruling::Unchanged]
    );
}

#[test]
fn with_nothing_to_run_again_only_a_plain_change_or_tight_samples_accuse() {
    let ruling = |new: f64, spread| {
        let input = RuleInput {
            spread,
            ..measured_once(&[], 100.0, new, 3)
        };
        judge(&input).ruling
    };

    assert_eq!(
        [
            ruling(110.0, None),
            ruling(104.0, None),
            ruling(104.0, Some(0.002))
        ],
        [Ruling::Slower, Ruling::Inconclusive, Ruling::Slower]
    );
}

#[test]
fn a_row_that_is_green_against_a_lucky_baseline_says_so() {
    let history = Machine::new(0.02).runs(49, 100.0);
    let output = judge(&measured_once(&history, 85.0, 100.0, 10));
    assert_eq!(output.ruling, Ruling::Unchanged);
    assert_eq!(
        output.note.unwrap(),
        "the baseline is unlike the runs before it"
    );
}
