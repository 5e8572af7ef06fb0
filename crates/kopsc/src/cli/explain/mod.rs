//! `kopsc explain`.

mod pages;

use std::path::PathBuf;

use super::common::{Format, Outcome};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A code such as K0101 [default: list the codes]
    #[arg(value_name = "CODE")]
    subject: Option<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    match &args.subject {
        None => pages::list(args.format)?,
        Some(code) => pages::print(&code.to_string_lossy(), args.format)?,
    }
    Ok(Outcome::Fine)
}
