//! What holds of a call that the kernel gives hidden arguments, or otherwise rewrites.

use kopsc_btf::TypeId;

use crate::Agreed;

/// What all visits to one such call saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallFacts {
    /// The struct of the object's own that it allocates, drops, shares or inserts.
    pub object: Agreed<TypeId>,
    /// That struct, if it has special fields.
    pub managed: Agreed<Option<TypeId>>,
    /// The offset in it of the node that is inserted.
    pub node_offset: Agreed<u32>,
    /// Whether its per-CPU argument is an allocation, rather than one of the kernel's variables.
    pub is_allocation: Agreed<bool>,
    /// Whether it is known to come where the program may sleep.
    pub may_sleep: Agreed<bool>,
}
