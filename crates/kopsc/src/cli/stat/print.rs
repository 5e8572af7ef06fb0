//! The table, the CSV and the JSON.

use std::io::{self, Write};

use kopsc::printable;
use serde_json::{Value, json};

use super::column::Column;
use super::row::{Cell, Line};

/// Lines, and the columns to show of them.
pub struct Sheet<'a> {
    pub columns: &'a [Column],
    pub lines: &'a [Line],
    pub is_comparison: bool,
}

/// Whether a spreadsheet would compute a cell. Quotes before it count, so that adding one can be
/// undone.
pub fn is_formula(text: &str) -> bool {
    text.trim_start_matches(|c: char| c == '\'' || c.is_whitespace())
        .starts_with(['=', '+', '-', '@'])
}

/// Where `;` or a tab separates cells, a formula can also start behind one.
fn inert(text: &str) -> String {
    let text = printable(text).replace(';', "\\u{3b}").replace('\t', "\\t");
    if is_formula(&text) { format!("'{text}") } else { text }
}

impl Sheet<'_> {
    /// Each printed column, with the suffix of its title.
    fn titles<'s>(&self, suffixes: &'s [&'s str; 3]) -> Vec<(Column, &'s str)> {
        let parts = |column: Column| match self.is_comparison && !column.is_key() {
            true => &suffixes[..],
            false => &[""],
        };
        self.columns.iter().flat_map(|&it| parts(it).iter().map(move |&part| (it, part))).collect()
    }

    /// The cells of a line, with the words passed through `spell`.
    fn cells(&self, line: &Line, spell: fn(&str) -> String) -> Vec<String> {
        let cells = |&column: &Column| {
            let texts = line.texts(column).into_iter();
            texts.map(move |text| if column.is_text() { spell(&text) } else { text })
        };
        self.columns.iter().flat_map(cells).collect()
    }

    pub fn to_json(&self) -> Value {
        let value = |cell: &Cell| match *cell {
            Cell::Absent => Value::Null,
            Cell::Number(number) => number.into(),
            Cell::Verdict(_) | Cell::Text(_) => cell.text().into(),
        };
        let row = |line: &Line| {
            Value::from_iter(self.columns.iter().map(
                |&column| match line.cells(column).map(value) {
                    [base, comp] if self.is_comparison && !column.is_key() => {
                        (column.name(), json!({"base": base, "comp": comp}))
                    }
                    [_, only] => (column.name(), only),
                },
            ))
        };
        json!({"version": 1, "rows": Value::from_iter(self.lines.iter().map(row))})
    }

    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let titles = self.titles(&["_base", "_comp", "_diff"]);
        writer
            .write_record(titles.iter().map(|(column, suffix)| [column.name(), suffix].concat()))?;
        for line in self.lines {
            writer.write_record(self.cells(line, inert))?;
        }
        out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
    }

    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let titles = self.titles(&[" (A)", " (B)", " (DIFF)"]);
        let headings: Vec<_> =
            titles.iter().map(|(it, suffix)| [it.heading(), suffix].concat()).collect();
        let spell: fn(&str) -> String = |text| printable(text).replace('\t', "\\t");
        let rows: Vec<_> = self.lines.iter().map(|line| self.cells(line, spell)).collect();
        let width = |index: usize| {
            rows.iter().chain([&headings]).map(|row| row[index].chars().count()).max().unwrap_or(0)
        };
        let rule: Vec<_> = (0..titles.len()).map(|index| "-".repeat(width(index))).collect();
        for row in [&headings, &rule].into_iter().chain(&rows).chain([&rule]) {
            let cells = row.iter().zip(&rule).zip(&titles).map(|((cell, rule), (column, _))| {
                let gap = " ".repeat(rule.len() - cell.chars().count());
                if column.is_text() { format!("{cell}{gap}") } else { gap + cell }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
