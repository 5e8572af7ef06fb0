//! The text form: one instruction a line, in the syntax of the BPF conformance vectors.
//!
//! ```text
//! # Comments start with '#'.
//!     lddw %r1, map counters          # or: value globals+8, function LABEL, extern NAME
//!     lddw %r2, heap root+8           # the address of a variable in the heap
//!     cast_kern %r2, %r2              # and cast_user: Linux's addr_space_cast
//!     call map_lookup_elem            # or a number, or: call local LABEL, call kfunc NAME
//!     jeq %r0, 0, miss                # or +2, or `exit` for the first return
//!     lock fetch add32 [%r0+4], %r6
//! miss:
//!     exit
//! ```

mod parse;
mod print;

pub use parse::{Assembled, Names, NoNames, SyntaxError, assemble};
