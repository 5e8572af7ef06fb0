//! `kopsc explain`.

mod pages;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kopsc::Page;

use super::common::{Format, ObjectArgs, Outcome, ensure_read};
use super::verdicts::{self, ObjectReport};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A code such as K0101, an eBPF object or a C file [default: list the codes]
    #[arg(value_name = "CODE|FILE")]
    subject: Option<PathBuf>,

    #[command(flatten)]
    object: ObjectArgs,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    match args.subject.as_deref().map(|subject| (subject, as_code(subject))) {
        None => pages::list(args.format)?,
        Some((_, Some(code))) => pages::print(code, args.format)?,
        Some((path, None)) => return explain_object(path, args),
    }
    Ok(Outcome::Fine)
}

/// A bare word that names no file is taken for a code, even a wrong one.
fn as_code(subject: &Path) -> Option<&str> {
    let word = subject.to_str().filter(|word| !word.contains(['.', '/']))?;
    (Page::of(word).is_some() || !subject.exists()).then_some(word)
}

fn explain_object(path: &Path, args: &Args) -> anyhow::Result<Outcome> {
    let kernel = Arc::new(args.object.kernel()?);
    let object = args.object.open(path, &kernel)?;
    let report = ObjectReport::new(path, &object, kopsc::explain(&object));
    ensure_read(&kernel)?;
    if report.own_types {
        verdicts::note_own_types();
    }
    let outcome = report.outcome();
    match args.format {
        Format::Human => report.print()?,
        Format::Json => verdicts::print_json(&[report])?,
    }
    Ok(outcome)
}
