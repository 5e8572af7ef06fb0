//! `kopsc load`

use std::path::PathBuf;

use anyhow::Context;

use super::common::{Format, Outcome};
use super::status::report;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A module that kopsc wrote
    #[arg(value_name = "MODULE")]
    path: PathBuf,

    /// Pin programs at DIR/PROGRAM and maps at DIR/maps/MAP, in a BPF file system
    #[arg(long, value_name = "DIR")]
    pin: PathBuf,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let name = || args.path.display().to_string();
    let bytes = kopsc::read_file(&args.path).with_context(name)?;
    let loaded = kopsc::load::load(&bytes, &args.pin).with_context(name)?;
    report(args.format, &[loaded])
}
