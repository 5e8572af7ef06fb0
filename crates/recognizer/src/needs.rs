//! Which registers and spill slots still matter, and whether their upper halves do.
//!
//! An instruction is *idle* if it has no effect but on what does not matter. What it reads does not
//! matter for its sake, so a whole chain of idle instructions is found in one pass.

use std::ops::Range;

use kopsc_isa::{
    AluOp, BlockId, FRAME_SIZE, Id, IdVec, Insn, InsnId, Operand, Reg, RegSet, Size, UnaryOp, Width,
};
use kopsc_verifier::FrameBytes;

use crate::body::{self, Body};
use crate::draft::{Draft, Edit, Piece};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Needs {
    pub regs: RegSet,
    /// The registers whose upper half matters.
    pub upper: RegSet,
    bytes: FrameBytes,
    /// The same for each aligned word of the frame.
    upper_words: u64,
}

impl Needs {
    pub fn union(self, other: Self) -> Self {
        Self {
            regs: self.regs.union(other.regs),
            upper: self.upper.union(other.upper),
            bytes: self.bytes.union(&other.bytes),
            upper_words: self.upper_words | other.upper_words,
        }
    }

    /// The registers that can be overwritten.
    pub fn free(&self) -> RegSet {
        RegSet::ALL.without(self.regs).without(Reg::FP.into())
    }

    /// Whether an instruction is idle, if these are the needs after it.
    pub fn is_idle(&self, body: Body, at: InsnId) -> bool {
        match body.insn(at) {
            Insn::Store { .. } => body.private_bytes(at).is_some_and(|b| !self.bytes.overlaps(b)),
            insn => self.regs.intersection(insn.writes()) == RegSet::NONE && body.is_pure(at),
        }
    }

    /// Steps back over an original instruction.
    pub fn pass(&mut self, body: Body, at: InsnId) {
        let insn = body.insn(at);
        let is_upper_wanted = self.upper.intersection(insn.writes()) != RegSet::NONE;
        let reads = body::reads(body.program, insn);
        let mut upper = self.upper_halves_read(insn, reads, body.facts(at).possible);
        match (*insn, body.frame_bytes(at)) {
            (_, None) => {}
            (Insn::Store { address, .. }, Some(bytes)) => {
                if let Some(word) = whole_word(&bytes) {
                    if self.upper_words & word == 0 && !body.shared().overlaps(bytes.clone()) {
                        upper = address.base.into();
                    }
                    self.upper_words &= !word;
                }
                self.bytes = self.bytes.without(&FrameBytes::of(bytes));
            }
            (insn, Some(bytes)) => {
                let is_fill = matches!(insn, Insn::Load { .. }) && whole_word(&bytes).is_some();
                if is_upper_wanted || !is_fill {
                    self.upper_words |= upper_words(&bytes);
                }
                self.bytes.insert(bytes);
            }
        }
        self.replace(insn.writes(), reads, upper);
    }

    /// Steps back over new code, which touches no spill slot.
    pub fn pass_piece(&mut self, piece: &Piece) {
        match piece {
            Piece::Plain(insn) => self.pass_new(insn),
            Piece::Operation { proof, .. } if proof.iter().any(|insn| insn.target().is_some()) => {
                let mut before = vec![*self; proof.len() + 1];
                for (index, insn) in proof.iter().enumerate().rev() {
                    let ways = insn.target().map(Id::index).into_iter();
                    let ways = ways.chain(insn.falls_through().then_some(index + 1));
                    before[index] = ways.fold(Self::default(), |all, way| all.union(before[way]));
                    before[index].pass_new(insn);
                }
                *self = before[0];
            }
            Piece::Operation { proof, .. } => proof.iter().rev().for_each(|i| self.pass_new(i)),
        }
    }

    /// Steps back over what is inserted before an instruction.
    pub fn pass_inserted(&mut self, edit: &Edit) {
        edit.inserted.iter().rev().for_each(|(_, piece)| self.pass_piece(piece));
    }

    /// Steps back over something that writes some registers, and reads others.
    pub fn replace(&mut self, writes: RegSet, reads: RegSet, upper: RegSet) {
        self.regs = self.regs.without(writes).union(reads);
        self.upper = self.upper.without(writes).union(upper);
    }

