//! `kopsc stat`: figures on programs, with the flags and columns of veristat.

mod column;
mod filter;
mod measure;
mod print;
mod row;
mod stored;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::column::{Column, Spec};
use self::filter::{Filter, Filters};
use self::print::Sheet;
use self::row::{Cell, Line, Row};
use super::common::{ObjectArgs, Outcome};
use super::parallel::Jobs;
use super::text_file;

#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// eBPF objects, folders or `@FILE`; with -C or -R, CSV files
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Compare two CSV files
    #[arg(short = 'C', long, conflicts_with_all = ["replay", "as_linux"])]
    compare: bool,

    /// Print one CSV file again
    #[arg(short = 'R', long, conflicts_with = "as_linux")]
    replay: bool,

    /// The columns to print, such as `file,prog,insns`
    #[arg(short, long, value_name = "COLUMNS", value_delimiter = ',', value_parser = Spec::parse)]
    emit: Vec<Spec>,

    /// The columns to sort by; `^` after one ascends, and `v` descends
    #[arg(short, long, value_name = "COLUMNS", value_delimiter = ',', value_parser = Spec::parse)]
    sort: Vec<Spec>,

    /// Keep what matches `GLOB`, `FILE/PROGRAM` or such as `insns>100`; `!` first drops it instead
    #[arg(short, long, value_name = "FILTER|@FILE", value_parser = filters)]
    filter: Vec<FilterFlag>,

    /// The form of the output
    #[arg(
        short,
        long,
        visible_alias = "format",
        value_enum,
        value_name = "FORMAT",
        default_value_t
    )]
    output_format: Format,

    /// Print only the first N rows, or all if N is 0
    #[arg(short = 'n', long, value_name = "N", default_value_t = 0)]
    top_n: usize,

    /// Print no progress and no notes
    #[arg(short, long)]
    quiet: bool,

    /// Give the verdict and the figures of this release of Linux (6.1 or 6.12)
    #[arg(long, value_name = "VERSION")]
    as_linux: Option<kopsc::Linux>,

    #[command(flatten)]
    jobs: Jobs,

    #[command(flatten)]
    object: ObjectArgs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "human")]
    Table,
    Csv,
    Json,
}

/// The filters of one `-f`.
#[derive(Clone, Debug)]
struct FilterFlag(Vec<Filter>);

fn filters(text: &str) -> Result<FilterFlag, String> {
    text_file::parse_each(text, Filter::parse).map(FilterFlag)
}

pub fn run(args: &Args) -> Result<Outcome> {
    let filters = Filters(args.filter.iter().flat_map(|flag| flag.0.clone()).collect());
    let read = |path: &Path| -> Result<Vec<Row>> {
        let passes = |row: &Row| {
            filters.pass_name(&row[Column::File].text(), Some(&row[Column::Program].text()))
        };
        Ok(stored::read(path)?.into_iter().filter(passes).collect())
    };
    let single = |rows: Vec<Row>| rows.into_iter().map(|row| Line::Single(row.into())).collect();
    let (mut lines, summary, outcome): (Vec<Line>, _, _) = match &args.paths[..] {
        [base, new] if args.compare => (row::join(read(base)?, read(new)?), None, Outcome::Fine),
        _ if args.compare => bail!("`-C` takes two CSV files: the base, and the one to compare"),
        [path] if args.replay => (single(read(path)?), None, Outcome::Fine),
        _ if args.replay => bail!("`-R` takes one CSV file"),
        _ => {
            let (measured, outcome) = measure::measure(args, &filters)?;
            let summary = measured.summary();
            (single(measured.rows), Some(summary), outcome)
        }
    };

    let has_values = |&column: &Column| {
        lines.is_empty() || lines.iter().any(|line| line.cells(column) != [&Cell::Absent; 2])
    };
    // A gate that can never match would pass in silence.
    if let Some(column) = filters.columns().find(|column| !has_values(column)) {
        bail!("no row has a value of `{}` to filter by; some need `--as-linux`", column.name());
    }
    let columns: Vec<Column> = match args.output_format {
        _ if !args.emit.is_empty() => args.emit.iter().map(|spec| spec.column).collect(),
        Format::Csv | Format::Json => Column::all().collect(),
        Format::Table => Column::BRIEF.into_iter().filter(has_values).collect(),
    };
    lines.retain(|line| filters.pass_figures(line));
    lines.sort_by(|a, b| a.compare(b, &args.sort));
    if args.top_n > 0 {
        lines.truncate(args.top_n);
    }

    let sheet = Sheet { columns: &columns, lines: &lines, is_comparison: args.compare };
    let mut out = io::BufWriter::new(io::stdout().lock());
    match args.output_format {
        Format::Csv => sheet.write_csv(&mut out)?,
        Format::Json => writeln!(out, "{}", kopsc::printable_json(&sheet.to_json().to_string()))?,
        Format::Table => {
            sheet.write_table(&mut out)?;
            summary.iter().try_for_each(|summary| writeln!(out, "{summary}"))?;
        }
    }
    out.flush()?;
    Ok(outcome)
}
