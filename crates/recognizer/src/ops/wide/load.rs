//! Finds numbers that are put together from narrow loads.

use kopsc_isa::{Address, AluOp, InsnId, Operand, Reg, Size, UnaryOp, Width};

use super::Wide;
use crate::merge::{self, Merge, STALL};
use crate::ops::Transfer;
use crate::ops::proof::Proof;
use crate::scene::{Load, Match, Scene, Step, WINDOW, Want};
use crate::values::{Def, Origin, Stretch, ValueId, low_bits};
use crate::{EInsn, cost};

/// A value that is bytes of memory in their order or its reverse, and otherwise zero.
pub(in crate::ops) struct Assembly {
    /// From the first byte of memory that it has to the last.
    pub stretch: Stretch,
    pub big_endian: bool,
    /// The bits of the value that come from memory.
    pub mask: u64,
    /// The loads, in order.
    pub loads: Vec<InsnId>,
}

impl Assembly {
    /// Of what an instruction computes, if that is one that may finish an assembly.
    pub fn of_result(scene: &Scene) -> Option<Self> {
        let (_, root) = scene.result?;
        let may_finish = matches!(
            scene.values[root].def,
            Def::Alu(AluOp::Or | AluOp::Xor | AluOp::Add | AluOp::And, ..)
                | Def::Unary(UnaryOp::Swap(_) | UnaryOp::ZeroExtend(_), _)
        );
        may_finish.then_some(())?;
        // A compiler folds a later shift into those of the pieces.
        let shift = scene.values[root].possible.trailing_zeros() % 8;
        let byte = |start| scene.values.origin(root, start, (64 - start).min(8));
        let found = Self::new(scene, (shift..64).step_by(8).map(byte))?;
        Some(Self { mask: found.mask << shift, ..found })
    }

    /// `bytes` starts with the lowest.
    pub fn new(scene: &Scene, bytes: impl Iterator<Item = Origin>) -> Option<Self> {
        let mut sources = (0..).zip(bytes).filter(|(_, byte)| *byte != Origin::Const(0));
        let source = |byte| scene.accesses.source(scene.values, byte);
        let (low, (first, start)) = sources.next().and_then(|(i, byte)| Some((i, source(byte)?)))?;
        let (mut end, mut mask, mut loads) = (start, 0xff << (8 * low), vec![first.at]);
        for (index, byte) in sources {
            let (load, offset) = source(byte)?;
            let is_in_line = (offset - start).abs() == index - low && (offset - start) * (end - start) >= 0;
            (load.stretch.is_comparable(&first.stretch) && is_in_line).then_some(())?;
            (end, mask) = (offset, mask | 0xff << (8 * index));
            loads.push(load.at);
        }
        loads.sort_unstable();
        loads.dedup();
        let stretch = first.stretch.at(start.min(end)..start.max(end) + 1);
        (scene.at.0 - loads[0].0 <= WINDOW).then_some(Self { stretch, big_endian: end < start, mask, loads })
    }

    pub fn last(&self) -> InsnId {
        self.loads[self.loads.len() - 1]
    }

    /// A load of `whole`, at a place where the stretch still has the bytes that were loaded.
    pub fn load(&self, scene: &Scene, whole: Stretch, size: Size) -> Option<Load> {
        let (earliest, last) = (self.loads[0], self.last());
        let latest = scene.accesses.first_write(&self.stretch, earliest..scene.at).unwrap_or(scene.at);
        let (from, big_endian) = (whole.start, self.big_endian);
        (last < latest).then_some(())?;
        let latest = if whole.kind.may_be_volatile() { last } else { latest };
        Some(Load { from, size, big_endian, earliest, latest, einsn })
    }

    /// The smallest load that has the stretch at one of its ends, and how many more bytes it has
    /// below the value's lowest.
    fn enclosure(&self, scene: &Scene) -> Option<(Stretch, Size, u32)> {
        let size = Size::ALL.into_iter().find(|size| size.bytes() >= self.stretch.bytes)?;
        let (offsets, extra) = (self.stretch.offsets(), size.bytes() - self.stretch.bytes);
        [0, extra].into_iter().find_map(|below| {
            let before = if self.big_endian { extra - below } else { below };
            let start = offsets.start - i64::from(before);
            let whole = self.stretch.at(start..start + i64::from(size.bytes()));
            let is_readable = extra == 0 || !whole.kind.may_be_volatile() && scene.accesses.cover(&whole, self.last());
            is_readable.then_some((whole, size, below))
        })
    }
}

/// The origins of a value's low bytes.
pub(in crate::ops) fn bytes(scene: &Scene, value: ValueId, count: u32) -> impl Iterator<Item = Origin> {
    (0..count).map(move |byte| scene.values.origin(value, 8 * byte, 8))
}

fn einsn(size: Size, reg: Reg, address: Address, big_endian: bool) -> EInsn {
    Wide { transfer: Transfer::Load, size, reg, address, big_endian }.into()
}

/// Other users of the pieces keep their own loads, unless those may be volatile. That reads bytes
/// twice, which only a race could tell, and the verifier takes the two for different values.
pub(super) fn find(scene: &Scene) -> Option<Match> {
    let (dst, _) = scene.result?;
    let assembly = Assembly::of_result(scene).filter(|found| found.loads.len() > 1)?;
    let (whole, size, below) = assembly.enclosure(scene)?;
    let wants = vec![Want::Loaded(assembly.load(scene, whole, size)?)];
    let placing = placing(dst, size, 8 * below, assembly.mask)?;
    let found = Match::new(assembly.loads[0], wants, move |held| {
        let mut steps = Proof::default();
        steps.copy(dst, held[0].base);
        steps.0.iter().chain(&placing.0).copied().map(Step::Plain).collect()
    });
    let merge = Merge { stretch: whole, parts: &assembly.loads };
    Some(Match {
        // The result no longer waits for its pieces, and their other users may be replaced too.
        credit: cost::ALU,
        doubt: scene.accesses.stalls(&whole, assembly.last()).then_some(STALL),
        absorbed: merge.volatile_parts().to_vec(),
        obstacle: merge::obstacle(scene, &[merge]),
        ..found
    })
}

/// What turns a loaded number into the value, whose bits are `mask` and start at its bit `low`.
fn placing(reg: Reg, size: Size, low: u32, mask: u64) -> Option<Proof> {
    let (mut steps, shift) = (Proof::default(), mask.trailing_zeros());
    let field = mask >> shift;
    let bits = 64 - field.leading_zeros();
    let has_holes = field != low_bits(bits);
    steps.shift(AluOp::Rsh, Width::W64, reg, low);
    if low + bits == size.bits() && !has_holes {
        steps.shift(AluOp::Lsh, Width::W64, reg, shift);
    } else if bits <= 32 {
        steps.alu(AluOp::And, Width::W32, reg, Operand::Imm(field as i32));
        steps.shift(AluOp::Lsh, Width::W64, reg, shift);
    } else if has_holes {
        return None;
    } else {
        steps.shift(AluOp::Lsh, Width::W64, reg, 64 - bits);
        steps.shift(AluOp::Rsh, Width::W64, reg, 64 - bits - shift);
    }
    Some(steps)
}
