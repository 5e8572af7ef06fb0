//! Helpers that work on a socket buffer.

use std::ptr;

use kopsc_isa::Size;

use super::{Function, checksum, redirect, status, xdp};
use crate::packet::Packet;
use crate::skb::{self, HASH, PKT_TYPE, PROTOCOL, Skb, TSTAMP, TSTAMP_TYPE};
use crate::{Errno, Lacking, Machine};

/// The flags of a store: `BPF_F_RECOMPUTE_CSUM`, which has no sum to mend here, and one more.
const RECOMPUTE_SUM: u64 = 1;
const INVALIDATE_HASH: u64 = 2;
/// `BPF_MTU_CHK_SEGS`.
const CHECK_SEGMENTS: u64 = 1;

pub(super) fn find(name: &str, is_stream: bool) -> Option<Function> {
    Some(match name {
        "skb_load_bytes" => load_bytes,
        "skb_load_bytes_relative" => load_relative,
        "skb_store_bytes" => store_bytes,
        "skb_pull_data" => pull_data,
        "skb_change_tail" => change_tail,
        "skb_change_head" => change_head,
        "skb_change_proto" => change_proto,
        "skb_change_type" => change_type,
        "skb_adjust_room" if is_stream => adjust_front,
        "skb_adjust_room" => adjust_room,
        "skb_vlan_push" => push_vlan,
        "skb_vlan_pop" => pop_vlan,
        "skb_set_tstamp" => set_tstamp,
        "get_hash_recalc" => hash,
        "set_hash" => set_hash,
        "set_hash_invalid" => clear_hash,
        "get_socket_cookie" => cookie,
        "get_socket_uid" => uid,
        "sk_fullsock" => full_socket,
        "check_mtu" => check_mtu,
        "l3_csum_replace" => checksum::replace_network,
        "l4_csum_replace" => checksum::replace_transport,
        "csum_update" => checksum::update,
        "csum_level" => checksum::level,
        "redirect" => redirect::to_device,
        "redirect_peer" => redirect::to_peer,
        "redirect_neigh" => redirect::to_neighbour,
        "sk_redirect_map" => redirect::to_indexed_socket,
        "sk_redirect_hash" => redirect::to_keyed_socket,
        "clone_redirect" => redirect::copy,
        _ => return None,
    })
}

/// The kernel's function behind a legacy load.
pub(super) fn find_legacy_load(name: &str) -> Option<Function> {
    Some(match name {
        "bpf_skb_load_helper_8_no_cache" => load_byte,
        "bpf_skb_load_helper_16_no_cache" => load_half,
        "bpf_skb_load_helper_32_no_cache" => load_word,
        _ => return None,
    })
}

fn legacy_load(machine: &Machine, offset: u64, size: Size) -> u64 {
    machine.skb.load(&machine.packet, offset as i32, size).unwrap_or(Errno::EFAULT.result())
}

fn edit(
    machine: &mut Machine,
    change: impl FnOnce(&mut Skb, &mut Packet) -> Result<(), Errno>,
) -> u64 {
    let result = change(&mut machine.skb, &mut machine.packet);
    machine.skb.publish(&machine.packet);
    status(result)
}

/// Fills a buffer from the packet, or else with zeros.
///
/// # Safety
///
/// `buffer` has `len` writable bytes.
unsafe fn load(machine: &Machine, offset: Option<i64>, buffer: u64, len: u32) -> u64 {
    let span = offset.and_then(|offset| machine.skb.span(&machine.packet, offset, len).ok());
    // SAFETY: the caller's promise, and the check that `span` made.
    unsafe {
        match span {
            Some(span) => ptr::copy(span, buffer as *mut u8, len as usize),
            None => (buffer as *mut u8).write_bytes(0, len as usize),
        }
    }
    status(span.map(drop).ok_or(Errno::EFAULT))
}

