//! The tables of `triton.testing.perf_report`, saved as CSV or printed. The x columns come first,
//! and each cell of a provider's column after them is a row.

use std::collections::{HashMap, HashSet};

use super::number::Notation;
use super::table::{self, SEPARATORS, Table};
use super::{Format, MAX_HEADING_BYTES, Sink, direction, numbered, regex};
use crate::model::{Better, Params, RowId};

pub const CSV: Format = Format::new("triton", &[], |text| find_csv(text).is_some(), read_csv);
pub const CONSOLE: Format = Format::new(
    "triton",
    &[],
    |text| printed(text).any(|grid| grid.is_likely()),
    read_console,
);

struct Grid {
    plot: Option<String>,
    headings: Vec<String>,
    rows: Vec<(usize, Vec<String>)>,
    separator: u8,
}

fn is_provider(heading: &str) -> bool {
    regex!(r"(?i)triton|torch|blas|cudnn|cutlass|flash|xformers|liger|apex|naive|native|eager|inductor|baseline")
        .is_match(heading)
}

/// `Triton (GB/s)` and `Triton (time (ms))` have a unit, and `Torch (native)` has not.
fn with_unit(heading: &str) -> (&str, String) {
    let heading = heading.trim_end_matches(" ()");
    let labelled = regex!(r" \(((?:[^()]|\([^()]*\))*)\)$")
        .captures(heading)
        .and_then(|found| {
            Some((
                &heading[..found.get_match().start()],
                direction::unit_in(&found[1])?,
            ))
        });

    labelled.unwrap_or_else(|| (heading, direction::unit_in(heading).unwrap_or_default()))
}

/// Any table of numbers could be one. It is taken for one if its first x is written as pandas
/// writes a whole number, or its headings name Triton or two well-known providers.
fn find_csv(text: &str) -> Option<Table<'_>> {
    let mut header: Option<(usize, usize, &str)> = None;
    let mut offset = 0;
    for (above, line) in text.split_inclusive('\n').enumerate() {
        let start = offset;
        let row = line.trim_end().trim_end_matches([',', ';', '"']);
        offset += line.len();
        if !row.contains(char::is_alphanumeric) || line.len() > MAX_HEADING_BYTES {
            continue;
        }

        let is_numeric = row.ends_with(|c: char| c.is_ascii_digit())
            || row.to_ascii_lowercase().ends_with("nan");
        if let Some((above, start, header)) = header.filter(|_| is_numeric) {
            let fits = |separator: &u8| {
                let cells = |line| table::cells(line, *separator);
                let both =
                    header.as_bytes().contains(separator) && row.as_bytes().contains(separator);
                both && could_be(&cells(header), &cells(line))
            };
            if let Some(separator) = SEPARATORS[..3].iter().find(|separator| fits(separator)) {
                return Table::at(&text[start..], above, *separator);
            }
        }

        header = Some((above, start, line));
    }

    None
}

fn could_be(headings: &[String], cells: &[String]) -> bool {
    let is_number =
        |cell: &str| regex!(r"(?i)^(-?[0-9][0-9., ']*(e[-+]?[0-9]+)?|nan|inf)$").is_match(cell);
    let mut filled = headings
        .iter()
        .zip(cells)
        .filter(|(heading, _)| !heading.is_empty());
    let whole = filled
        .clone()
        .next()
        .is_some_and(|(_, x)| regex!(r"^[0-9]+[.,]0+$").is_match(x));

    let providers = filled
        .clone()
        .filter(|(heading, _)| is_provider(heading) && heading.len() < 60)
        .count();

    headings.len() == cells.len()
        && filled.clone().count() >= 2
        && (whole
            || providers > 1
            || filled
                .clone()
                .any(|(heading, _)| regex!(r"(?i)triton($|[^_]|_[^v])").is_match(heading)))
        && filled.clone().all(|(heading, _)| !is_number(heading))
        && filled
            .next_back()
            .is_some_and(|(_, cell)| cell.is_empty() || is_number(cell))
}

