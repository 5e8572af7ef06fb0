//! The values that a proof turns on. States that differ in them are kept apart.
//!
//! An instruction is *doubted* if a merge may have blurred what it decides: a branch, an address, a
//! size. The focus is a backward slice from the doubted instructions. It is only ever a guess at
//! what is worth keeping, so nothing here bears on soundness.

use std::collections::BTreeSet;

use kopsc_isa::{Address, BlockId, FuncId, IdVec, Insn, InsnId, Live, Reg, RegSet, Size};
use kopsc_platform::{Arg, Returns};

use crate::subject::Subject;
use crate::{Agreed, Facts, Memory};

/// Which instructions are doubted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Doubts {
    pub all: bool,
    pub some: BTreeSet<InsnId>,
    /// The exceptions to both: branches that keeping apart has not helped to decide.
    pub futile: BTreeSet<InsnId>,
    /// Whether the packet's length is among the values.
    pub packet: bool,
}

impl Doubts {
    pub fn has(&self, at: InsnId) -> bool {
        (self.all || self.some.contains(&at)) && !self.futile.contains(&at)
    }
}

/// The values in focus on entry to each block.
#[derive(Clone, Debug, Default)]
pub(crate) struct Focus {
    functions: IdVec<FuncId, IdVec<BlockId, Live>>,
    pub packet: bool,
    /// The heads of the loops that an earlier try found no bound for, and that need none.
    pub open: BTreeSet<InsnId>,
}

impl Focus {
    /// `seen` tells where loads and stores through pointers went in an earlier try.
    pub fn new(subject: &Subject, doubts: &Doubts, seen: &Facts, open: BTreeSet<InsnId>) -> Self {
        let functions = subject
            .functions
            .ids()
            .map(|function| Slicer { subject, doubts, seen, function }.solve());
        Self { functions: functions.collect(), packet: doubts.packet, open }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    pub fn at(&self, function: FuncId, block: BlockId) -> Live {
        self.functions.get(function).map_or(Live::default(), |blocks| blocks[block])
    }
}

struct Slicer<'a> {
    subject: &'a Subject<'a>,
    doubts: &'a Doubts,
    seen: &'a Facts,
    function: FuncId,
}

impl Slicer<'_> {
    fn solve(&self) -> IdVec<BlockId, Live> {
        let flow = &self.subject.functions[self.function].flow;
        let mut focus: IdVec<BlockId, Live> = vec![Live::default(); flow.blocks.len()].into();
        loop {
            let mut head_changed = false;
            for (id, block) in flow.blocks.iter().rev() {
                let after =
                    block.successors().fold(Live::default(), |all, next| all.union(focus[next]));
                let before = block.insns().rev().fold(after, |after, at| self.before(at, after));
                let before = before.union(focus[id]);
                head_changed |= before != focus[id] && flow.loop_at(id).is_some();
                focus[id] = before;
            }
            if !head_changed {
                return focus;
            }
        }
    }

    fn before(&self, at: InsnId, mut focus: Live) -> Live {
        let insn = &self.subject.code[at];
        let is_needed = focus.regs != focus.regs.without(insn.writes());
        focus.regs = focus.regs.without(insn.writes());
        let mut needs = RegSet::default();
        match *insn {
            Insn::Alu { .. } | Insn::Unary { .. } if is_needed => needs = insn.reads(),
            Insn::Load { size, address, .. } if is_needed => {
                focus = match (self.frame_offset(at, address), self.seen.insns[at].memory) {
                    (Some(offset), _) => focus.with_stack(offset, size.bytes() as i32),
                    (None, Agreed::One(Memory::Stack)) => focus.union(Live::STACK),
                    (None, _) => focus,
                };
                needs = insn.reads();
            }
            Insn::Store { size, address, src } => {
                let offset = self.frame_offset(at, address);
                if let Some(offset) =
                    offset.filter(|&offset| focus.stack(offset, size.bytes() as i32))
                {
                    needs = src.reg().into_iter().collect();
                    if size >= Size::B4 {
                        focus = focus.without_stack(offset, size.bytes() as i32);
                    }
                }
            }
            // What a callee does with its arguments is not followed, nor a caller with a result.
            Insn::CallLocal(_) => needs = Reg::ARGS.into_iter().collect(),
            Insn::Exit if self.function != FuncId::ENTRY => needs = insn.reads(),
            _ => {}
        }
        let deciding = self.decided_by(insn);
        if deciding != RegSet::NONE && self.doubts.has(at) {
            needs = needs.union(deciding);
        }
        focus.regs = focus.regs.union(needs);
        focus
    }

    fn frame_offset(&self, at: InsnId, address: Address) -> Option<i32> {
        match self.seen.insns[at].memory {
            _ if address.base == Reg::FP => Some(address.offset.into()),
            Agreed::One(Memory::Frame { offset, .. }) => Some(offset),
            _ => None,
        }
    }

    /// The registers on which it depends whether an instruction is safe, or where it goes.
    fn decided_by(&self, insn: &Insn) -> RegSet {
        match *insn {
            Insn::Branch { .. } => insn.reads(),
            Insn::Exit if matches!(self.subject.returns, Returns::Within { .. }) => insn.reads(),
            Insn::Load { address, .. }
            | Insn::Store { address, .. }
            | Insn::Atomic { address, .. } => RegSet::from_iter([address.base]),
            Insn::CallHelper(_) | Insn::CallKernel(_) => {
                let args = self
                    .subject
                    .row(insn, self.subject.hook.sleepable)
                    .map_or(&[][..], |row| row.args);
                let is_checked =
                    |arg: &Arg| !matches!(arg, Arg::Number | Arg::Optional | Arg::Unused);
                let has_callback = args.iter().any(|arg| matches!(arg, Arg::Callback(_)));
                let checked = Reg::ARGS
                    .into_iter()
                    .zip(args)
                    .filter(|(_, arg)| has_callback || is_checked(arg));
                checked.map(|(reg, _)| reg).collect()
            }
            _ => RegSet::default(),
        }
    }
}
