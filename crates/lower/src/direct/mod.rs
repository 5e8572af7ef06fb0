//! The part of `-O1` that both emitters share: from verified bytecode to a [`Plan`].
//!
//! Only [`translate`] uses the verifier's facts, and its result does just what the bytecode does.
//! Each later pass keeps the meaning of the blocks that it is given, and knows nothing else.

mod cold;
mod combine;
mod demand;
mod facts;
mod fold;
mod forward;
mod graph;
mod ir;
mod layout;
mod live;
mod operands;
mod spares;
mod translate;

use std::collections::{BTreeMap, HashMap};

use kopsc_elf::BranchCounts;
use kopsc_isa::{FRAME_SIZE, FuncId, InsnId, MapId, Reg, RegSet};
use kopsc_platform::{Import, Layouts, MissingField};
use kopsc_sfi::{Confined, Run};

use self::graph::Blocks;
pub use self::ir::{Block, Callee, End, Machine, Op, Pinned, Place, Plan, Routine, Source, Step};
use self::operands::Access;
use self::translate::{Part, Unit};
use crate::Frame;

/// Plans the programs of one object, which have passed [`check_native`](crate::check_native).
pub fn plan(
    programs: &[Confined],
    layouts: &Layouts,
    machine: &impl Machine,
) -> Result<Plan, MissingField> {
    let (mut routines, mut constants) = (Vec::new(), Constants::default());
    for (index, confined) in programs.iter().enumerate() {
        for run in confined.runs() {
            let root = run.root;
            let callees = run.functions.iter().copied().zip(routines.len()..).collect();
            for (function, part, symbol) in parts(confined, index, run) {
                let callees = &callees;
                let unit =
                    Unit { confined, index, root, function, part, layouts, machine, callees };
                routines.push(routine(unit, symbol, &mut constants)?);
            }
        }
    }
    Ok(Plan { routines, rodata: constants.bytes })
}

/// The routines of a run with their symbols. Its functions come first.
fn parts(confined: &Confined, index: usize, run: &Run) -> Vec<(FuncId, Part, String)> {
    let own = |&id: &FuncId| (id, Part::Function, confined.symbol(index, run.root, id));
    let mut parts = Vec::from_iter(run.functions.iter().map(own));
    if run.root != FuncId::ENTRY {
        parts.push((run.root, Part::Later, confined.entry_symbol(index, run.root)));
    }
    if let Some(gate) = confined.gate(index, run.root) {
        let lent = gate.callbacks.into_iter().filter(|it| run.functions.contains(&it.function));
        parts.extend(lent.map(|it| (it.function, Part::BehindHelper(it.data), it.body)));
        let on_cancel = confined.on_cancel().zip(gate.on_cancel);
        parts.extend(on_cancel.map(|(id, symbol)| (id, Part::AfterCancellation, symbol)));
    }
    parts
}

fn routine(unit: Unit, symbol: String, constants: &mut Constants) -> Result<Routine, MissingField> {
    let (target, is_gated) = (Target::new(unit), unit.confined.is_gated());
    let mut blocks = translate::translate(unit, constants)?;
    improve(&mut blocks, &target, &constants.bytes, &unit.confined.original().program().branches);
    let is_entry = unit.function == FuncId::ENTRY || unit.part == Part::Later;
    // A gate saves the registers of the body that it calls.
    let is_body = is_entry && is_gated || matches!(unit.part, Part::BehindHelper(_));
    let saved =
        if is_body { RegSet::NONE } else { target.written(&blocks).intersection(target.saved) };
    if let Some(guards) = unit.confined.guards.as_ref().filter(|_| is_body) {
        let op =
            Op::Cell { dst: unit.machine.pinned().heap, import: Import::Storage(guards.heap.map) };
        blocks[graph::ENTRY].steps.insert(0, Step { op, origin: None, live: RegSet::ALL });
    }
    let mut steps = blocks.values().iter().flat_map(|block| &block.steps);
    let is_leaf = !steps.any(|step| matches!(step.op, Op::Call { .. } | Op::Poll));
    let frame = layout::pack_frame(&mut blocks, &target);
    if is_leaf && saved == RegSet::NONE && frame == 0 {
        graph::return_at_once(&mut blocks);
    }
    layout::mark_loops(&mut blocks);
    let entry_of = (is_entry && !is_gated).then(|| unit.confined.entry_name(unit.root));
    let from_c = is_entry || unit.part != Part::Function;
    Ok(Routine { symbol, entry_of, from_c, frame, saved, is_leaf, blocks })
}