fn read_csv(text: &str, sink: &mut Sink) {
    let first_line = || {
        SEPARATORS.into_iter().find_map(|separator| {
            Table::at(text, 0, separator)
                .filter(|table| (2..MAX_HEADING_BYTES).contains(&table.columns.len()))
        })
    };
    let found = find_csv(text);
    if found.is_none() && printed(text).next().is_some() {
        return read_console(text, sink);
    }
    let Some(table) = found.or_else(first_line) else {
        return;
    };

    let named: Vec<usize> = (0..table.headings.len())
        .filter(|at| !table.headings[*at].is_empty())
        .collect();
    let cells = |record: &table::Record| {
        (
            record.line,
            named
                .iter()
                .map(|at| record.get(Some(*at)).to_owned())
                .collect(),
        )
    };

    let rows = table.written_records(sink).iter().map(cells).collect();
    let headings = named.iter().map(|at| table.headings[*at].clone()).collect();
    Grid {
        plot: None,
        headings,
        rows,
        separator: table.separator,
    }
    .read(sink);
}

/// A plot's name and a colon, and then pandas' table, whose lines are numbered from 0.
fn printed(text: &str) -> impl Iterator<Item = Grid> {
    let mut lines = numbered(text).peekable();
    std::iter::from_fn(move || {
        let mut two_above = "";
        let mut one_above = "";
        loop {
            let (line, text) = lines.next()?;
            let title = two_above;
            let header = one_above;
            two_above = one_above;
            one_above = text;

            let Some(plot) = title.trim().strip_suffix(':').filter(|_| {
                text.starts_with("0 ")
                    && header.starts_with(' ')
                    && text.len().max(header.len()) < MAX_HEADING_BYTES
            }) else {
                continue;
            };

            // Headings may have spaces in them, but each ends where its column's values do.
            let cell = regex!(r"\([^()]*\)|\[[^\[\]]*\]|\S+");
            let ends: Vec<usize> = cell
                .find_iter(text)
                .map(|cell| text[..cell.end()].chars().count())
                .take(200)
                .collect();
            let heading = |pair: &[usize]| {
                header
                    .chars()
                    .take(pair[1])
                    .skip(pair[0])
                    .collect::<String>()
                    .trim()
                    .to_owned()
            };

            let cells = |text: &str| {
                cell.find_iter(text)
                    .skip(1)
                    .map(|cell| cell.as_str().to_owned())
                    .collect::<Vec<_>>()
            };
            let headings = ends.windows(2).map(heading).collect::<Vec<_>>();

            let mut rows = vec![(line, cells(text))];
            while let Some((line, text)) = lines.next_if(|(_, text)| {
                text.split(' ')
                    .next()
                    .is_some_and(|at| at == ".." || at.parse::<u32>().is_ok())
            }) {
                rows.push((line, cells(text)));
            }

            let is_aligned = ends
                .iter()
                .all(|end| header.chars().nth(*end).is_none_or(|next| next == ' '));
            let headings = match is_aligned {
                _ if header.trim_end().ends_with('\\') => vec!["...".to_owned()],
                true => headings,
                false => regex!("  +")
                    .split(header.trim())
                    .map(str::to_owned)
                    .collect(),
            };

            if headings.len() == 1
                || rows[0]
                    .1
                    .last()
                    .is_some_and(|last| last.parse::<f64>().is_ok())
            {
                return Some(Grid {
                    plot: Some(plot.to_owned()),
                    headings,
                    rows,
                    separator: b',',
                });
            }
        }
    })
}

fn read_console(text: &str, sink: &mut Sink) {
    let mut plots = super::identity::Numbering::default();
    for mut grid in printed(text) {
        // Plots that differ only in their `args` often share a name.
        grid.plot = grid.plot.map(|plot| plots.next(plot));
        if sink.is_refused() {
            return;
        }
        let is_whole = |cells: &Vec<String>| {
            cells.len() == grid.headings.len() && !cells.iter().any(|cell| cell == "...")
        };
        match grid.rows.iter().find(|(_, cells)| !is_whole(cells)) {
            Some((line, _)) => sink.problem(
                *line,
                "the table is shortened or folded; give perf_report a save_path, and read its CSV",
            ),
            None => grid.read(sink),
        }
    }
}

