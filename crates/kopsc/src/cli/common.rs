//! Flags and outcomes that several commands share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use kopsc::kernel::LazyKernel;
use kopsc::{InputError, Object, Selection};
use kopsc_elf::Unfit;

use super::types;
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

    /// Name the type of a section with an unusual name, such as `mine=xdp` or `mine=fentry/tcp_connect`
    #[arg(long = "type", value_name = "SECTION=TYPE", value_parser = types::parse)]
    types: Vec<(String, String)>,

    /// Set the first value of a global variable
    #[arg(short = 'G', value_name = "NAME=VALUE", value_parser = global_value)]
    globals: Vec<(String, i128)>,

    /// A root with the target kernel's boot/ and lib/modules/ [default: the running kernel]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,

    /// The target kernel's BTF: a file of it, or an ELF file or boot image that has it
    #[arg(long, value_name = "FILE")]
    btf: Option<PathBuf>,
}

impl ObjectArgs {
    /// The kernel that these flags name.
    pub fn kernel(&self) -> anyhow::Result<LazyKernel> {
        Ok(LazyKernel::new(self.kernel.as_deref(), self.btf.as_deref())?)
    }

    /// Reads an object and applies these flags. The error does not name the file.
    pub fn read(&self, path: &Path, kernel: &Arc<LazyKernel>) -> Result<Object, InputError> {
        let (program, types, globals) =
            (self.program.clone(), self.types.clone(), self.globals.clone());
        let mut object = kopsc::read_object_for(path, kernel.clone())?;
        Selection { program, types, globals }.apply(&mut object)?;
        Ok(object)
    }

    /// As [`read`](Self::read), with an error that names the file.
    pub fn open(&self, path: &Path, kernel: &Arc<LazyKernel>) -> anyhow::Result<Object> {
        let object = self.read(path, kernel);
        ensure_read(kernel)?;
        object.with_context(|| path.display().to_string())
    }
}

/// Fails if a file of the kernel turned out to be unreadable, which voids what was made without it.
pub fn ensure_read(kernel: &LazyKernel) -> anyhow::Result<()> {
    match kernel.failure() {
        Some(error) => bail!("{error}"),
        None => Ok(()),
    }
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

/// Fails if `fitness` lacks something that a flag can give. What no flag mends is a refusal, which
/// [`verify`] and compiling report.
pub fn ensure_known(path: &Path, fitness: Result<(), Unfit>) -> anyhow::Result<()> {
    match fitness {
        Ok(()) | Err(Unfit::BigEndian | Unfit::NestedMap(_)) => Ok(()),
        Err(lack @ (Unfit::UnknownValue(_) | Unfit::NoKernelTypes(_))) => {
            Err(lack).with_context(|| path.display().to_string())
        }
    }
}

/// Verifies an object, or prints why it is refused as `kopsc check` would.
pub fn verify<'a>(
    path: &Path,
    object: &'a Object,
    kernel: &LazyKernel,
    format: Format,
) -> anyhow::Result<Option<kopsc::Verified<'a>>> {
    let outcome = kopsc::verify(object);
    ensure_read(kernel)?;
    if object.kernel.lacked_types() {
        verdicts::note_own_types()?;
    }
    if let Err(refusal) = &outcome {
        let report = ObjectReport::new(path, object, refusal.reports.clone());
        match format {
            Format::Human => report.print()?,
            Format::Json => verdicts::print_json(&[report])?,
        }
    }
    Ok(outcome.ok())
}