helpers! {
    fn load_byte(machine, _context, offset) {
        legacy_load(machine, offset, Size::B1)
    }

    fn load_half(machine, _context, offset) {
        legacy_load(machine, offset, Size::B2)
    }

    fn load_word(machine, _context, offset) {
        legacy_load(machine, offset, Size::B4)
    }

    fn load_bytes(machine, _context, offset, buffer, len) {
        // SAFETY: the helpers' contract.
        unsafe { load(machine, Some((offset as u32).into()), buffer, len as u32) }
    }

    fn load_relative(machine, _context, offset, buffer, len, header) {
        let start = [machine.skb.link, machine.skb.network].get(header as u32 as usize).copied();
        let offset = start.map(|start| i64::from(start) + i64::from(offset as u32));
        // SAFETY: the helpers' contract.
        unsafe { load(machine, offset, buffer, len as u32) }
    }

    fn store_bytes(machine, _context, offset, buffer, len, flags) {
        if flags & !(RECOMPUTE_SUM | INVALIDATE_HASH) != 0 {
            return status(Err(Errno::EINVAL));
        }
        let span = machine.skb.span(&machine.packet, (offset as u32).into(), len as u32);
        // SAFETY: the helpers' contract, and the check that `span` made.
        let stored = span.map(|span| unsafe { ptr::copy(buffer as *const u8, span, len as u32 as usize) });
        if stored.is_ok() && flags & INVALIDATE_HASH != 0 {
            machine.skb.clear_hash();
            machine.skb.publish(&machine.packet);
        }
        status(stored)
    }

    // The packet is linear already.
    fn pull_data(machine, _context, len) {
        status(machine.skb.span(&machine.packet, 0, len as u32).map(drop).or(Err(Errno::ENOMEM)))
    }

    fn change_tail(machine, _context, len, flags) {
        edit(machine, |skb, packet| skb.change_tail(packet, len as u32, flags))
    }

    fn change_head(machine, _context, room, flags) {
        edit(machine, |skb, packet| skb.change_head(packet, room as u32, flags))
    }

    fn change_proto(machine, _context, protocol, flags) {
        edit(machine, |skb, packet| skb.change_proto(packet, protocol as u16, flags))
    }

    fn adjust_room(machine, _context, growth, mode, flags) {
        edit(machine, |skb, packet| skb.adjust_room(packet, growth as i32, mode as u32, flags))
    }

    fn adjust_front(machine, _context, growth, mode, flags) {
        edit(machine, |skb, packet| skb.adjust_front(packet, growth as i32, mode as u32, flags))
    }

    fn push_vlan(machine, _context, protocol, control) {
        edit(machine, |skb, packet| skb.push_vlan(packet, protocol as u16, control as u16))
    }

    fn pop_vlan(machine) {
        edit(machine, Skb::pop_vlan)
    }

    fn change_type(machine, _context, pkt_type) {
        edit(machine, |skb, _| {
            let pkt_type = (pkt_type as u32).into();
            let is_plain = skb.fields.get(PKT_TYPE).max(pkt_type) <= skb::OTHER_HOST;
            is_plain.then(|| skb.fields.set(PKT_TYPE, pkt_type)).ok_or(Errno::EINVAL)
        })
    }

    // The clocks are real time, the monotonic one, and atomic time.
    fn set_tstamp(machine, _context, time, clock) {
        edit(machine, |skb, _| match (skb.fields.get(PROTOCOL), clock as u32, time) {
            (skb::IPV4 | skb::IPV6, 0, _) | (skb::IPV4 | skb::IPV6, 1 | 2, 1..) => {
                skb.overwrite(TSTAMP, time);
                skb.fields.set(TSTAMP_TYPE, clock);
                Ok(())
            }
            (skb::IPV4 | skb::IPV6, ..) => Err(Errno::EINVAL),
            _ => Err(Errno::EOPNOTSUPP),
        })
    }

    fn hash(machine) {
        if !machine.skb.has_hash {
            let what = "the hash of a flow, which `bpf_get_hash_recalc` needs unless `bpf_set_hash` came first";
            machine.held.lacking.get_or_insert_with(|| Lacking::Model(what.into()));
        }
        machine.skb.fields.get(HASH)
    }

    fn set_hash(machine, _context, hash) {
        machine.skb.fields.set(HASH, hash);
        machine.skb.has_hash = true;
        edit(machine, |_, _| Ok(()))
    }

    fn clear_hash(machine) {
        machine.skb.clear_hash();
        edit(machine, |_, _| Ok(()))
    }

    // Linux numbers sockets from 1, as they are asked for their cookies.
    fn cookie(_) {
        1
    }

    // The socket is root's.
    fn uid(_) {
        0
    }

    // No socket here is a request or in time-wait.
    fn full_socket(_, socket) {
        socket
    }

    fn check_mtu(machine, context, ifindex, word, growth, flags) {
        // SAFETY: the helpers' contract.
        let given = unsafe { (word as *const u32).read_unaligned() };
        if flags & !CHECK_SEGMENTS != 0 || flags != 0 && (growth as i32 != 0 || given != 0) {
            return status(Err(Errno::EINVAL));
        }
        // SAFETY: the rest is the same for both contexts.
        let verdict = unsafe { xdp::check_mtu(context, ifindex, word, growth, 0, machine) };
        if verdict == 1 && machine.skb.is_segmented() { 0 } else { verdict }
    }
}
