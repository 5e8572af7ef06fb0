//! The eleven registers.
//!
//! Each has two variables that always hold the same bits: an `i64` and a `ptr`. An instruction reads
//! the one that suits it, and the other dies. So pointers stay pointers, which LLVM's analyses
//! need, and yet a wrong guess about which is which cannot change a result.

use kopsc_isa::{Operand, Reg};

use super::builder::{Builder, Val, def, put};

/// Which of a register's two variables is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Int,
    Ptr,
}

impl Kind {
    pub fn of(is_pointer: bool) -> Self {
        if is_pointer { Self::Ptr } else { Self::Int }
    }

    pub fn ty(self) -> &'static str {
        if self == Self::Ptr { "ptr" } else { "i64" }
    }

    pub fn zero(self) -> Val {
        if self == Self::Ptr { Val::Null } else { Val::Int(0) }
    }
}

const KINDS: [Kind; 2] = [Kind::Int, Kind::Ptr];

#[derive(Clone, Copy, Default)]
struct Cached {
    values: [Option<Val>; 2],
    /// Whether the variables are out of date.
    dirty: bool,
}

/// The registers' values in the block that is being written.
#[derive(Default)]
pub(super) struct Regs([Cached; Reg::COUNT]);

impl Regs {
    /// Declares the variables, all zero.
    pub fn declare(out: &mut Builder) {
        for (reg, kind) in Reg::all().flat_map(|reg| KINDS.map(|kind| (reg, kind))) {
            let ty = kind.ty();
            put!(out, "%{reg}.{ty} = alloca {ty}");
            put!(out, "store {ty} {}, ptr %{reg}.{ty}", kind.zero());
        }
    }

    pub fn get(&mut self, out: &mut Builder, reg: Reg, kind: Kind) -> Val {
        let cached = &mut self.0[reg.index()];
        let value = match (cached.values, kind) {
            ([Some(value), _], Kind::Int) | ([_, Some(value)], Kind::Ptr) => value,
            ([Some(int), _], Kind::Ptr) if cached.dirty => def!(out, "inttoptr i64 {int} to ptr"),
            ([_, Some(ptr)], Kind::Int) if cached.dirty => def!(out, "ptrtoint ptr {ptr} to i64"),
            _ => def!(out, "load {ty}, ptr %{reg}.{ty}", ty = kind.ty()),
        };
        *cached.values[kind as usize].insert(value)
    }

    pub fn int(&mut self, out: &mut Builder, operand: Operand) -> Val {
        match operand {
            Operand::Reg(reg) => self.get(out, reg, Kind::Int),
            Operand::Imm(imm) => Val::Int(imm.into()),
        }
    }

    pub fn set(&mut self, reg: Reg, kind: Kind, value: Val) {
        let mut values = [None; 2];
        values[kind as usize] = Some(value);
        self.0[reg.index()] = Cached { values, dirty: true };
    }

    pub fn copy(&mut self, out: &mut Builder, dst: Reg, src: Reg) {
        let values = KINDS.map(|kind| Some(self.get(out, src, kind)));
        self.0[dst.index()] = Cached { values, dirty: true };
    }

    /// Brings the variables up to date, before control leaves the block.
    pub fn flush(&mut self, out: &mut Builder) {
        for (reg, kind) in Reg::all().flat_map(|reg| KINDS.map(|kind| (reg, kind))) {
            if self.0[reg.index()].dirty {
                let value = self.get(out, reg, kind);
                put!(out, "store {ty} {value}, ptr %{reg}.{ty}", ty = kind.ty());
            }
        }
        *self = Self::default();
    }
}
