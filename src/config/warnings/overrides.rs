//! Tells whether an override can match a row, as far as the config shows. A stage's cases are
//! known, and for some formats so are the names of its rows and metrics.

use crate::config::{RowPattern, Stage, Tuning};
use crate::formats::{TIME, outline, regex, table};
use crate::model::RowId;

/// Words the warning for an override that can match nothing in any of its stages.
pub fn warning(tuning: &Tuning, stages: &[Stage]) -> Option<String> {
    let reasons = stages.iter().map(|stage| obstacle(tuning, stage));
    let reasons: Vec<String> = reasons.collect::<Option<_>>()?;

    // The override is most likely meant for a stage that has results.
    let meant = stages.iter().position(|stage| stage.recipe.gives_results());
    let reason = reasons.get(meant.unwrap_or(0))?;

    let mut keys = Vec::new();
    if let Some(pattern) = &tuning.pattern {
        keys.push(format!("match = {:?}", pattern.as_str()));
    }
    if let Some(metric) = &tuning.metric {
        keys.push(format!("metric = {metric:?}"));
    }
    let keys = keys.join(" and ");
    Some(format!(
        "the override with {keys} matches nothing: {reason}"
    ))
}

/// Says why an override cannot apply in a stage. Returns `None` if it may.
fn obstacle(tuning: &Tuning, stage: &Stage) -> Option<String> {
    if let Some(metric) = &tuning.metric
        && let Some(reason) = unknown_metric(metric, stage)
    {
        return Some(reason);
    }

    // A case that fails is a row of this name too, whatever the format.
    let pattern = tuning.pattern.as_ref()?;
    let cases = stage.cases.iter();
    let rows: Vec<RowId> = cases
        .map(|case| RowId::new(stage.name(), case.clone()))
        .collect();
    if rows.iter().any(|row| pattern.matches(row)) {
        return None;
    }

    if !may_match_name(pattern, stage) {
        let example = rows.first()?.to_string();
        return Some(format!(
            "the stage's rows are named after it, such as {example:?}"
        ));
    }
    unknown_case(pattern, stage, &rows)
}

