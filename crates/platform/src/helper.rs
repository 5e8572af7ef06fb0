//! The vocabulary in which the helper table describes a call.

use kopsc_isa::HelperId;

use crate::{MapOp, MapType};

/// What is done to some memory or a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is only read.
    Read,
    /// It may be written, in whole or in part.
    Write,
    /// Both.
    ReadWrite,
}

impl Access {
    /// Whether the old contents matter.
    pub fn reads(self) -> bool {
        self != Self::Write
    }

    /// Whether the contents may change.
    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

/// What one argument must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    /// Any value. The helper never uses it as an address without checking it.
    Number,
    /// An argument of a format, which the program may leave unset. The format may have the helper
    /// read memory at it, which the helper does safely.
    Optional,
    /// The program's context.
    Context,
    /// A map of one of these types, and what the helper does to its entries.
    Map(&'static [MapType], Access),
    /// The address of a key of the map that an earlier argument gave.
    Key,
    /// The address of a value of that map.
    Value(Access),
    /// The address of as many bytes as the next argument says.
    Buffer(Access),
    /// A [`Buffer`](Self::Buffer) that may be NULL if its size is 0.
    BufferOrNull(Access),
    /// The size of the buffer in the argument before, which must be at least this.
    Size(u32),
    /// The address of one aligned 32-bit word.
    Word(Access),
    /// The size of the record that the helper returns.
    RecordSize,
    /// A ring-buffer record, which the helper gives back.
    ReleaseRecord,
    /// The spin lock in a map value, which the helper takes.
    Lock,
    /// The spin lock that is held, which the helper releases.
    Unlock,
}

/// What a helper returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ret {
    /// Nothing: `r0` may not be read.
    Nothing,
    /// Any 64-bit number.
    Number,
    /// NULL, or the address of a value of the map in its arguments.
    ValueOrNull,
    /// NULL, or a ring-buffer record that must be given back.
    RecordOrNull,
}

/// One row of the helper table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Helper {
    /// Its number.
    pub id: HelperId,
    /// Its arguments, from `r1` on.
    pub args: &'static [Arg],
    /// Its result.
    pub ret: Ret,
    /// Whether only programs under a GPL-compatible licence may call it.
    pub gpl_only: bool,
    /// Whether its memory arguments may lie in the packet.
    pub takes_packet: bool,
    /// Whether it may move or resize the packet, which voids every pointer into it.
    pub moves_packet: bool,
    /// The operation of its map that the kernel calls in its place.
    pub map_op: Option<MapOp>,
}

impl Helper {
    /// Its name, without `bpf_`.
    pub fn name(&self) -> &'static str {
        crate::helpers::name(self.id).unwrap_or_default()
    }
}
