//! Reads the logs of composable_kernel's profiler and examples. The fastest kernel changes from run
//! to run, so a row is identified by its problem alone or, if none is printed, by its position.

use super::{Format, Sink, number, regex};
use crate::model::{Better, Metric, Params, Row, RowId, Status};

pub const FORMAT: Format = Format::new("ck", &["tflops"], detect, read);

fn detect(text: &str) -> bool {
    regex!(r"(?i) ms,\s*\S+ TFlops,|avg_time:.*\ntflops:").is_match(text)
}

fn read(text: &str, sink: &mut Sink) {
    let figures = regex!(r"(?i)([^\s:,]+) ms,\s*(\S+) TFlops,\s*(\S+) GB/s");
    // The profiler prints `Perf:` for each candidate kernel. An example prints only one, its
    // result.
    let has_best = regex!(r"(?i-u)Best (Perf|configuration)").is_match(text);

    // This holds a problem's description until its figures come on a later line.
    let mut announced: Option<RowId> = None;
    let mut last: Option<(usize, Row)> = None;
    let mut convolution_time = None;
    for (line, text) in sink.lines(text) {
        announced = attention(text).or(announced);
        if let Some(found) = regex!(r"(?i)^\s*avg_time:\s*(\S+)").captures(text) {
            convolution_time = number::plain(&found[1]).ok();
        }

        let found = if let Some(found) = figures.captures(text) {
            let before = &text[..found.get_match().start()];
            let id = match announced.take().or_else(|| gemm(before)) {
                Some(id) => id,
                None if has_best && !regex!(r"(?i-u)Best Perf").is_match(before) => continue,
                None => sink.next_unnamed_id(),
            };
            let tflops = number::plain(&found[2]);
            let time = number::plain(&found[1]).ok();
            let bandwidth = number::plain(&found[3]).ok();
            Some((id, tflops, time, bandwidth))
        } else if let Some(found) = regex!(r"(?i)^\s*tflops:\s*(\S+)").captures(text) {
            let tflops = number::plain(&found[1]);
            Some((
                sink.next_unnamed_id(),
                tflops,
                convolution_time.take(),
                None,
            ))
        } else {
            None
        };

        if let Some((id, tflops, time, bandwidth)) = found {
            if let Some((line, row)) = last.take() {
                sink.row(line, row);
            }
            match tflops {
                Ok(tflops) => last = Some((line, row(id, tflops, time, bandwidth))),
                Err(message) => sink.problem(line, format!("{id}: {message}")),
            }
        }

        if let Some((_, row)) = &mut last
            && regex!(r"(?i-u)\bvalid:n\b|verification result is:\s*fail").is_match(text)
        {
            row.status = Status::Fail;
            row.note = Some("the result failed verification".to_owned());
        }
    }

    if let Some((line, row)) = last {
        sink.row(line, row);
    }
}

fn row(id: RowId, tflops: f64, time: Option<f64>, bandwidth: Option<f64>) -> Row {
    let metrics = [
        Some(Metric::new("tflops", tflops, "TFlops", Better::Higher)),
        time.map(|time| Metric::new("time", time, "ms", Better::Lower)),
        bandwidth.map(|bandwidth| Metric::new("bandwidth", bandwidth, "GB/s", Better::Higher)),
    ];
    Row::measured(id, metrics.into_iter().flatten().collect())
}

/// Reads a row's id from `Best Perf for datatype = f16 ... M = 960` or from
/// `Run Gemm kernel with M =512 ...`.
fn gemm(before: &str) -> Option<RowId> {
    let found = regex!(r"(?i)Best Perf for|Run (\w+ )?Gemm kernel").find(before)?;
    let pairs = regex!(r"(\w+)\s*=\s*([^\s,:]+)").captures_iter(&before[found.end()..]);
    let mut params: Params = pairs
        .map(|pair| (pair[1].to_owned(), pair[2].to_owned()))
        .collect();
    let name = if found.as_str().to_lowercase().starts_with("best") {
        "gemm"
    } else {
        "tile_gemm"
    };

    params.retain(|key, _| !key.eq_ignore_ascii_case("name"));
    if params.is_empty() {
        return None;
    }

    Some(RowId::new(name, params))
}

/// Reads a row's id from a line such as `[fp16|batch|bhsd] b:1, h:32/8, ...`.
fn attention(line: &str) -> Option<RowId> {
    let found = regex!(r"\[(\w+)\|(\w+)\|([\w-]+)\] (b:.*)").captures(line)?;
    let mut params: Params = ["dtype", "mode", "layout"]
        .iter()
        .zip(1..)
        .map(|(key, at)| ((*key).to_owned(), found[at].to_owned()))
        .collect();

    for (key, value) in found[4]
        .split(", ")
        .filter_map(|field| field.trim().split_once(':'))
    {
        // The value of `v` is one letter. Other output, which breaks the line in two, is printed
        // straight after it.
        let value = if key == "v" {
            value.get(..1).unwrap_or(value)
        } else {
            value
        };
        if key != "valid" {
            params.insert(key.to_owned(), value.trim_end_matches(',').to_owned());
        }
    }

    let name = if params.contains_key("dbias") {
        "fmha_bwd"
    } else {
        "fmha_fwd"
    };
    Some(RowId::new(name, params))
}
