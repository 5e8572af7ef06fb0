//! Pointers to the kernel's own structs: what a program finds behind them, and how far it may
//! trust what it finds.

use kopsc_btf::TypeId;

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
    /// An iterator's key or value. `size` is 0 if it is not known.
    Buffer { size: u32, writable: bool, nullable: bool },
}
