//! Loads a module beside the one that it will succeed, for callers that hand over by themselves.

use std::path::Path;

use kopsc_elf::Module;

use super::loader::Loader;
use super::record::Record;
use super::{Job, LoadError, Loaded, Settings, insert, running, unload};

/// As [`load_with`](super::load_with), but the module whose pins are in `old` may have the same name.
pub fn load(
    bytes: &[u8],
    folder: &Path,
    settings: &Settings,
    old: &Path,
) -> Result<Loaded, LoadError> {
    let (module, settings) = (&Module::read(bytes)?, &settings.checked()?);
    running::check_cpu(&module.description)?;
    let loader = &Loader::open_alone()?;
    let (old, others) = split(loader, old)?;
    let (name, bytes) = insert::named(bytes, &module.description.name, &others, old.first())?;
    let mut record = Record::default();
    let job = Job { module, folder, settings, loader, predecessor: None };
    job.run(name, &bytes, &mut record).map_err(|error| {
        let inserted = Vec::from_iter((!record.module.is_empty()).then_some(&record));
        error.after_undoing(unload::remove(&inserted, &Vec::from_iter(others.iter().chain(&old))))
    })?;
    Ok(record.loaded)
}

/// Removes the module whose pins are in `folder`, if there is one, and no other of its name.
pub fn remove(folder: &Path) -> Result<(), LoadError> {
    let loader = Loader::open_alone()?;
    let (own, others) = split(&loader, folder)?;
    let (own, others) = (Vec::from_iter(&own), Vec::from_iter(&others));
    if own.is_empty() {
        return Ok(());
    }
    unload::release(&own, &others, &loader)?;
    unload::remove(&own, &others)
}

/// The modules whose pins are in `folder`, and the others.
fn split(loader: &Loader, folder: &Path) -> Result<(Vec<Record>, Vec<Record>), LoadError> {
    Ok(Record::all(loader)?.into_iter().partition(|it| it.loaded.pin.as_deref() == Some(folder)))
}
