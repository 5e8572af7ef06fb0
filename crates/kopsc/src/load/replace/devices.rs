//! What network namespaces and their devices hold without a link: XDP, tcx, netkit and flow
//! dissectors.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use kopsc_platform::{Attach, ProgramType as P};

use super::namespaces::Namespace;
use super::netlink::{Attributes, Netlink, attribute, nest, word, words};
use super::search::{Fate, Search, User};
use super::sys::{self, raw};
use super::{links, tc};

const IFLA_XDP: u16 = 43;
/// Each mode's name, its flag, and the attribute with its program's id.
const XDP_MODES: [(&str, u32, u16); 2] = [("generic", 2, 6), ("native", 4, 5)];

pub struct Device {
    pub index: u32,
    /// Escaped for messages.
    pub name: String,
    kind: String,
    xdp: Vec<u8>,
}

fn list(netlink: &Netlink) -> io::Result<Vec<Device>> {
    const SKIP_STATISTICS: u32 = 8;
    let request = [words(&[0; 4]), attribute(libc::IFLA_EXT_MASK, &words(&[SKIP_STATISTICS]))];
    let device = |message: &Vec<u8>| {
        let attributes = Attributes::after(16, message);
        Device {
            index: word(message, 4),
            name: attributes.text(libc::IFLA_IFNAME).escape_debug().to_string(),
            kind: attributes.get(libc::IFLA_LINKINFO).text(libc::IFLA_INFO_KIND),
            xdp: attributes.get(IFLA_XDP).0.to_vec(),
        }
    };
    Ok(netlink.dump(libc::RTM_GETLINK, &request.concat())?.iter().map(device).collect())
}

/// The namespace that has a device with this index, if just one has.
pub fn only_namespace_with(index: u32) -> io::Result<Option<Rc<Namespace>>> {
    let mut found = None;
    for namespace in Namespace::all()? {
        let has = list(&Netlink::open(&namespace)?)?.iter().any(|device| device.index == index);
        if has && found.replace(namespace).is_some() {
            return Ok(None);
        }
    }
    Ok(found)
}

pub fn search(search: &mut Search) -> io::Result<()> {
    if ![P::Xdp, P::SchedCls, P::SchedAct, P::FlowDissector].iter().any(|&ty| search.seeks(ty)) {
        return Ok(());
    }
    for namespace in Namespace::all()? {
        let netlink = Rc::new(Netlink::open(&namespace)?);
        let devices = list(&netlink)?;
        for device in &devices {
            xdp(search, &namespace, &netlink, device)?;
        }
        if search.seeks(P::SchedCls) {
            devices.iter().try_for_each(|device| tcx(search, &namespace, device))?;
            tc::filters(search, &namespace, &netlink, &devices)?;
        }
        if search.seeks(P::SchedAct) {
            tc::actions(search, &namespace, &netlink)?;
        }
        if search.seeks(P::FlowDissector) {
            dissector(search, &namespace)?;
        }
    }
    Ok(())
}

fn xdp(
    search: &mut Search,
    namespace: &Namespace,
    netlink: &Rc<Netlink>,
    device: &Device,
) -> io::Result<()> {
    const DISPATCHER: &str = "the kernel's dispatcher for XDP";
    for (mode, flag, id) in XDP_MODES {
        let Some(program) = search.program(Attributes(&device.xdp).number(id)) else { continue };
        let place = namespace.place(format_args!("{mode} XDP on {}", device.name));
        let (netlink, index, old) = (netlink.clone(), device.index, search.old[program].fd);
        // A link does not say in which namespace its device is. Replacing a program by itself
        // changes nothing, and fails if a link holds the place.
        let may_be_linked = search.links.iter().any(|link| {
            (link.kind, link.target, link.program) == (links::XDP, index.into(), program)
        });
        match may_be_linked.then(|| set_xdp(&netlink, index, flag, old, old)) {
            Some(Err(error)) if error.raw_os_error() == Some(libc::EBUSY) => {}
            Some(Err(error)) => return Err(error),
            _ => {
                let fate = Fate::moves(move |from, to| set_xdp(&netlink, index, flag, from, to));
                search.add(program, place.clone(), fate);
            }
        }
        // Other drivers may take a reference for each queue.
        let references = if mode == "generic" || device.kind == "veth" { 1 } else { usize::MAX };
        search.users.push(User { program, place, references, fate: Fate::Follows });
        if !search.users.iter().any(|user| user.program == program && user.place == DISPATCHER) {
            search.add(program, DISPATCHER.into(), Fate::Follows);
        }
    }
    Ok(())
}

fn set_xdp(
    netlink: &Netlink,
    device: u32,
    mode: u32,
    from: &OwnedFd,
    to: &OwnedFd,
) -> io::Result<()> {
    const FD: u16 = 1;
    const FLAGS: u16 = 3;
    const EXPECTED_FD: u16 = 8;
    const REPLACE: u32 = 16;
    let settings = [(FD, raw(to)), (FLAGS, mode | REPLACE), (EXPECTED_FD, raw(from))];
    let settings = settings.map(|(kind, value)| attribute(kind, &words(&[value])));
    let request = [words(&[0, device, 0, 0]), nest(IFLA_XDP, &settings)];
    netlink.change(libc::RTM_SETLINK, 0, &request.concat())
}

fn tcx(search: &mut Search, namespace: &Rc<Namespace>, device: &Device) -> io::Result<()> {
    let mut hooks = vec![(Attach::TcxIngress, "tcx ingress"), (Attach::TcxEgress, "tcx egress")];
    if device.kind == "netkit" {
        hooks.extend([(Attach::NetkitPrimary, "netkit"), (Attach::NetkitPeer, "netkit's peer")]);
    }
    for (attach, name) in hooks {
        let (index, attach_type) = (device.index, attach as u32);
        let entries = match namespace.enter(|| sys::query(index, attach_type)) {
            // The device has gone, or is the end of a netkit pair that is not asked.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::EACCES)) => {
                continue;
            }
            entries => entries?,
        };
        for entry in entries.iter().filter(|entry| entry.link == 0) {
            let Some(program) = search.program(entry.program) else { continue };
            let place = namespace.place(format_args!("{name} on {}", device.name));
            let namespace = namespace.clone();
            let fate = Fate::moves(move |from, to| {
                namespace.enter(|| sys::attach(index, attach_type, 0, Some(from), to))
            });
            search.add(program, place, fate);
        }
    }
    Ok(())
}

fn dissector(search: &mut Search, namespace: &Rc<Namespace>) -> io::Result<()> {
    let attach_type = Attach::FlowDissector as u32;
    let entries = sys::query(raw(&namespace.file), attach_type)?;
    for (program, _) in search.direct((links::NAMESPACE, namespace.inode, attach_type), &entries) {
        let (place, namespace) = (namespace.place("the flow dissector"), namespace.clone());
        let swap =
            move |_: &_, to: &_| namespace.enter(|| sys::attach(0, attach_type, 0, None, to));
        search.add(program, place, Fate::moves(swap));
    }
    Ok(())
}
