//! Puts a branch's benchmarks in order.

use std::cmp::Ordering;

use super::change::Findings;
use super::selection::{Order, Selection, Sort};
use crate::model::unit;
use crate::trend::{SurveyedSeries, shift};

/// One benchmark in a branch's list.
pub(super) struct Entry<'a> {
    pub findings: &'a Findings<'a>,
    pub series: &'a SurveyedSeries,
    /// It is no longer measured, so what was found of it is not news.
    pub has_stopped: bool,
}

/// Entries are sorted by their group, and within a group by their number.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Rank {
    group: u8,
    number: f64,
}

const SLOWER: u8 = 2;
/// A slowdown is in doubt if it is not lasting yet, or if an earlier gain offsets it.
const IN_DOUBT: u8 = 1;
const FASTER: u8 = 0;

impl Entry<'_> {
    fn rank(&self, sort: Sort) -> Option<Rank> {
        let series = self.series;
        let plain = |number: f64| Rank { group: 0, number };

        match sort {
            Sort::Change => self.rank_by_standing(),
            Sort::Value => Some(self.rank_by_value()),
            Sort::Diff => Some(plain(shift::harm(series.diff?, series.label.better))),
            Sort::Noise => series.analysis.noise.map(plain),
            Sort::Name | Sort::Stage => None,
        }
    }

    fn rank_by_standing(&self) -> Option<Rank> {
        let label = &self.series.label;
        let standing = &self.series.analysis.standing;
        let overall = standing.overall.as_ref();
        let rank = |group: u8, number: f64| Some(Rank { group, number });

        if let Some(gap) = overall {
            let harm = gap.harm(label.better);
            if harm > 0.0 {
                return rank(SLOWER, harm);
            }
            if gap.after == 0.0 && unit::family(&label.unit) == "time" {
                return rank(IN_DOUBT, -harm);
            }
        }

        match standing.open(label.better).next() {
            Some(gap) => rank(IN_DOUBT, gap.harm(label.better)),
            None => rank(FASTER, overall?.harm(label.better)),
        }
    }

    /// Values of different kinds cannot be held against each other, so each kind stays together.
    fn rank_by_value(&self) -> Rank {
        let unit = &self.series.label.unit;
        let group = match unit::family(unit) {
            "time" => 3,
            "rate" => 2,
            "size" => 1,
            _ => 0,
        };
        Rank {
            group,
            number: self.series.value * unit::scale(unit),
        }
    }

    fn by_name(&self, other: &Self) -> Ordering {
        let own = &self.series.label;
        let other = &other.series.label;
        let by_metric = || own.metric.cmp(&other.metric);
        own.id.natural_cmp(&other.id).then_with(by_metric)
    }

    fn by_stage(&self, other: &Self) -> Ordering {
        let own = self.findings.survey.newest();
        let other = other.findings.survey.newest();
        (&own.stage, &own.testbed).cmp(&(&other.stage, &other.testbed))
    }
}

/// A greater rank comes first. In either order, a benchmark without one follows those with one, and
/// the changes of a benchmark that has stopped come last.
pub(super) fn sorted<'a>(entries: Vec<&'a Entry<'a>>, selection: &Selection) -> Vec<&'a Entry<'a>> {
    let sort = selection.sort;
    let is_stale = |entry: &Entry| entry.has_stopped && matches!(sort, Sort::Change | Sort::Diff);

    let mut ranked: Vec<(Rank, bool, &Entry)> = Vec::new();
    for entry in entries {
        let rank = entry.rank(sort);
        ranked.push((rank.unwrap_or_default(), rank.is_none(), entry));
    }

    ranked.sort_by(|(a_rank, a_is_unranked, a), (b_rank, b_is_unranked, b)| {
        let mut chosen = match sort {
            Sort::Name => a.by_name(b),
            Sort::Stage => a.by_stage(b),
            _ => b_rank.partial_cmp(a_rank).unwrap_or(Ordering::Equal),
        };
        if selection.order == Order::Reversed {
            chosen = chosen.reverse();
        }

        let by_class = (is_stale(a), a_is_unranked).cmp(&(is_stale(b), b_is_unranked));
        by_class
            .then(chosen)
            .then_with(|| a.by_name(b))
            .then_with(|| a.by_stage(b))
    });
    ranked.into_iter().map(|(.., entry)| entry).collect()
}
