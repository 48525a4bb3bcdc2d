//! Draws several series over each other. A dash pattern tells them apart where colour does not.

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use maud::{Markup, html};

use super::drawing::{
    axis_title, date_axis, overflow_mark, percent, points, stretched, value_axis, x,
};
use super::scale::{Scale, without_spikes};
use crate::model::Sha;

/// The style sheet has this many kinds of line.
pub const MAX_LINES: usize = 8;

/// Each run of a line has its commit, its time and its value. The oldest comes first.
pub type Line<'a> = Vec<(&'a Sha, Timestamp, f64)>;

/// A commit has as many columns as one line has runs of it. The number counts those.
type Column<'a> = (&'a Sha, usize);

/// Draws the lines on a scale that also has the values in `anchors`.
pub fn lines(lines: &[Line], anchors: &[f64], title: &str) -> Markup {
    let columns = columns(lines);
    let times: Vec<Timestamp> = columns.values().copied().collect();

    let steady = |line: &Line| without_spikes(&Vec::from_iter(line.iter().map(|run| run.2)));
    let scale = Scale::of(
        lines.iter().flat_map(steady).chain(anchors.iter().copied()),
        0.02,
    );
    let place = |line: &Line| -> Vec<(f64, f64)> {
        let indices = own_columns(line).filter_map(|column| columns.get_index_of(&column));
        let mut runs: Vec<(usize, f64)> = indices.zip(line.iter().map(|run| run.2)).collect();
        runs.sort_by_key(|(index, _)| *index);
        let placed = runs
            .iter()
            .map(|(index, value)| (x(*index, times.len()), *value));
        placed.collect()
    };

    html! {
        figure.chart {
            svg role="img" aria-label={ (title) ". The table below has the newest figures." } {
                (value_axis(&scale))
                (date_axis(&times))
                @for (index, line) in lines.iter().enumerate() {
                    (draw(index, &place(line), &scale))
                }
                (axis_title(title, &scale))
            }
        }
    }
}

/// Draws a piece of the line with this index, for a legend.
pub fn swatch(index: usize) -> Markup {
    html! {
        svg class={ "swatch series-" (index) } aria-hidden="true" {
            line.line x1="0" x2="100%" y1="50%" y2="50%" {}
        }
    }
}

/// Takes each run's place along the width, and its value.
fn draw(index: usize, runs: &[(f64, f64)], scale: &Scale) -> Markup {
    let placed = runs.iter().map(|(x, value)| (*x, scale.y(*value)));
    html! {
        g class={ "series-" (index) } {
            (stretched(html! { polyline.line points=(points(placed.clone())) {} }))
            @for (x, value) in runs { (overflow_mark(*x, *value, scale)) }
            @if let Some((x, y)) = placed.clone().next_back() {
                circle.dot cx=(percent(x)) cy=(percent(y)) r="3" {}
            }
        }
    }
}

fn own_columns<'a>(line: &Line<'a>) -> impl Iterator<Item = Column<'a>> {
    let mut counts: HashMap<&Sha, usize> = HashMap::new();
    line.iter().map(move |(commit, ..)| {
        let count = counts.entry(commit).or_default();
        *count += 1;
        (*commit, *count)
    })
}

/// Returns the columns of all lines in order, each with its time. The runs of one commit share a
/// column, so that a step which all lines took is drawn in one place.
fn columns<'a>(lines: &[Line<'a>]) -> IndexMap<Column<'a>, Timestamp> {
    let mut columns: IndexMap<Column, Timestamp> = IndexMap::new();
    for line in lines {
        // A run may have ended before that of an earlier commit.
        let mut latest = Timestamp::MIN;
        for (column, (_, time, _)) in own_columns(line).zip(line) {
            latest = latest.max(*time);
            let known = columns.entry(column).or_insert(latest);
            *known = latest.min(*known);
        }
    }

    columns.sort_by(|_, one, _, other| one.cmp(other));
    columns
}
