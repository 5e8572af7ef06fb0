//! Large copies that are made of single loads and stores, unrolled or in a loop.

use std::collections::BTreeMap;

use kopsc_isa::{Address, Block, BlockId, Flow, Insn, InsnId, Loop, Operand, Reg, Size};
use kopsc_verifier::Verified;

use super::{Lint, Warning};

/// A shorter copy takes not much longer than the call that would replace it.
const LARGE: u32 = 256;

/// How many instructions after a load are searched for other uses of its result.
const NEAR: usize = 64;

const HELP: &str = "Linux's JIT keeps each load and store, which has taken 340 ns for 1 KiB where \
    its own `memcpy` takes 32; work on the data in place, or let a helper copy it: \
    `bpf_probe_read_kernel`, `bpf_xdp_load_bytes`, `bpf_skb_load_bytes` or `bpf_map_update_elem`";

/// A store of what a load gave, unchanged.
struct Move {
    load: InsnId,
    store: InsnId,
    from: Address,
    to: Address,
    size: Size,
}

pub(super) fn find(proof: &Verified) -> Vec<Warning> {
    let mut warnings = Vec::new();
    // Linux's JIT never sees such a program.
    if proof.object().is_safe_rust {
        return warnings;
    }
    for function in proof.code().functions().ids() {
        let flow = proof.flow(function);
        warnings.extend(flow.blocks.values().iter().flat_map(|block| unrolled(proof, block)));
        warnings.extend(flow.loops.values().iter().filter_map(|body| looped(proof, flow, body)));
    }
    warnings
}

fn moves(proof: &Verified, block: &Block) -> Vec<Move> {
    let mut moves = Vec::new();
    let mut loaded = [None; Reg::COUNT];
    for at in block.insns().filter(|&at| proof.facts().insns[at].reached) {
        let insn = proof.code()[at];
        let written = insn.writes();
        Reg::all().filter(|&reg| written.contains(reg)).for_each(|reg| loaded[reg.index()] = None);
        match insn {
            Insn::Load { size, dst, address, .. } => {
                loaded[dst.index()] = Some((at, address, size))
            }
            Insn::Store { size, address: to, src: Operand::Reg(src) } => {
                let origin = loaded[src.index()].filter(|origin| origin.2 == size);
                moves.extend(origin.map(|(load, from, _)| Move {
                    load,
                    store: at,
                    from,
                    to,
                    size,
                }));
            }
            _ => {}
        }
    }
    moves
}

/// The moves of one copy have the same two bases and the same distance, and leave no gap.
fn unrolled(proof: &Verified, block: &Block) -> Vec<Warning> {
    let mut groups = BTreeMap::<_, Vec<Move>>::new();
    // A move that repeats an earlier one is part of another copy.
    let mut rounds = BTreeMap::new();
    for one in moves(proof, block) {
        let distance = i32::from(one.to.offset) - i32::from(one.from.offset);
        let shape = (one.from.base, one.to.base, distance);
        let round = rounds.entry((shape, one.to.offset)).and_modify(|n| *n += 1).or_insert(0);
        groups.entry((shape, *round)).or_default().push(one);
    }
    let mut warnings = Vec::new();
    for mut group in groups.into_values() {
        group.sort_by_key(|one| one.to.offset);
        let touch =
            |a: &Move, b: &Move| u32::from(a.to.offset.abs_diff(b.to.offset)) == a.size.bytes();
        for run in group.chunk_by(touch) {
            let bytes: u32 = run.iter().map(|one| one.size.bytes()).sum();
            if bytes >= LARGE {
                let message =
                    format!("this copies {bytes} bytes with {} loads and stores", run.len() * 2);
                warnings.push(warning(run[0].store, message));
            }
        }
    }
    warnings
}

/// A loop that does nothing with memory but move it, and calls nothing.
fn looped(proof: &Verified, flow: &Flow, body: &Loop) -> Option<Warning> {
    let blocks = || (body.blocks.start.0..body.blocks.end.0).map(|id| &flow.blocks[BlockId(id)]);
    let moves: Vec<Move> = blocks().flat_map(|block| moves(proof, block)).collect();
    let mut parts: Vec<InsnId> = moves.iter().flat_map(|one| [one.load, one.store]).collect();
    parts.sort();
    let only_moves = blocks().flat_map(Block::insns).all(|at| match proof.code()[at] {
        Insn::Load { address, .. } | Insn::Store { address, .. } => {
            address.base == Reg::FP || parts.binary_search(&at).is_ok()
        }
        Insn::Alu { .. } | Insn::Unary { .. } | Insn::Set { .. } | Insn::Filler => true,
        Insn::Jump { .. } | Insn::Branch { .. } | Insn::MayGoto { .. } => true,
        _ => false,
    });
    let width = |at: InsnId| proof.facts().insns[at].offsets.width();
    // No helper does a swap.
    let is_swapped =
        |one: &Move| moves.iter().any(|back| back.to == one.from && back.from == one.to);
    let copies = moves.iter().filter(|one| !is_examined(proof, one.load) && !is_swapped(one));
    let (bytes, widest) =
        copies.map(|one| (width(one.load).min(width(one.store)), one)).max_by_key(|pair| pair.0)?;
    (only_moves && bytes >= LARGE).then(|| {
        let step = widest.size.bytes();
        warning(widest.store, format!("this loop copies up to {bytes} bytes, {step} at a time"))
    })
}

/// Whether anything but a store takes what a load gave, as the copy of a string does.
fn is_examined(proof: &Verified, load: InsnId) -> bool {
    let Insn::Load { dst, .. } = proof.code()[load] else { return false };
    for insn in proof.code().insns().values()[load.0 as usize + 1..].iter().take(NEAR) {
        if insn.reads().contains(dst) && !matches!(insn, Insn::Store { .. }) {
            return true;
        }
        if insn.writes().contains(dst) || insn.target().is_some() || !insn.falls_through() {
            break;
        }
    }
    false
}

fn warning(at: InsnId, message: String) -> Warning {
    Warning { lint: Lint::WordCopy, at, message, help: HELP }
}
