//! Where Linux 6.12 makes a kprobe a jump, in a function that it optimises at all.
//!
//! The jump replaces whole instructions, of five bytes or more, which then run from a copy. Each must
//! be *boostable*, and nothing may jump to any of the five bytes after the window's first.

use std::collections::HashSet;

use iced_x86::{EncodingKind, FlowControl, Instruction, Mnemonic, OpCodeTableKind};
use kopsc_elf::{PointKind, ProbePoint};

use super::decode::Op;

/// The segment `ds`, which means nothing in 64-bit mode.
pub(super) const IDLE_PREFIX: u8 = 0x3e;
/// Some processors decode an instruction with more of them slowly.
const MAX_PREFIXES: usize = 3;

/// Some of the instructions that the kernel will run from a copy.
pub(super) fn is_boostable(insn: &Instruction, bytes: &[u8]) -> bool {
    // All but those for `cs` and for the size of addresses.
    let is_harmless = |byte: &&u8| matches!(byte, 0x40..=0x4f | 0x64..=0x66 | 0xf0 | 0xf2 | 0xf3);
    let has_other_prefix = matches!(bytes.iter().find(|it| !is_harmless(it)), Some(0x2e | 0x67));
    let form = insn.op_code();
    let is_known = match (form.table(), form.op_code()) {
        (OpCodeTableKind::Normal, 0xc0 | 0xc1 | 0xd0..=0xd3) => form.group_index() != 6,
        (OpCodeTableKind::Normal, 0xf6 | 0xf7) => form.group_index() != 1,
        (OpCodeTableKind::Normal, 0xfe | 0xff) => matches!(form.group_index(), 0 | 1),
        (OpCodeTableKind::Normal, opcode) => opcode < 0xd4,
        // No-ops, conditional moves and sets, products, extensions, bit tests, double shifts,
        // scans, atomic exchanges and swaps.
        (OpCodeTableKind::T0F, 0x1f | 0x40..=0x4f | 0x90..=0x9f | 0xaf | 0xb6 | 0xb7) => true,
        (OpCodeTableKind::T0F, 0xa3..=0xa5 | 0xab..=0xad | 0xb0 | 0xb1 | 0xb3) => true,
        (OpCodeTableKind::T0F, 0xbb..=0xc1 | 0xc8..=0xcf) => true,
        _ => false,
    };
    let is_plain =
        insn.encoding() == EncodingKind::Legacy && insn.flow_control() == FlowControl::Next;
    is_plain && is_known && !has_other_prefix
}

/// The first window of a stretch, or else the one that the fewest prefixes make.
pub(super) fn open(ops: &mut [Op], targets: &HashSet<u32>) -> Option<(u32, PointKind)> {
    let lack = |run: &[Op]| {
        let (start, end) = (run[0].offset(), run[run.len() - 1].end());
        let least = ProbePoint::PAD.len() + usize::from(targets.contains(&end));
        least.saturating_sub((end - start) as usize)
    };
    let runs = ops.chunk_by_mut(|a, b| a.is_boostable == b.is_boostable);
    let runs = runs.filter(|run| run[0].is_boostable);
    let runs = runs.filter(|run| lack(run) == 0 || takes_prefixes(&run[0].insn));
    let run = runs.min_by_key(|run| lack(run)).filter(|run| lack(run) <= MAX_PREFIXES)?;
    run[0].prefixes = lack(run);
    let kind = if run[0].prefixes == 0 { PointKind::Window } else { PointKind::Widened };
    Some((run[0].offset(), kind))
}

/// Atomic and repeated instructions keep the forms that their proofs know.
fn takes_prefixes(insn: &Instruction) -> bool {
    let has_prefix = insn.has_segment_prefix() || insn.has_lock_prefix() || insn.has_rep_prefix();
    !has_prefix && !insn.is_string_instruction() && insn.mnemonic() != Mnemonic::Xchg
}
