//! Links, whether a pin or a process holds them.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::search::{Fate, Search, User};
use super::sys;

pub const CGROUP: u32 = 3;
const ITERATOR: u32 = 4;
pub const NAMESPACE: u32 = 5;
pub const XDP: u32 = 6;
const PERF_EVENT: u32 = 7;
const TCX: u32 = 11;
const NETKIT: u32 = 13;
pub const SOCKMAP: u32 = 14;

/// By `enum bpf_link_type`, from 1.
#[rustfmt::skip]
const NAMES: [&str; 14] = [
    "raw tracepoint", "tracing", "cgroup", "iterator", "network namespace", "XDP", "perf event",
    "kprobe.multi", "struct_ops", "netfilter", "tcx", "uprobe.multi", "netkit", "sockmap",
];

pub struct Link {
    fd: Rc<OwnedFd>,
    id: u32,
    pub kind: u32,
    pub program: usize,
    /// For the kinds that have one: a cgroup's or a map's id, a namespace's inode or a device's
    /// index. It is 0 once the link is detached.
    pub target: u64,
    pub attach_type: u32,
}

/// The links of the old programs.
pub fn list(search: &Search) -> io::Result<Vec<Link>> {
    let mut links = Vec::new();
    sys::for_each(sys::LINKS, |fd| {
        let [kind, id, program, _, first, second, third] = sys::info(&fd)?;
        let (target, attach_type) =
            if kind == CGROUP { (sys::pair(first, second), third) } else { (first.into(), second) };
        if let Some(program) = search.program(program) {
            links.push(Link { fd: fd.into(), id, kind, program, target, attach_type });
        }
        Ok(())
    })?;
    Ok(links)
}

pub fn add(search: &mut Search) {
    for link in &search.links {
        let fd = link.fd.clone();
        let update = Fate::moves(move |from, to| sys::update_link(&fd, from, to));
        let fate = match (link.kind, link.target) {
            _ if search.old[link.program].own_link == Some(link.id) => Fate::Stays,
            (ITERATOR, _) | (CGROUP | NAMESPACE | XDP | TCX | NETKIT | SOCKMAP, 1..) => update,
            (CGROUP | NAMESPACE | XDP | TCX | NETKIT | SOCKMAP, 0) => {
                Fate::Stuck("it is detached, but still open or pinned")
            }
            _ => Fate::Stuck("the kernel cannot update such a link, and --attach did not make it"),
        };
        let name = NAMES.get(link.kind.wrapping_sub(1) as usize).unwrap_or(&"unknown");
        // The event or the map has a reference of its own.
        let references = if matches!(link.kind, PERF_EVENT | SOCKMAP) { 2 } else { 1 };
        let place = format!("the {name} link {}", link.id);
        search.users.push(User { program: link.program, place, references, fate });
    }
}