fn improve(
    blocks: &mut Blocks,
    target: &Target,
    rodata: &[u8],
    profile: &BTreeMap<InsnId, BranchCounts>,
) {
    let simplify = |blocks: &mut Blocks| {
        graph::tidy(blocks);
        forward::propagate(blocks, target, rodata);
        graph::tidy(blocks);
        demand::trim(blocks, target);
    };
    simplify(blocks);
    // A guard can go once the sum before it has been narrowed.
    if spares::promote_slots(blocks, target) || target.has_heap {
        simplify(blocks);
    }
    if !profile.is_empty() {
        cold::sink(blocks, profile);
    }
    live::annotate(blocks, target);
    combine::combine(blocks, target);
    graph::tidy(blocks);
    spares::avoid_saves(blocks, target);
    live::annotate(blocks, target);
}

/// The frozen data of an object, as far as it is used.
#[derive(Default)]
struct Constants {
    bytes: Vec<u8>,
    starts: HashMap<MapId, u32>,
}

impl Constants {
    fn start_of(&mut self, map: MapId, contents: &[u8]) -> u32 {
        *self.starts.entry(map).or_insert_with(|| {
            let start = self.bytes.len().next_multiple_of(8);
            self.bytes.resize(start, 0);
            self.bytes.extend(contents);
            start as u32
        })
    }
}

/// What the passes know of the machine, and of one function's frame. Until the frame is packed,
/// `r10` points to its top, as in bytecode.
struct Target<'a> {
    machine: &'a dyn Machine,
    frame: Frame,
    /// The registers that a call destroys.
    volatile: RegSet,
    /// Those that it keeps, but for the [`Pinned`].
    saved: RegSet,
    has_heap: bool,
}

impl<'a> Target<'a> {
    fn new(Unit { confined, function, part, machine, .. }: Unit<'a>) -> Self {
        let frame = match part {
            Part::Function => Frame::new(confined.lowered(), function),
            Part::BehindHelper(_) | Part::AfterCancellation | Part::Later => Frame::default(),
        };
        let (Pinned { heap, record }, has_heap) = (machine.pinned(), confined.guards.is_some());
        let pinned = [has_heap.then_some(heap), confined.is_gated().then_some(record)];
        let volatile = RegSet::from_iter(Reg::ARGS).with(Reg::R0).union(machine.volatile_spares());
        let saved = RegSet::from_iter(Reg::SAVED).union(machine.saved_spares());
        let saved = saved.without(pinned.into_iter().flatten().collect());
        Self { machine, frame, volatile, saved, has_heap }
    }

    /// Whether it is a load that may cancel the run, and so stays even if nothing reads its result.
    fn may_fault(&self, op: Op) -> bool {
        self.has_heap && op.accesses().any(|access| access.reads && access.place.base != Reg::FP)
    }

    /// The registers whose old values an operation destroys.
    fn writes(&self, op: Op) -> RegSet {
        if matches!(op, Op::Call { .. }) { self.volatile } else { op.results() }
    }

    fn written(&self, blocks: &Blocks) -> RegSet {
        let steps = blocks.values().iter().flat_map(|block| &block.steps);
        steps.fold(RegSet::NONE, |all, step| all.union(self.writes(step.op)))
    }

    /// Whether these are bytes of the bytecode's frame that nothing can touch but an access that
    /// names them. The words that are added below that frame are not followed.
    fn is_private(&self, access: Access) -> bool {
        let own = access.frame_bytes().filter(|bytes| bytes.start >= -(FRAME_SIZE as i32));
        own.is_some_and(|bytes| !self.frame.shared.overlaps(bytes))
    }
}
