//! Stores, atomic operations, and loads that may fault.

use std::ops::Range;

use iced_x86::Code::*;
use iced_x86::Register::{self, R10, R11, RAX, RDI};
use iced_x86::{Instruction, MemoryOperand};
use kopsc_isa::{AluOp, AtomicOp, Size, Width};
use kopsc_lower::X86_KERNEL_END;
use kopsc_lower::direct::Place;

use crate::asm::{Asm, Forms, address, form};
use crate::regs::{SCRATCH, machine_register as at, sized};

const CMPXCHG: Forms = [Cmpxchg_rm32_r32, Cmpxchg_rm64_r64];

impl Asm {
    pub fn store(&mut self, size: Size, to: MemoryOperand, src: Register) {
        let code =
            [Mov_rm8_r8, Mov_rm16_r16, Mov_rm32_r32, Mov_rm64_r64][size.bytes().ilog2() as usize];
        self.put(Instruction::with2(code, to, sized(src, size)));
    }

    pub fn store_number(&mut self, size: Size, to: MemoryOperand, imm: i32) {
        let code = [Mov_rm8_imm8, Mov_rm16_imm16, Mov_rm32_imm32, Mov_rm64_imm32]
            [size.bytes().ilog2() as usize];
        self.put(Instruction::with2(code, to, size.sign_extend(i64::from(imm) as u64) as i32));
    }

    /// Gives the bytes of the load, which a fault skips.
    pub fn probe(
        &mut self,
        size: Size,
        signed: bool,
        dst: Register,
        mut base: Register,
        offset: i16,
    ) -> Range<usize> {
        if base == dst {
            self.mov(Width::W64, SCRATCH, base);
            base = SCRATCH;
        }
        self.set(dst, 0);
        self.compare_with(Width::W64, base, X86_KERNEL_END);
        let is_elsewhere = self.skip(Jge_rel8_64);
        let (start, from) = (self.bytes.len(), address(base, Register::None, 0, offset.into()));
        match signed {
            true => self.sign_extend(size, Width::W64, dst, from.into()),
            false => self.zero_extend(size, dst, from.into()),
        }
        self.land(is_elsewhere);
        start..self.bytes.len()
    }

    fn locked(&mut self, forms: Forms, width: Width, memory: MemoryOperand, src: Register) {
        let mut insn = Instruction::with2(form(forms, width), memory, sized(src, width.size()));
        insn.iter_mut().for_each(|insn| insn.set_has_lock_prefix(true));
        self.put(insn);
    }

    pub fn atomic(&mut self, op: AtomicOp, width: Width, place: Place, src: Register) {
        let forms = match op {
            AtomicOp::Exchange => [Xchg_rm32_r32, Xchg_rm64_r64],
            AtomicOp::CompareExchange => CMPXCHG,
            AtomicOp::Modify { op: AluOp::Add, fetch: true } => [Xadd_rm32_r32, Xadd_rm64_r64],
            AtomicOp::Modify { op, fetch: true } => {
                return self.fetch_in_loop(op, width, place, src);
            }
            AtomicOp::Modify { op: AluOp::Add, .. } => [Add_rm32_r32, Add_rm64_r64],
            AtomicOp::Modify { op: AluOp::And, .. } => [And_rm32_r32, And_rm64_r64],
            AtomicOp::Modify { op: AluOp::Or, .. } => [Or_rm32_r32, Or_rm64_r64],
            AtomicOp::Modify { op: AluOp::Xor, .. } => [Xor_rm32_r32, Xor_rm64_r64],
            AtomicOp::Modify { op, .. } => unreachable!("bytecode has no atomic `{op:?}`"),
        };
        self.locked(forms, width, self.place(place), src);
        // When it succeeds, it does not write `eax`.
        if (op, width) == (AtomicOp::CompareExchange, Width::W32) {
            self.zero_extend(Size::B4, RAX, RAX.into());
        }
    }

    /// The loop needs `rax`, so another register is saved and holds its value meanwhile.
    fn fetch_in_loop(&mut self, op: AluOp, width: Width, place: Place, src: Register) {
        let is_idle = |&register: &Register| register != src && register != at(place.base);
        let keeper = [R10, R11].into_iter().find(is_idle).unwrap_or(RDI);
        let moved = |register| if register == RAX { keeper } else { register };
        self.push(keeper);
        self.mov(Width::W64, keeper, RAX);
        let mut memory = self.place(place);
        memory.base = moved(memory.base);
        self.mov(width, RAX, memory);
        let retry = self.bytes.len() as u64;
        self.with_register(op, width, SCRATCH, RAX, moved(src));
        self.locked(CMPXCHG, width, memory, SCRATCH);
        self.put(Instruction::with_branch(Jne_rel8_64, retry));
        if src != RAX {
            self.mov(Width::W64, src, RAX);
            self.mov(Width::W64, RAX, keeper);
        }
        self.pop(keeper);
    }
}
