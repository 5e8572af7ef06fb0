//! Lists and removes the modules that are in the kernel.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use super::error::Doing;
use super::loader::{self, Loader};
use super::pins::{PROGRAM, Record};
use super::{LoadError, Loaded, bpf, state};

/// The kernel lists here the modules that use the loader's exports.
const HOLDERS: &str = "/sys/module/kops/holders";

/// The kernel lets go of what has just been detached or unpinned only after a grace period.
const WAIT_FOR_USERS: Duration = Duration::from_secs(1);
const WAIT_FOR_STUBS: Duration = Duration::from_secs(20);

/// Every module that kopsc wrote and that is in the kernel, by name.
pub fn status() -> Result<Vec<Loaded>, LoadError> {
    let loader = Loader::open()?;
    let mut modules = Vec::new();
    for entry in fs::read_dir(HOLDERS).doing(format_args!("list {HOLDERS}"))? {
        let name = entry.doing(format_args!("list {HOLDERS}"))?.file_name();
        match record(&loader, &name.to_string_lossy()) {
            Err(LoadError::NotLoaded(_)) => {}
            record => modules.push(record?.loaded),
        }
    }
    modules.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(modules)
}

/// Removes a module and its pins, and returns what it was. While one of its programs is in use,
/// nothing is changed.
pub fn unload(name: &str) -> Result<Loaded, LoadError> {
    let (loader, name) = (Loader::open()?, kopsc_elf::module_name(name));
    let record = retry(WAIT_FOR_USERS, || {
        let record = record(&loader, &name)?;
        match record.loaded.programs.iter().find(|program| program.users != Some(0)) {
            Some(program) => Err(LoadError::InUse { name: program.name.clone(), id: program.id }),
            None => Ok(record),
        }
    })?;
    remove(&record)?;
    Ok(record.loaded)
}

pub(super) fn remove(record: &Record) -> Result<(), LoadError> {
    let name = &record.loaded.name;
    record.unpin()?;
    retry(WAIT_FOR_STUBS, || match loader::remove_module(name) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(LoadError::Held(name.clone()))
        }
        result => result.doing(format_args!("remove the module `{name}`")),
    })
}

fn retry<T>(
    limit: Duration,
    mut attempt: impl FnMut() -> Result<T, LoadError>,
) -> Result<T, LoadError> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(LoadError::InUse { .. } | LoadError::Held(_)) if start.elapsed() < limit => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

/// A module's record, with its programs and its heap as they are now.
fn record(loader: &Loader, name: &str) -> Result<Record, LoadError> {
    let read = |note: Vec<u8>| match note.as_slice() {
        [] => Ok(Record::default()),
        json => Ok(serde_json::from_slice(json)?),
    };
    let mut record = match loader.note(name).and_then(read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(LoadError::NotLoaded(name.into()))
        }
        record => record.doing(format_args!("ask the loader about `{name}`")),
    }?;
    record.loaded.name = name.into();
    for program in &mut record.loaded.programs {
        let own_pin = usize::from(program.is_in_place(PROGRAM));
        let references = bpf::program_by_id(program.id).and_then(|stub| match stub {
            Some(stub) => loader.count_users(&stub, bpf::type_and_id(&stub)?.0),
            None => Ok(0),
        });
        let references =
            references.doing(format_args!("examine the program `{}`", program.name))?;
        program.users = Some(references.saturating_sub(own_pin));
    }
    if record.loaded.pin.is_some() {
        state::refresh(&mut record, loader)?;
    }
    Ok(record)
}
