//! Tests the adaptive rule on simulated noise with a fixed seed.

use super::*;
use crate::config::Policy;

struct Machine {
    random: fastrand::Rng,
    noise: f64,
}

impl Machine {
    fn new(noise: f64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(5),
            noise,
        }
    }

    fn measure(&mut self, level: f64) -> f64 {
        let normal: f64 = (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0;
        level * (1.0 + self.noise * normal)
    }

    fn runs(&mut self, count: usize, level: f64) -> Vec<f64> {
        (0..count).map(|_| self.measure(level)).collect()
    }

    /// Re-runs both sides at these levels for as long as the rule asks. Also returns how often.
    fn rerun_until_decided(
        &mut self,
        history: &[f64],
        first: (f64, f64),
        (old, new): (f64, f64),
    ) -> (RuleOutput, usize) {
        let mut base = vec![first.0];
        let mut head = vec![first.1];
        loop {
            let input = RuleInput::unpaired(
                Policy::default().general(),
                Better::Lower,
                history,
                &base,
                &head,
                Policy::default().reruns + 1 - head.len() as u32,
                10,
            );

            match judge(&RuleInput {
                reruns_base: true,
                ..input
            }) {
                RuleOutput {
                    ruling: Ruling::Rerun,
                    ..
                } => {
                    base.push(self.measure(old));
                    head.push(self.measure(new));
                }
                output => return (output, head.len() - 1),
            }
        }
    }

    fn pull_request(&mut self, history: &[f64], old: f64, new: f64) -> (RuleOutput, usize) {
        let first = (self.measure(old), self.measure(new));
        self.rerun_until_decided(history, first, (old, new))
    }
}

#[test]
fn on_day_one_a_small_change_costs_nothing_and_a_real_one_three_pairs() {
    let rulings = [100.9, 110.0, 90.0]
        .map(|new| Machine::new(0.0).pull_request(&[], 100.0, new))
        .map(|(output, pairs)| (output.ruling, pairs));
    assert_eq!(
        rulings,
        [
            (Ruling::Unchanged, 0),
            (Ruling::Slower, 3),
            (Ruling::Faster, 3)
        ]
    );
}

#[test]
fn on_day_one_the_pairs_give_the_noise() {
    let mut machine = Machine::new(0.02);
    let mut slower = |new: f64| {
        (0..200)
            .map(|_| machine.pull_request(&[], 100.0, new).0.ruling)
            .filter(|ruling| *ruling == Ruling::Slower)
            .count()
    };
    assert!(slower(100.0) <= 1);
    assert!(slower(110.0) >= 190);
}

#[test]
fn fresh_pairs_outrank_a_history_from_before_the_machine_drifted() {
    let mut machine = Machine::new(0.002);
    let history = machine.runs(49, 100.0);
    let (output, _) = machine.rerun_until_decided(&history, (100.0, 115.0), (115.0, 115.0));
    assert!(
        output.ruling == Ruling::Unchanged && output.suspected && output.old > 114.0,
        "{output:?}"
    );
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
fn undoing_the_gain_of_the_last_merge_is_found() {
    let mut machine = Machine::new(0.003);
    let history = machine.runs(49, 120.0);
    assert_eq!(
        machine.pull_request(&history, 100.0, 120.0).0.ruling,
        Ruling::Slower
    );
}

#[test]
fn a_noisy_row_says_what_it_could_hide_and_a_quiet_one_needs_no_note() {
    for (noise, ruling) in [(0.08, Ruling::Inconclusive), (0.003, Ruling::Unchanged)] {
        let mut machine = Machine::new(noise);
        let history = machine.runs(49, 100.0);
        let (output, pairs) = machine.rerun_until_decided(&history, (100.0, 100.0), (100.0, 100.0));
        assert_eq!((output.ruling, pairs), (ruling, 0));
        assert_eq!(
            output
                .note
                .is_some_and(|note| note.starts_with("too noisy to show a change under")),
            ruling == Ruling::Inconclusive
        );
    }
}

#[test]
fn more_rows_or_scattered_samples_ask_for_a_larger_change() {
    let history = Machine::new(0.01).runs(49, 100.0);
    let ruling = |history: &[f64], rows, spread| {
        judge(&RuleInput {
            spread,
            ..RuleInput::unpaired(
                Policy::default().general(),
                Better::Lower,
                history,
                &[100.5],
                &[102.0],
                3,
                rows,
            )
        })
        .ruling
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
        judge(&RuleInput {
            spread,
            ..RuleInput::unpaired(
                Policy::default().general(),
                Better::Higher,
                &[],
                &[100.0],
                &[new],
                0,
                3,
            )
        })
        .ruling
    };

    assert_eq!(
        [
            ruling(90.0, None),
            ruling(96.0, None),
            ruling(96.0, Some(0.002))
        ],
        [Ruling::Slower, Ruling::Inconclusive, Ruling::Slower]
    );
}

#[test]
fn the_best_samples_decide_where_load_scatters_the_medians_but_cannot_hide_a_change_in_them() {
    let ruling = |head: &[f64], best: f64| {
        let input = RuleInput::unpaired(
            Policy::default().general(),
            Better::Lower,
            &[],
            &[100.0; 5],
            head,
            5,
            3,
        );
        judge(&RuleInput {
            best_pairs: &[(100.0, best); 4],
            reruns_base: true,
            ..input
        })
        .ruling
    };

    assert_eq!(
        ruling(&[110.0, 110.0, 160.0, 90.0, 112.0], 110.0),
        Ruling::Slower
    );
    assert_eq!(
        ruling(&[120.0, 120.0, 121.0, 119.0, 120.0], 100.0),
        Ruling::Slower
    );
}
