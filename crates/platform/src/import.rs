//! What native code needs from outside itself: the contract between a back end and whatever runs
//! its output, be that the loader or the user-space runtime.
//!
//! Native code is position-independent and uses the C calling convention, except that it keeps the
//! stack aligned to only 8 bytes, as the kernel does. A program's entry takes the kernel's own
//! context (`struct xdp_buff *`) and returns `r0`.

use std::fmt;

use kopsc_isa::{HelperId, MapId};
use serde::{Deserialize, Serialize};

/// A member of the kernel's `struct bpf_map_ops`. It takes the arguments of the helper that it
/// stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum MapOp {
    Lookup,
    Update,
    Delete,
    Push,
    Pop,
    Peek,
    LookupPerCpu,
    Redirect,
}

/// A symbol that the kernel exports to every module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Export {
    /// Native code returns by a 5-byte jump to this.
    ReturnThunk,
    /// The 8 bytes at `%gs:this_cpu_off` turn a per-CPU pointer into this CPU's address.
    ThisCpuOffset,
    Memcpy,
    Memmove,
    Memset,
}

impl Export {
    /// Every export that native code may use.
    pub const ALL: [Self; 5] =
        [Self::ReturnThunk, Self::ThisCpuOffset, Self::Memcpy, Self::Memmove, Self::Memset];

    /// Its name in the kernel.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::ReturnThunk => "__x86_return_thunk",
            Self::ThisCpuOffset => "this_cpu_off",
            Self::Memcpy => "memcpy",
            Self::Memmove => "memmove",
            Self::Memset => "memset",
        }
    }
}

/// An undefined symbol of native code.
///
/// A *cell* is 8 bytes that are filled before the first run and never change. A *function* is only
/// ever called directly, never jumped to and never has its address taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Import {
    /// A cell with the map's own address, for helpers.
    Map(MapId),
    /// A cell with the address of an array map's storage: its values, or its per-CPU pointers.
    Storage(MapId),
    /// The function that the kernel calls for this helper.
    Helper(HelperId),
    /// The function that does this operation on this map.
    MapOp(MapId, MapOp),
    /// One of the kernel's exports.
    Export(Export),
}

impl Import {
    /// Whether it is a cell.
    pub fn is_cell(self) -> bool {
        matches!(self, Self::Map(_) | Self::Storage(_))
    }
}

/// The symbol's name.
impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Map(map) => write!(f, "kops.map{map}"),
            Self::Storage(map) => write!(f, "kops.map{map}.storage"),
            Self::MapOp(map, op) => write!(f, "kops.map{map}.{}", format!("{op:?}").to_lowercase()),
            Self::Helper(id) => match crate::helpers::name(id) {
                Some(name) => write!(f, "kops.bpf_{name}"),
                None => write!(f, "kops.helper{id}"),
            },
            Self::Export(export) => f.write_str(export.symbol()),
        }
    }
}
