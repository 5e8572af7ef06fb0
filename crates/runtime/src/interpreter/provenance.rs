//! Which values are the kernel's pointers, in an object with a heap.
//!
//! There a number that is dereferenced reaches the heap, even if its bits are those of an address.
//! So each register and each word of a frame is marked while it holds a pointer. A mark survives
//! what the verifier lets a pointer survive: a copy, a spill, and the addition of a number.

use kopsc_isa::{AluOp, Insn, Operand, Reg, RegSet, Size, UnaryOp, Wide, Width};
use kopsc_platform::Ret;

use super::Run;
use super::memory::Pointer;
use crate::Region;

impl Run<'_> {
    /// Whether an access through this register goes to the heap.
    #[inline]
    pub(super) fn reaches_heap(&self, reg: Reg) -> bool {
        self.has_heap && !self.pointers.contains(reg)
    }

    pub(super) fn is_pointer(&self, operand: Operand) -> bool {
        operand.reg().is_some_and(|reg| self.pointers.contains(reg))
    }

    pub(super) fn mark(&mut self, reg: Reg, is_pointer: bool) {
        self.pointers =
            if is_pointer { self.pointers.with(reg) } else { self.pointers.without(reg.into()) };
    }

    /// Marks what an instruction has just written, unless it is a call. `address` is what it
    /// accessed.
    pub(super) fn track_pointers(&mut self, insn: Insn, address: u64) {
        let is_pointer = match insn {
            Insn::Alu { op, width: Width::W64, dst, src } => {
                match (op, self.pointers.contains(dst), self.is_pointer(src)) {
                    (AluOp::Add, left, right) => left != right,
                    (AluOp::Sub, left, right) => left && !right,
                    _ => false,
                }
            }
            Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), src, .. } => {
                self.pointers.contains(src)
            }
            Insn::Set { value, .. } => !matches!(value, Wide::Const(_)),
            Insn::Load { size, address: at, .. } if self.pointers.contains(at.base) => {
                self.holds_pointer(address, size)
            }
            Insn::Store { size: Size::B8, address: at, src } => {
                if self.pointers.contains(at.base) && self.is_pointer(src) {
                    self.memory.mark_spill(address);
                }
                return;
            }
            Insn::Branch { lhs, rhs, .. } => return self.compared(lhs, rhs),
            Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_) | Insn::Exit => return,
            _ => false,
        };
        insn.writes().iter().for_each(|reg| self.mark(reg, is_pointer));
    }

    fn holds_pointer(&self, address: u64, size: Size) -> bool {
        match Pointer::of(address) {
            Some(Pointer { region: Region::Stack, .. }) => {
                size == Size::B8 && self.memory.is_spill(address)
            }
            Some(pointer) => self.field_holds_pointer(address, pointer, size),
            None => false,
        }
    }

    /// A NULL that a helper gave is a number once it has been tested, and so are its copies.
    fn compared(&mut self, lhs: Reg, rhs: Operand) {
        let is_null = |reg: &Reg| self.regs[*reg] == 0;
        let tested = [Some(lhs), rhs.reg()].into_iter().flatten().filter(is_null);
        if self.pointers.intersection(tested.collect()) != RegSet::NONE {
            self.pointers = self.pointers.without(Reg::all().filter(is_null).collect());
            self.memory.unmark_nulls();
        }
    }

    /// Marks the result of a call. Only a rejected program can use a NULL that it has not tested.
    pub(super) fn mark_result(&mut self, ret: Ret) {
        let is_number = matches!(ret, Ret::Nothing | Ret::Number | Ret::Length | Ret::Cpu);
        self.mark(Reg::R0, !is_number && (self.regs[Reg::R0] != 0 || self.settings.is_strict));
    }
}
