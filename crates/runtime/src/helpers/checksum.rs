//! Helpers for the Internet checksum.

use super::{bytes, status};
use crate::{Errno, Machine};

const MAX_BYTES: u32 = 512;
/// The flags of a replacement. The low ones are the size of what has changed.
const SIZE: u64 = 0xf;
const PSEUDO_HEADER: u64 = 1 << 4;
const ZERO_IS_NONE: u64 = 1 << 5;
const ENFORCE: u64 = 1 << 6;
const IPV6: u64 = 1 << 7;
/// `SKB_MAX_CSUM_LEVEL`.
const MAX_LEVEL: u8 = 3;

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
}

/// The ones' complement sum of some terms, in `bits` bits. It is 0 only if they all are.
fn sum(terms: impl IntoIterator<Item = u32>, bits: u32) -> u64 {
    let mut sum: u64 = terms.into_iter().map(u64::from).sum();
    while sum >> bits != 0 {
        sum = (sum >> bits) + (sum & ((1 << bits) - 1));
    }
    sum
}

/// The checksum after a field has gone from `from` to `to`. One of size 0 is a difference.
fn replaced(old: u16, size: u64, from: u64, to: u64) -> Result<u16, Errno> {
    let terms = match size {
        0 if from == 0 => [!u32::from(old), to as u32, 0],
        4 => [!u32::from(old), !(from as u32), to as u32],
        _ => return Err(Errno::EINVAL),
    };
    Ok(!(sum(terms, 16) as u16))
}

fn mend(
    machine: &mut Machine,
    offset: u64,
    change: impl FnOnce(u16) -> Result<u16, Errno>,
) -> Result<(), Errno> {
    let offset = Some(offset as u32).filter(|offset| offset % 2 == 0).ok_or(Errno::EFAULT)?;
    let field = machine.skb.span(&machine.packet, offset.into(), 2)?.cast::<u16>();
    // SAFETY: `span` has checked both bytes.
    unsafe { field.write_unaligned(change(field.read_unaligned())?) };
    Ok(())
}

helpers! {
    // Linux 6.12 gives the 32-bit ones' complement sum. Later kernels fold it to 16 bits.
    fn diff(_, from, from_size, to, to_size, seed) {
        let (from_size, to_size) = (from_size as u32, to_size as u32);
        if (from_size | to_size) & 3 != 0 || from_size.saturating_add(to_size) > MAX_BYTES {
            return status(Err(Errno::EINVAL));
        }
        // SAFETY: the helpers' contract.
        let (from, to) = unsafe { (bytes(from, from_size), bytes(to, to_size)) };
        sum(words(from).map(|word| !word).chain(words(to)).chain([seed as u32]), 32)
    }

    fn replace_network(machine, _context, offset, from, to, flags) {
        if flags & !SIZE != 0 {
            return status(Err(Errno::EINVAL));
        }
        status(mend(machine, offset, |old| match flags {
            // These are summed in 16 bits, which can give the other form of zero.
            2 => Ok(!(sum([!old, !(from as u16), to as u16].map(u32::from), 16) as u16)),
            size => replaced(old, size, from, to),
        }))
    }

    // The device sums nothing, so a pseudo-header's fields count as any other.
    fn replace_transport(machine, _context, offset, from, to, flags) {
        if flags & !(SIZE | PSEUDO_HEADER | ZERO_IS_NONE | ENFORCE | IPV6) != 0 {
            return status(Err(Errno::EINVAL));
        }
        status(mend(machine, offset, |old| {
            let new = match flags & SIZE {
                _ if old == 0 && flags & (ZERO_IS_NONE | ENFORCE) == ZERO_IS_NONE => return Ok(0),
                2 => replaced(old, 4, from & 0xffff, to & 0xffff)?,
                size => replaced(old, size, from, to)?,
            };
            Ok(if new == 0 && flags & ZERO_IS_NONE != 0 { u16::MAX } else { new })
        }))
    }

    // No buffer here carries the sum of all its bytes.
    fn update(_) {
        status(Err(Errno::ENOTSUPP))
    }

    // The commands ask, raise, lower and reset.
    fn level(machine, _context, command) {
        let checked = &mut machine.skb.checked;
        *checked = match command {
            0 => return checked.map_or(Errno::EACCES.result(), u64::from),
            1 => Some(checked.map_or(0, |level| MAX_LEVEL.min(level + 1))),
            2 => checked.and_then(|level| level.checked_sub(1)),
            3 => None,
            _ => return status(Err(Errno::EINVAL)),
        };
        0
    }
}
