//! A hint that memory will soon be read. Bytecode cannot say this, so it is inserted.

use std::fmt;

use kopsc_isa::{Address, Cond, Insn, InsnId, Operand, Reg, RegSet, Size, UnaryOp};
use kopsc_platform::{Cpu, helpers};

use super::proof::{REGS, edge_addresses};
use super::{Operation, Part};
use crate::cost::ACCESS;
use crate::scene::{Match, Scene, Step};

/// How many instructions before its use a prefetch makes a site at all, and how many it takes to
/// gain on what the processor looks ahead by itself. A call counts as the latter.
const NEAR: u32 = 8;
const FAR: u32 = 32;
/// The bytes of a line, and of a core's own caches.
const LINE: i16 = 64;
const CACHE: u64 = 1 << 20;

/// Has no effect, and never faults, whatever the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Prefetch {
    pub address: Address,
}

impl Operation for Prefetch {
    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        each(Part::Memory { address: &mut self.address, bytes: 0, is_written: false });
    }

    fn proof(&self, _: RegSet) -> Option<Vec<Insn>> {
        Some(vec![Insn::Jump { target: InsnId(1) }])
    }

    fn has_emit(&self, _: Cpu) -> bool {
        true
    }

    fn cost(&self, _: Cpu) -> u32 {
        ACCESS
    }

    /// Follows a lookup whose value is not used at once. A prefetch of NULL is harmless.
    fn find(scene: &Scene) -> Option<Match> {
        let is_lookup = *scene.body.insn(scene.at) == Insn::CallHelper(helpers::MAP_LOOKUP_ELEM);
        let is_inside = is_lookup && scene.at < scene.body.flow().blocks[scene.block].last;
        is_inside.then_some(())?;
        let (offset, distance) = first_use(scene).filter(|found| found.1 >= NEAR)?;
        let map = scene.body.facts(scene.at).map.one();
        let def = map.map(|map| &scene.body.program.object().maps[map].def);
        let is_large = def.is_some_and(|def| def.stride() * u64::from(def.max_entries) >= CACHE);
        let is_array = def.is_some_and(|def| def.map_type.storage().is_some());
        let doubt = match () {
            () if !is_large => Some("the map is small enough to stay in the cache"),
            () if !is_array && offset < LINE => Some("the lookup has just read that line"),
            () => (distance < FAR).then_some("the value is used too soon"),
        };
        let step = Step::Operation(Self { address: Address { base: Reg::R0, offset } }.into());
        let found = Match::new(scene.at, Vec::new(), move |_| vec![step]);
        Some(Match { is_addition: true, credit: 2 * ACCESS, doubt, ..found })
    }

    fn samples() -> Vec<Self> {
        edge_addresses(REGS[0]).map(|address| Self { address }).collect()
    }
}

/// The offset and the distance of the first access through a lookup's result, on the path that
/// takes it for found and otherwise falls through.
fn first_use(scene: &Scene) -> Option<(i16, u32)> {
    let (mut at, mut holders, mut distance) = (scene.at.next(), RegSet::from(Reg::R0), 0);
    for _ in 0..4 * FAR {
        let insn = *scene.body.insn(at);
        let mut kept = holders.without(insn.writes());
        at = at.next();
        match insn {
            Insn::Load { address, .. } | Insn::Store { address, .. } | Insn::Atomic { address, .. }
                if holders.contains(address.base) =>
            {
                return Some((address.offset, distance));
            }
            Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, src } if holders.contains(src) => {
                kept = kept.with(dst);
            }
            Insn::Branch { cond: Cond::Ne, lhs, rhs: Operand::Imm(0), target, .. }
                if holders.contains(lhs) =>
            {
                at = target;
            }
            Insn::Jump { target } => at = target,
            Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_) => distance += FAR,
            _ if !insn.falls_through() || kept == RegSet::NONE => return None,
            _ => {}
        }
        (holders, distance) = (kept, distance + 1);
    }
    None
}

impl fmt::Display for Prefetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "prefetch {}", self.address)
    }
}
