//! The part of `-O1` that both emitters share: from verified bytecode to a [`Plan`].
//!
//! Only [`translate`] uses the verifier's facts, and its result does just what the bytecode does.
//! Each later pass keeps the meaning of the blocks that it is given, and knows nothing else.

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

use std::collections::HashMap;

use kopsc_elf::NativeFunction;
use kopsc_isa::{FuncId, MapId, Reg, RegSet};
use kopsc_platform::{Layouts, MissingField};
use kopsc_recognizer::Recognized;

use self::graph::Blocks;
pub use self::ir::{Block, Callee, End, Machine, Op, Place, Plan, Routine, Source, Step};
use self::operands::Access;
use crate::Frame;

/// Plans the programs of one object, which have passed [`check_native`](crate::check_native).
pub fn plan(
    programs: &[Recognized],
    layouts: &Layouts,
    machine: &impl Machine,
) -> Result<Plan, MissingField> {
    let (mut routines, mut constants) = (Vec::new(), Constants::default());
    for (index, recognized) in programs.iter().enumerate() {
        let program = recognized.lowered();
        let functions = program.code().functions();
        let is_reached = |&id: &FuncId| program.facts().insns[functions[id].start].reached;
        let reached: Vec<FuncId> = functions.ids().filter(is_reached).collect();
        let callees = reached.iter().copied().zip(routines.len()..).collect();
        for &function in &reached {
            let target = Target::new(machine, Frame::new(program, function));
            let unit = translate::Unit { recognized, function, layouts, callees: &callees };
            let mut blocks = translate::translate(unit, machine.cpu(), &mut constants)?;
            improve(&mut blocks, &target, &constants.bytes);
            let steps = || blocks.values().iter().flat_map(|block| &block.steps);
            let is_leaf = !steps().any(|step| matches!(step.op, Op::Call { .. }));
            let saved = target.written(&blocks).intersection(target.saved);
            let frame = layout::pack_frame(&mut blocks, &target);
            if is_leaf && saved == RegSet::NONE && frame == 0 {
                graph::return_at_once(&mut blocks);
            }
            layout::mark_loops(&mut blocks);
            routines.push(Routine {
                symbol: NativeFunction::symbol(index, function, program.function_name(function)),
                entry_of: (function == FuncId::ENTRY).then(|| program.program().name.clone()),
                frame,
                saved,
                is_leaf,
                blocks,
            });
        }
    }
    Ok(Plan { routines, rodata: constants.bytes })
}

fn improve(blocks: &mut Blocks, target: &Target, rodata: &[u8]) {
    let simplify = |blocks: &mut Blocks| {
        graph::tidy(blocks);
        forward::propagate(blocks, target, rodata);
        graph::tidy(blocks);
        demand::trim(blocks, target);
    };
    simplify(blocks);
    if spares::promote_slots(blocks, target) {
        simplify(blocks);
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
    /// Those that it keeps.
    saved: RegSet,
}

impl<'a> Target<'a> {
    fn new(machine: &'a dyn Machine, frame: Frame) -> Self {
        let volatile = RegSet::from_iter(Reg::ARGS).with(Reg::R0).union(machine.volatile_spares());
        let saved = RegSet::from_iter(Reg::SAVED).union(machine.saved_spares());
        Self { machine, frame, volatile, saved }
    }

    /// The registers whose old values an operation destroys.
    fn writes(&self, op: Op) -> RegSet {
        if matches!(op, Op::Call { .. }) { self.volatile } else { op.results() }
    }

    fn written(&self, blocks: &Blocks) -> RegSet {
        let steps = blocks.values().iter().flat_map(|block| &block.steps);
        steps.fold(RegSet::NONE, |all, step| all.union(self.writes(step.op)))
    }

    /// Whether nothing can touch these bytes but an access that names them.
    fn is_private(&self, access: Access) -> bool {
        access.frame_bytes().is_some_and(|bytes| !self.frame.shared.overlaps(bytes))
    }
}
