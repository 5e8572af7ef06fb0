//! The part of `-O1` that both emitters share.

mod ir;

pub use ir::{Block, Callee, End, Machine, Op, Place, Plan, Routine, Source, Step};
