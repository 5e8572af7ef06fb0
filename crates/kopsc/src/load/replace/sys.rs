//! The system calls that list and change attachments. Each array is the start of a struct of the
//! kernel's, which takes the rest to be zero.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use kopsc_platform::MapType;

use crate::load::attach::sys::checked;
pub use crate::load::attach::sys::{pair, raw};
use crate::load::bpf::{bpf, open};

const MAP_LOOKUP_ELEM: i32 = 1;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_GET_NEXT_KEY: i32 = 4;
const PROG_ATTACH: i32 = 8;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const PROG_QUERY: i32 = 16;
const LINK_UPDATE: i32 = 29;
const REPLACE: u32 = 4;

/// The commands that list and open one kind of object.
pub struct Kind {
    next_id: i32,
    by_id: i32,
}

pub const MAPS: Kind = Kind { next_id: 12, by_id: 14 };
pub const LINKS: Kind = Kind { next_id: 31, by_id: 30 };

/// An object that is still being made counts as absent.
fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EAGAIN)) => Ok(None),
        result => result.map(Some),
    }
}

pub fn for_each(kind: Kind, mut visit: impl FnMut(OwnedFd) -> io::Result<()>) -> io::Result<()> {
    let mut ids = [0u32; 2];
    // SAFETY: there is no address.
    while if_present(unsafe { bpf(kind.next_id, &mut ids) })?.is_some() {
        ids = [ids[1], 0];
        // SAFETY: there is no address, and the command returns a descriptor.
        if_present(unsafe { open(kind.by_id, &mut ids) })?.map_or(Ok(()), &mut visit)?;
    }
    Ok(())
}

/// The first words of a program's, a map's or a link's description.
pub fn info<const N: usize>(fd: &OwnedFd) -> io::Result<[u32; N]> {
    let mut info = [0; N];
    let mut attr = [pair(raw(fd), 4 * N as u32), info.as_mut_ptr() as u64];
    // SAFETY: `info` has the size given, and any address in it is null.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut attr)? };
    Ok(info)
}

pub fn update_link(link: &OwnedFd, from: &OwnedFd, to: &OwnedFd) -> io::Result<()> {
    // SAFETY: there is no address.
    unsafe { bpf(LINK_UPDATE, &mut [raw(link), raw(to), REPLACE, raw(from)]).map(drop) }
}

/// `target` is a descriptor or a device's index, as `attach_type` demands.
pub fn attach(
    target: u32,
    attach_type: u32,
    flags: u32,
    replaced: Option<&OwnedFd>,
    program: &OwnedFd,
) -> io::Result<()> {
    let (flags, replaced) = replaced.map_or((flags, 0), |old| (flags | REPLACE, raw(old)));
    // SAFETY: there is no address.
    unsafe { bpf(PROG_ATTACH, &mut [target, raw(program), attach_type, flags, replaced]).map(drop) }
}

/// An attached program. Only tcx and netkit report its link, and only cgroups its flags.
#[derive(Clone, Copy)]
pub struct Entry {
    pub program: u32,
    pub link: u32,
    pub flags: u32,
}

pub fn query(target: u32, attach_type: u32) -> io::Result<Vec<Entry>> {
    /// A hook holds at most 64 programs, and one query covers up to ten LSM hooks of a cgroup.
    const ROOM: usize = 640;
    let mut lists = [[0u32; ROOM]; 3];
    let [programs, flags, links] = lists.each_mut().map(|list| list.as_mut_ptr() as u64);
    let mut attr = [pair(target, attach_type), 0, programs, ROOM as u64, flags, links, 0, 0];
    // SAFETY: each list has the room given, and `attr` has every member that the kernel writes.
    unsafe { bpf(PROG_QUERY, &mut attr)? };
    let [programs, flags, links] = &lists;
    let entry = |i: usize| Entry { program: programs[i], link: links[i], flags: flags[i] };
    Ok((0..ROOM.min(attr[3] as usize)).map(entry).collect())
}

pub struct Map {
    pub fd: OwnedFd,
    pub id: u32,
    pub map_type: MapType,
    pub name: String,
    pub value_size: u32,
    /// Whether its keys have 4 bytes, and its values at most 8.
    is_small: bool,
}

impl Map {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let [map_type, id, key_size, value_size, _, _, name @ ..] = info::<10>(&fd)?;
        let name = name.iter().flat_map(|word| word.to_ne_bytes()).take_while(|&byte| byte != 0);
        let (map_type, name) = (MapType(map_type), name.map(char::from).collect());
        // Others may have a value for each CPU.
        let types = [MapType::PROG_ARRAY, MapType::DEVMAP, MapType::DEVMAP_HASH, MapType::CPUMAP];
        let is_small = types.contains(&map_type) && key_size == 4 && value_size <= 8;
        Ok(Self { fd, id, map_type, name, value_size, is_small })
    }

    fn access(&self, command: i32, key: Option<u32>, value: &mut [u32; 2]) -> io::Result<()> {
        if !self.is_small {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let key = key.as_ref().map_or(0, |key| key as *const u32 as u64);
        // SAFETY: `key` is null or holds a key, and `value` has room for a key or a value.
        unsafe {
            bpf(command, &mut [raw(&self.fd).into(), key, value.as_mut_ptr() as u64]).map(drop)
        }
    }

    pub fn keys(&self) -> io::Result<Vec<u32>> {
        let (mut keys, mut next) = (Vec::new(), [0; 2]);
        while if_present(self.access(MAP_GET_NEXT_KEY, keys.last().copied(), &mut next))?.is_some()
        {
            keys.push(next[0]);
        }
        // A hash starts again after a key that has been deleted meanwhile.
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    pub fn get(&self, key: u32) -> io::Result<Option<[u32; 2]>> {
        let mut value = [0; 2];
        Ok(if_present(self.access(MAP_LOOKUP_ELEM, Some(key), &mut value))?.map(|()| value))
    }

    pub fn set(&self, key: u32, mut value: [u32; 2]) -> io::Result<()> {
        self.access(MAP_UPDATE_ELEM, Some(key), &mut value)
    }
}

pub fn route_socket() -> io::Result<OwnedFd> {
    let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
    // SAFETY: the call takes no address, and nothing else owns a new descriptor.
    unsafe {
        let socket = libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_ROUTE);
        checked(socket.into()).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

/// Moves the calling thread.
pub fn join_network_namespace(namespace: &File) -> io::Result<()> {
    // SAFETY: the call takes no address.
    checked(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }.into()).map(drop)
}
