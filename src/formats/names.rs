//! Knows the names of figures, such as `top1_accuracy` and `maxAbsError`, and which way each is
//! better. A wrong answer here accuses a pull request, so a name that could mean two things gets
//! none.

use super::regex;
use crate::model::Better;

/// A longer text is not a figure's name. It is not searched, since every row may repeat it.
const MAX_NAME_BYTES: usize = 512;

/// A name that may say what a value measures. Where it stands decides which of its words count.
#[derive(Clone, Copy)]
pub enum Name<'a> {
    /// The name of a metric, a column or a row.
    Figure(&'a str),
    /// The name of a file or a stage. One that is called `accuracy` may well hold errors.
    File(&'a str),
    /// A heading in a table of kernels, where `topk` and `mse_loss` are the things that are timed.
    Kernel(&'a str),
    /// The title of such a table, to which both of these doubts apply.
    Plot(&'a str),
}

/// What a name says about the direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Known(Better),
    /// The name has a well-known word that the rest may turn round, as in `latency_reduction`.
    Unclear,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Error,
    Speed,
    Cost,
    Score,
    /// `top1` is a score by itself, but only qualifies another word, as in `top1_error`.
    Rank,
}

impl Family {
    fn better(self) -> Better {
        match self {
            Self::Error | Self::Cost => Better::Lower,
            Self::Speed | Self::Score | Self::Rank => Better::Higher,
        }
    }

    fn is_performance(self) -> bool {
        matches!(self, Self::Speed | Self::Cost)
    }
}

/// A well-known word or phrase in a name.
struct Term<'a> {
    family: Family,
    found: ::regex::Match<'a>,
}

impl<'a> Name<'a> {
    fn text(self) -> &'a str {
        let (Self::Figure(text) | Self::File(text) | Self::Kernel(text) | Self::Plot(text)) = self;
        if text.len() > MAX_NAME_BYTES {
            ""
        } else {
            text
        }
    }

    /// Returns the direction if the name spells it out, as `customBiggerIsBetter` does.
    pub fn stated(self) -> Option<Better> {
        let phrase = regex!(
            r"(?i-u)(?:(bigger|higher|larger|more)|smaller|lower|less)[ _-]?(?:is[ _-]?)?better"
        );
        let is_higher = phrase.captures(self.text())?.get(1).is_some();
        Some(if is_higher {
            Better::Higher
        } else {
            Better::Lower
        })
    }

    /// Returns what the name's well-known words mean, or `None` if it has none.
    pub fn meaning(self) -> Option<Meaning> {
        if self.text().is_empty() {
            return None;
        }

        let words = words(self.text());
        let reversed =
            regex!(r"(?-u)^(neg|negative|inverse) |\b(steps|epochs|iterations|tokens) to ");
        if reversed.is_match(&words) {
            return Some(Meaning::Unclear);
        }

        // What follows a preposition is a condition, as in `throughput_at_10ms_latency`.
        regex!(" (at|of|to|under|vs|with) ")
            .split(&words)
            .find_map(|clause| self.meaning_of(clause))
    }

    /// Goes by the last term, as English does: an `accuracy_loss` is a loss.
    fn meaning_of(self, clause: &str) -> Option<Meaning> {
        let mut terms: Vec<Term> = terms(clause).filter(|term| self.counts(term)).collect();
        let after = &clause[terms.last()?.found.end()..];
        if terms.iter().any(|term| term.family != Family::Rank) {
            terms.retain(|term| term.family != Family::Rank);
        }

        let (last, others) = terms.split_last()?;
        let better = last.family.better();
        if regex!(r"(?-u)^ (drop|degradation)\b").is_match(after) {
            return Some(match better {
                Better::Higher => Meaning::Known(Better::Lower),
                Better::Lower => Meaning::Unclear,
            });
        }

        let before = &clause[..terms[0].found.start()];
        if is_derived(before, after) {
            return Some(Meaning::Unclear);
        }

        // `loss_forward_throughput` is a throughput, but `accuracy_focal_loss` could be either.
        let is_clear = match others.iter().rfind(|term| term.family.better() != better) {
            None => true,
            Some(_) if last.family.is_performance() => true,
            Some(rival) => better == Better::Lower && rival.found.end() + 1 == last.found.start(),
        };
        Some(if is_clear {
            Meaning::Known(better)
        } else {
            Meaning::Unclear
        })
    }

    fn counts(self, term: &Term) -> bool {
        let word = term.found.as_str();
        let is_no_kernel = term.family.is_performance() || word.starts_with("err");
        match self {
            Self::Figure(_) => true,
            Self::File(_) => word != "accuracy",
            Self::Kernel(_) => is_no_kernel || word == "accuracy",
            Self::Plot(_) => is_no_kernel,
        }
    }
}

