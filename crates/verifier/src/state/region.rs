//! The kinds of memory and of kernel objects that a pointer can lead to.

use kopsc_btf::TypeId;
use kopsc_isa::{FuncId, MapId};
use kopsc_platform::typed::Trust;
use kopsc_platform::{Dynptr, Iter, View};

/// What a pointer points into. Only a [`Slice`] can overlap a region whose contents are tracked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Region {
    Context,
    /// The frame at this depth of calls. Offsets count from its `r10`.
    Stack(u8),
    /// The packet and its metadata. Offsets count from the packet's first byte.
    Packet,
    /// Not an address, but the low 32 bits of one in the packet, which can still give a length.
    PacketLowHalf,
    /// A map itself, which only helpers can use.
    Map(MapId),
    /// One value of a map.
    Value(MapId),
    /// A reserved ring-buffer record of this size.
    Record(u32),
    /// Plain bytes that the kernel or a caller lends.
    Slice(Slice),
    /// A per-CPU variable of this size that is not a struct. It has no bytes until a CPU is chosen.
    PerCpu(u32),
    /// A socket, seen through one of the structs of the BPF interface.
    View(View),
    /// A struct of the kernel's own.
    Kernel {
        ty: TypeId,
        trust: Trust,
    },
    /// What `bpf_obj_new` gave, with a type of the object's BTF.
    Object {
        ty: TypeId,
        tenure: Tenure,
        per_cpu: bool,
    },
    /// The code of a callback.
    Function(FuncId),
    /// A dynptr of any kind that lies outside the stack.
    LentDynptr,
    /// Not an address, but eight bytes of the stack that the kernel manages. The offset tells
    /// which eight of the whole. No register ever holds one.
    Resident(Resident),
}

/// Plain bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slice {
    pub size: u32,
    pub writable: bool,
    /// Whether they may lie in the packet, and so go when it moves.
    pub in_packet: bool,
    /// The depth and offset of the stack bytes that they may really be.
    pub on_stack: Option<(u8, i16)>,
}

impl Slice {
    pub fn plain(size: u32, writable: bool) -> Self {
        Self { size, writable, in_packet: false, on_stack: None }
    }
}

/// What keeps an allocated object alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// The program's own reference.
    Owned,
    /// That reference, of which this is one CPU's part.
    Share,
    /// A list or tree whose lock is held.
    Linked,
    /// The running RCU section.
    Rcu,
    /// Nothing, so that it may only be read, and reading may give zeros.
    Lapsed,
}

/// Something of the kernel's that lives on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resident {
    Dynptr(Dynptr),
    Iterator {
        kind: &'static Iter,
        /// How many loops were running when it was made. It bounds only those that began later,
        /// and none once it may start again.
        loops: u16,
        /// Whether the RCU section that it needs has ended.
        lapsed: bool,
    },
}

impl Resident {
    pub fn noun(self) -> &'static str {
        if matches!(self, Self::Dynptr(_)) { "a dynptr" } else { "an iterator" }
    }
}

impl Region {
    /// Whether the kernel ever hands out NULL in place of such a pointer.
    pub fn can_be_null(self) -> bool {
        !matches!(
            self,
            Self::Context
                | Self::Stack(_)
                | Self::Packet
                | Self::PacketLowHalf
                | Self::Function(_)
                | Self::Resident(_)
        )
    }

    pub fn may_be_packet(self) -> bool {
        matches!(
            self,
            Self::Packet | Self::PacketLowHalf | Self::Slice(Slice { in_packet: true, .. })
        )
    }

    /// The depth of the frame that it may lie in.
    pub fn frame(self) -> Option<u8> {
        match self {
            Self::Stack(depth) | Self::Slice(Slice { on_stack: Some((depth, _)), .. }) => {
                Some(depth)
            }
            _ => None,
        }
    }

    /// What becomes of it when the RCU section ends.
    pub fn after_rcu(self) -> Self {
        match self {
            Self::Kernel { ty, trust: Trust::Rcu } => Self::Kernel { ty, trust: Trust::Untrusted },
            Self::Object { ty, tenure: Tenure::Rcu, per_cpu } => {
                Self::Object { ty, tenure: Tenure::Lapsed, per_cpu }
            }
            Self::Resident(Resident::Iterator { kind, loops, .. }) if kind.needs_rcu => {
                Self::Resident(Resident::Iterator { kind, loops, lapsed: true })
            }
            other => other,
        }
    }
}
