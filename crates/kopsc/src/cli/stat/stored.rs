//! Reads the CSV of an earlier run, of kopsc or of veristat.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::column::Column;
use super::print::is_formula;
use super::row::{ABSENT, Cell, Row};
use crate::cli::text_file;

pub fn read(path: &Path) -> Result<Vec<Row>> {
    let text = text_file::read(path).map_err(Into::into);
    text.and_then(|text| parse(&text)).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Vec<Row>> {
    // A spreadsheet may save with another separator, and no column's name holds one.
    let header = text.lines().find(|line| !line.trim().is_empty()).context("the file is empty")?;
    let separator = header.bytes().find(|byte| b",;\t|".contains(byte)).unwrap_or(b',');
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let (mut columns, mut rows) = (None, Vec::new());
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record?;
        let line = || format!("line {}", record.position().map_or(0, csv::Position::line));
        match &columns {
            _ if record.iter().all(str::is_empty) => {}
            None if record[0].starts_with("sep=") => {}
            None => columns = Some(parse_header(&record).with_context(line)?),
            Some(columns) => rows.push(parse_row(columns, &record).with_context(line)?),
        }
    }
    ensure!(columns.is_some(), "the file is empty");
    Ok(rows)
}

/// A column that is not known, as a later veristat may add, is passed over.
fn parse_header(record: &StringRecord) -> Result<Vec<Option<Column>>> {
    let columns: Vec<_> = record.iter().map(Column::find).collect();
    ensure!(
        [Column::File, Column::Program].iter().all(|&key| columns.contains(&Some(key))),
        "expected a header with `file_name` and `prog_name`, as `-o csv` writes"
    );
    ensure!(
        !record.iter().any(|name| name.strip_suffix("_comp").and_then(Column::find).is_some()),
        "this is a comparison, not the figures of one run"
    );
    Ok(columns)
}

fn parse_row(columns: &[Option<Column>], record: &StringRecord) -> Result<Row> {
    let (found, wanted) = (record.len(), columns.len());
    ensure!(found == wanted, "the row has {found} cells, and the header has {wanted}");
    let mut row = Row::default();
    for (column, text) in columns.iter().zip(record) {
        if let Some(column) = *column {
            row[column] = parse_cell(column, text)?;
        }
    }
    Ok(row)
}

fn parse_cell(column: Column, text: &str) -> Result<Cell> {
    let name = column.name();
    Ok(match column {
        _ if column.is_key() && text.is_empty() => bail!("`{name}` is empty"),
        _ if !column.is_key() && (text.eq_ignore_ascii_case(ABSENT) || text.is_empty()) => {
            Cell::Absent
        }
        Column::Verdict if text.eq_ignore_ascii_case("success") => Cell::Verdict(true),
        Column::Verdict if text.eq_ignore_ascii_case("failure") => Cell::Verdict(false),
        Column::Verdict => bail!("the verdict is `{text}`, not `success` or `failure`"),
        _ if column.is_text() => Cell::Text(
            text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text).into(),
        ),
        _ => Cell::Number(
            // A data frame writes a column that has gaps as `12.0`.
            text.strip_suffix(".0")
                .unwrap_or(text)
                .parse()
                .ok()
                .with_context(|| format!("`{name}` is `{text}`, not a whole number"))?,
        ),
    })
}
