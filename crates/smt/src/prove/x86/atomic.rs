//! Atomic operations: one instruction, or the usual loop, which counts as one.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use kopsc_isa::{AluOp, AtomicOp, Cond, Size};

use super::operand::size_of;
use super::{Machine, RAX};
use crate::Term;
use crate::prove::lift::Atomic;

/// The forms of one operation with two operands, for 32 and for 64 bits.
type Forms = [Code; 2];

const LOAD: Forms = [Code::Mov_r32_rm32, Code::Mov_r64_rm64];
const COMPARE_EXCHANGE: Forms = [Code::Cmpxchg_rm32_r32, Code::Cmpxchg_rm64_r64];

fn logic(insn: &Instruction) -> Option<AluOp> {
    match insn.mnemonic() {
        Mnemonic::And => Some(AluOp::And),
        Mnemonic::Or => Some(AluOp::Or),
        Mnemonic::Xor => Some(AluOp::Xor),
        _ => None,
    }
}

fn has_other_prefix(insn: &Instruction) -> bool {
    insn.has_segment_prefix() || insn.has_rep_prefix() || insn.has_repne_prefix()
}

/// Nothing is known of an address that needs a relocation, or is cut to 32 bits.
fn memory(insn: &Instruction, operand: u32) -> Option<([Register; 2], u32, u64)> {
    let registers = [insn.memory_base(), insn.memory_index()];
    let is_plain = registers.iter().all(|&it| it == Register::None || it.is_gpr64());
    let place = (registers, insn.memory_index_scale(), insn.memory_displacement64());
    (insn.op_kind(operand) == OpKind::Memory && is_plain).then_some(place)
}

impl Machine<'_> {
    /// The operation that `code` starts with, and the offset after it. Without one, nothing has changed.
    pub(super) fn atomic(&mut self, first: &Instruction, code: &[u8]) -> Option<(Atomic, u32)> {
        let (atomic, end) = match LOAD.contains(&first.code()) {
            true => self.in_a_loop(first, code)?,
            false => (self.in_one(first)?, first.next_ip()),
        };
        Some((atomic, end.try_into().ok()?))
    }

    /// An exchange with memory is locked even without the prefix.
    fn in_one(&mut self, insn: &Instruction) -> Option<Atomic> {
        let modify = |op| AtomicOp::Modify { op, fetch: true };
        let op = match insn.mnemonic() {
            Mnemonic::Xchg => AtomicOp::Exchange,
            _ if !insn.has_lock_prefix() => return None,
            Mnemonic::Cmpxchg => AtomicOp::CompareExchange,
            Mnemonic::Add | Mnemonic::Xadd | Mnemonic::Inc => modify(AluOp::Add),
            _ => modify(logic(insn)?),
        };
        memory(insn, 0).filter(|_| !has_other_prefix(insn))?;
        let size = size_of(insn, 0).filter(|&size| size >= Size::B4)?;
        let source = if insn.op_count() == 1 { Term::ONE } else { self.read(insn, 1)? };
        let (address, expected) = (self.address(insn)?, self.state.get(RAX));
        let old = self.state.terms.variable(size.bits());
        match insn.mnemonic() {
            Mnemonic::Xadd | Mnemonic::Xchg => self.write(insn, 1, old)?,
            // When it succeeds it writes no register, and so leaves the upper half of `rax`.
            Mnemonic::Cmpxchg => {
                let succeeds = self.state.compare(Cond::Eq, size, old, expected);
                let terms = &mut self.state.terms;
                let upper = terms.wide(AluOp::And, expected, Term::Const(!size.truncate(u64::MAX)));
                let upper = terms.select(succeeds, upper, Term::ZERO);
                let after = terms.wide(AluOp::Or, upper, old);
                self.state.set(RAX, after);
            }
            _ => {}
        }
        Some(Atomic { op, size, address, operands: [source, expected], old, releases: true })
    }

    /// `mov old, [place]; mov new, old; OP new, source; lock cmpxchg [place], new; jne` to the second,
    /// where `old` is `rax`, and neither it nor `new` has another use.
    fn in_a_loop(&mut self, load: &Instruction, code: &[u8]) -> Option<(Atomic, u64)> {
        let (old, place) = (load.op0_register(), memory(load, 1)?);
        let mut decoder = Decoder::with_ip(64, code, load.ip(), DecoderOptions::NONE);
        let all @ [_, copy, compute, swap, retry] = [(); 5].map(|()| decoder.decode());
        let (op, new, source) = (logic(&compute)?, copy.op0_register(), compute.op1_register());
        let is_pair = |insn: &Instruction| {
            [insn.op0_kind(), insn.op1_kind()] == [OpKind::Register; 2]
                && insn.op0_register() == new
        };
        let others = [source.full_register(), place.0[0], place.0[1]];
        let is_own = |reg: Register| !others.contains(&reg.full_register());
        let is_loop = old.full_register() == Register::RAX
            && (copy.mnemonic(), copy.op1_register()) == (Mnemonic::Mov, old)
            && new.is_gpr()
            && is_pair(&copy)
            && is_pair(&compute)
            && COMPARE_EXCHANGE.contains(&swap.code())
            && swap.has_lock_prefix()
            && (memory(&swap, 0), swap.op1_register()) == (Some(place), new)
            && (retry.code(), retry.len(), retry.near_branch64())
                == (Code::Jne_rel8_64, 2, copy.ip())
            && !all.iter().any(has_other_prefix)
            && new != old
            && is_own(old)
            && is_own(new);
        is_loop.then_some(())?;
        let (size, address) = (size_of(load, 0)?, self.address(load)?);
        let operands = [self.read(&compute, 1)?, Term::ZERO];
        let [old, any] = [(); 2].map(|()| self.state.terms.variable(size.bits()));
        self.write(load, 0, old)?;
        self.write(&copy, 0, any)?;
        let op = AtomicOp::Modify { op, fetch: true };
        Some((Atomic { op, size, address, operands, old, releases: true }, retry.next_ip()))
    }
}
