//! Links into a program the ones that it tail-calls, so that it can jump to them.
//!
//! A callee's entry becomes a part of the caller's, and so takes over its frame, as in a tail call.
//! Each call first asks whether its slot is [as it was declared](Wide::Replaced), and stays for when it
//! is not. The verifier checks the result like any other program.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use kopsc_isa::{Code, FuncId, Id, Insn, InsnId, MapId, Slot, Wide};

use crate::{BranchCounts, Program, SourceMap};

/// `jeq dst, imm`, `jne32 dst, imm`, `ja32` and `stdw [dst+offset], imm`.
const JUMP_IF_EQUAL: u8 = 0x15;
const JUMP_UNLESS_EQUAL: u8 = 0x56;
const LONG_JUMP: u8 = 0x06;
const STORE_WORD: u8 = 0x7a;
/// A tail call has its key in `r3`, and neither reads nor keeps `r4`.
const FREE_REGISTER: u8 = 4;
const KEY_REGISTER: u8 = 3;
const FRAME_POINTER: u8 = 10;
/// A slot is seldom replaced.
const USUALLY: BranchCounts = BranchCounts { taken: 1000, not_taken: 0, missed: 0 };

/// A program in a chain of tail calls.
#[derive(Clone, Debug)]
pub struct Stage<'a> {
    /// The program.
    pub program: &'a Program,
    /// Its instructions.
    pub code: &'a Code,
    /// The bytes of its entry's frame that it may read before it writes them.
    pub read_first: Vec<Range<i32>>,
    /// The slots that each of its tail calls may name.
    pub calls: BTreeMap<InsnId, Vec<DirectCall>>,
}

/// A slot whose program is known.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct DirectCall {
    pub map: MapId,
    pub key: u32,
    /// The index of the stage that it enters.
    pub stage: usize,
}

/// An instruction of a stage.
type Old = (usize, InsnId);

#[derive(Default)]
struct Layout {
    slots: Vec<Slot>,
    /// What each slot is a copy of, or was added before.
    origins: Vec<Old>,
    /// Where a jump to an instruction leads, and where the instruction itself is.
    landings: HashMap<Old, usize>,
    copies: Vec<(Old, usize)>,
    /// Where each stage is entered.
    entrances: Vec<usize>,
    /// The jumps that enter one.
    jumps: Vec<(usize, usize)>,
    starts: Vec<InsnId>,
}

impl Program {
    /// The first stage, with the others linked into it. `None` if a jump would not reach.
    pub fn with_direct_calls(stages: &[Stage]) -> Option<Self> {
        let mut layout = Layout { starts: vec![InsnId(0)], ..Layout::default() };
        for (index, stage) in stages.iter().enumerate() {
            layout.enter(index, stage);
            layout.copy(index, stage, FuncId::ENTRY);
        }
        for (index, stage) in stages.iter().enumerate() {
            for function in stage.code.functions().ids().skip(1) {
                layout.starts.push(InsnId::new(layout.slots.len()));
                layout.copy(index, stage, function);
            }
        }
        layout.link(stages)?;
        Some(layout.finish(stages))
    }
}

impl Layout {
    fn push(&mut self, origin: Old, slot: Slot) {
        self.slots.push(slot);
        self.origins.push(origin);
    }

    /// A callee finds zeros where it would in a frame of its own.
    fn enter(&mut self, index: usize, stage: &Stage) {
        self.entrances.push(self.slots.len());
        let runs = stage.read_first.iter().filter(|_| index > 0);
        for word in runs.flat_map(|run| (run.start & !7..run.end).step_by(8)) {
            let (opcode, dst, offset) = (STORE_WORD, FRAME_POINTER, word as i16);
            self.push((index, InsnId(0)), Slot { opcode, dst, offset, ..Slot::default() });
        }
    }

    fn copy(&mut self, index: usize, stage: &Stage, function: FuncId) {
        let free = Slot { dst: FREE_REGISTER, ..Slot::default() };
        for at in stage.code.functions()[function].insns() {
            let old = (index, at);
            self.landings.insert(old, self.slots.len());
            for &DirectCall { map, key, stage } in stage.calls.get(&at).into_iter().flatten() {
                let (opcode, dst) = (JUMP_UNLESS_EQUAL, KEY_REGISTER);
                self.push(old, Slot { opcode, dst, src: 0, offset: 3, imm: key as i32 });
                let (opcode, src) = (Slot::LOAD_WIDE, Slot::SRC_REPLACED);
                self.push(old, Slot { opcode, src, imm: map.0 as i32, ..free });
                self.push(old, Slot { imm: key as i32, ..Slot::default() });
                self.jumps.push((self.slots.len(), stage));
                self.push(old, Slot { opcode: JUMP_IF_EQUAL, ..free });
            }
            self.copies.push((old, self.slots.len()));
            self.push(old, stage.program.slots[at.index()]);
        }
    }

    fn link(&mut self, stages: &[Stage]) -> Option<()> {
        let distance = |from: usize, to: usize| to as i32 - from as i32 - 1;
        for &((index, at), place) in &self.copies {
            let (code, slot) = (stages[index].code, &mut self.slots[place]);
            let to = |target| distance(place, self.landings[&(index, target)]);
            match (code[at], code[at].target()) {
                (Insn::CallLocal(id) | Insn::Set { value: Wide::Function(id), .. }, _) => {
                    (id != FuncId::ENTRY).then_some(())?;
                    slot.imm = to(code.functions()[id].start);
                }
                (_, Some(target)) if slot.opcode == LONG_JUMP => slot.imm = to(target),
                (_, Some(target)) => slot.offset = to(target).try_into().ok()?,
                (_, None) => {}
            }
        }
        for &(place, stage) in &self.jumps {
            self.slots[place].offset = distance(place, self.entrances[stage]).try_into().ok()?;
        }
        Some(())
    }

    fn finish(self, stages: &[Stage]) -> Program {
        let first = stages[0].program;
        let sources = self.origins.iter().map(|&(index, at)| (&stages[index].program.sources, at));
        let moved = |start: Option<InsnId>| Some(InsnId::new(self.landings[&(0, start?)]));
        let mut new = Program {
            name: first.name.clone(),
            section: first.section.clone(),
            hook: first.hook,
            target: first.target.clone(),
            signature: first.signature.clone(),
            has_function_types: first.has_function_types,
            exception_callback: moved(first.exception_callback),
            needs_kernel_types: stages.iter().any(|stage| stage.program.needs_kernel_types),
            has_direct_calls: true,
            sources: SourceMap::of_copies(&Vec::from_iter(sources), &self.starts),
            branches: self.jumps.iter().map(|&(place, _)| (InsnId::new(place), USUALLY)).collect(),
            ..Program::default()
        };
        for &((index, at), place) in &self.copies {
            let (old, place) = (stages[index].program, InsnId::new(place));
            new.unlinked.extend(old.unlinked.get(&at).map(|why| (place, why.clone())));
            new.globals.extend(old.globals.get(&at).map(|signature| (place, signature.clone())));
            new.unfit_globals.extend(old.unfit_globals.contains(&at).then_some(place));
            new.relocated.extend(old.relocated.contains(&at).then_some(place));
            new.branches.extend(old.branches.get(&at).map(|&counts| (place, counts)));
        }
        Program { slots: self.slots, ..new }
    }
}
