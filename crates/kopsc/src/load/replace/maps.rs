//! Maps that hold programs: in their entries, or for their sockets.

use std::io;
use std::rc::Rc;

use kopsc_platform::{MapType, ProgramType};

use super::namespaces::Namespace;
use super::search::{Fate, Search};
use super::sys::{self, Map, raw};
use super::{devices, links};

pub fn search(search: &mut Search, dropped: &[u32]) -> io::Result<()> {
    sys::for_each(sys::MAPS, |fd| {
        let map = Rc::new(Map::new(fd)?);
        let is_dropped = dropped.contains(&map.id);
        match map.map_type {
            MapType::PROG_ARRAY => entries(search, &map, is_dropped),
            MapType::DEVMAP | MapType::DEVMAP_HASH | MapType::CPUMAP
                if map.value_size == 8 && search.seeks(ProgramType::Xdp) =>
            {
                entries(search, &map, is_dropped)
            }
            MapType::SOCKMAP | MapType::SOCKHASH => socket_programs(search, &map, is_dropped),
            _ => Ok(()),
        }
    })
}

/// A value's last word is a program: its id when read, and its descriptor when written.
fn entries(search: &mut Search, map: &Rc<Map>, is_dropped: bool) -> io::Result<()> {
    let last = usize::from(map.value_size == 8);
    for key in map.keys()? {
        let Some(value) = map.get(key)? else { continue };
        let Some(program) = search.program(value[last]) else { continue };
        let place = format!("entry {key} of the map {} (`{}`)", map.id, map.name);
        // The kernel looks for a device in the namespace of whoever writes the entry.
        let namespace = match map.map_type {
            MapType::DEVMAP | MapType::DEVMAP_HASH => devices::only_namespace_with(value[0])?,
            _ => Some(Namespace::own()?),
        };
        let map = map.clone();
        let fate = match namespace {
            _ if is_dropped => Fate::Stays,
            None => Fate::Stuck("its device's index does not single out a network namespace"),
            Some(namespace) => Fate::moves(move |from, to| {
                let ([_, id], map) = (sys::info(from)?, &*map);
                let Some(mut value) = map.get(key)?.filter(|value| value[last] == id) else {
                    return Ok(());
                };
                value[last] = raw(to);
                namespace.enter(|| map.set(key, value))
            }),
        };
        search.add(program, place, fate);
    }
    Ok(())
}

fn socket_programs(search: &mut Search, map: &Rc<Map>, is_dropped: bool) -> io::Result<()> {
    let types = [ProgramType::SkSkb, ProgramType::SkMsg];
    for attach_type in types.iter().flat_map(|ty| ty.attach_types()).map(|&attach| attach as u32) {
        let entries = match sys::query(raw(&map.fd), attach_type) {
            // A map has only one of the two kinds of verdict, and no parser unless configured.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EOPNOTSUPP)) => {
                continue;
            }
            entries => entries?,
        };
        for (program, _) in search.direct((links::SOCKMAP, map.id.into(), attach_type), &entries) {
            let (place, map) = (format!("the socket map {} (`{}`)", map.id, map.name), map.clone());
            let swap =
                Fate::moves(move |_, to| sys::attach(raw(&map.fd), attach_type, 0, None, to));
            search.add(program, place, if is_dropped { Fate::Stays } else { swap });
        }
    }
    Ok(())
}
