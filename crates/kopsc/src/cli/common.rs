//! Flags and outcomes that several commands share.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, bail};
use kopsc::kernel::LazyKernel;
use kopsc::{Clang, Object, Selection, printable};
use kopsc_elf::{GlobalError, Unfit};

use super::config::{Config, ConfigArgs};
use super::numbers::{address, number};
use super::verdicts::{self, ObjectReport};
use super::{interrupt, text_file, types};

/// How a command that did its job ends. One that could not do it returns an error, and exits 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// All is well.
    Fine = 0,
    /// A program is rejected or unsupported, or the command found what it looks for.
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

/// Tells the user something on standard error, where nothing is lost if that is closed.
pub fn note(text: impl ToString) {
    let _ = writeln!(io::stderr(), "note: {}", printable(&text.to_string()));
}

/// Whether a report on standard output gets colour.
pub fn use_color() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

#[derive(Debug, clap::Args)]
pub struct ObjectArgs {
    /// Take only this program of the object
    #[arg(long, value_name = "NAME")]
    pub program: Option<String>,

    /// Name the type of a section with an unusual name, such as `mine=xdp` or `mine=fentry/tcp_connect`
    #[arg(long = "type", value_name = "SECTION=TYPE", value_parser = types::parse)]
    types: Vec<(String, String)>,

    /// Set the first value of a global variable, or of those that the lines of `@FILE` name
    #[arg(short = 'G', long = "set-global-vars", value_name = "NAME=VALUE", value_parser = globals)]
    globals: Vec<Globals>,

    /// Give a map this number of entries, as where its declaration leaves that to a loader
    #[arg(long, value_name = "MAP=N", value_parser = max_entries)]
    max_entries: Vec<(String, u32)>,

    /// Accept loops that are not proven to end, and cancel a run that takes too long. A heap implies it
    #[arg(long)]
    cancel: bool,

    /// Where processes map the heap: a multiple of its size, and of 4 GiB [default: 0x200000000000]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    heap_address: Option<u64>,

    /// Keep pointers into the heap as offsets, and not as the addresses that a process has
    #[arg(long)]
    no_translate: bool,

    /// A root with the target kernel's boot/ and lib/modules/ [default: the running kernel]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,

    /// The target kernel's BTF: a file of it, or an ELF file or boot image that has it
    #[arg(long, value_name = "FILE")]
    btf: Option<PathBuf>,

    /// For C input: look for headers in this folder
    #[arg(short = 'I', value_name = "DIR")]
    include_folders: Vec<PathBuf>,

    /// For C input: define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    macros: Vec<OsString>,

    #[command(flatten)]
    config: ConfigArgs,

    #[arg(skip)]
    loaded: OnceLock<Config>,
}

/// What one `-G` sets.
#[derive(Clone, Debug)]
pub struct Globals(pub Vec<(String, i128)>);

impl ObjectArgs {
    /// The kernel that these flags name.
    pub fn kernel(&self) -> anyhow::Result<LazyKernel> {
        Ok(LazyKernel::new(self.kernel.as_deref(), self.btf.as_deref())?)
    }

    /// What `-G` sets.
    pub fn globals(&self) -> Vec<(String, i128)> {
        self.globals.iter().flat_map(|flag| flag.0.clone()).collect()
    }

    /// What compiles C input.
    pub fn clang(&self) -> Clang {
        let mut clang = Clang::default();
        (clang.include_folders, clang.macros) = (self.include_folders.clone(), self.macros.clone());
        clang
    }

    /// The arguments with which another command reads the object at `path` in the same way.
    #[cfg(feature = "z3")]
    pub fn words(&self, path: &Path) -> Vec<OsString> {
        use std::ffi::OsStr;
        let flag = |name: &str, value: &OsStr| [OsStr::new(name), value].join(OsStr::new("="));
        let is_flag = path.as_os_str().as_encoded_bytes().starts_with(b"-");
        let mut words = vec![Path::new(if is_flag { "." } else { "" }).join(path).into()];
        words.extend(self.types.iter().map(|(name, ty)| format!("--type={name}={ty}").into()));
        let globals = self.globals.iter().flat_map(|flag| &flag.0);
        words.extend(globals.map(|(name, value)| format!("-G{name}={value}").into()));
        let sizes = self.max_entries.iter();
        words.extend(sizes.map(|(name, entries)| format!("--max-entries={name}={entries}").into()));
        words.extend(self.include_folders.iter().map(|folder| flag("-I", folder.as_ref())));
        words.extend(self.macros.iter().map(|definition| flag("-D", definition)));
        words.extend(self.cancel.then(|| "--cancel".into()));
        words.extend(self.heap_address.map(|at| format!("--heap-address={at:#x}").into()));
        words.extend(self.no_translate.then(|| "--no-translate".into()));
        let paths =
            [("--kernel", &self.kernel), ("--btf", &self.btf), ("--config", &self.config.config)];
        words.extend(
            paths.iter().filter_map(|(name, path)| Some(flag(name, path.as_ref()?.as_ref()))),
        );
        words.extend(self.config.no_config.then(|| "--no-config".into()));
        words
    }

