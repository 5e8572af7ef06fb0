//! Finds copies and fills that are unrolled into stores of any size.

use std::ops::Range;

use kopsc_isa::{Address, InsnId};

use super::{Bulk, Contents};
use crate::cost::{ALU, NO_GAIN};
use crate::merge::{self, Merge, STALL};
use crate::ops::wide::bytes;
use crate::scene::{Match, Scene, Step, WINDOW, Want};
use crate::values::{Access, Kind, Origin, Place, Stretch, ValueId};

/// The search ends after this many accesses that add nothing.
const PATIENCE: usize = 32;
/// From this many bytes on, a back end may do better than one word at a time.
const LARGE: u32 = 256;

const CHANGED: &str = "its source may be written before it ends";

/// What stores must agree on to be parts of one operation.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    Fill(u8),
    /// The source of a byte that is stored at offset 0.
    Copy(Kind, Place),
}

/// Stores of one pattern that lie side by side.
struct Run {
    offsets: Range<i64>,
    stores: Vec<InsnId>,
    loads: Vec<InsnId>,
}

/// The operation takes the place of the last store.
pub(super) fn find(scene: &Scene) -> Option<Match> {
    let (last, value) = scene.store()?;
    let (pattern, mut run) = Run::of(scene, last, value)?;
    run.extend(scene, last, pattern);
    (run.stores.len() > 1).then_some(())?;
    run.loads.sort_unstable();
    run.loads.dedup();
    let first = *run.stores.iter().chain(&run.loads).min()?;
    let to = last.stretch.at(run.offsets.clone());
    let written = Merge { stretch: to, parts: &run.stores };
    let mut found = match pattern {
        Pattern::Fill(byte) => fill(scene, first, written, byte),
        Pattern::Copy(kind, source) => {
            let from = Stretch { kind, start: source.plus(to.start.offset), ..to };
            copy(scene, first, written, Merge { stretch: from, parts: &run.loads })?
        }
    };
    found.absorbed.extend(&run.stores[1..]);
    let pieces = to.bytes / 8 + (to.bytes % 8).count_ones();
    if to.bytes >= LARGE {
        found.credit += ALU;
    } else if scene.settings.is_optimised && pieces as usize >= run.stores.len() {
        // LLVM pairs stores by itself, but does not make them fewer.
        found.doubt = Some(NO_GAIN);
    }
    Some(found)
}

impl Run {
    /// One store alone.
    fn of(scene: &Scene, store: &Access, value: ValueId) -> Option<(Pattern, Self)> {
        let (offsets, mut loads, mut pattern) = (store.stretch.offsets(), Vec::new(), None);
        for (to, byte) in offsets.clone().zip(bytes(scene, value, store.stretch.bytes)) {
            let own = if let Origin::Const(byte) = byte {
                Pattern::Fill(byte as u8)
            } else {
                let (load, from) = scene.accesses.source(scene.values, byte)?;
                loads.push(Some(load.at).filter(|at| store.at.0 - at.0 <= WINDOW)?);
                Pattern::Copy(load.stretch.kind, Place { offset: from - to, ..load.stretch.start })
            };
            (*pattern.get_or_insert(own) == own).then_some(())?;
        }
        Some((pattern?, Self { offsets, stores: vec![store.at], loads }))
    }

    fn extend(&mut self, scene: &Scene, last: &Access, pattern: Pattern) {
        let (mut apart, mut patience) = (Vec::new(), PATIENCE);
        let longest = longest(last.stretch, pattern);
        let mut earlier = merge::sinkable(scene, last);
        while let Some(store) = earlier.next().filter(|_| patience > 0) {
            let part = store.and_then(|(store, value)| Self::of(scene, store, value));
            apart.extend(part.filter(|part| part.0 == pattern).map(|part| part.1));
            patience -= 1;
            while let Some((index, offsets)) =
                apart.iter().enumerate().find_map(|(i, part)| Some((i, self.joined(part, longest)?)))
            {
                let Self { stores, loads, .. } = apart.swap_remove(index);
                self.stores.extend(stores);
                self.loads.extend(loads);
                (self.offsets, patience) = (offsets, PATIENCE);
            }
        }
    }

    fn joined(&self, other: &Self, longest: u64) -> Option<Range<i64>> {
        let (a, b) = (&self.offsets, &other.offsets);
        let both = a.start.min(b.start)..a.end.max(b.end);
        ((a.end == b.start || b.end == a.start) && both.start.abs_diff(both.end) <= longest).then_some(both)
    }
}

/// The most bytes that cannot overlap their source.
fn longest(to: Stretch, pattern: Pattern) -> u64 {
    let Pattern::Copy(kind, start) = pattern else { return Bulk::MAX_BYTES.into() };
    let from = Stretch { kind, start, ..to };
    match from.is_comparable(&to) {
        true => start.offset.unsigned_abs().min(Bulk::MAX_BYTES.into()),
        false if from.may_overlap(&to) => 0,
        false => Bulk::MAX_BYTES.into(),
    }
}

fn step(to: Address, contents: Contents, bytes: u32) -> Vec<Step> {
    vec![Step::Operation(Bulk { to, contents, bytes }.into())]
}

fn fill(scene: &Scene, first: InsnId, written: Merge, byte: u8) -> Match {
    let Stretch { start, bytes, .. } = written.stretch;
    let build = move |held: &[Address]| step(held[0], Contents::Fill(byte), bytes);
    let obstacle = merge::obstacle(scene, &[written]);
    Match { obstacle, ..Match::new(first, vec![Want::Pointer(start, bytes)], build) }
}

/// A copy of one piece is left to a wide load and a wide store, which need not be neighbours.
fn copy(scene: &Scene, first: InsnId, written: Merge, read: Merge) -> Option<Match> {
    let (to, from) = (written.stretch, read.stretch);
    (to.bytes > 8 || !to.bytes.is_power_of_two()).then_some(())?;
    let bytes = to.bytes;
    // Only with one register for both is it plain that they do not overlap.
    let found = if from.is_comparable(&to) {
        let lowest = from.start.offset.min(to.start.offset);
        let [from_gap, to_gap] = [from, to].map(|one| one.start.offset - lowest);
        let span = u32::try_from(from_gap + to_gap).ok()?.checked_add(bytes)?;
        let both = Want::Pointer(Place { offset: lowest, ..to.start }, span);
        Match::new(first, vec![both], move |held| {
            let moved = |gap| Address { offset: (i64::from(held[0].offset) + gap) as i16, ..held[0] };
            step(moved(to_gap), Contents::Copy(moved(from_gap)), bytes)
        })
    } else {
        let wants = [to, from].map(|one| Want::Pointer(one.start, bytes)).to_vec();
        Match::new(first, wants, move |held| step(held[0], Contents::Copy(held[1]), bytes))
    };
    let end = from.offsets().end;
    let mut words = from.offsets().step_by(8).map(|start| from.at(start..end.min(start + 8)));
    let stalls = words.any(|word| scene.accesses.stalls(&word, first));
    let changed = scene.accesses.first_write(&from, first..scene.at).map(|_| CHANGED);
    Some(Match {
        absorbed: read.volatile_parts().to_vec(),
        doubt: stalls.then_some(STALL),
        obstacle: changed.or_else(|| merge::obstacle(scene, &[read, written])),
        ..found
    })
}
