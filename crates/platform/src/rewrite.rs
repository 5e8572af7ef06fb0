//! How Linux changes a call once it has verified the program.

use crate::members::{ELEMENT_KEY, ELEMENT_USED};
use crate::{Layouts, MissingField};

/// What takes the place of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// Nothing, unless the row names an [operation of its map](crate::Helper::map_op).
    None,
    /// The function gets so many of the program's arguments, and then these.
    Hides(u8, &'static [Hidden]),
    /// The function with this name is called instead.
    Instead(&'static str),
    /// Nothing is called.
    Inline(Inline),
    /// Nothing is called where the kernel keeps the answer in [`HOT_VARIABLE`], as on x86-64.
    Hot(Hot),
    /// The first argument is a per-CPU pointer, or else an allocation that holds one. Unless a second
    /// names a CPU, nothing is called.
    PerCpu,
    /// The running task is the second argument, whatever the program gives. An allocation may not
    /// sleep.
    OwnTask,
    /// Native code cannot make the call. The text follows the call's name in a message.
    Lacking(&'static str),
}

/// An argument that the program does not give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    /// The program's `struct bpf_prog_aux`, by which a timer or a work item keeps it loaded.
    Aux,
    /// Whether an allocation may sleep.
    AllocationFlags,
    /// The size of the object's type.
    Size,
    /// What the kernel knows of the special fields of that type, or NULL if it has none.
    Meta,
    /// NULL, once the kernel has prepared its per-CPU allocator for that type.
    PerCpuMeta,
    /// The offset of the node in its object.
    NodeOffset,
    /// NULL.
    Null,
}

/// A call that is a few instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inline {
    /// It gives its first argument.
    Cast,
    /// It gives this error number, negated.
    Error(u16),
    /// It stores an argument of the traced function.
    TracedArgument,
    /// It stores that function's result.
    TracedResult,
    /// It gives the number of that function's arguments.
    TracedCount,
    /// It gives that function's address.
    TracedAddress,
    /// It starts a `struct bpf_iter_num`. Linux calls a function for this and the next two.
    StartCount,
    /// It advances one.
    NextCount,
    /// It ends one.
    EndCount,
}

/// The per-CPU variable with what the kernel reads most often.
pub const HOT_VARIABLE: &str = "pcpu_hot";

/// What a call gives that [`HOT_VARIABLE`] leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hot {
    /// The number of the CPU.
    Cpu,
    /// The running task.
    Task,
    /// Its `tgid` in the upper half, and its `pid` in the lower.
    TaskIds,
}

/// The function that gives the running task.
pub const CURRENT_TASK: &str = "bpf_get_current_task";

/// The functions that read 1, 2 and 4 bytes for a legacy packet load.
pub const PACKET_LOADS: [&str; 3] = [
    "bpf_skb_load_helper_8_no_cache",
    "bpf_skb_load_helper_16_no_cache",
    "bpf_skb_load_helper_32_no_cache",
];

/// How an entry of a hash table lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    key: u32,
    /// The offset of the byte that a lookup in an LRU table sets, which puts off its eviction.
    pub used: u32,
}

impl Element {
    /// The function that takes a table and a key, and gives an element or NULL.
    pub const FINDER: &str = "__htab_map_lookup_elem";

    /// That of one kernel.
    pub fn new(layouts: &Layouts) -> Result<Self, MissingField> {
        Ok(Self { key: layouts.offset(ELEMENT_KEY)?, used: layouts.offset(ELEMENT_USED)? })
    }

    /// The offset of the value, or of the pointer to it in a table of maps or of per-CPU values.
    pub fn value(self, key_size: u32) -> u64 {
        u64::from(self.key) + u64::from(key_size).next_multiple_of(8)
    }
}
