//! Flags and outcomes that several commands share.

use std::path::Path;

use anyhow::Context;
use kopsc::{InputError, Object, Selection};
use kopsc_platform::Hook;

use super::verdicts::{self, ObjectReport};

/// How a command that did its job ends. One that could not do it returns an error, and exits 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// All is well.
    Fine = 0,
    /// A program is rejected or unsupported.
    Refused = 1,
    /// Some of the job could not be done, and the command has said why.
    Failed = 2,
}

/// The form of a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Human,
    /// For programs
    Json,
}

#[derive(Debug, clap::Args)]
pub struct ObjectArgs {
    /// Take only this program of the object
    #[arg(long, value_name = "NAME")]
    program: Option<String>,

    /// Name the type of a section with an unusual name, such as `classifier=xdp`
    #[arg(long = "type", value_name = "SECTION=TYPE", value_parser = section_hook)]
    hooks: Vec<(String, Hook)>,

    /// Set the first value of a global variable
    #[arg(short = 'G', value_name = "NAME=VALUE", value_parser = global_value)]
    globals: Vec<(String, i128)>,
}

impl ObjectArgs {
    /// Reads an object and applies these flags. The error does not name the file.
    pub fn read(&self, path: &Path) -> Result<Object, InputError> {
        let (program, hooks, globals) =
            (self.program.clone(), self.hooks.clone(), self.globals.clone());
        let mut object = kopsc::read_object(path)?;
        Selection { program, hooks, globals }.apply(&mut object)?;
        Ok(object)
    }

    /// As [`read`](Self::read), with an error that names the file.
    pub fn open(&self, path: &Path) -> anyhow::Result<Object> {
        self.read(path).with_context(|| path.display().to_string())
    }
}

fn section_hook(text: &str) -> Result<(String, Hook), String> {
    let (section, name) = text.rsplit_once('=').ok_or("expected SECTION=TYPE")?;
    let known = || Hook::section_names().collect::<Vec<_>>().join(", ");
    let hook =
        Hook::of_section(name).ok_or_else(|| format!("the supported types are {}", known()))?;
    Ok((section.into(), hook))
}

fn global_value(text: &str) -> Result<(String, i128), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let value = value.trim();
    let number = match (value, value.strip_prefix("0x").or(value.strip_prefix("0X"))) {
        ("true", _) => Ok(1),
        ("false", _) => Ok(0),
        (_, Some(hex)) => i128::from_str_radix(hex, 16),
        (_, None) => value.parse(),
    };
    Ok((name.trim().into(), number.map_err(|_| "the value must be a whole number, true or false")?))
}

/// Prints why an object is refused, as `kopsc check` would.
pub fn refuse(path: &Path, refusal: &kopsc::Refusal, format: Format) -> anyhow::Result<Outcome> {
    let report = ObjectReport::new(path, Ok(refusal.reports.clone()));
    match format {
        Format::Human => report.print()?,
        Format::Json => verdicts::print_json(&[report])?,
    }
    Ok(Outcome::Refused)
}
