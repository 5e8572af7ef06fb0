//! Removes modules from the kernel.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::bpf::Kind;
use super::error::Doing;
use super::loader::{self, Loader};
use super::record::Record;
use super::replace::{Plan, ReplaceError};
use super::users::{self, Stub};
use super::{LoadError, Loaded, slots, state};

/// The kernel lets go of a stub only after a grace period.
const WAIT_FOR_STUBS: Duration = Duration::from_secs(20);

/// Removes a module with its pins and links, and returns what it was. While one of its programs is
/// in use otherwise, nothing is changed.
pub fn unload(name: &str) -> Result<Loaded, LoadError> {
    let (loader, name) = (Loader::open_alone()?, kopsc_elf::module_name(name));
    // A replacement that was killed leaves two of one name.
    let (mut own, others): (Vec<_>, _) =
        Record::all(&loader)?.into_iter().partition(|it| it.loaded.name == name);
    own.sort_by_key(|record| !record.loaded.incomplete);
    own.iter_mut().try_for_each(|record| state::refresh(record, &loader))?;
    let last = own.last().ok_or(LoadError::NotLoaded(name))?;
    let (own, others) = (Vec::from_iter(&own), Vec::from_iter(&others));
    release(&own, &others, &loader)?;
    remove(&own, &others)?;
    Ok(last.loaded.clone())
}

/// Succeeds if only what goes with the modules holds their stubs. Timers are got rid of.
pub(super) fn release(
    records: &[&Record],
    others: &[&Record],
    loader: &Loader,
) -> Result<(), LoadError> {
    records.iter().for_each(|record| record.discard_draft());
    let stubs = records.iter().map(|record| users::open(record)).collect::<Result<Vec<_>, _>>()?;
    // After a killed replacement, the other module in the folder still makes these tail calls.
    let is_beside = |other: &&&Record| {
        records.iter().any(|it| it.loaded.incomplete && it.loaded.pin == other.loaded.pin)
    };
    let busy = Vec::from_iter(others.iter().filter(is_beside).flat_map(|it| it.own_arrays()));
    let arrays = records.iter().flat_map(|record| record.own_arrays());
    let arrays = Vec::from_iter(arrays.filter(|array| !busy.contains(array)));
    let search = |stubs: &[&Stub]| {
        users::with_old(stubs, |_| false, loader, |old| Plan::find(old, &arrays).map(drop))
    };
    let in_use = |error| match error {
        ReplaceError::Stuck { program, place, .. } => LoadError::InUse { program, by: place },
        ReplaceError::Unknown { program, suspects, .. } => {
            LoadError::InUse { program, by: suspects }
        }
        error => error.into(),
    };
    let (timed, plain): (Vec<_>, Vec<_>) = stubs.iter().flatten().partition(|it| it.arms_timers);
    search(&plain).map_err(in_use)?;
    match search(&timed) {
        Err(ReplaceError::Unknown { .. }) => {}
        result => return result.map_err(in_use),
    }
    // The kernel cancels a map's timers once no pin or process holds the map.
    let maps =
        records.iter().flat_map(|record| record.all_maps()).filter(|(_, map)| map.has_timers);
    let maps = Vec::from_iter(maps.map(|(map, _)| map).filter(|map| map.is_in_place(Kind::Map)));
    maps.iter().try_for_each(|map| map.remove(Kind::Map))?;
    let Err(error) = search(&timed) else { return Ok(()) };
    let mut unpinned = maps.iter().filter(|map| !map.is_in_place(Kind::Map));
    unpinned.try_for_each(|map| map.make(Kind::Map, None))?;
    Err(match error {
        ReplaceError::Unknown { program, suspects, .. } => LoadError::Timers { program, suspects },
        error => in_use(error),
    })
}

/// Pins that one of the `others` lists stay. This process must have none of the stubs open.
pub(super) fn remove(records: &[&Record], others: &[&Record]) -> Result<(), LoadError> {
    for record in records {
        slots::empty(record)?;
        record.unpin(others)?;
    }
    records.iter().try_for_each(|record| remove_module(record))
}

fn remove_module(record: &Record) -> Result<(), LoadError> {
    let (start, name) = (Instant::now(), &record.loaded.name);
    loop {
        match loader::remove_module(&record.module) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result.doing(format_args!("remove the module `{name}`")),
        }
        if start.elapsed() > WAIT_FOR_STUBS {
            return Err(LoadError::Held(name.clone()));
        }
        thread::sleep(Duration::from_millis(5));
    }
}
