//! A module takes the place of the one whose pins are in its folder.

use std::os::fd::OwnedFd;
use std::path::Path;

use super::bpf::Kind;
use super::loader::Loader;
use super::publish::Publisher;
use super::record::Record;
use super::replace::{New, Old, Plan, ReplaceError};
use super::{LoadError, state, unload, users};

/// Takes the module to replace out of `records`. What a killed replacement has left beside it is
/// removed, unless that has taken over some pins or attachments already.
pub fn predecessor(
    records: &mut Vec<Record>,
    (name, folder): (&str, &Path),
    loader: &Loader,
) -> Result<Record, LoadError> {
    let is_here = |record: &mut Record| match &record.loaded.pin {
        Some(pin) => pin == folder,
        None => record.loaded.name == name,
    };
    let mut here = Vec::from_iter(records.extract_if(.., is_here));
    let has_pins =
        |record: &Record| record.loaded.programs.iter().any(|it| it.is_in_place(Kind::Program));
    here.sort_by_key(|record| (!record.loaded.incomplete, has_pins(record)));
    let old = here.pop().filter(|old| !old.loaded.incomplete);
    let mut old = old.ok_or_else(|| LoadError::NoPredecessor(folder.into()))?;
    let (rest, others) = (Vec::from_iter(&here), Vec::from_iter(records.iter().chain([&old])));
    if here.iter().any(has_pins) || unload::release(&rest, &others, loader).is_err() {
        return Err(LoadError::Interrupted(folder.into()));
    }
    unload::remove(&rest, &others)?;
    state::refresh(&mut old, loader)?;
    Ok(old)
}

/// Gives the new stubs all that the old ones are attached to, and their pins. After a failure the
/// old ones have all that again.
pub fn take_over(new: &mut Publisher, old: &Record) -> Result<(), LoadError> {
    let stubs = users::open(old)?;
    let is_kept = |id: &u32| new.maps.iter().any(|held| held.map.id == *id);
    let dropped = Vec::from_iter(old.own_arrays().filter(|id| !is_kept(id)));
    let chosen = new.chosen;
    let has_successor = |name: &str| chosen.iter().any(|it| it.program.name == name);
    let moved = users::with_old(&Vec::from_iter(&stubs), has_successor, new.loader, |programs| {
        move_all(new, old, programs, &dropped)
    });
    moved.map_err(|error| match error {
        LoadError::Replace(ReplaceError::Unknown { program, suspects, .. })
            if stubs.iter().any(|it| it.arms_timers && it.program.name == program) =>
        {
            LoadError::TimersStay { program, suspects }
        }
        error => error,
    })
}

fn move_all(
    new: &mut Publisher,
    old: &Record,
    programs: &[Old],
    dropped: &[u32],
) -> Result<(), LoadError> {
    let plan = Plan::find(programs, dropped)?;
    let places = Vec::from_iter(
        programs.iter().map(|it| new.chosen.iter().position(|new| new.program.name == it.name)),
    );
    let successor = |place: &Option<usize>| {
        let (program, fd) = (new.chosen[(*place)?].program, &new.stubs[(*place)?]);
        Some(New { fd, hook: program.hook, section: &program.section })
    };
    // An old link lasts only as long as something holds it, and its pin is about to go.
    let old_links: Vec<OwnedFd> =
        programs.iter().filter_map(|it| Kind::Link.by_id(it.own_link?).ok().flatten()).collect();
    let mut moved = plan.carry_out(&Vec::from_iter(places.iter().map(successor)))?;
    let links = places.into_iter().zip(moved.links.drain(..));
    let Err(error) = new.finish(links.filter_map(|(place, link)| place.zip(link)).collect(), true)
    else {
        new.record.loaded.moved = moved.attachments();
        return Ok(());
    };
    let restored = old.pin(true).and(moved.undo().map_err(Into::into));
    drop(old_links);
    Err(error.after_undoing(restored))
}
