//! Writes what the `calibrate` command prints.

use serde_json::{Value, json};

use super::{Table, markdown, words};
use crate::config::{Percent, RowPattern};
use crate::model::text;
use crate::verdict::calibration::{CalibratedRow, Calibration, Offer};
use crate::verdict::sensitivity::Price;

pub fn render(calibration: &Calibration, table: Table) -> String {
    let stage = markdown::code_within(&calibration.stage.to_string(), 200);
    let mut out = format!(
        "{stage}: {} of this checkout, of {} each\n\n",
        text::count(calibration.runs, "run"),
        text::duration(calibration.seconds)
    );
    for trouble in &calibration.troubles {
        let trouble = markdown::code_within(trouble, 400);
        out += &format!("Some runs do not count, because {trouble}.\n\n");
    }

    out + &format!(
        "{}\n\n\
         \"Shows\" is the smallest slowdown that is found nine times in ten without detect. The \
         columns after it are the re-runs that each size of detect costs a pull request that \
         changes nothing. A dash means that the budget is too small.\n\n\
         For the whole stage, those re-runs take:\n\n{}\n\n\
         These figures are simulated from the measured noise, for a branch that has a history. To \
         buy the sensitivity that most rows can afford, put this at the end of the stage, or \
         merge it into the [stage.verdict] that is there:\n\n\
         ```toml\n{}```\n\n",
        row_table(calibration, table).trim_end(),
        offer_table(calibration, table).trim_end(),
        settings(calibration)
    )
}

fn row_table(calibration: &Calibration, table: Table) -> String {
    let price = |price: &Price| {
        if price.is_met {
            format!("{:.1}", price.mean_reruns())
        } else {
            "-".to_owned()
        }
    };
    let cells = |row: &CalibratedRow| {
        let figures = &row.figures;
        let (factor, unit) = words::shown_unit(figures);
        let name = if figures.secondary {
            format!("{} ({})", row.id, figures.metric)
        } else {
            row.id.to_string()
        };

        let mut cells = vec![
            name,
            words::number(factor * figures.new.unwrap_or_default()),
            unit,
            words::noise(row.noise),
            words::shown_change(row.shows),
        ];
        cells.extend(row.prices.iter().map(price));
        cells
    };

    let sizes: Vec<String> = calibration
        .offers
        .iter()
        .map(|offer| format!("detect {}", percent(offer.size)))
        .collect();
    let mut numeric = vec!["Noise", "Shows"];
    numeric.extend(sizes.iter().map(String::as_str));
    let headings = [&["Benchmark", "Value", "Unit"], &numeric[..]].concat();
    numeric.push("Value");

    let rows: Vec<Vec<String>> = calibration.rows.iter().map(cells).collect();
    table(&headings, &numeric, &rows)
}

fn offer_table(calibration: &Calibration, table: Table) -> String {
    let cells = |offer: &Offer| {
        vec![
            percent(offer.size).to_string(),
            format!("{} of {}", offer.rows_met, calibration.rows.len()),
            text::duration(offer.filtered_seconds),
            text::duration(offer.whole_seconds),
        ]
    };

    let headings = [
        "detect",
        "Rows within the budget",
        "With the filter",
        "Without it",
    ];
    let rows: Vec<Vec<String>> = calibration.offers.iter().map(cells).collect();
    table(&headings, &headings, &rows)
}

/// Returns the TOML that gives the stage its proposed size, and each noisier row its own.
fn settings(calibration: &Calibration) -> String {
    let mut toml = "[stage.verdict]\n".to_owned();
    if !calibration.is_adaptive {
        toml += "rule = \"adaptive\"\n";
    }
    if let Some(reruns) = calibration.reruns {
        toml += &format!("reruns = {reruns}\n");
    }
    toml += &format!("detect = \"{}\"\n", percent(calibration.proposal));

    for row in &calibration.rows {
        let Some(size) = row.own_size else {
            continue;
        };
        // JSON's escapes are TOML's too, and keep any name on one line.
        let pattern = json!(RowPattern::exact(&row.id));
        toml += &format!("\n[[stage.verdict.override]]\nmatch = {pattern}\n");
        if row.figures.secondary {
            toml += &format!("metric = {}\n", json!(row.figures.metric));
        }
        toml += &format!("detect = \"{}\"\n", percent(size));
    }
    toml
}

/// Rounds away the error that a fraction picks up, so that 0.07 is written as 7%.
fn percent(fraction: f64) -> Percent {
    Percent((fraction * 1e6).round() / 1e4)
}

/// Gives the same figures for a program to read. Noises and sizes of change are fractions.
pub fn json(calibrations: &[Calibration]) -> Value {
    let rows = calibrations
        .iter()
        .flat_map(|stage| stage.rows.iter().map(|row| row_json(stage, row)));
    json!({
        "rows": Vec::from_iter(rows),
        "stages": Vec::from_iter(calibrations.iter().map(stage_json)),
    })
}

fn row_json(calibration: &Calibration, row: &CalibratedRow) -> Value {
    let price = |(offer, price): (&Offer, &Price)| json!({"size": offer.size, "reruns": price.mean_reruns(), "within_budget": price.is_met});

    json!({
        "stage": calibration.stage.stage,
        "name": row.id.name,
        "params": row.id.params,
        "metric": row.figures.metric,
        "value": row.figures.new,
        "unit": row.figures.unit,
        "noise": row.noise,
        "shows": row.shows,
        "detect": Vec::from_iter(calibration.offers.iter().zip(&row.prices).map(price)),
    })
}

fn stage_json(calibration: &Calibration) -> Value {
    let offer = |offer: &Offer| {
        json!({
            "size": offer.size,
            "rows_within_budget": offer.rows_met,
            "seconds_with_filter": offer.filtered_seconds,
            "seconds_without_filter": offer.whole_seconds,
        })
    };

    json!({
        "name": calibration.stage.stage,
        "testbed": calibration.stage.testbed,
        "runs": calibration.runs,
        "seconds": calibration.seconds,
        "problems": calibration.troubles,
        "detect": Vec::from_iter(calibration.offers.iter().map(offer)),
        "settings": settings(calibration),
    })
}
