//! What changed in a night, worst first: the body of the mail, and the summary beside the workbook.

use super::document::{Block, Cell, Document};
use super::{Night, Stage, mark, name, words};
use crate::model::text::count;
use crate::report::{shifts, words as figures};
use crate::trend::review::{News, Row, State};

/// In each table. The workbook has the rest.
const MAX_ROWS: usize = 30;
const MAX_PROBLEMS: usize = 5;
const MAX_EXCERPTS: usize = 3;
const MAX_EXCERPT_CHARS: usize = 2000;

impl Night {
    /// As text, and as HTML.
    pub fn mail(&self) -> (String, String) {
        let document = self.document(true);
        (document.text(), document.html())
    }

    /// Its repository may have other readers than the one that it is about, so it has no signed
    /// link.
    pub fn summary(&self) -> String {
        self.document(false).markdown()
    }

    fn document(&self, signed: bool) -> Document {
        let link = |link: &String| {
            if signed {
                link.clone()
            } else {
                link.split('?').next().unwrap_or_default().to_owned()
            }
        };
        let mut blocks: Vec<Block> = self
            .faults
            .iter()
            .map(|fault| Block::Paragraph(fault.into()))
            .collect();
        let stage = |stage: &Stage| -> Vec<Cell> {
            let sha = &stage.commit.sha;
            vec![
                if stage.failed
                    || stage
                        .review
                        .rows
                        .iter()
                        .any(|row| row.state == State::Fails)
                {
                    "❌"
                } else if stage.environment.is_some() {
                    "✅"
                } else {
                    "⏭️"
                }
                .into(),
                stage.title.as_str().into(),
                stage.branch.as_str().into(),
                Cell::link(sha.short(), Some(format!("{}/commit/{sha}", self.source))),
                stage
                    .environment
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default()
                    .into(),
                Cell::link(&stage.ending, stage.log.as_ref().map(link)),
            ]
        };
        let stages: Vec<_> = self.stages.iter().map(stage).collect();
        let headings = &["", "Stage", "Branch", "Commit", "Environment", "Result"];
        blocks.extend((!stages.is_empty()).then_some(Block::Table(headings, &[], stages)));
        for stage in self.stages.iter().filter(|stage| stage.review.moved) {
            let Some((from, to)) = stage
                .review
                .previous
                .as_ref()
                .zip(stage.review.recent.last())
            else {
                continue;
            };
            let said = format!(
                "For {}, {}. Its changes since the night before are not judged.",
                self.name_of(stage),
                shifts::moved(from, to)
            );
            blocks.push(Block::Paragraph(said.into()));
        }

        let news = self.news();
        let headings = &[
            "",
            "Benchmark",
            "Parameters",
            "Stage",
            "Before",
            "After",
            "Unit",
            "Diff",
            "Verdict",
            "Commits",
        ];
        let rows = news
            .iter()
            .take(MAX_ROWS)
            .map(|(stage, news)| self.news_cells(stage, news))
            .collect();
        section(
            &mut blocks,
            "Lasting changes",
            Block::Table(headings, &["Before", "After", "Diff"], rows),
            news.len(),
        );

        let mut changed: Vec<_> = self
            .rows()
            .filter(|(stage, row)| row.state < State::Unsure && !stage.failed)
            .collect();
        changed.retain(|(_, row)| !matches!(row.state, State::Worse | State::Better));
        changed.sort_by_key(|(_, row)| row.state);
        let headings = &[
            "",
            "Name",
            "Parameters",
            "Stage",
            "New",
            "Old",
            "Unit",
            "Diff",
            "Noise",
            "Verdict",
            "Note",
        ];
        let rows = changed
            .iter()
            .take(MAX_ROWS)
            .map(|(stage, row)| self.row_cells(stage, row))
            .collect();
        section(
            &mut blocks,
            "Since the night before",
            Block::Table(headings, &["New", "Old", "Diff", "Noise"], rows),
            changed.len(),
        );

        for stage in self
            .stages
            .iter()
            .filter(|stage| signed && !stage.problems.is_empty())
        {
            blocks.push(Block::Paragraph(
                format!("Could not be read in {}:", self.name_of(stage)).into(),
            ));
            blocks.push(Block::Output(
                stage.problems[..stage.problems.len().min(MAX_PROBLEMS)].join("\n"),
            ));
        }
        let excerpts = self
            .stages
            .iter()
            .filter_map(|stage| Some((stage, stage.excerpt.as_ref()?)));
        for (stage, excerpt) in excerpts.take(if signed { MAX_EXCERPTS } else { 0 }) {
            blocks.push(Block::Paragraph(
                format!("The last lines of {}:", self.name_of(stage)).into(),
            ));
            blocks.push(Block::Output(
                excerpt
                    [excerpt.ceil_char_boundary(excerpt.len().saturating_sub(MAX_EXCERPT_CHARS))..]
                    .to_owned(),
            ));
        }
        let quiet = [
            State::Unsure,
            State::New,
            State::Skipped,
            State::Unchanged,
            State::Passes,
        ]
        .into_iter();
        let quiet: Vec<_> = quiet
            .filter(|state| self.count(*state) > 0)
            .map(|state| format!("{} {}", self.count(state), words(state)))
            .collect();
        if !quiet.is_empty() {
            blocks.push(Block::Paragraph(
                format!("The workbook has every row, also {}.", quiet.join(", ")).into(),
            ));
        }
        blocks.extend(
            (!signed).then(|| Block::Paragraph(Cell::link("Workbook", Some(self.workbook_name())))),
        );
        blocks.push(Block::Paragraph(Cell::link(
            "Trends",
            Some(link(&self.link)),
        )));
        Document {
            title: format!("{}, night of {}: {}", self.repo, self.date, self.verdict()),
            blocks,
        }
    }

