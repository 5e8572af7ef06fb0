//! How each heap access finds its offset in the heap.
//!
//! A guard keeps the low bits of a number, and the instruction's own offset then ends at worst in
//! the guard pages. No guard changes a register, so what the verifier knows stays true.
//!
//! An optimising back end gives each register a *twin*. Writing a register sets its twin to the
//! value with a guard applied, but a move copies the twin, and a [bounded sum](Guards::anchor) adds to
//! it. This module follows how far each twin may lie outside the heap. While that fits the guard
//! pages, arithmetic on a pointer needs no guard of its own.

use std::collections::BTreeMap;

use kopsc_elf::{Heap, HeapKind};
use kopsc_isa::{
    AluOp, Block, BlockId, Flow, FuncId, IdVec, Insn, InsnId, MapId, Operand, Reg, RegSet, Size,
    UnaryOp, Wide, Width,
};
use kopsc_platform::heap::GUARD_BYTES;
use kopsc_verifier::{Memory, Verified};

use crate::Sandbox;

/// After this many passes, a twin that still grows at a loop's head is given up there.
const PASSES_BEFORE_RESET: usize = 3;

/// Where a heap and its pointers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confinement {
    /// The map whose storage it is.
    pub map: MapId,
    /// The value of a pointer to its first byte.
    pub base: u64,
    /// The bits that a guard keeps.
    pub mask: u64,
}

impl Confinement {
    /// Whether these bytes, counted from an offset in the heap, lie in it or in its guard pages.
    pub fn covers(start: i64, bytes: u32) -> bool {
        -GUARD_BYTES <= start && start + i64::from(bytes) <= GUARD_BYTES
    }
}

/// The offset in the heap of an access to `value + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// `value - base + offset`. The verifier's range shows that no guard is needed.
    Proven {
        /// [`Confinement::base`], or 0 for a value that is an offset already.
        base: u64,
    },
    /// `twin + offset`. The guard of the pointer that the value was made from serves.
    Carried,
    /// `(value & mask) + offset`.
    Masked,
    /// `(value + offset) & mask`, rounded down to a multiple of this size.
    Whole(Size),
    /// `value - base + offset`, once `value <= base + mask`. Any other value cancels the run, since
    /// a kernel cannot recover from a fault at a user's address.
    Unguarded,
}

/// How many heap accesses have which guard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GuardCounts {
    /// All accesses.
    pub accesses: u32,
    /// Those that need no guard of their own.
    pub removed: u32,
    /// The accesses whose base register is the result of a sum.
    pub on_arithmetic: u32,
    /// Those of them that need no guard of their own.
    pub removed_on_arithmetic: u32,
    /// The part of `on_arithmetic` that is the program's own code, and not `kflex.h`'s.
    pub own_on_arithmetic: u32,
    /// Those of them that need no guard of their own.
    pub own_removed_on_arithmetic: u32,
}

impl std::iter::Sum for GuardCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            accesses: a.accesses + b.accesses,
            removed: a.removed + b.removed,
            on_arithmetic: a.on_arithmetic + b.on_arithmetic,
            removed_on_arithmetic: a.removed_on_arithmetic + b.removed_on_arithmetic,
            own_on_arithmetic: a.own_on_arithmetic + b.own_on_arithmetic,
            own_removed_on_arithmetic: a.own_removed_on_arithmetic + b.own_removed_on_arithmetic,
        })
    }
}

/// The guards of a program.
#[derive(Debug)]
pub struct Guards {
    /// Its heap.
    pub heap: Confinement,
    /// How many there are.
    pub counts: GuardCounts,
    pub(crate) accesses: BTreeMap<InsnId, Guard>,
    anchors: BTreeMap<InsnId, Reg>,
    carried: BTreeMap<InsnId, RegSet>,
}

/// Where a register's value comes from, in the order in which paths override each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lineage {
    Formed,
    /// A sum that the twin has followed.
    Carried,
    /// One that it has not.
    Cut,
}

/// What is known of a twin. It is what a guard would give, unless its range leaves the heap, and
/// then that range holds the whole heap. So a back end may always set it anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Twin {
    lineage: Lineage,
    least: i64,
    most: i64,
}

type Twins = [Twin; Reg::COUNT];

impl Twin {
    fn join(self, other: Self) -> Self {
        Self {
            lineage: self.lineage.max(other.lineage),
            least: self.least.min(other.least),
            most: self.most.max(other.most),
        }
    }
}

impl Confinement {
    /// The twin of any value.
    fn guarded(self, lineage: Lineage) -> Twin {
        Twin { lineage, least: 0, most: self.mask as i64 }
    }

    /// Whether these bytes after a twin lie in the heap or in its guard pages.
    fn holds(self, twin: Twin, offset: i64, bytes: u32) -> bool {
        let end = twin.most + offset + i64::from(bytes);
        twin.least + offset >= -GUARD_BYTES && end <= self.mask as i64 + GUARD_BYTES
    }

