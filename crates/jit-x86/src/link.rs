//! Lays out the pieces of all routines: short jumps where they reach, aligned loops, and calls.

use iced_x86::{Code, Instruction};
use kopsc_elf::{FaultSite, Native, NativeFunction, Origin, Reloc};
use kopsc_isa::{BlockId, Id, IdVec};
use kopsc_lower::direct::Plan;
use kopsc_platform::{Arch, Cpu};

use crate::asm::Asm;
use crate::routine::Emitted;

pub(crate) const INT3: u8 = 0xcc;
pub(crate) const FUNCTION_ALIGN: usize = 16;
/// What a processor fetches at once.
const LINE: usize = 64;
/// After this many rounds of finding jumps that are too short, all are made long.
pub(crate) const MAX_ROUNDS: usize = 24;

/// The no-operations of one to eight bytes that Intel and AMD recommend.
const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

pub(crate) fn link(plan: &Plan, routines: impl Iterator<Item = Emitted>) -> Native {
    let mut native =
        Native { arch: Arch::X86_64, rodata: plan.rodata.clone(), ..Native::default() };
    let (mut out, mut calls) = (Asm::new(Cpu::default()), Vec::new());
    for (routine, mut emitted) in plan.routines.iter().zip(routines) {
        let start = out.bytes.len().next_multiple_of(FUNCTION_ALIGN);
        out.bytes.resize(start, INT3);
        let starts = relax(&mut emitted, start);
        write(&emitted, &starts, &mut out);

        let moved = |block: BlockId, offset: usize| {
            starts[block] + offset - emitted.pieces[block].bytes.start
        };
        let holder = |offset: usize| {
            BlockId::new(emitted.pieces.values().partition_point(|piece| piece.bytes.end <= offset))
        };
        for &reloc in &emitted.relocs {
            let offset = moved(holder(reloc.offset as usize), reloc.offset as usize) as u32;
            native.relocs.push(Reloc { offset, ..reloc });
        }
        for probe in &emitted.probes {
            let offset = moved(holder(probe.start), probe.start) as u32;
            native.faults.push(FaultSite { offset, fixup: offset + probe.len() as u32 });
        }
        calls.extend(
            emitted.calls.iter().map(|&(end, callee)| (moved(holder(end - 1), end), callee)),
        );
        let origins = emitted.origins.iter().map(|&(block, origin)| Origin {
            offset: moved(block, origin.offset as usize) as u32,
            ..origin
        });
        for origin in [Origin { offset: start as u32, insn: None }].into_iter().chain(origins) {
            native.origins.pop_if(|last| last.offset == origin.offset);
            native.origins.push(origin);
        }
        native.origins.pop_if(|last| last.offset as usize == out.bytes.len());
        native.functions.push(NativeFunction {
            name: routine.symbol.clone(),
            offset: start as u32,
            size: (out.bytes.len() - start) as u32,
            entry_of: routine.entry_of.clone(),
        });
    }
    for (end, callee) in calls {
        let distance = native.functions[callee].offset as i32 - end as i32;
        out.bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
    }
    Native { text: out.bytes, ..native }
}

pub(crate) fn length(jump: Code) -> usize {
    match jump {
        Code::Jmp_rel32_64 => 5,
        _ if jump.is_jcc_near() => 6,
        _ => 2,
    }
}

/// For each block that starts a loop, the last that jumps back to it.
fn loop_ends(emitted: &Emitted) -> IdVec<BlockId, Option<BlockId>> {
    let mut ends: IdVec<BlockId, _> = vec![None; emitted.pieces.len()].into();
    for (id, piece) in emitted.pieces.iter() {
        let heads = piece.jumps.iter().map(|jump| jump.1);
        heads
            .filter(|&head| head <= id && emitted.pieces[head].starts_loop)
            .for_each(|head| ends[head] = Some(id));
    }
    ends
}

/// What goes before a loop of `size` bytes at `offset`, so that it spans as few lines as it can.
fn padding(offset: usize, size: usize) -> usize {
    let spans_more = (offset % LINE + size).div_ceil(LINE) > size.div_ceil(LINE);
    if spans_more && size <= 4 * LINE { offset.next_multiple_of(LINE) - offset } else { 0 }
}

/// Makes long the jumps that must be, and gives the offset of each block.
fn relax(emitted: &mut Emitted, start: usize) -> IdVec<BlockId, usize> {
    let loop_ends = loop_ends(emitted);
    let prologue = emitted.pieces.values().first().map_or(0, |piece| piece.bytes.start);
    for round in 0.. {
        // Where each block would start with no padding, and where the last would end.
        let mut dense = vec![start + prologue];
        for piece in emitted.pieces.values() {
            let jumps: usize = piece.jumps.iter().map(|jump| length(jump.0)).sum();
            dense.push(dense[dense.len() - 1] + piece.bytes.len() + jumps);
        }
        let mut padded = 0;
        let place = |(id, end): (BlockId, &Option<BlockId>)| {
            let offset = dense[id.index()];
            padded +=
                end.map_or(0, |end| padding(offset + padded, dense[end.index() + 1] - offset));
            offset + padded
        };
        let starts: IdVec<BlockId, usize> = loop_ends.iter().map(place).collect();
        let mut has_grown = false;
        for (piece, &start) in emitted.pieces.values_mut().iter_mut().zip(starts.values()) {
            let mut end = start + piece.bytes.len();
            for (jump, target) in &mut piece.jumps {
                end += length(*jump);
                let reaches = i8::try_from(starts[*target] as i64 - end as i64).is_ok();
                if length(*jump) == 2 && (!reaches || round == MAX_ROUNDS) {
                    (*jump, has_grown) = (jump.as_near_branch(), true);
                }
            }
        }
        if !has_grown {
            return starts;
        }
    }
    unreachable!("long jumps always reach")
}

fn write(emitted: &Emitted, starts: &IdVec<BlockId, usize>, out: &mut Asm) {
    let mut written = 0;
    for (id, piece) in emitted.pieces.iter() {
        out.bytes.extend(&emitted.bytes[written..piece.bytes.start]);
        while out.bytes.len() < starts[id] {
            out.bytes.extend(NOPS[(starts[id] - out.bytes.len()).min(NOPS.len()) - 1]);
        }
        out.bytes.extend(&emitted.bytes[piece.bytes.clone()]);
        written = piece.bytes.end;
        for &(jump, target) in &piece.jumps {
            out.put(Instruction::with_branch(jump, starts[target] as u64));
        }
    }
}
