//! `kopsc check`.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use goblin::elf::header::{EM_BPF, EM_NONE, header64};
use kopsc::InputError;

use super::common::{Format, ObjectArgs, Outcome, ensure_read};
use super::verdicts::{self, ObjectReport};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// eBPF objects, C files, or folders to search for objects named `*.o`
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    object: ObjectArgs,

    /// Give the verdict of this release of Linux (6.1 or 6.12) instead of kopsc's own
    #[arg(long, value_name = "VERSION")]
    as_linux: Option<kopsc::Linux>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let mut reports = Vec::new();
    let (mut outcome, mut is_noted) = (Outcome::Fine, false);
    let mut options = kopsc::CheckOptions::default();
    options.as_linux = args.as_linux;
    let kernel = Arc::new(args.object.kernel()?);
    for (path, found) in args.paths.iter().flat_map(|path| expand(path)) {
        let report = match found.and_then(|()| args.object.read(&path, &kernel)) {
            Ok(object) => ObjectReport::new(&path, &object, kopsc::check_with(&object, &options)),
            Err(error) => ObjectReport::unreadable(&path, &error),
        };
        ensure_read(&kernel)?;
        if report.own_types && !is_noted {
            verdicts::note_own_types()?;
            is_noted = true;
        }
        outcome = outcome.max(report.outcome());
        match args.format {
            Format::Human => report.print()?,
            Format::Json => reports.push(report),
        }
    }
    if args.format == Format::Json {
        verdicts::print_json(&reports)?;
    }
    Ok(outcome)
}

/// A file to check, or a folder with the reason why it gave none.
type Found = (PathBuf, Result<(), InputError>);

fn expand(path: &Path) -> Vec<Found> {
    if !path.is_dir() {
        return vec![(path.into(), Ok(()))];
    }
    let mut found = Vec::new();
    search(path, &mut found);
    if found.is_empty() {
        found.push((
            path.into(),
            Err(io::Error::other("this folder holds no eBPF object named `*.o`").into()),
        ));
    }
    found
}

/// Goes by name, and follows no link to a folder, so that it ends.
fn search(folder: &Path, found: &mut Vec<Found>) {
    let mut entries = match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(error) => return found.push((folder.into(), Err(error.into()))),
    };
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            search(&path, found);
        } else if path.extension().is_some_and(|e| e == "o")
            && path.is_file()
            && !is_for_another_machine(&path)
        {
            found.push((path, Ok(())));
        }
    }
}

/// A build folder has host objects too. A damaged file is not one of them, and is reported.
fn is_for_another_machine(path: &Path) -> bool {
    let mut header = [0; header64::SIZEOF_EHDR];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && goblin::elf::Elf::parse_header(&header)
            .is_ok_and(|header| ![EM_BPF, EM_NONE].contains(&header.e_machine))
}