impl Grid {
    fn is_likely(&self) -> bool {
        self.headings == ["..."] || could_be(&self.headings, &self.rows[0].1)
    }

    /// Whether each column is an x. Where no units tell, the x columns are those up to the first
    /// that holds other things than words and whole numbers.
    fn x_columns(&self, notation: Notation) -> Vec<bool> {
        let units: Vec<String> = self
            .headings
            .iter()
            .map(|heading| with_unit(heading).1)
            .collect();
        if let Some(own) = units
            .iter()
            .rfind(|unit| !unit.is_empty())
            .filter(|own| units.iter().any(|unit| unit != *own))
        {
            let is_size = |unit: &str| crate::model::unit::family(unit) == "size";
            return units
                .iter()
                .map(|unit| unit.is_empty() || (is_size(unit) && !is_size(own)))
                .collect();
        }

        let could_be_x = |at: &usize| {
            let is_size = |cell: &str| {
                notation
                    .read(cell)
                    .map_or(!cell.is_empty(), |number| number.fract() == 0.0)
            };
            !is_provider(&self.headings[*at])
                && self.rows.iter().all(|(_, cells)| is_size(&cells[*at]))
        };

        let all = 0..self.headings.len();
        let moved = self
            .headings
            .first()
            .is_some_and(|first| is_provider(first));
        let first = all.clone().find(could_be_x).filter(|_| moved).unwrap_or(0);
        let mut count = all
            .clone()
            .skip(first)
            .take_while(could_be_x)
            .count()
            .min(all.len().saturating_sub(1))
            .max(1);

        // No two rows have the same x, so a further column must tell them apart.
        let distinct = |end: usize| {
            self.rows
                .iter()
                .map(|(_, cells)| &cells[first..end])
                .collect::<HashSet<_>>()
                .len()
        };

        let next = first + count;
        if next + 1 < all.len()
            && !is_provider(&self.headings[next])
            && distinct(next + 1) > distinct(next)
        {
            count += 1;
        }

        all.map(|at| (first..first + count).contains(&at)).collect()
    }

    fn read(&self, sink: &mut Sink) {
        let notation = Notation::of(
            self.rows
                .iter()
                .flat_map(|(_, cells)| cells)
                .map(String::as_str),
            self.separator,
        );
        let is_x = self.x_columns(notation);

        let providers: HashMap<&String, _> = self
            .headings
            .iter()
            .map(|heading| (heading, with_unit(heading)))
            .collect();

        for (line, cells) in &self.rows {
            let x = |(heading, cell): (&String, &String)| {
                (
                    heading.clone(),
                    notation
                        .read(cell)
                        .map_or(cell.clone(), |number| number.to_string()),
                )
            };

            let columns = |wanted: bool| {
                self.headings
                    .iter()
                    .zip(cells)
                    .zip(&is_x)
                    .filter_map(move |(column, is_x)| (*is_x == wanted).then_some(column))
            };
            let plot = self
                .plot
                .iter()
                .map(|plot| ("plot".to_owned(), plot.clone()));

            let params: Params = columns(true).map(x).chain(plot).collect();
            for (heading, cell) in columns(false).filter(|(_, cell)| !cell.is_empty()) {
                let (provider, unit) = &providers[heading];
                if sink.is_refused() {
                    return;
                } else if !(provider.ends_with("-min") || provider.ends_with("-max")) {
                    let metrics = notation.read(cell).map(|value| {
                        vec![sink.undirected(
                            value,
                            unit,
                            &format!("{heading} {}", self.plot.as_deref().unwrap_or_default()),
                            Better::Higher,
                        )]
                    });
                    sink.measured(*line, RowId::new(*provider, params.clone()), metrics);
                }
            }
        }
    }
}