    fn moved(self, twin: Twin, (least, most): (i64, i64)) -> Option<Twin> {
        let sum =
            Twin { lineage: Lineage::Carried, least: twin.least + least, most: twin.most + most };
        let is_inside = sum.least >= 0 && sum.most <= self.mask as i64;
        let sum = if is_inside { sum } else { sum.join(self.guarded(Lineage::Formed)) };
        (twin.lineage != Lineage::Cut && self.holds(sum, 0, 0)).then_some(sum)
    }
}

impl Guards {
    pub(crate) fn new(program: &Verified, heap: &Heap, sandbox: Sandbox, has_twins: bool) -> Self {
        let mut planner = Planner {
            program,
            has_twins,
            // An arena's variables start at 0, so there the small operand of a sum may be the pointer.
            carries: has_twins && heap.kind == HeapKind::Kflex,
            // An arena's pointers have been cast to offsets, which the mode's addresses are not.
            unguarded_loads: sandbox.unguarded_loads && has_twins && heap.kind == HeapKind::Kflex,
            guards: Self {
                heap: Confinement { map: heap.map, base: heap.base, mask: heap.span() - 1 },
                counts: GuardCounts::default(),
                accesses: BTreeMap::new(),
                anchors: BTreeMap::new(),
                carried: BTreeMap::new(),
            },
            resets: BTreeMap::new(),
        };
        program.code().functions().ids().for_each(|function| planner.function(function));
        planner.guards
    }

    /// The guard of a load, a store or an atomic operation, if that is to the heap.
    pub fn of(&self, at: InsnId) -> Option<Guard> {
        self.accesses.get(&at).copied()
    }

    /// Whether any of these instructions needs a twin.
    pub fn carries_within(&self, function: kopsc_isa::Function) -> bool {
        self.accesses.range(function.start..function.end).any(|(_, &it)| it == Guard::Carried)
    }

    /// For a 64-bit addition or subtraction, the operand whose twin takes its place in the same
    /// operation, which gives the result's twin.
    pub fn anchor(&self, at: InsnId) -> Option<Reg> {
        self.anchors.get(&at).copied()
    }

    /// The registers that bring their twins into the block that starts here. Any other's may be
    /// set anew.
    pub fn carried_into(&self, first: InsnId) -> RegSet {
        self.carried.get(&first).copied().unwrap_or_default()
    }
}

struct Planner<'a> {
    program: &'a Verified<'a>,
    has_twins: bool,
    carries: bool,
    unguarded_loads: bool,
    guards: Guards,
    /// For the first instruction of a loop, the registers whose twins did not settle there.
    resets: BTreeMap<InsnId, RegSet>,
}

