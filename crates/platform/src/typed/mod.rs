//! Pointers to the kernel's own structs: what a program finds behind them, and how far it may
//! trust what it finds.

mod arguments;
mod iterators;
mod lsm;
mod stores;
mod struct_ops;
mod tracepoints;
mod tracing;
mod trust;
mod walk;

use kopsc_btf::TypeId;

pub use arguments::{Arguments, NoTarget, arguments, is_opaque_slot};
pub(crate) use lsm::lsm_may_sleep;
pub use stores::may_store;
pub use trust::{has_destructor, is_rcu_protected, load};
pub use walk::holds_at;

/// What is known of the object behind a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    /// It may be gone. It can be read, since a fault gives 0, but not passed on.
    Untrusted,
    /// Nothing keeps it alive, yet the older helpers take it: a plain `PTR_TO_BTF_ID`.
    Walked,
    /// It lives until the RCU read section ends.
    Rcu,
    /// It lives as long as the program runs, or holds its reference.
    Trusted,
    /// The pointer is an offset into each processor's own area, and cannot be read through.
    PerCpu,
    /// It lies in user space, and cannot be read directly.
    User,
}

/// What 8 bytes of a struct, or one slot of a typed context, hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Held {
    /// A number, or a pointer to something that is not a struct.
    Number,
    /// A pointer to the struct or union `ty`.
    Pointer { ty: TypeId, trust: Trust, nullable: bool },
    /// An iterator's key or value, at its largest. Linux compares what the program uses of it with
    /// the map when it attaches the program.
    Buffer { size: u32, writable: bool, nullable: bool },
}

impl Held {
    fn or_null(mut self) -> Self {
        if let Self::Pointer { nullable, .. } = &mut self {
            *nullable = true;
        }
        self
    }

    fn with_trust(mut self, new: Trust) -> Self {
        if let Self::Pointer { trust, .. } = &mut self {
            *trust = new;
        }
        self
    }
}