fn unknown_metric(metric: &str, stage: &Stage) -> Option<String> {
    let mut names = Vec::new();
    for output in &stage.recipe.outputs {
        for name in outline::metric_names(&output.format, &output.mapping)? {
            if table::heading(name) == table::heading(metric) {
                return None;
            }
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }

    let stage = stage.name();
    if names.is_empty() {
        return Some(format!("the stage {stage:?} has no metrics"));
    }
    let names = names.join(", ");
    Some(format!(
        "the metrics of the stage {stage:?} can only be {names}, and a row is chosen with match"
    ))
}

/// Returns whether a glob that matches none of the stage's cases may match a row that a run gives.
fn may_match_name(pattern: &RowPattern, stage: &Stage) -> bool {
    let glob = pattern.as_str().to_lowercase();
    let literal = glob.split(['*', '?', '[', '{', '\\']).next();
    let literal = literal.unwrap_or_default();
    let name = format!("{} ", stage.name().to_lowercase());
    let may_start_with_name = name.starts_with(literal) || literal.starts_with(&name);

    stage.recipe.outputs.iter().any(|output| {
        let is_named_after_stage =
            output.path.is_none() && outline::leaves_rows_unnamed(&output.format, &output.mapping);
        output.format != TIME && (may_start_with_name || !is_named_after_stage)
    })
}

/// Says why what a glob asks of the cases' keys fits no case. `rows` has a row for each case.
fn unknown_case(pattern: &RowPattern, stage: &Stage, rows: &[RowId]) -> Option<String> {
    let is_case_key = |key: &str| {
        let mut keys = stage.cases.iter().flat_map(|case| case.keys());
        keys.any(|own| own.eq_ignore_ascii_case(key))
    };
    let glob = pattern.as_str();
    if glob
        .split_once('=')
        .is_some_and(|(key, _)| is_case_key(key))
    {
        return Some("a row starts with its name, so start the glob with \"* \"".to_owned());
    }

    let is_known = |key: &str| {
        let mut outputs = stage.recipe.outputs.iter();
        is_case_key(key)
            && !outputs.any(|output| outline::may_report(&output.format, &output.mapping, key))
    };
    let loosened = RowPattern::try_from(loosen(glob, is_known)?).ok()?;
    if rows.iter().any(|row| loosened.matches(row)) {
        return None;
    }

    let example = rows.first()?.params_text();
    let stage = stage.name();
    Some(format!(
        "no case of the stage {stage:?} fits; its keys come in sorted order, as in {example:?}"
    ))
}

/// Keeps a glob's terms such as `batch=64` whose key is known, and turns the rest into wildcards.
/// Returns `None` if the glob cannot be split at its spaces.
fn loosen(glob: &str, is_known: impl Fn(&str) -> bool) -> Option<String> {
    if regex!(r"[{\[][^}\]]*[ *{]|\\").is_match(glob) {
        return None;
    }

    let mut loosened = "*".to_owned();
    for word in glob.split(' ') {
        let word = word.trim_start_matches('*');
        // What follows a star may belong to a parameter that the command prints.
        let term = word.split_inclusive('*').next().unwrap_or_default();
        let is_kept = term.split_once('=').is_some_and(|(key, _)| is_known(key));
        if !loosened.ends_with('*') {
            loosened.push('*');
        }
        if is_kept {
            loosened += &format!(" {term}");
        }
    }
    Some(loosened)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const TIMED: &str = "format = 'time'";
    const CSV: &str = "format = 'csv'";
    const UNNAMED: &str = "pattern = 'error: (?<value>.+)'";
    const COLUMNS: &str = "columns = { value = 'ms', metrics = ['Peak memory'] }";

    fn warning_for(format: &str, keys: &str) -> Option<String> {
        let text = format!(
            "[[stage]]\nname = 'perf'\nrun = 'x'\n{format}\n\
             cases = [{{ model = 'bert', batch = 1 }}, {{ model = 'resnet', batch = 64 }}]\n\
             verdict.override = [{{ {keys}, gate = false }}]"
        );
        let stages = Config::parse(&text).unwrap().stages;
        warning(&stages[0].policy.layers[0], &stages)
    }

    #[test]
    fn an_override_that_cannot_match_is_told_why() {
        for (format, keys, reason) in [
            ("", "match = 'bert'", "named after it"),
            ("", "metric = 'time'", "has no metrics"),
            (TIMED, "match = 'bert'", "\"perf batch=1 model=bert\""),
            (TIMED, "match = '*model=brt'", "named after it"),
            (TIMED, "metric = 'memory'", "can only be time,"),
            (UNNAMED, "match = 'max_error'", "named after it"),
            (CSV, "metric = 'max_error'", "a row is chosen with match"),
            (COLUMNS, "metric = 'memory'", "Peak memory"),
            (CSV, "match = '*batch=128*'", "no case"),
            (CSV, "match = 'gemm batch=1 model=resnet'", "no case"),
            (CSV, "match = '* model=bert batch=1'", "sorted order"),
            (CSV, "match = 'gemm* batch=1'", "no case"),
            ("format = 'auto'", "match = 'batch=1*'", "start the glob"),
        ] {
            let found = warning_for(format, keys).unwrap_or_default();
            assert!(found.contains(reason), "{format} {keys}: {found}");
        }
    }

    #[test]
    fn an_override_that_a_run_may_bear_out_is_left_alone() {
        for (format, keys) in [
            ("", "match = 'perf'"),
            (TIMED, "match = '*MODEL=bert', metric = 'Time'"),
            ("format = 'time'\nresults = [{ path = 'a' }]", "match = 'b'"),
            (UNNAMED, "match = 'perf #2*'"),
            (CSV, "match = 'anything', metric = 'size'"),
            (CSV, "match = 'gemm n=4096*'"),
            (CSV, "match = 'gemm batch=1 dtype=f16 model=bert n=8'"),
            (CSV, "match = 'gemm batch=*f16*'"),
            (CSV, "match = 'gemm batch={1,2} *'"),
            (CSV, "match = '{a batch=7 b,gemm}'"),
            (COLUMNS, "metric = 'peak_memory'"),
            ("pattern = '(?<batch>.) (?<value>.)'", "match = '*batch=8*'"),
            ("format = 'vllm'", "match = '*model=org/bert*'"),
            ("format = 'auto'", "match = 'anything', metric = 'own'"),
        ] {
            assert_eq!(warning_for(format, keys), None, "{format} {keys}");
        }
    }
}