impl Planner<'_> {
    fn resets(&self, first: InsnId) -> RegSet {
        self.resets.get(&first).copied().unwrap_or_default()
    }

    fn function(&mut self, function: FuncId) {
        let flow = self.program.flow(function);
        let formed = self.guards.heap.guarded(Lineage::Formed);
        let mut starts: IdVec<BlockId, Option<Twins>> = vec![None; flow.blocks.len()].into();
        starts[Flow::ENTRY] = Some([formed; Reg::COUNT]);
        for pass in 0.. {
            let mut has_grown = false;
            for (id, block) in flow.blocks.iter() {
                let Some(start) = starts[id] else { continue };
                let end = self.block(block, start, false);
                for next in block.successors() {
                    let (first, live) =
                        (flow.blocks[next].first, self.program.live_registers(function, next));
                    has_grown |= next <= id && starts[next].is_none();
                    let arriving = |index| {
                        if live.iter().any(|reg| reg.index() == index) {
                            end[index]
                        } else {
                            formed
                        }
                    };
                    let twins = starts[next].get_or_insert_with(|| std::array::from_fn(arriving));
                    for reg in live.without(self.resets(first)).iter() {
                        let (old, new) =
                            (twins[reg.index()], twins[reg.index()].join(end[reg.index()]));
                        if new == old {
                            continue;
                        }
                        twins[reg.index()] =
                            if new.lineage == Lineage::Formed { formed } else { new };
                        has_grown |= next <= id;
                        if next <= id
                            && new.lineage != Lineage::Formed
                            && pass >= PASSES_BEFORE_RESET
                        {
                            self.resets.insert(first, self.resets(first).with(reg));
                        }
                    }
                }
            }
            if !has_grown {
                break;
            }
        }
        for (id, block) in flow.blocks.iter() {
            self.block(block, starts[id].expect("the entry leads to every block"), true);
        }
    }

    /// The twins after a block. Its decisions are kept if the twins before it are `settled`.
    fn block(&mut self, block: &Block, mut twins: Twins, settled: bool) -> Twins {
        let heap = self.guards.heap;
        let [formed, cut] = [Lineage::Formed, Lineage::Cut].map(|lineage| heap.guarded(lineage));
        self.resets(block.first).iter().for_each(|reg| twins[reg.index()] = cut);
        if settled {
            let carried = Reg::all().filter(|reg| twins[reg.index()].lineage == Lineage::Carried);
            self.guards.carried.insert(block.first, carried.collect());
        }
        for at in block.insns().take_while(|&at| self.program.facts().insns[at].reached) {
            if settled {
                self.access(at, &twins);
            }
            match self.program.code()[at] {
                Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, src } => {
                    twins[dst.index()] = twins[src.index()];
                }
                Insn::Set { dst, value: Wide::Const(value) } => {
                    let offset = (value & heap.mask) as i64;
                    twins[dst.index()] = Twin { least: offset, most: offset, ..formed };
                }
                Insn::Alu { op: op @ (AluOp::Add | AluOp::Sub), width: Width::W64, dst, src } => {
                    let sum = self.sum(at, op, dst, src, &twins);
                    twins[dst.index()] = sum.map_or(cut, |sum| sum.1);
                    self.guards.anchors.extend(sum.filter(|_| settled).map(|sum| (at, sum.0)));
                }
                insn => insn.writes().iter().for_each(|reg| twins[reg.index()] = formed),
            }
        }
        twins
    }

    /// The anchor of a sum whose other operand is small enough, and the result's twin.
    fn sum(
        &self,
        at: InsnId,
        op: AluOp,
        dst: Reg,
        src: Operand,
        twins: &Twins,
    ) -> Option<(Reg, Twin)> {
        let facts = &self.program.facts().insns[at];
        (self.carries && facts.pointers.one() == Some([false; 2])).then_some(())?;
        let heap = self.guards.heap;
        let bounded = |operand: usize| {
            let most = facts.possible[operand];
            (most <= heap.mask).then_some((0, most as i64))
        };
        let second = match src {
            Operand::Imm(imm) => Some((imm.into(), imm.into())),
            Operand::Reg(_) => bounded(1),
        };
        let by = second
            .map(|(least, most)| if op == AluOp::Add { (least, most) } else { (-most, -least) });
        let swapped = src.reg().filter(|_| op == AluOp::Add).zip(bounded(0));
        let mut ways = by.map(|by| (dst, by)).into_iter().chain(swapped);
        ways.find_map(|(anchor, by)| Some((anchor, heap.moved(twins[anchor.index()], by)?)))
    }

    fn access(&mut self, at: InsnId, twins: &Twins) {
        let insn = self.program.code()[at];
        let (address, size) = match insn {
            _ if self.program.facts().insns[at].memory.one() != Some(Memory::Heap) => return,
            Insn::Load { address, size, .. } | Insn::Store { address, size, .. } => (address, size),
            Insn::Atomic { address, width, .. } => (address, width.size()),
            _ => return,
        };
        let (twin, offset) = (twins[address.base.index()], i64::from(address.offset));
        let is_held = self.guards.heap.holds(twin, offset, size.bytes());
        let guard = match (insn, self.proven_base(at, offset, size)) {
            (Insn::Atomic { .. }, _) => Guard::Whole(size),
            (_, Some(base)) => Guard::Proven { base },
            (Insn::Load { .. }, _) if self.unguarded_loads => Guard::Unguarded,
            _ if twin.lineage == Lineage::Carried && is_held => Guard::Carried,
            _ if Confinement::covers(offset, size.bytes()) => Guard::Masked,
            _ => Guard::Whole(Size::B1),
        };
        self.guards.accesses.insert(at, guard);
        let is_removed = !matches!(guard, Guard::Masked | Guard::Whole(_));
        let is_sum = twin.lineage != Lineage::Formed;
        let counts = &mut self.guards.counts;
        counts.accesses += 1;
        counts.removed += u32::from(is_removed);
        counts.on_arithmetic += u32::from(is_sum);
        counts.removed_on_arithmetic += u32::from(is_sum && is_removed);
        let is_own_sum = is_sum && !self.program.program().sources.is_in_kflex(at);
        counts.own_on_arithmetic += u32::from(is_own_sum);
        counts.own_removed_on_arithmetic += u32::from(is_own_sum && is_removed);
    }

    /// What to take from every value of the base register so that the access stays in bounds.
    /// Without an optimiser, that is dearer than a guard unless it can be done at once.
    fn proven_base(&self, at: InsnId, offset: i64, size: Size) -> Option<u64> {
        let &(least, most) = self.program.facts().cancel.bases.get(&at)?;
        let Confinement { base, mask, .. } = self.guards.heap;
        let bounds = -i128::from(GUARD_BYTES)..=i128::from(mask) + i128::from(GUARD_BYTES);
        let fits = |&base: &u64| {
            let start = |value: u64| i128::from(value) - i128::from(base) + i128::from(offset);
            bounds.contains(&start(least)) && bounds.contains(&(start(most) + size as i128 - 1))
        };
        [0, base]
            .into_iter()
            .find(fits)
            .filter(|&base| self.has_twins || base == 0 || least == most)
    }
}
