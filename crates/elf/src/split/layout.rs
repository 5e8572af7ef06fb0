//! Makes a program of copies of blocks.
//!
//! One copy of each block keeps its place in its function, and the others follow the function's last
//! instruction. One copy of each function keeps its place too, and the others follow the program.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::{Code, Flow, FuncId, Id, IdVec, Insn, InsnId, MAX_INSNS, Slot, Wide};

use super::FunctionCopy;
use crate::Program;
use crate::copies::Copies;

/// How many times its size a program may grow to.
const MAX_GROWTH: usize = 8;

/// What a slot's distance leads to.
#[derive(Clone, Copy)]
enum Goal {
    /// The copy of a function with this number.
    Copy(usize),
    /// The copy that has kept a function's place.
    Function(FuncId),
}

struct Layout<'a> {
    program: &'a Program,
    code: &'a Code,
    slots: Vec<Slot>,
    /// The slot that each is a copy of. An added jump counts as the one before it.
    origins: Vec<InsnId>,
    added: BTreeSet<usize>,
    calls: BTreeMap<usize, Goal>,
}

/// `None` if nothing has a second copy, or if there are too many.
pub(super) fn lay_out(
    program: &Program,
    code: &Code,
    flows: &IdVec<FuncId, Flow>,
    copies: &[FunctionCopy],
) -> Option<Program> {
    let (slots, origins, added, calls) = Default::default();
    let mut layout = Layout { program, code, slots, origins, added, calls };
    let mut firsts: IdVec<FuncId, Option<usize>> = vec![None; flows.len()].into();
    copies.iter().enumerate().rev().for_each(|(number, copy)| firsts[copy.function] = Some(number));
    let others =
        (0..copies.len()).filter(|&number| firsts[copies[number].function] != Some(number));
    let order = firsts.iter().map(|(id, &first)| (id, first));
    let order = order.chain(others.map(|number| (copies[number].function, Some(number))));

    let (mut starts, mut of_copies) = (Vec::new(), vec![0; copies.len()]);
    for (function, number) in order {
        let start = layout.slots.len();
        starts.push(InsnId::new(start));
        layout.append(code.functions()[function].insns());
        if let Some(number) = number {
            of_copies[number] = start;
            layout.function(start, &flows[function], &copies[number])?;
        }
        (layout.slots.len() <= MAX_INSNS.min(MAX_GROWTH * program.slots.len())).then_some(())?;
    }
    for (&at, &goal) in &layout.calls {
        let start = match goal {
            Goal::Copy(number) => of_copies[number],
            Goal::Function(function) => starts[function.index()].index(),
        };
        layout.slots[at].imm = start as i32 - at as i32 - 1;
    }
    (layout.slots.len() > program.slots.len()).then(|| layout.finish(&starts))
}

impl Layout<'_> {
    fn append(&mut self, insns: impl Iterator<Item = InsnId>) {
        for at in insns {
            if let Insn::CallLocal(id) | Insn::Set { value: Wide::Function(id), .. } = self.code[at]
            {
                self.calls.insert(self.slots.len(), Goal::Function(id));
            }
            self.slots.push(self.program.slots[at.index()]);
            self.origins.push(at);
        }
    }

    /// Adds the other copies of a function's blocks to it, and links them all.
    fn function(&mut self, start: usize, flow: &Flow, copy: &FunctionCopy) -> Option<()> {
        let block = |number: usize| &flow.blocks[copy.blocks[number].block];
        let mut by_address: Vec<usize> = (0..copy.blocks.len()).collect();
        by_address.sort_by_key(|&number| block(number).first);
        // What a block in its place falls to must be in its place too.
        let (mut places, mut fallen_to) = (vec![None; copy.blocks.len()], None);
        for same in by_address.chunk_by(|&a, &b| block(a).first == block(b).first) {
            let number = fallen_to.unwrap_or(same[0]);
            places[number] = Some(start + block(number).first.index() - block(0).first.index());
            fallen_to = copy.blocks[number].next;
        }
        let mut jumps = Vec::new();
        for first in by_address {
            let mut open = Some(first).filter(|&number| places[number].is_none());
            while let Some(number) = open.take() {
                places[number] = Some(self.slots.len());
                self.append(block(number).insns());
                match copy.blocks[number].next {
                    Some(next) if places[next].is_none() => open = Some(next),
                    Some(next) => {
                        jumps.push((self.slots.len(), next));
                        self.added.insert(self.slots.len());
                        self.slots.push(Slot { opcode: Slot::JUMP, ..Slot::default() });
                        self.origins.push(block(number).last);
                    }
                    None => {}
                }
            }
        }
        for (number, own) in copy.blocks.iter().enumerate() {
            let moved =
                |at: InsnId| Some(places[number]? + at.index() - block(number).first.index());
            let last = moved(block(number).last)?;
            jumps.extend(own.taken.map(|taken| (last, taken)));
            for &(at, callee) in &own.calls {
                self.calls.insert(moved(at)?, Goal::Copy(callee));
            }
        }
        for (at, to) in jumps {
            let (slot, distance) = (&mut self.slots[at], places[to]? as i32 - at as i32 - 1);
            match slot.opcode {
                Slot::LONG_JUMP => slot.imm = distance,
                _ => slot.offset = distance.try_into().ok()?,
            }
        }
        Some(())
    }

    fn finish(self, starts: &[InsnId]) -> Program {
        let Self { program, code, slots, origins, added, .. } = self;
        let functions = starts.iter().map(|&start| (start, origins[start.index()])).collect();
        let moved = |start| Some(starts[code.function_at(start)?.index()]);
        Copies { slots, origins, added, functions }.into_program(program, moved)
    }
}
