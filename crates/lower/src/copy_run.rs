//! Finds long runs of loads and stores that copy between two stretches which may overlap, such as two
//! values of one map. No [idiom](kopsc_recognizer::Bulk) can stand for those, but code can ask.

use kopsc_isa::{Address, BlockId, FuncId, Insn, InsnId, Operand, Reg, RegSet, Size};
use kopsc_verifier::{Memory, Verified};

use crate::LargeBulk;

/// Pairs of a load and a store of one size, each next to the one before, in one kind of memory.
#[derive(Clone, Copy, Debug)]
pub struct CopyRun {
    /// The lowest byte that is read.
    pub from: Address,
    /// The lowest that is written.
    pub to: Address,
    /// Where both lie.
    pub memory: Memory,
    /// How many are copied.
    pub bytes: u32,
    /// A byte or a word, so that no word that takes the place of some pairs tears one.
    pub size: Size,
    /// Whether the first pair is the highest.
    pub descends: bool,
    /// The instruction after it. The registers that it loads are dead there.
    pub end: InsnId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Pair {
    from: Address,
    to: Address,
    memory: Memory,
    size: Size,
}

impl Pair {
    /// The one that starts at an instruction, and its register.
    fn new(program: &Verified, at: InsnId) -> Option<(Self, Reg)> {
        let [Insn::Load { size, dst, address: from, .. }, store] =
            [at, at.next()].map(|it| program.code()[it])
        else {
            return None;
        };
        let Insn::Store { address: to, .. } = store else { return None };
        let [read, written] = [at, at.next()].map(|it| &program.facts().insns[it]);
        let memory =
            read.memory.one().filter(|_| read.memory == written.memory && !read.may_fault)?;
        let is_pair = store == Insn::Store { size, address: to, src: Operand::Reg(dst) }
            && ![from.base, to.base].contains(&dst)
            && matches!(memory, Memory::Packet | Memory::Value | Memory::Record)
            && matches!(size, Size::B1 | Size::B8);
        is_pair.then_some((Self { from, to, memory, size }, dst))
    }

    fn moved(self, by: i16) -> Option<Self> {
        let moved = |it: Address| Some(Address { offset: it.offset.checked_add(by)?, ..it });
        Some(Self { from: moved(self.from)?, to: moved(self.to)?, ..self })
    }
}

impl CopyRun {
    /// The one that starts at an instruction of a block, if it is long enough to pay.
    pub fn new(
        program: &Verified,
        function: FuncId,
        block: BlockId,
        start: InsnId,
    ) -> Option<Self> {
        let block = &program.flow(function).blocks[block];
        let pair = |at: InsnId| (at < block.last).then(|| Pair::new(program, at)).flatten();
        let ((first, reg), mut end) = (pair(start)?, InsnId(start.0 + 2));
        let descends = pair(end)?.0.from.offset < first.from.offset;
        let step = first.size.bytes() as i16 * if descends { -1 } else { 1 };
        // Each run is looked at once.
        let before =
            start.0.checked_sub(2).map(InsnId).filter(|&at| at >= block.first).and_then(pair);
        before.is_none_or(|before| before.0.moved(step) != Some(first)).then_some(())?;
        let (mut last, mut loaded) = (first, RegSet::from(reg));
        while let Some((next, reg)) = pair(end).filter(|it| Some(it.0) == last.moved(step)) {
            (last, loaded, end) = (next, loaded.with(reg), InsnId(end.0 + 2));
        }
        let bytes = (end.0 - start.0) / 2 * first.size.bytes();
        (bytes >= LargeBulk::MIN_BYTES).then_some(())?;
        let after = block.successors().map(|next| program.live_registers(function, next));
        let rest = block.insns().rev().take_while(|&at| at >= end).map(|at| program.code()[at]);
        let live = rest.fold(after.fold(RegSet::NONE, RegSet::union), |live, insn| {
            let is_call =
                matches!(insn, Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_));
            let reads = if is_call {
                insn.reads().union(Reg::ARGS.into_iter().collect())
            } else {
                insn.reads()
            };
            live.without(insn.writes()).union(reads)
        });
        let Pair { from, to, memory, size } = if descends { last } else { first };
        let run = Self { from, to, memory, bytes, size, descends, end };
        (live.intersection(loaded) == RegSet::NONE).then_some(run)
    }
}
