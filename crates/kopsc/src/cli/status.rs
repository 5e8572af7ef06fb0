//! `kopsc status`, whose report `load` and `unload` share.

use std::io::{self, Write};

use kopsc::load::{LoadError, Loaded, Pinned};
use kopsc::printable;

use super::common::{Format, Outcome};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let modules = match kopsc::load::status() {
        // No module can be in the kernel without it.
        Err(error @ LoadError::NoLoader) => {
            eprintln!("note: {error}");
            Vec::new()
        }
        modules => modules?,
    };
    report(args.format, &modules)
}

pub fn report(format: Format, modules: &[Loaded]) -> anyhow::Result<Outcome> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        version: u32,
        modules: &'a [Loaded],
    }
    let mut out = io::stdout().lock();
    match format {
        Format::Json => {
            writeln!(out, "{}", serde_json::to_string(&Report { version: 1, modules })?)?
        }
        Format::Human if modules.is_empty() => writeln!(out, "no modules are loaded")?,
        Format::Human => modules.iter().try_for_each(|module| describe(&mut out, module))?,
    }
    Ok(Outcome::Fine)
}

fn describe(out: &mut impl Write, module: &Loaded) -> io::Result<()> {
    let state =
        if module.pin.is_some() { "" } else { " (inserted, but not by a complete `kopsc load`)" };
    writeln!(out, "{}{state}", printable(&module.name))?;
    for (kind, list) in [("program", &module.programs), ("map", &module.maps)] {
        for Pinned { name, id, pin, users } in list {
            let usage = if users.is_some_and(|users| users > 0) { ", in use" } else { "" };
            let line = format!("{kind:7} {name} (id {id}{usage}) at {}", pin.display());
            writeln!(out, "  {}", printable(&line))?;
        }
    }
    Ok(())
}