/// Returns whether a unit such as `errors/s` counts something of which less is better.
pub fn is_error_rate(unit: &str) -> bool {
    regex!(r"(?i-u)^(err|error|failure|fault|miss|mismatch)(e?s)? ?(/|per )").is_match(unit)
}

/// Returns whether the words around a term make another figure of it, as in `memory_saved`.
fn is_derived(before: &str, after: &str) -> bool {
    let leads = regex!(
        r"(?-u)\b(available|delta|free|remaining|saved|std|(change|drop|gain|reduction) in) $"
    );
    let follows = regex!(
        r"(?x-u)\b(available|change|decrease|degradation|delta|drop|free|gain|gap|headroom
        |improvement|increase|left|margin|reduction|remaining|saved|savings?|std|stddev|util
        |utili[sz]ation|variance)\b"
    );
    leads.is_match(before) || follows.is_match(after)
}

/// Finds the terms in a name's words. In the pattern, `\s` is the space between two words, and a
/// word may start with the digits that end the one before it, as in `top 1acc`.
fn terms(words: &str) -> impl Iterator<Item = Term<'_>> {
    let vocabulary = regex!(
        r"(?x-u)\b(?:
        # These phrases have a well-known word in them, but name no figure.
          (?:bit|btree|feature|flat|hash|heat|index|key|memory|ordered|tree|unordered)\smap
        | (?:double|full|half|high|low|mixed|reduced|single)\sprecision
        | (?:low|shared)\s(?:latency|mem|memory) | en\sus | onnx\sruntime
        | (?:mem|memory)\s(?:bound|copy|efficiency|efficient|pool)
        | time\s(?:factor|ratio|series|steps?) | (?:latency|runtime)\sratio
        | loss\s(?:fn|func|function|scale|scaling|weight) | error\s(?:correction|handling)
        | (?:model|total)\s[kmgt]?flops | [kmgt]?flops?\scount
        | (?<error>
            (?:cost|drops|errors?|failures?|faults|misses|mismatches)\sper\s[a-z]+
          | (?:fail|failure|miss)\srate
          | \d*(?:cer|deviation|diffs?|difference|divergence|errs?|errors?|failures|fid|kld|loss
              |losses|lpips|mae|mape|mismatch|mismatched|mismatches|mse|nll|nmse|nrmse|perplexity
              |ppl|regret|rmse|stderr|ulps?|wer))
        | (?<speed>
            (?:[kmg]i\sb\s|\w+\s)?per\s(?:cycle|hour|min|minute|ms|s|sec|second)
          | speed\sup | (?:mem|memory)\sspeed | bw
          | \d*(?:bandwidth|[kmgt]?bps|[kmgtp]?flops?|fps|goodput|iops|qps|rps|speedup|throughput
              |tps))
        | (?<cost>
            (?:binary|code|file|model)\ssize
          | (?:bytes|(?:kilo|mega|giga)bytes|[kmg]i?\s?b|[mun]s|[mu]?secs?
              |(?:milli|micro|nano)?seconds)(?:\sper|$)
          | \d*(?:allocations|allocs|cycles|duration|elapsed|instructions|latency|latencies|mem
              |memory|overhead|rss|runtime|time|tpot|ttft|vram|walltime))
        | (?<score>
            f\s(?:1|1score|measure|score) | exact\smatch | (?:hit|pass|success)\srate
          | pass\s(?:1|5|10|100|k)$ | cos\ssim | io\su | m\sap | map(?:\s(?:0|5|50|75|95))*$
          | \d*(?:acc|accuracy|auc|auprc|auroc|bleu|cosine$|cossim|dcg|dice|fscore|m?iou|mrr|ndcg
              |precision|psnr|recall|rougel?|sacrebleu|similarity|sq?nr|ssim))
        | (?<rank>top\s(?:\d+|k) | topk)
        )\b"
    );
    let families = [
        ("error", Family::Error),
        ("speed", Family::Speed),
        ("cost", Family::Cost),
        ("score", Family::Score),
        ("rank", Family::Rank),
    ];

    vocabulary.captures_iter(words).filter_map(move |groups| {
        families.into_iter().find_map(|(group, family)| {
            let found = groups.name(group)?;
            Some(Term { family, found })
        })
    })
}

