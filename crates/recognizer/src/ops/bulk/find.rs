//! Finds copies and fills that are unrolled into stores of any size.

use std::ops::Range;

use kopsc_isa::{Address, InsnId};

use super::{Bulk, Contents};
use crate::cost::NO_GAIN;
use crate::ops::wide::{STALL, bytes};
use crate::scene::{Match, Scene, Step, Want};
use crate::values::{Access, Kind, Origin, Place, Stretch, ValueId};

/// The search ends after this many accesses that add nothing.
const PATIENCE: usize = 32;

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
    /// The first load or store.
    first: InsnId,
}

/// The operation takes the place of the last store.
pub(super) fn find(scene: &Scene) -> Option<Match> {
    let (last, value) = scene.store()?;
    let (pattern, first) = pattern_of(scene, last, value)?;
    let run = extend(scene, last, pattern, first);
    (!run.stores.is_empty()).then_some(())?;
    let to = last.stretch.at(run.offsets.clone());
    let found = match pattern {
        Pattern::Fill(byte) => fill(&run, to, byte),
        Pattern::Copy(kind, source) => {
            copy(scene, &run, to, Stretch { kind, start: source.plus(to.start.offset), ..to })?
        }
    };
    // LLVM pairs stores by itself, but does not make them fewer.
    let pieces = to.bytes / 8 + (to.bytes % 8).count_ones();
    let is_same = scene.settings.is_optimised && pieces as usize > run.stores.len();
    Some(Match {
        absorbed: run.stores,
        doubt: found.doubt.or(is_same.then_some(NO_GAIN)),
        ..found
    })
}

/// With the first instruction that the store rests on.
fn pattern_of(scene: &Scene, store: &Access, value: ValueId) -> Option<(Pattern, InsnId)> {
    let mut each = store.stretch.offsets().zip(bytes(scene, value, store.stretch.bytes)).map(|(to, byte)| {
        if let Origin::Const(byte) = byte {
            return Some((Pattern::Fill(byte as u8), store.at));
        }
        let (load, from) = scene.accesses.source(scene.values, byte)?;
        let source = Place { offset: from - to, ..load.stretch.start };
        (load.at >= scene.horizon()).then_some((Pattern::Copy(load.stretch.kind, source), load.at))
    });
    let first = each.next()??;
    each.try_fold(first, |all, one| one.filter(|one| one.0 == all.0).map(|one| (all.0, all.1.min(one.1))))
}

fn extend(scene: &Scene, last: &Access, pattern: Pattern, first: InsnId) -> Run {
    let mut run = Run { offsets: last.stretch.offsets(), stores: Vec::new(), first };
    let (mut apart, mut patience) = (Vec::new(), PATIENCE);
    for earlier in scene.sinkable(last) {
        apart.extend(earlier.and_then(|(store, value)| {
            let (own, first) = pattern_of(scene, store, value)?;
            (own == pattern).then_some((store.stretch.offsets(), store.at, first))
        }));
        while let Some(index) = apart.iter().position(|(offsets, ..)| {
            offsets.end == run.offsets.start || offsets.start == run.offsets.end
        }) {
            let (offsets, at, first) = apart.swap_remove(index);
            run.offsets = run.offsets.start.min(offsets.start)..run.offsets.end.max(offsets.end);
            run.first = run.first.min(first);
            run.stores.push(at);
            patience = PATIENCE;
        }
        patience -= 1;
        if patience == 0 {
            break;
        }
    }
    run
}

fn step(to: Address, contents: Contents, bytes: u32) -> Vec<Step> {
    vec![Step::Operation(Bulk { to, contents, bytes }.into())]
}

fn fill(run: &Run, to: Stretch, byte: u8) -> Match {
    let wants = vec![Want::Pointer(to.start, to.bytes)];
    let found = Match::new(run.first, wants, move |held| step(held[0], Contents::Fill(byte), to.bytes));
    Match { obstacle: to.obstacle(), ..found }
}

/// A copy of one piece is left to a wide load and a wide store, which need not be neighbours.
fn copy(scene: &Scene, run: &Run, to: Stretch, from: Stretch) -> Option<Match> {
    let is_one_piece = to.bytes <= 8 && to.bytes.is_power_of_two();
    let is_changed = || scene.accesses.first_write(&from, run.first..scene.at.next()).is_some();
    (!is_one_piece && !is_changed()).then_some(())?;
    let bytes = to.bytes;
    // Only with one register for both is it plain that they do not overlap.
    let found = if from.is_comparable(&to) {
        let lowest = from.start.offset.min(to.start.offset);
        let [from_gap, to_gap] = [from, to].map(|one| i16::try_from(one.start.offset - lowest).ok());
        let (from_gap, to_gap) = from_gap.zip(to_gap)?;
        let both = Want::Pointer(Place { offset: lowest, ..to.start }, (from_gap + to_gap) as u32 + bytes);
        Match::new(run.first, vec![both], move |held| {
            let moved = |gap| Address { offset: held[0].offset + gap, ..held[0] };
            step(moved(to_gap), Contents::Copy(moved(from_gap)), bytes)
        })
    } else {
        let wants = [to, from].map(|one| Want::Pointer(one.start, bytes)).to_vec();
        Match::new(run.first, wants, move |held| step(held[0], Contents::Copy(held[1]), bytes))
    };
    let end = from.offsets().end;
    let mut words = from.offsets().step_by(8).map(|start| from.at(start..end.min(start + 8)));
    let stalls = words.any(|word| scene.accesses.stalls(&word, run.first));
    let obstacle = from.obstacle().or(scene.copy_obstacle(&to, &run.stores));
    Some(Match { doubt: stalls.then_some(STALL), obstacle, ..found })
}