    /// Only where it tells rows apart.
    fn stage_cell(&self, stage: &Stage) -> Cell {
        let several = self
            .stages
            .iter()
            .filter(|stage| !stage.review.rows.is_empty())
            .count()
            > 1;
        if several {
            self.name_of(stage).into()
        } else {
            Cell::default()
        }
    }

    fn news_cells(
        &self,
        stage: &Stage,
        News {
            label,
            shift,
            from,
            to,
        }: &News,
    ) -> Vec<Cell> {
        let (mark, verdict) = shifts::verdict(label, shift, from, to);
        let (commits, link) = shifts::range(&self.source, from, to);
        vec![
            mark.into(),
            shifts::name(label).into(),
            label.id.params_text().into(),
            self.stage_cell(stage),
            figures::number(shift.before).into(),
            figures::number(shift.after).into(),
            label.unit.as_str().into(),
            figures::diff(shift.diff()).into(),
            verdict.into(),
            Cell::link(&commits, Some(link)),
        ]
    }

    fn row_cells(&self, stage: &Stage, row: &Row) -> Vec<Cell> {
        let own = row.figures.as_ref();
        let cell = |value: Option<f64>, write: fn(f64) -> String| {
            Cell::from(value.map(write).unwrap_or_default())
        };

        vec![
            mark(row.state).into(),
            name(row).into(),
            row.id.params_text().into(),
            self.stage_cell(stage),
            cell(own.and_then(|own| own.value), figures::number),
            cell(own.and_then(|own| own.previous), figures::number),
            own.map_or("", |own| &own.label.unit).into(),
            cell(own.and_then(|own| own.diff(own.previous)), figures::diff),
            cell(own.and_then(|own| own.noise), figures::noise),
            words(row.state).into(),
            row.note.as_deref().unwrap_or_default().into(),
        ]
    }
}

fn section(blocks: &mut Vec<Block>, heading: &'static str, table: Block, rows: usize) {
    if rows > 0 {
        blocks.extend([Block::Heading(heading), table]);
    }
    if rows > MAX_ROWS {
        blocks.push(Block::Paragraph(
            format!("The workbook has {}.", count(rows - MAX_ROWS, "more row")).into(),
        ));
    }
}
