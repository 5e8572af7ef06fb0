//! Which registers and stack words a function may still read.

use crate::{
    Address, AluOp, BlockId, Code, FRAME_SIZE, Flow, IdVec, Insn, InsnId, Operand, Reg, RegSet,
    Size, UnaryOp, Width,
};

/// Bytes in one tracked word of the stack.
const WORD: i32 = 4;

/// What may be read before it is next written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Live {
    /// The registers. A register outside this set is never read.
    pub regs: RegSet,
    /// One bit for each word of the frame, from its lowest address.
    words: u128,
}

impl Live {
    /// Every word of the frame.
    pub const STACK: Self = Self { regs: RegSet::NONE, words: u128::MAX };
    /// Every word and every register.
    pub const ALL: Self = Self { regs: RegSet::ALL, words: u128::MAX };

    /// The members of either set.
    pub fn union(self, other: Self) -> Self {
        Self { regs: self.regs.union(other.regs), words: self.words | other.words }
    }

    /// With the words that `size` bytes at `offset` from `r10` overlap.
    pub fn with_stack(self, offset: i32, size: i32) -> Self {
        Self { words: self.words | words(offset, offset + size), ..self }
    }

    /// Without them.
    pub fn without_stack(self, offset: i32, size: i32) -> Self {
        Self { words: self.words & !words(offset, offset + size), ..self }
    }

    /// Whether any of `size` bytes at `offset` from `r10` is likely to be read.
    ///
    /// This is an estimate: it expects that a pointer into the frame is not used to read below the
    /// lowest address that the function takes. Use it only where forgetting a value is harmless.
    #[inline]
    pub fn stack(&self, offset: i32, size: i32) -> bool {
        let first = (offset + FRAME_SIZE as i32).div_euclid(WORD);
        let count = (offset.rem_euclid(WORD) + size + WORD - 1) / WORD;
        match (first, count) {
            (0..128, 1..4) => (self.words >> first) as u32 & ((1 << count) - 1) != 0,
            _ => self.words & words(offset, offset + size) != 0,
        }
    }
}

/// What is live on entry to each block of a function.
#[derive(Clone, Debug)]
pub struct Liveness(IdVec<BlockId, Live>);

impl Liveness {
    /// Solves liveness. `arguments` gives the registers that a call instruction passes on.
    pub fn new(code: &Code, flow: &Flow, arguments: impl Fn(&Insn) -> RegSet) -> Self {
        let effects: IdVec<BlockId, Effect> =
            flow.blocks.values().iter().map(|b| Effect::of(code, b.insns(), &arguments)).collect();
        let insns = flow.blocks.values().iter().flat_map(|block| block.insns());
        let taken = insns.filter_map(|at| address_taken(code, at)).min();
        let exposed = taken.map_or(0, |lowest| words(lowest, 0));
        let mut live: IdVec<BlockId, Live> = vec![Live::default(); flow.blocks.len()].into();
        loop {
            let mut head_changed = false;
            for (id, block) in flow.blocks.iter().rev() {
                let after =
                    block.successors().fold(Live::default(), |all, next| all.union(live[next]));
                let mut before = effects[id].before(after);
                before.words |= exposed;
                head_changed |= before != live[id] && flow.loop_at(id).is_some();
                live[id] = before;
            }
            if !head_changed {
                return Self(live);
            }
        }
    }

    /// What is live on entry to `block`.
    pub fn at(&self, block: BlockId) -> Live {
        self.0[block]
    }
}

/// What some instructions read before they write it, and what they overwrite.
#[derive(Default)]
struct Effect {
    reads: Live,
    writes: Live,
}

impl Effect {
    fn of(
        code: &Code,
        insns: impl DoubleEndedIterator<Item = InsnId>,
        arguments: impl Fn(&Insn) -> RegSet,
    ) -> Self {
        insns.rev().fold(Self::default(), |later, at| {
            let insn = &code[at];
            let (read, written) = frame_words(insn);
            let reads = Live { regs: insn.reads().union(arguments(insn)), words: read };
            let this = Self { reads, writes: Live { regs: insn.writes(), words: written } };
            let writes = Live {
                regs: later.writes.regs.union(this.writes.regs),
                words: later.writes.words | written,
            };
            Self { reads: this.before(later.reads), writes }
        })
    }

    fn before(&self, after: Live) -> Live {
        Live {
            regs: after.regs.without(self.writes.regs).union(self.reads.regs),
            words: after.words & !self.writes.words | self.reads.words,
        }
    }
}

/// The words that overlap `start..end`, given as offsets from `r10`.
fn words(start: i32, end: i32) -> u128 {
    let position =
        |offset: i32| offset.saturating_add(FRAME_SIZE as i32).clamp(0, FRAME_SIZE as i32);
    let below = |word: i32| u128::MAX.checked_shl(word as u32).map_or(u128::MAX, |above| !above);
    below((position(end) + WORD - 1) / WORD) & !below(position(start) / WORD)
}

/// The words that an instruction reads, and those that it wholly overwrites, through `r10`.
fn frame_words(insn: &Insn) -> (u128, u128) {
    let touched = |address: Address, size: Size| match (address.base, i32::from(address.offset)) {
        (Reg::FP, start) => words(start, start + size.bytes() as i32),
        _ => 0,
    };
    match *insn {
        Insn::Load { size, address, .. } => (touched(address, size), 0),
        Insn::Atomic { width, address, .. } => (touched(address, width.size()), 0),
        Insn::Store { size, address, .. }
            if size >= Size::B4 && i32::from(address.offset) % WORD == 0 =>
        {
            (0, touched(address, size))
        }
        _ => (0, 0),
    }
}

/// The offset of the frame address that an instruction puts in a register or in memory.
fn address_taken(code: &Code, at: InsnId) -> Option<i32> {
    const ANYWHERE: i32 = -(FRAME_SIZE as i32);
    match code[at] {
        Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, src: Reg::FP } => {
            Some(match code[at.next()] {
                Insn::Alu {
                    op: AluOp::Add,
                    width: Width::W64,
                    dst: sum,
                    src: Operand::Imm(offset),
                } if sum == dst => offset,
                _ => ANYWHERE,
            })
        }
        Insn::Alu { src: Operand::Reg(Reg::FP), .. }
        | Insn::Store { src: Operand::Reg(Reg::FP), .. } => Some(ANYWHERE),
        _ => None,
    }
}
