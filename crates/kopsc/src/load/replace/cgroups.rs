//! Programs that are attached to cgroups without a link.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use kopsc_platform::{Attach, ProgramType as P};

use super::search::{Fate, Search};
use super::sys::{self, raw};
use super::{links, mounts};

#[rustfmt::skip]
const TYPES: [P; 8] = [
    P::CgroupSkb, P::CgroupSock, P::CgroupSockAddr, P::CgroupSockopt, P::CgroupDevice,
    P::CgroupSysctl, P::SockOps, P::Lsm,
];
const ALLOW_MULTI: u32 = 2;

pub fn search(search: &mut Search) -> io::Result<()> {
    let attach_types =
        TYPES.iter().filter(|&&ty| search.seeks(ty)).flat_map(|ty| ty.attach_types());
    let attach_types: Vec<u32> =
        attach_types.filter(|&&at| at != Attach::LsmMac).map(|&at| at as u32).collect();
    if attach_types.is_empty() {
        return Ok(());
    }
    let mut seen = BTreeSet::new();
    for path in mounts::tree("cgroup2", true)? {
        match visit(search, &path, &attach_types, &mut seen) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result?,
        }
    }
    Ok(())
}

fn visit(
    search: &mut Search,
    path: &Path,
    attach_types: &[u32],
    seen: &mut BTreeSet<u64>,
) -> io::Result<()> {
    let folder = Rc::new(File::open(path)?);
    // A cgroup's id is the number of its inode.
    let id = folder.metadata()?.ino();
    if !seen.insert(id) {
        return Ok(());
    }
    for &attach_type in attach_types {
        let entries = sys::query(raw(&*folder), attach_type)?;
        for (program, entry) in search.direct((links::CGROUP, id, attach_type), &entries) {
            let folder = folder.clone();
            let fate = Fate::moves(move |from, to| {
                // Where only one program may be, the kernel takes no name for it.
                let from = (entry.flags & ALLOW_MULTI != 0).then_some(from);
                sys::attach(raw(&*folder), attach_type, entry.flags, from, to)
            });
            search.add(program, format!("the cgroup {path:?}"), fate);
        }
    }
    Ok(())
}
