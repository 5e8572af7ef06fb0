//! What holds the stubs of a loaded module.

use std::io;
use std::os::fd::OwnedFd;

use super::bpf::{self, Kind};
use super::error::Doing;
use super::loader::Loader;
use super::record::Record;
use super::replace::Old;
use super::{LoadError, Pinned};

/// How many references a stub has besides its pin and `stub`.
pub fn count(program: &Pinned, stub: &OwnedFd, loader: &Loader) -> io::Result<usize> {
    let own_pin = usize::from(program.is_in_place(Kind::Program));
    Ok(loader.count_users(stub, bpf::type_and_id(stub)?.0)?.saturating_sub(own_pin))
}

/// A stub that still exists.
pub struct Stub<'a> {
    pub program: &'a Pinned,
    pub arms_timers: bool,
    fd: OwnedFd,
}

pub fn open(record: &Record) -> Result<Vec<Stub<'_>>, LoadError> {
    let mut stubs = Vec::new();
    for (program, facts) in record.loaded.programs.iter().zip(&record.programs) {
        let fd = Kind::Program.by_id(program.id);
        let fd = fd.doing(format_args!("open the program `{}`", program.name))?;
        stubs.extend(fd.map(|fd| Stub { program, arms_timers: facts.arms_timers, fd }));
    }
    Ok(stubs)
}

/// Calls `search` with some stubs, in the form that the search for their users takes.
pub fn with_old<T>(
    stubs: &[&Stub],
    has_successor: impl Fn(&str) -> bool,
    loader: &Loader,
    search: impl FnOnce(&[Old]) -> T,
) -> T {
    let counters = Vec::from_iter(stubs.iter().map(|it| || count(it.program, &it.fd, loader)));
    let old = stubs.iter().zip(&counters).map(|(Stub { program, fd, .. }, users)| Old {
        name: &program.name,
        fd,
        own_link: program.link.as_ref().filter(|it| it.is_in_place(Kind::Link)).map(|it| it.id),
        has_successor: has_successor(&program.name),
        users,
    });
    search(&old.collect::<Vec<_>>())
}