    fn pass_new(&mut self, insn: &Insn) {
        let upper = self.upper_halves_read(insn, insn.reads(), [u64::MAX; 2]);
        self.replace(insn.writes(), insn.reads(), upper);
    }

    fn upper_halves_read(&self, insn: &Insn, all: RegSet, possible: [u64; 2]) -> RegSet {
        use AluOp::{Add, And, Lsh, Mul, Or, Sub, Xor};
        let is_wanted = self.upper.intersection(insn.writes()) != RegSet::NONE;
        let if_wanted = |regs| if is_wanted { regs } else { RegSet::NONE };
        match *insn {
            Insn::Alu { width: Width::W32, .. }
            | Insn::Branch { width: Width::W32, .. }
            | Insn::Alu { op: Lsh, src: Operand::Imm(32..64), .. }
            | Insn::Alu { op: And, src: Operand::Imm(0..), .. } => RegSet::NONE,
            // The mask that clears the upper half must be exact, and then the other need not be.
            Insn::Alu { op: And, src, .. } if possible[1] >> 32 == 0 => {
                if_wanted(src.reg().into_iter().collect())
            }
            Insn::Alu { op: And, dst, .. } if possible[0] >> 32 == 0 => if_wanted(dst.into()),
            Insn::Alu { op: Lsh, dst, .. } => if_wanted(dst.into()),
            Insn::Alu { op: Add | Sub | Mul | And | Or | Xor, .. } => if_wanted(all),
            Insn::Unary { op, .. } => match op {
                UnaryOp::ZeroExtend(Size::B8) | UnaryOp::Neg(Width::W64) => if_wanted(all),
                UnaryOp::Swap(Size::B8) => all,
                _ => RegSet::NONE,
            },
            Insn::Store { size, address, .. } if size < Size::B8 => address.base.into(),
            _ => all,
        }
    }
}

fn word_of(offset: i32) -> u64 {
    1 << ((offset + FRAME_SIZE as i32) / 8)
}

fn whole_word(bytes: &Range<i32>) -> Option<u64> {
    (bytes.len() == 8 && bytes.start % 8 == 0).then(|| word_of(bytes.start))
}

fn upper_words(bytes: &Range<i32>) -> u64 {
    bytes.clone().filter(|byte| byte & 4 != 0).fold(0, |all, byte| all | word_of(byte))
}

/// The needs of one function, as a draft has it.
pub(crate) struct Liveness {
    entries: IdVec<BlockId, Needs>,
    first: InsnId,
    /// For each instruction, the upper halves that matter after it.
    upper: Vec<RegSet>,
}

impl Liveness {
    /// Also removes the idle instructions from the draft.
    pub fn prune(body: Body, draft: &mut Draft) -> Self {
        let (flow, function) = (body.flow(), body.program.code().functions()[body.function]);
        let count = function.end.index() - function.start.index();
        let entries = vec![Needs::default(); flow.blocks.len()].into();
        let mut own = Self { entries, first: function.start, upper: vec![RegSet::NONE; count] };
        let mut idle = Vec::new();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            idle.clear();
            for (id, block) in flow.blocks.iter().rev() {
                let mut needs = own.after(body, id);
                for at in block.insns().rev() {
                    own.upper[at.index() - own.first.index()] = needs.upper;
                    match draft[at].is_removed {
                        true => {}
                        false if needs.is_idle(body, at) => idle.push(at),
                        false => needs.pass(body, at),
                    }
                    needs.pass_inserted(&draft[at]);
                }
                has_changed |= needs != own.entries[id] && flow.loop_at(id).is_some();
                own.entries[id] = needs;
            }
        }
        idle.into_iter().for_each(|at| draft[at].is_removed = true);
        own
    }

    pub fn before(&self, block: BlockId) -> &Needs {
        &self.entries[block]
    }

    pub fn after(&self, body: Body, block: BlockId) -> Needs {
        let successors = body.flow().blocks[block].successors();
        successors.fold(Needs::default(), |all, next| all.union(self.entries[next]))
    }

    pub fn upper_after(&self, at: InsnId) -> RegSet {
        self.upper[at.index() - self.first.index()]
    }
}
