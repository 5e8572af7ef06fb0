//! Finds 64-bit operations whose upper half nothing reads, so that they can be done in 32 bits.
//!
//! Bytecode for `-mcpu=v1` and `v2` has only 64-bit arithmetic, and leaves rubbish in the upper
//! half of a 32-bit number. An optimiser cannot see a 32-bit rotate through that.

use std::collections::HashSet;

use kopsc_isa::{
    AluOp, Block, BlockId, FuncId, IdVec, Insn, InsnId, Operand, Reg, RegSet, Size, UnaryOp, Width,
};
use kopsc_verifier::{FrameBytes, InsnFacts, Memory, Verified};

use crate::Frame;

/// What may still matter to the program's behaviour.
#[derive(Clone, Copy, Default, PartialEq)]
struct Needed {
    /// The registers whose upper half may.
    upper: RegSet,
    /// The private bytes of the frame that may.
    bytes: FrameBytes,
}

/// The instructions of a function that may be run as their 32-bit forms.
pub fn narrow_operations(program: &Verified, function: FuncId, frame: &Frame) -> HashSet<InsnId> {
    let flow = program.flow(function);
    let mut needed: IdVec<BlockId, Needed> = vec![Needed::default(); flow.blocks.len()].into();
    loop {
        let (mut narrow, mut head_changed) = (HashSet::new(), false);
        for (id, block) in flow.blocks.iter().rev() {
            let after = block.successors().fold(Needed::default(), |all, next| Needed {
                upper: all.upper.union(needed[next].upper),
                bytes: all.bytes.union(&needed[next].bytes),
            });
            let before = after.before_block(program, frame, block, &mut narrow);
            head_changed |= before != needed[id] && flow.loop_at(id).is_some();
            needed[id] = before;
        }
        if !head_changed {
            return narrow;
        }
    }
}

impl Needed {
    fn before_block(
        mut self,
        program: &Verified,
        frame: &Frame,
        block: &Block,
        narrow: &mut HashSet<InsnId>,
    ) -> Self {
        for at in block.insns().rev() {
            let (insn, facts) = (&program.code()[at], &program.facts().insns[at]);
            let is_wanted = self.upper.without(insn.writes()) != self.upper;
            if !is_wanted && has_narrow_form(insn) {
                narrow.insert(at);
            }
            let read = self.upper_halves_read(insn, facts, frame, is_wanted);
            self.upper = self.upper.without(insn.writes()).union(read);
            match (*insn, facts.memory.one()) {
                (Insn::Store { .. }, Some(Memory::Frame { offset, size })) => {
                    self.bytes = self.bytes.without(&FrameBytes::of(offset..offset + size));
                }
                (Insn::Load { .. }, Some(Memory::Frame { offset, size: 8 })) if !is_wanted => {
                    self.bytes.insert(offset..offset + 4);
                }
                (_, Some(Memory::Frame { offset, size })) => {
                    self.bytes.insert(offset..offset + size)
                }
                _ => {}
            }
        }
        self
    }

    /// The registers whose upper half an instruction needs, given whether its result's `is_wanted`.
    fn upper_halves_read(
        &self,
        insn: &Insn,
        facts: &InsnFacts,
        frame: &Frame,
        is_wanted: bool,
    ) -> RegSet {
        let (all, none) = (insn.reads(), RegSet::default());
        let only = |reg: Reg| RegSet::from_iter([reg]);
        let if_wanted = |regs| if is_wanted { regs } else { none };
        match *insn {
            Insn::Alu { width: Width::W32, .. } | Insn::Branch { width: Width::W32, .. } => none,
            // A mask that is known to clear the upper half must be exact, and the other need not be.
            Insn::Alu { op: AluOp::And, src, .. } if facts.possible[1] >> 32 == 0 => {
                if_wanted(src.reg().map_or(none, only))
            }
            Insn::Alu { op: AluOp::And, dst, .. } if facts.possible[0] >> 32 == 0 => {
                if_wanted(only(dst))
            }
            // A shift that loses no bit says so, which holds only of the exact operand.
            Insn::Alu { op: op @ AluOp::Lsh, src: src @ Operand::Imm(32..64), .. } => {
                if greatest_result(op, Size::B8, src, facts).is_some() {
                    all
                } else {
                    none
                }
            }
            Insn::Alu { op: AluOp::Lsh, dst, .. } => if_wanted(only(dst)),
            Insn::Alu { .. } if has_narrow_form(insn) => if_wanted(all),
            Insn::Unary {
                op: UnaryOp::ZeroExtend(Size::B8) | UnaryOp::Neg(Width::W64), ..
            } => if_wanted(all),
            Insn::Unary { op, .. } if op != UnaryOp::Swap(Size::B8) => none,
            Insn::Store { size, address, .. } => match facts.memory.one() {
                _ if size < Size::B8 => only(address.base),
                Some(Memory::Frame { offset, .. })
                    if !frame.is_shared(offset) && !self.bytes.overlaps(offset + 4..offset + 8) =>
                {
                    only(address.base)
                }
                _ => all,
            },
            Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_) => {
                RegSet::from_iter(Reg::ARGS)
            }
            _ => all,
        }
    }
}

/// Whether the low half of the result is that of the 32-bit form.
fn has_narrow_form(insn: &Insn) -> bool {
    let Insn::Alu { op, width: Width::W64, src, .. } = *insn else { return false };
    matches!(
        (op, src),
        (AluOp::Add | AluOp::Sub | AluOp::Mul | AluOp::And | AluOp::Or | AluOp::Xor, _)
            | (AluOp::Lsh, Operand::Imm(0..32))
    )
}

/// For a sum, a product or a shift to the left that cannot wrap around at this size, a number that its
/// result does not exceed. That holds among [`narrow_operations`] too: one that keeps its 64 bits has
/// the operands that the verifier saw.
pub fn greatest_result(op: AluOp, size: Size, src: Operand, facts: &InsnFacts) -> Option<u64> {
    let [a, b] = facts.possible.map(|bits| size.truncate(bits));
    let most = match (op, src) {
        (AluOp::Add, _) => a.checked_add(b),
        // A factor of 0 says nothing of the sign of the other.
        (AluOp::Mul, _) => a.max(1).checked_mul(b.max(1)),
        (AluOp::Lsh, Operand::Imm(count)) if (count as u32) < size.bits() => {
            a.checked_mul(1 << count)
        }
        _ => None,
    };
    let are_numbers = facts.pointers.one() == Some([false; 2]);
    most.filter(|&most| are_numbers && size.truncate(most) == most)
}
