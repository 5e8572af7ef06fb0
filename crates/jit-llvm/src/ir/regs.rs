//! The eleven registers.
//!
//! Each has two variables that always hold the same bits: an `i64` and a `ptr`. An instruction reads
//! the one that suits it, and the other dies. So pointers stay pointers, which LLVM's analyses
//! need, and yet a wrong guess about which is which cannot change a result.
//!
//! Where [guards](kopsc_sfi::Guards) are carried along, a third variable holds the twin, as
//! the host's address.

use kopsc_isa::{Operand, Reg, RegSet};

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

    /// A value of this kind as one of another.
    pub fn convert(self, out: &mut Builder, value: Val, to: Self) -> Val {
        match (self, to) {
            (Self::Int, Self::Ptr) => def!(out, "inttoptr i64 {value} to ptr"),
            (Self::Ptr, Self::Int) => def!(out, "ptrtoint ptr {value} to i64"),
            _ => value,
        }
    }

    pub fn zero(self) -> Val {
        if self == Self::Ptr { Val::Null } else { Val::Int(0) }
    }
}

const KINDS: [Kind; 2] = [Kind::Int, Kind::Ptr];

#[derive(Clone, Copy, Default)]
struct Cached {
    values: [Option<Val>; 2],
    twin: Option<Val>,
    /// Whether the variables are out of date.
    dirty: bool,
}

/// The registers' values in the block that is being written.
#[derive(Default)]
pub(super) struct Regs {
    cache: [Cached; Reg::COUNT],
    /// The host's address of the heap and the mask of a guard, if there are twins.
    heap: Option<(Val, u64)>,
    /// The registers that have brought their twins into the block.
    pub carried: RegSet,
}

impl Regs {
    /// Declares the variables, all zero. There are twins if the heap is given.
    pub fn declare(&mut self, out: &mut Builder, heap: Option<(Val, u64)>) {
        self.heap = heap;
        for (reg, (start, _)) in Reg::all().filter_map(|reg| Some((reg, heap?))) {
            put!(out, "%{reg}.twin = alloca ptr");
            put!(out, "store ptr {start}, ptr %{reg}.twin");
        }
        for (reg, kind) in Reg::all().flat_map(|reg| KINDS.map(|kind| (reg, kind))) {
            let ty = kind.ty();
            put!(out, "%{reg}.{ty} = alloca {ty}");
            put!(out, "store {ty} {}, ptr %{reg}.{ty}", kind.zero());
        }
    }

    pub fn get(&mut self, out: &mut Builder, reg: Reg, kind: Kind) -> Val {
        let cached = &mut self.cache[reg.index()];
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
        self.cache[reg.index()] = Cached { values, twin: None, dirty: true };
    }

    /// `None` if there are no twins.
    pub fn twin(&mut self, out: &mut Builder, reg: Reg) -> Option<Val> {
        let ((heap, mask), cached) = (self.heap?, self.cache[reg.index()]);
        let twin = match cached.twin {
            Some(twin) => twin,
            None if !cached.dirty && self.carried.contains(reg) => {
                def!(out, "load ptr, ptr %{reg}.twin")
            }
            None => {
                let value = self.get(out, reg, Kind::Int);
                let offset = def!(out, "and i64 {value}, {mask}");
                out.offset(heap, offset)
            }
        };
        Some(*self.cache[reg.index()].twin.insert(twin))
    }

    /// For a register that has just been set.
    pub fn set_twin(&mut self, reg: Reg, twin: Val) {
        self.cache[reg.index()].twin = Some(twin);
    }

    pub fn copy(&mut self, out: &mut Builder, dst: Reg, src: Reg) {
        let values = KINDS.map(|kind| Some(self.get(out, src, kind)));
        self.cache[dst.index()] = Cached { values, twin: self.twin(out, src), dirty: true };
    }

    /// Adds a number to both variables, whichever is the one that counts.
    pub fn advance(&mut self, out: &mut Builder, reg: Reg, by: Val) {
        let [int, ptr] = KINDS.map(|kind| self.get(out, reg, kind));
        let values = [def!(out, "add i64 {int}, {by}"), out.offset(ptr, by)].map(Some);
        self.cache[reg.index()] = Cached { values, twin: None, dirty: true };
    }

    /// Brings the variables up to date, before control leaves the block.
    pub fn flush(&mut self, out: &mut Builder) {
        for reg in Reg::all() {
            if !self.cache[reg.index()].dirty {
                continue;
            }
            for kind in KINDS {
                let value = self.get(out, reg, kind);
                put!(out, "store {ty} {value}, ptr %{reg}.{ty}", ty = kind.ty());
            }
            if let Some(twin) = self.twin(out, reg) {
                put!(out, "store ptr {twin}, ptr %{reg}.twin");
            }
        }
        self.forget();
    }

    /// Drops what the block has done, as it returns.
    pub fn forget(&mut self) {
        self.cache = Default::default();
    }
}
