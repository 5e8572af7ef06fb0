//! Rewrites a program into one that does the same under Linux, whose rules differ from kopsc's.
//!
//! | Under Linux | So |
//! | --- | --- |
//! | A new frame holds anything. | Each function zeroes its own. |
//! | A chain of calls has 512 bytes in all. | The words that no pointer reaches move up. |
//! | Dead code, long shifts by a constant and division by the constant 0 are errors. | They give way to what they do. |
//! | A test run gives half of `r0`. | The entry [folds](fold) it. |

use std::collections::BTreeSet;

use kopsc_elf::Program;
use kopsc_isa::text::{NoNames, assemble};
use kopsc_isa::{AluOp, Code, FuncId, Id, IdVec, Insn, InsnId, Operand, Reg, Slot, Wide, Width};
use kopsc_verifier::{Memory, Verified};

/// `ja32`, whose distance is its immediate.
const LONG_JUMP: u8 = 0x06;

/// What the rewritten program returns for this `r0`.
pub fn fold(result: u64) -> u32 {
    (result ^ result >> 32) as u32
}

pub fn adapt(verified: &Verified) -> Program {
    let (code, original) = (verified.code(), verified.program());
    let is_live = live(code);
    let (mut slots, mut starts) = (Vec::new(), IdVec::<FuncId, _>::from(Vec::new()));
    let mut places = IdVec::<InsnId, _>::from(Vec::new());
    for (id, function) in code.functions().iter() {
        let frame = Frame::of(verified, id);
        starts.push(slots.len());
        for offset in (frame.bottom()..0).step_by(8).filter(|_| is_live[function.start]) {
            slots.extend(written(&format!("stdw [%r10{offset}], 0")));
        }
        for at in function.insns() {
            places.push(slots.len());
            if is_live[at] {
                slots.extend(rewrite(code[at], original.slots[at.index()], id, &frame));
            }
        }
    }
    for (at, &insn) in code.insns().iter().filter(|&(at, _)| is_live[at]) {
        let distance = |to: usize| to as i32 - places[at] as i32 - 1;
        let slot = &mut slots[places[at]];
        match (callee(insn), insn.target()) {
            (Some(function), _) => slot.imm = distance(starts[function]),
            (_, Some(target)) if slot.opcode == LONG_JUMP => slot.imm = distance(places[target]),
            (_, Some(target)) => slot.offset = distance(places[target]) as i16,
            _ => {}
        }
    }
    let (name, section) = (original.name.clone(), original.section.clone());
    Program { name, section, hook: original.hook, slots, ..Program::default() }
}

fn written(text: &str) -> Vec<Slot> {
    assemble(text, &NoNames).expect("this file writes instructions").slots
}

fn callee(insn: Insn) -> Option<FuncId> {
    match insn {
        Insn::CallLocal(function) | Insn::Set { value: Wide::Function(function), .. } => {
            Some(function)
        }
        _ => None,
    }
}

/// Whether some path leads to each instruction, whatever the conditions.
fn live(code: &Code) -> IdVec<InsnId, bool> {
    let mut is_live = IdVec::from(vec![false; code.insns().len()]);
    let mut waiting = vec![InsnId(0)];
    while let Some(at) = waiting.pop() {
        if !std::mem::replace(&mut is_live[at], true) {
            waiting.extend(code[at].target());
            waiting.extend(code[at].falls_through().then(|| at.next()));
            waiting.extend(callee(code[at]).map(|function| code.functions()[function].start));
        }
    }
    is_live
}

fn rewrite(insn: Insn, slot: Slot, function: FuncId, frame: &Frame) -> Vec<Slot> {
    match insn {
        Insn::Alu { op, width, dst, src: Operand::Imm(imm) } => {
            let mov = if width == Width::W32 { "mov32" } else { "mov" };
            let dst = format!("%r{}", dst.index());
            match op {
                AluOp::Div | AluOp::SDiv if imm == 0 => written(&format!("{mov} {dst}, 0")),
                AluOp::Mod | AluOp::SMod if imm == 0 => written(&format!("{mov} {dst}, {dst}")),
                AluOp::Lsh | AluOp::Rsh | AluOp::Arsh => {
                    vec![Slot { imm: imm & (width.bits() as i32 - 1), ..slot }]
                }
                _ => vec![slot],
            }
        }
        Insn::Exit if function == FuncId::ENTRY => {
            written("mov %r1, %r0\nrsh %r1, 32\nxor32 %r0, %r1\nexit")
        }
        _ => {
            vec![Slot { offset: direct(insn).map_or(slot.offset, |it| frame.moved(it.0)), ..slot }]
        }
    }
}

/// The offset and the size of an access through `r10`.
fn direct(insn: Insn) -> Option<(i32, i32)> {
    let (address, size) = match insn {
        Insn::Load { address, size, .. } | Insn::Store { address, size, .. } => (address, size),
        Insn::Atomic { address, width, .. } => (address, width.size()),
        _ => return None,
    };
    (address.base == Reg::FP).then_some((address.offset.into(), size.bytes() as i32))
}

struct Frame {
    /// The words from this offset up stay where they are.
    fixed: i32,
    /// The others that are in use. They keep their order, so neighbours stay neighbours.
    words: BTreeSet<i32>,
}

impl Frame {
    fn of(verified: &Verified, function: FuncId) -> Self {
        let (code, facts) = (verified.code(), verified.facts());
        let mut fixed = facts.frames[function].shared.runs().first().map_or(0, |run| run.start);
        let mut words = BTreeSet::new();
        for at in code.functions()[function].insns() {
            match (direct(code[at]), facts.insns[at].memory.one()) {
                (Some((offset, size)), _) => words.extend([offset & -8, (offset + size - 1) & -8]),
                (_, Some(Memory::Frame { offset, .. })) => fixed = fixed.min(offset),
                _ => {}
            }
        }
        fixed &= -8;
        words.retain(|&word| word < fixed);
        Self { fixed, words }
    }

    fn bottom(&self) -> i32 {
        self.fixed - 8 * self.words.len() as i32
    }

    fn moved(&self, offset: i32) -> i16 {
        let word = self.fixed - 8 * self.words.range(offset & -8..).count() as i32;
        (if offset < self.fixed { word + (offset & 7) } else { offset }) as i16
    }
}
