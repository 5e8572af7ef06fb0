//! Finds the loops that only copy or fill memory a few bytes a round, so that words can go ahead of them.
//!
//! Such a loop may have several exits, as when it asks for each byte whether the packet has it. Before
//! it starts, its comparisons tell how many rounds are sure to go back to its head. As many of those
//! as fill whole words are done at once, and the loop itself does the rest. So no byte is touched that
//! it would not touch, or twice.

mod round;
mod sum;

use std::collections::HashMap;
use std::ops::Range;

use kopsc_isa::{BlockId, Cond, Flow, FuncId, MapId, Reg, Size};
use kopsc_sfi::Confined;
use kopsc_verifier::Memory;

use self::round::{Round, Value};
pub use self::sum::Sum;

/// A loop that is proven to be shorter is better unrolled.
const MIN_ROUNDS: u32 = 24;
/// The most instructions of a round, and the most that a register moves in one.
const MAX_INSNS: usize = 48;
const MAX_STEP: u64 = 1 << 16;

/// A loop whose every round stores the next element.
#[derive(Clone, Debug)]
pub struct CopyLoop {
    /// Its blocks, of which the first is its head.
    pub blocks: Range<BlockId>,
    /// The size of an element, which is less than a word.
    pub size: Size,
    /// Where the first goes.
    pub to: Cursor,
    /// What is stored.
    pub contents: Element,
    /// No more rounds than the least of these allows are sure to go round.
    pub limits: Vec<Limit>,
    /// What a round adds to each register that the next needs, unless that is 0.
    pub steps: Vec<(Reg, i64)>,
}

/// What a [`CopyLoop`] stores.
#[derive(Clone, Copy, Debug)]
pub enum Element {
    /// The next element from here. Words give the same unless the target lies 1 to 7 bytes after it.
    Copy(Cursor),
    /// The low bytes of this number.
    Fill(Sum),
}

/// An address in the first round.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Cursor {
    pub base: Base,
    pub offset: Sum,
    pub memory: Memory,
}

/// What a [`Cursor`] starts from.
#[derive(Clone, Copy, Debug)]
pub enum Base {
    /// A register at the head.
    Reg(Reg),
    /// The only value of this map.
    Global(MapId),
}

/// A comparison that must hold for the loop to go on. All are unsigned, and of the first round.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// It allows all rounds or none.
    Fixed(Sum, Cond, Sum),
    /// The two come `step` closer in each round, so it allows `(high - low) / step`. If it
    /// `is_ordered`, it allows none unless `low <= high`.
    #[allow(missing_docs)]
    Closing { low: Sum, high: Sum, step: u64, is_ordered: bool },
}

/// Those of a function, by their heads. None has a poll.
pub fn copy_loops(confined: &Confined, function: FuncId) -> HashMap<BlockId, CopyLoop> {
    let flow = confined.lowered().flow(function);
    let loops = flow.loops.values().iter().filter(|it| it.blocks.start != Flow::ENTRY);
    loops.filter_map(|it| Some((it.blocks.start, find(confined, function, &it.blocks)?))).collect()
}

fn find(confined: &Confined, function: FuncId, blocks: &Range<BlockId>) -> Option<CopyLoop> {
    let (program, head) = (confined.lowered(), blocks.start);
    let first = program.flow(function).blocks[head].first;
    (program.facts().insns[first].rounds >= MIN_ROUNDS).then_some(())?;
    let round = run(confined, function, blocks)?;
    let mut steps = [None; Reg::COUNT];
    let live = program.live_registers(function, head).with(Reg::FP);
    for reg in live.iter() {
        let Value::Sum(sum, _) = round.regs[reg.index()] else { return None };
        let step = sum.plus(-1, Sum::of(reg)).as_constant()?;
        steps[reg.index()] = Some((step.unsigned_abs() <= MAX_STEP).then_some(step)?);
    }
    let (to, size, value) = round.store?;
    let advances = |cursor: Cursor| {
        let base = if let Base::Reg(reg) = cursor.base { Sum::of(reg) } else { Sum::default() };
        // Only a single byte is sure not to be torn by a word that may be misaligned.
        let may_merge = size == Size::B1 || cursor.memory != Memory::Value;
        may_merge && base.plus(1, cursor.offset).step(&steps) == Some(size.bytes().into())
    };
    let contents = match (value, round.load) {
        (Value::Loaded, Some((from, loaded))) if loaded == size && advances(from) => {
            Element::Copy(from)
        }
        (Value::Sum(number, _), None) if number.step(&steps) == Some(0) => Element::Fill(number),
        _ => return None,
    };
    let mut limits = Vec::new();
    for &(sum, most) in &round.bounds {
        // One that falls must start within its bound, and not pass 0.
        let (most, is_falling) = (Sum::number(most), sum.step(&steps)? < 0);
        limits.extend(is_falling.then_some(Limit::Fixed(sum, Cond::Le, most)));
        let condition =
            if is_falling { (sum, Cond::Ge, Sum::default()) } else { (sum, Cond::Le, most) };
        limits.push(limit(condition, &steps)?);
    }
    for &condition in &round.conditions {
        limits.push(limit(condition, &steps)?);
    }
    let is_bounded = limits.iter().any(|limit| matches!(limit, Limit::Closing { .. }));
    let steps =
        live.iter().filter_map(|reg| Some((reg, steps[reg.index()].filter(|&it| it != 0)?)));
    let (blocks, steps) = (blocks.clone(), steps.collect());
    (size < Size::B8 && is_bounded && advances(to)).then_some(CopyLoop {
        blocks,
        size,
        to,
        contents,
        limits,
        steps,
    })
}

/// The one way from the head back to it.
fn run(confined: &Confined, function: FuncId, blocks: &Range<BlockId>) -> Option<Round> {
    let (program, polls) = (confined.lowered(), &confined.polls);
    let (mut round, mut id, mut count) = (Round::new(), blocks.start, 0);
    loop {
        let block = &program.flow(function).blocks[id];
        for at in block.insns() {
            let facts = &program.facts().insns[at];
            let has_poll = polls.before(at).or(polls.back_to(at)).is_some();
            count += 1;
            (count <= MAX_INSNS && facts.reached && !has_poll).then_some(())?;
            round.execute(program.code()[at], facts)?;
        }
        let [taken, next] = [block.taken, block.next].map(|to| to.filter(|to| blocks.contains(to)));
        id = taken.xor(next)?;
        if block.taken.is_some() && block.next.is_some() {
            round.stay(program.code()[block.last], taken.is_some())?;
        }
        if id == blocks.start {
            return Some(round);
        }
    }
}

fn limit((a, cond, b): (Sum, Cond, Sum), steps: &[Option<i64>; Reg::COUNT]) -> Option<Limit> {
    let (low, high) = match (cond, a.step(steps)?, b.step(steps)?) {
        (_, 0, 0) => return Some(Limit::Fixed(a, cond, b)),
        (Cond::Lt | Cond::Le | Cond::Ne, 1.., 0) | (Cond::Lt | Cond::Le | Cond::Ne, 0, ..0) => {
            (a, b)
        }
        (Cond::Gt | Cond::Ge | Cond::Ne, ..0, 0) | (Cond::Gt | Cond::Ge | Cond::Ne, 0, 1..) => {
            (b, a)
        }
        _ => return None,
    };
    let step = high.plus(-1, low).step(steps)?.unsigned_abs();
    Some(Limit::Closing { low, high, step, is_ordered: cond != Cond::Ne })
}
