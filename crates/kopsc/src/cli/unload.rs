//! `kopsc unload`

use std::io::{self, Write};

use super::common::{Format, Outcome};
use super::interrupt;
use super::status::report;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The module's name, as `kopsc status` shows it
    name: String,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let name = args.name.strip_suffix(".ko").unwrap_or(&args.name);
    let unloaded = interrupt::held_off(|| kopsc::load::unload(name))?;
    if args.format == Format::Json {
        return report(args.format, &[unloaded]);
    }
    writeln!(io::stdout(), "unloaded {}", unloaded.name)?;
    Ok(Outcome::Fine)
}