    /// The configuration that these flags select. It is read once.
    pub fn config(&self) -> anyhow::Result<&Config> {
        match self.loaded.get() {
            Some(config) => Ok(config),
            None => self.config.load().map(|config| self.loaded.get_or_init(|| config)),
        }
    }

    /// Reads an object, and applies the configuration and then these flags. The error does not
    /// name the file.
    pub fn read(&self, path: &Path, kernel: &Arc<LazyKernel>) -> anyhow::Result<Object> {
        Ok(self.read_configured(path, kernel, self.program.clone())?.0)
    }

    /// As [`read`](Self::read), for a command on one file: the error names it, and a note names
    /// the globals that the configuration set.
    pub fn open(&self, path: &Path, kernel: &Arc<LazyKernel>) -> anyhow::Result<Object> {
        self.open_with(path, kernel, self.program.clone())
    }

    /// As [`open`](Self::open), and keeps only `program` if that is given.
    pub fn open_with(
        &self,
        path: &Path,
        kernel: &Arc<LazyKernel>,
        program: Option<String>,
    ) -> anyhow::Result<Object> {
        let config = self.config()?;
        let read = self.read_configured(path, kernel, program);
        ensure_read(kernel)?;
        let (object, set) = read.with_context(|| path.display().to_string())?;
        if !set.is_empty() {
            let text = format!("{} sets {}", config.path.display(), set.join(", "));
            note(text);
        }
        Ok(object)
    }

    fn read_configured(
        &self,
        path: &Path,
        kernel: &Arc<LazyKernel>,
        program: Option<String>,
    ) -> anyhow::Result<(Object, Vec<&str>)> {
        let config = self.config()?;
        let read = || kopsc::read_object_with(path, Some(kernel.clone()), &self.clang());
        // clang's headers lie in a temporary folder.
        let mut object = if Clang::takes(path) { interrupt::held_off(read) } else { read() }?;
        let globals = self.globals();
        let mut set = Vec::new();
        for (name, value) in &config.globals {
            if globals.iter().any(|flag| flag.0 == *name) {
                continue;
            }
            match object.set_global(name, *value) {
                Ok(()) => set.push(name.as_str()),
                // One file serves all the objects of a project.
                Err(GlobalError::Missing(_)) => {}
                Err(error) => bail!("{}: {error}", config.path.display()),
            }
        }
        let types = [&config.types[..], &self.types].concat();
        // Preparing safe Rust is costly, and without a program array no program can reach another.
        let links = |map: &kopsc_elf::Map| map.def.map_type == kopsc_platform::MapType::PROG_ARRAY;
        let is_alone = object.is_safe_rust && !object.maps.values().iter().any(links);
        let program = program.or_else(|| self.program.clone().filter(|_| is_alone));
        let selection = Selection {
            program,
            types,
            globals,
            max_entries: self.max_entries.clone(),
            cancel: self.cancel || config.cancel,
            heap_address: self.heap_address.or(config.heap_address),
            no_translate: self.no_translate || config.no_translate,
        };
        selection.apply(&mut object)?;
        Ok((object, set))
    }
}

/// Fails unless witnesses can be searched for.
pub fn ensure_witnesses() -> anyhow::Result<()> {
    #[cfg(feature = "z3")]
    return Ok(kopsc::ensure_solver()?);
    #[cfg(not(feature = "z3"))]
    Err(kopsc::Feature::Z3.missing_for("`--witness`").into())
}

/// Fails if a file of the kernel turned out to be unreadable, which voids what was made without it.
pub fn ensure_read(kernel: &LazyKernel) -> anyhow::Result<()> {
    match kernel.failure() {
        Some(error) => bail!("{error}"),
        None => Ok(()),
    }
}

pub fn globals(text: &str) -> Result<Globals, String> {
    let assignment = |text: &str| {
        let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
        Ok((name.trim().into(), number(value)?))
    };
    text_file::parse_each(text, assignment).map(Globals)
}

fn max_entries(text: &str) -> Result<(String, u32), String> {
    let (name, entries) = text.split_once('=').ok_or("expected MAP=N")?;
    let entries = u32::try_from(number(entries)?).ok().filter(|&entries| entries > 0);
    Ok((name.trim().into(), entries.ok_or("a map has from 1 to 4294967295 entries")?))
}

/// Fails if `fitness` lacks something that a flag can give. What no flag mends is a refusal, which
/// [`verify`] and compiling report.
pub fn ensure_known(path: &Path, fitness: Result<(), Unfit>) -> anyhow::Result<()> {
    match fitness {
        Ok(()) | Err(Unfit::BigEndian) => Ok(()),
        Err(lack @ (Unfit::UnknownValue(_) | Unfit::NoKernelTypes(_) | Unfit::OwnTypes)) => {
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
        verdicts::note_own_types();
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