/// Returns a name's words in lower case, with one space between them: `max abs error` for
/// `maxAbsError`. A number keeps the letters after it, so that `4KB` is not taken for a unit.
fn words(name: &str) -> String {
    let name = regex!(r"(?i-u)/(s|sec|second)\b").replace_all(name, " per s");
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric());

    let mut words = String::with_capacity(2 * name.len());
    for part in parts.map(str::as_bytes) {
        for (at, letter) in part.iter().enumerate() {
            if !words.is_empty() && starts_word(part, at) {
                words.push(' ');
            }
            words.push(char::from(letter.to_ascii_lowercase()));
        }
    }
    words
}

fn starts_word(letters: &[u8], at: usize) -> bool {
    let Some(previous) = letters[..at].last() else {
        return true;
    };
    if letters[at].is_ascii_digit() {
        return !previous.is_ascii_digit();
    }

    // `RMSError` is two words, and `TFLOPs` is one.
    let next = letters.get(at + 1..at + 3);
    let opens_word = next.is_some_and(|next| next.iter().all(u8::is_ascii_lowercase));
    letters[at].is_ascii_uppercase() && (previous.is_ascii_lowercase() || opens_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(names: &str, expected: Option<Meaning>) {
        let wrong: Vec<&str> = names
            .split(',')
            .map(str::trim)
            .filter(|name| Name::Figure(name).meaning() != expected)
            .collect();
        assert!(wrong.is_empty(), "{wrong:?} are not {expected:?}");
    }

    #[test]
    fn scores_and_speeds_are_better_higher() {
        assert_all(
            "top1_accuracy, Top-1, top5, TOP 1 (%), top_k, acc@5, top1acc, valAcc, Accuracy, F1,
            f1_score, F1Score, macro-f1, cosine_similarity, cos_sim, precision, recall@10, ROC-AUC,
            BLEU4, rougeL, PSNR, ms_ssim, mAP, mAP@0.5, coco_map, map50, mIoU, nDCG@10, pass@1,
            resnet50/top1, accuracy_onnx_runtime, accuracy_8_bit, accuracy_en_us, drop_f1,
            text_to_image_accuracy, accuracy_with_focal_loss, error_correction_accuracy,
            tokens_per_second, tokensPerSec, img/s, GB/s, GBps, MiB/s, TFLOPs, GFlops, speedup,
            mem_bw, memory_speed,
            memory_bandwidth, throughput_4KB, loss_forward_throughput, throughput_at_10ms_latency",
            Some(Meaning::Known(Better::Higher)),
        );
    }

    #[test]
    fn errors_and_costs_are_better_lower() {
        assert_all(
            "val_loss, maxAbsError, RMSError, max_err, l2error, error_rate, ppl, Perplexity, WER,
            RMSE, mae, mismatch_ratio, max_diff, accuracy_loss, top1_error, err_top5, acc_stderr,
            accuracy_drop, accuracy_top1_drop, loss_of_accuracy, number_of_errors, loss_per_token,
            mixed_precision_loss, errors_per_second, errors/s, p99_latency, end_to_end_latency,
            time_to_accuracy, Duration, peakMemory, peak_MiB, topk_ms, cosine_similarity_time,
            loss_fn_us, seconds_per_token, cycles",
            Some(Meaning::Known(Better::Lower)),
        );
    }

    #[test]
    fn only_whole_words_count_and_not_in_every_phrase() {
        assert_all(
            "up, down, score, terror, lossless, accumulate, timeout, diffusion, gemm_f16, stop1,
            hash_map, map_insert, half_precision, loss_fn, loss_scale, time_series, copy_4KB,
            ms_marco, memory_efficient_attention, batch_size, model_flops, flop_count, 精度",
            None,
        );
    }

    #[test]
    fn a_name_that_could_go_either_way_is_unclear() {
        assert_all(
            "latency_reduction, latency_drop, memory_saved, free_memory, memory_utilization,
            delta_accuracy, diff_accuracy, accuracy_std, accuracy_focal_loss, steps_to_accuracy,
            neg_mean_squared_error, error_free, inverse_perplexity, time_left",
            Some(Meaning::Unclear),
        );
    }
}
