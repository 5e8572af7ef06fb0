//! What native code needs from outside itself: the contract between a back end and whatever runs
//! its output, be that the loader or the user-space runtime.
//!
//! Native code is position-independent, uses the C calling convention and only general registers,
//! touches nothing below the stack pointer, and branches only directly. A program's entry takes the
//! kernel's own context, such as a `struct xdp_buff *`, and returns `r0`: see [`stub`](crate::stub).
//!
//! | | x86-64 | ARM64 |
//! | --- | --- | --- |
//! | The stack is aligned to | 8 bytes | 16 bytes, at every instruction |
//! | An entry starts with | `endbr64` | `bti c` or `paciasp` |
//! | A function returns by | `jmp` to [`Export::ReturnThunk`] | `ret` |
//! | An imported function | `call` | `bl` |
//! | A cell | Relative to `rip` | `adrp`, then `add` or `ldr` |
//! | A constant | Relative to `rip` | `adrp`, then `add` or a load |
//! | This CPU's offset | [`Export::ThisCpuOffset`] | `mrs xN, tpidr_el1` |
//!
//! ARM64 has some more rules:
//!
//! - The text holds only instructions, and zeros between functions. The host finds each
//!   `mrs xN, tpidr_el1` by its bits: a kernel at EL2 makes it read `tpidr_el2`, and user space
//!   makes it `mov xN, #0`.
//! - Every `adrp` has a relocation, so the kernel can move it away from where a Cortex-A53 gets it
//!   wrong (erratum 843419).
//! - `x18` is the kernel's, for its shadow call stack. Any `bl` may destroy `x16` and `x17`.
//! - `x29` is only ever the frame pointer. A function that calls starts with `paciasp`, stores
//!   `x29` and `x30` as a pair, points `x29` to them, and ends with `autiasp` and `ret`. A path that
//!   calls nothing may do without all that, and then leaves both registers alone.
//! - `sp` moves only by constants: `add`, `sub` and the write-back of a load or store.

use std::fmt;

use kopsc_btf::TypeId;
use kopsc_isa::{ExternId, HelperId, MapId};
use serde::{Deserialize, Serialize};

use crate::cancel::{Pad, Service};
use crate::{Arch, KernelFunction};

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
    ForEach,
}

/// A symbol that the kernel exports to every module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Export {
    /// x86-64 code returns by a 5-byte jump to this.
    ReturnThunk,
    /// On x86-64, the 8 bytes at `%gs:this_cpu_off` turn a per-CPU pointer into this CPU's address.
    ThisCpuOffset,
    Memcpy,
    Memmove,
    Memset,
}

impl Export {
    /// Every export that native code may use.
    pub const ALL: [Self; 5] =
        [Self::ReturnThunk, Self::ThisCpuOffset, Self::Memcpy, Self::Memmove, Self::Memset];

    /// Those that the code of one architecture may use.
    pub fn of(arch: Arch) -> &'static [Self] {
        match arch {
            Arch::X86_64 => &Self::ALL,
            Arch::Aarch64 => &[Self::Memcpy, Self::Memmove, Self::Memset],
        }
    }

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
    /// A cell with the address of a map's storage: an array's values or its per-CPU pointers, a
    /// program array's or a map array's, or the first byte of the [heap](crate::heap).
    Storage(MapId),
    /// The function that the kernel calls for this helper, in the program with this place in the
    /// object. The first program with a hook and a target stands for all that have them.
    Helper(u32, HelperId),
    /// A function of the kernel.
    Function(KernelFunction),
    /// A cell with the address of a symbol that the object names: that of a per-CPU variable is the
    /// per-CPU pointer.
    Symbol(ExternId),
    /// A cell with the address of the `struct bpf_prog_aux` of this program's stub.
    Aux(u32),
    /// A cell with the address of the kernel's `struct btf_struct_meta` for a struct of the object,
    /// or NULL if that has no special fields. No other cell may be NULL.
    Meta(TypeId),
    /// The function that does this operation on this map.
    MapOp(MapId, MapOp),
    /// One of the kernel's exports.
    Export(Export),
    /// A cell with the address of what the host keeps of the program with this place in the object.
    /// Its first word is the countdown with which a run starts, and is negative once the program
    /// is stopped.
    Control(u32),
    /// A function of the host for heaps and cancellation.
    Service(Service),
    /// Something that sealing supplies.
    Pad(Pad),
    /// A cell with the kernel's id for the stub of the program with this place in the object. It is
    /// [`NO_STUB`](crate::stub::NO_STUB) until that is loaded, which is before any run.
    StubId(u32),
    /// A cell with the per-CPU pointer to the kernel's [`HOT_VARIABLE`](crate::rewrite::HOT_VARIABLE).
    Hot,
}

impl Import {
    /// Whether it is a cell.
    pub fn is_cell(self) -> bool {
        matches!(self, Self::Map(_) | Self::Storage(_) | Self::Control(_))
            || matches!(
                self,
                Self::Symbol(_) | Self::Aux(_) | Self::Meta(_) | Self::StubId(_) | Self::Hot
            )
    }

    /// Whether it is a function.
    pub fn is_function(self) -> bool {
        !self.is_cell()
            && !matches!(self, Self::Export(Export::ReturnThunk | Export::ThisCpuOffset))
            && !matches!(self, Self::Pad(Pad::Callback(_) | Pad::Later(..)))
    }
}

/// The symbol's name.
impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Map(map) => write!(f, "kops.map{map}"),
            Self::Storage(map) => write!(f, "kops.map{map}.storage"),
            Self::MapOp(map, op) => write!(f, "kops.map{map}.{}", format!("{op:?}").to_lowercase()),
            Self::Helper(program, id) => {
                f.write_str("kops.")?;
                if program > 0 {
                    write!(f, "{program}.")?;
                }
                match crate::helpers::name(id) {
                    Some(name) => write!(f, "bpf_{name}"),
                    None => write!(f, "helper{id}"),
                }
            }
            Self::Function(function) => write!(f, "kops.kernel.{}", function.name()),
            Self::Symbol(id) => write!(f, "kops.symbol{id}"),
            Self::Aux(program) => write!(f, "kops.aux{program}"),
            Self::StubId(program) => write!(f, "kops.stub{program}"),
            Self::Hot => f.write_str("kops.hot"),
            Self::Meta(ty) => write!(f, "kops.meta{}", ty.0),
            Self::Export(export) => f.write_str(export.symbol()),
            Self::Control(program) => write!(f, "kops.control{program}"),
            Self::Service(service) => write!(f, "kops.{}", format!("{service:?}").to_lowercase()),
            Self::Pad(Pad::Later(program, function)) => {
                write!(f, "kops.pad.later{program}.{function}")
            }
            Self::Pad(Pad::Poll) => f.write_str("kops.pad.poll"),
            Self::Pad(Pad::Cancel(cause)) => write!(f, "kops.pad.cancel{}", cause as u32),
            Self::Pad(Pad::Callback(number)) => write!(f, "kops.pad.callback{number}"),
        }
    }
}
