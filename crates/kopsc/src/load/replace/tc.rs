//! The `bpf` filters and actions of traffic control.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use super::devices::Device;
use super::namespaces::Namespace;
use super::netlink::{Attributes, Netlink, attribute, nest, word, words};
use super::search::{Fate, Search};
use super::sys::raw;

/// `struct tcmsg`: a family, a device, a handle, a parent, and a filter's priority and protocol.
const HEADER_BYTES: usize = 20;
/// Attributes of qdiscs, filters and actions alike.
const KIND: u16 = 1;
const OPTIONS: u16 = 2;
const CHAIN: u16 = 11;

/// `TCA_BPF_*`.
mod filter {
    pub const ACTIONS: u16 = 1;
    pub const POLICE: u16 = 2;
    pub const CLASS: u16 = 3;
    pub const FD: u16 = 6;
    pub const NAME: u16 = 7;
    pub const FLAGS: u16 = 8;
    pub const OFFLOAD: u16 = 9;
    pub const ID: u16 = 11;
    /// The other bits of `OFFLOAD` only report.
    pub const OFFLOAD_SETTINGS: u32 = 3;
}

/// `TCA_ACT_TAB` and `TCA_ACT_BPF_*`.
mod action {
    pub const TABLE: u16 = 1;
    pub const PARAMETERS: u16 = 2;
    pub const FD: u16 = 5;
    pub const NAME: u16 = 6;
    pub const ID: u16 = 9;
}

/// Each device, and each qdisc or class of it that may have filters.
fn parents<'a>(netlink: &Netlink, devices: &'a [Device]) -> io::Result<Vec<(&'a Device, u32)>> {
    const CLSACT: [u32; 2] = [0xffff_fff2, 0xffff_fff3];
    let (qdiscs, mut parents) = (netlink.dump(libc::RTM_GETQDISC, &[0; HEADER_BYTES])?, Vec::new());
    for device in devices {
        let before = parents.len();
        // A default qdisc has no handle, and so no filters.
        for qdisc in qdiscs.iter().filter(|q| word(q, 4) == device.index && word(q, 8) != 0) {
            match &*Attributes::after(HEADER_BYTES, qdisc).text(KIND) {
                "clsact" => parents.extend(CLSACT.map(|parent| (device, parent))),
                _ => parents.push((device, word(qdisc, 8))),
            }
        }
        if parents.len() > before {
            let classes = netlink.dump(libc::RTM_GETTCLASS, &words(&[0, device.index, 0, 0, 0]))?;
            parents.extend(classes.iter().map(|class| (device, word(class, 8))));
        }
    }
    Ok(parents)
}

pub fn filters(
    search: &mut Search,
    namespace: &Namespace,
    netlink: &Rc<Netlink>,
    devices: &[Device],
) -> io::Result<()> {
    // Each device that shares a block lists its filters, under the block's own header.
    let mut seen = BTreeSet::new();
    for (device, parent) in parents(netlink, devices)? {
        let request = words(&[0, device.index, 0, parent, 0]);
        for message in netlink.dump(libc::RTM_GETTFILTER, &request)? {
            let attributes = Attributes::after(HEADER_BYTES, &message);
            let options = attributes.get(OPTIONS);
            let program = search.program(options.number(filter::ID));
            let Some(program) = program.filter(|_| attributes.text(KIND) == "bpf") else {
                continue;
            };
            let head = [&message[..HEADER_BYTES], &attributes.copy(&[KIND, CHAIN])].concat();
            if seen.insert(head.clone()) {
                let (priority, name) = (word(&message, 16) >> 16, &device.name);
                let place = format_args!("the tc filter of priority {priority} on {name}");
                search.add(program, namespace.place(place), filter_fate(netlink, head, options));
            }
        }
    }
    Ok(())
}

/// A change resets every option that it does not repeat.
fn filter_fate(netlink: &Rc<Netlink>, head: Vec<u8>, options: Attributes) -> Fate {
    if !options.copy(&[filter::ACTIONS, filter::POLICE]).is_empty() {
        return Fate::Stuck("changing the filter would lose its actions");
    }
    let offload = options.number(filter::OFFLOAD) & filter::OFFLOAD_SETTINGS;
    let mut kept = options.copy(&[filter::CLASS, filter::NAME, filter::FLAGS]);
    kept.extend(attribute(filter::OFFLOAD, &words(&[offload])));
    let netlink = netlink.clone();
    Fate::moves(move |_, to| {
        let options = nest(OPTIONS, &[kept.clone(), attribute(filter::FD, &words(&[raw(to)]))]);
        netlink.change(libc::RTM_NEWTFILTER, 0, &[&head[..], &options].concat())
    })
}

pub fn actions(
    search: &mut Search,
    namespace: &Namespace,
    netlink: &Rc<Netlink>,
) -> io::Result<()> {
    let request = |options: Vec<u8>| {
        let first = nest(1, &[attribute(KIND, b"bpf\0"), options]);
        [words(&[0]), nest(action::TABLE, &[first])].concat()
    };
    for message in netlink.dump(libc::RTM_GETACTION, &request(Vec::new()))? {
        for (_, listed) in Attributes::after(4, &message).get(action::TABLE).iter() {
            let options = listed.get(OPTIONS);
            let Some(program) = search.program(options.number(action::ID)) else { continue };
            let place = format!("the tc action {}", options.number(action::PARAMETERS));
            let (kept, netlink) =
                (options.copy(&[action::PARAMETERS, action::NAME]), netlink.clone());
            let fate = Fate::moves(move |_, to| {
                let options = [kept.clone(), attribute(action::FD, &words(&[raw(to)]))];
                let request = request(nest(OPTIONS, &options));
                netlink.change(libc::RTM_NEWACTION, libc::NLM_F_REPLACE as u16, &request)
            });
            search.add(program, namespace.place(place), fate);
        }
    }
    Ok(())
}
