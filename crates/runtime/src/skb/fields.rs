//! `struct __sk_buff` as bytecode sees it. This knows nothing of the formulas that native code uses.

use kopsc_isa::Size;

use crate::sockets::{self as socket, Sock};

/// Some bytes of a record. The kernel keeps as many, and a field's others are zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub offset: usize,
    pub len: usize,
}

pub(crate) const fn field(offset: usize, len: usize) -> Field {
    Field { offset, len }
}

pub(crate) const LEN: Field = field(0, 4);
pub(crate) const PKT_TYPE: Field = field(4, 1);
pub(crate) const MARK: Field = field(8, 4);
pub(crate) const QUEUE_MAPPING: Field = field(12, 2);
pub(crate) const PROTOCOL: Field = field(16, 2);
pub(crate) const VLAN_PRESENT: Field = field(20, 4);
pub(crate) const VLAN_TCI: Field = field(24, 2);
pub(crate) const VLAN_PROTO: Field = field(28, 2);
pub(crate) const PRIORITY: Field = field(32, 4);
pub(crate) const IFINDEX: Field = field(40, 4);
pub(crate) const TC_INDEX: Field = field(44, 2);
pub(crate) const CB: Field = field(48, 20);
pub(crate) const HASH: Field = field(68, 4);
pub(crate) const TC_CLASSID: Field = field(72, 2);
const FAMILY: Field = field(88, 2);
const REMOTE_IP4: Field = field(92, 4);
const LOCAL_IP4: Field = field(96, 4);
const REMOTE_IP6: Field = field(100, 16);
const LOCAL_IP6: Field = field(116, 16);
/// The port lies in the two bytes after these.
const REMOTE_PORT: Field = field(132, 2);
const LOCAL_PORT: Field = field(136, 2);
pub(crate) const TSTAMP: Field = field(152, 8);
pub(crate) const WIRE_LEN: Field = field(160, 4);
pub(crate) const GSO_SEGS: Field = field(164, 2);
/// 1 if it has a socket.
const SK: Field = field(168, 8);
pub(crate) const GSO_SIZE: Field = field(176, 2);
pub(crate) const TSTAMP_TYPE: Field = field(180, 1);

/// The words of which the kernel keeps only a part.
#[rustfmt::skip]
const SHORT: [Field; 12] = [
    PKT_TYPE, QUEUE_MAPPING, PROTOCOL, VLAN_TCI, VLAN_PROTO, TC_INDEX, TC_CLASSID, FAMILY,
    REMOTE_PORT, LOCAL_PORT, GSO_SEGS, GSO_SIZE,
];

/// A store of this or more to `queue_mapping` does nothing.
const NO_QUEUE: u64 = 0xffff;

/// The bytes of a record of `N`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<const N: usize>(pub [u8; N]);

pub(crate) type Fields = Record<192>;

impl<const N: usize> Default for Record<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Record<N> {
    #[inline]
    pub fn bytes(&self, field: Field) -> &[u8] {
        &self.0[field.offset..][..field.len]
    }

    #[inline]
    pub fn bytes_mut(&mut self, field: Field) -> &mut [u8] {
        &mut self.0[field.offset..][..field.len]
    }

    #[inline]
    pub fn get(&self, field: Field) -> u64 {
        self.bytes(field).iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    #[inline]
    pub fn set(&mut self, field: Field, value: u64) {
        self.bytes_mut(field).copy_from_slice(&value.to_le_bytes()[..field.len]);
    }
}

fn short(offset: usize) -> Option<Field> {
    SHORT.into_iter().find(|field| field.offset == offset & !3)
}

impl Fields {
    /// Fills the fields that tell of the socket.
    pub(super) fn show(&mut self, sock: &Sock) {
        let pairs = [
            (FAMILY, socket::FAMILY),
            (REMOTE_IP4, socket::DST_IP4),
            (LOCAL_IP4, socket::SRC_IP4),
            (REMOTE_IP6, socket::DST_IP6),
            (LOCAL_IP6, socket::SRC_IP6),
            (field(REMOTE_PORT.offset + 2, 2), socket::DST_PORT),
            (LOCAL_PORT, socket::SRC_PORT),
        ];
        for (own, theirs) in pairs {
            self.bytes_mut(own).copy_from_slice(sock.bytes(theirs));
        }
        self.set(SK, 1);
    }

    /// Those that programs and their helpers set, and that are not 0.
    pub fn annotations(&self) -> Vec<(&'static str, u64)> {
        let all = [
            ("mark", MARK),
            ("priority", PRIORITY),
            ("queue_mapping", QUEUE_MAPPING),
            ("tc_index", TC_INDEX),
            ("tc_classid", TC_CLASSID),
            ("hash", HASH),
            ("tstamp", TSTAMP),
            ("vlan_tci", VLAN_TCI),
        ];
        let values = all.into_iter().map(|(name, field)| (name, self.get(field)));
        values.filter(|&(_, value)| value != 0).collect()
    }

    /// A load that the verifier allows. Linux heeds the offset within a word only if the load is
    /// smaller than what it keeps.
    pub fn load(&self, offset: usize, size: Size) -> u64 {
        let len = size.bytes() as usize;
        let kept = short(offset).filter(|kept| len >= kept.len);
        self.get(field(kept.map_or(offset, |kept| kept.offset), len))
    }

    /// A store that the verifier allows.
    pub fn store(&mut self, offset: usize, size: Size, value: u64) {
        let target = short(offset).unwrap_or(field(offset, size.bytes() as usize));
        if target != QUEUE_MAPPING || size.truncate(value) < NO_QUEUE {
            self.set(target, value);
        }
    }
}
