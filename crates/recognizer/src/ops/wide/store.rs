//! Finds numbers that are stored in pieces.

use kopsc_isa::{InsnId, Size};

use super::Wide;
use super::load::{Assembly, bytes};
use crate::merge::{self, Merge, STALL};
use crate::ops::Transfer;
use crate::scene::{Match, Scene, Step, Want};
use crate::values::{Access, Origin, Stretch, ValueId, low_bits};

/// How many earlier accesses are searched for the pieces.
const SEARCHED: usize = 48;

type Store<'a> = (&'a Access, ValueId);

/// The wide store takes the place of the last piece.
pub(super) fn find(scene: &Scene) -> Option<Match> {
    let last = scene.store().filter(|(last, _)| last.stretch.bytes < 8)?;
    let own = last.0.stretch.offsets();
    let reach = last.0.stretch.at(own.end - 8..own.start + 8);
    let earlier = merge::sinkable(scene, last.0).take(SEARCHED).flatten();
    let mut stores: Vec<Store> =
        earlier.filter(|(store, _)| reach.contains(&store.stretch)).chain([last]).collect();
    stores.sort_unstable_by_key(|(store, _)| store.stretch.start.offset);
    [Size::B8, Size::B4, Size::B2].into_iter().find_map(|size| {
        (0..stores.len()).find_map(|first| {
            let (whole, pieces) = tiling(&stores[first..], size)?;
            whole.contains(&last.0.stretch).then(|| merged(scene, whole, size, pieces))?
        })
    })
}

/// The first stores, if there are several that lie side by side and fill a size.
fn tiling<'a, 'b>(stores: &'a [Store<'b>], size: Size) -> Option<(Stretch, &'a [Store<'b>])> {
    let first = stores[0].0.stretch;
    let whole = Stretch { bytes: size.bytes(), ..first };
    let mut end = first.offsets().end;
    for (count, (store, _)) in (2..).zip(&stores[1..]) {
        end = (store.stretch.start.offset == end).then_some(store.stretch.offsets().end)?;
        if end == whole.offsets().end {
            return Some((whole, &stores[..count]));
        }
    }
    None
}

fn merged(scene: &Scene, whole: Stretch, size: Size, pieces: &[Store]) -> Option<Match> {
    let stored = pieces.iter().flat_map(|&(store, value)| bytes(scene, value, store.stretch.bytes));
    let stored: Vec<Origin> = stored.collect();
    let stores: Vec<InsnId> = pieces.iter().map(|(store, _)| store.at).collect();
    let absorbed = stores.iter().copied().filter(|&at| at != scene.at);
    let written = Merge { stretch: whole, parts: &stores };
    let parts = pieces.iter().filter_map(|&(_, value)| scene.near(value));
    let from = absorbed.clone().chain(parts).min()?;
    let storing = |want, big_endian| Match {
        absorbed: absorbed.clone().collect(),
        obstacle: merge::obstacle(scene, &[written]),
        ..Match::new(from, vec![want, Want::Pointer(whole.start, whole.bytes)], move |held| {
            let (transfer, reg, address) = (Transfer::Store, held[0].base, held[1]);
            vec![Step::Operation(Wide { transfer, size, reg, address, big_endian }.into())]
        })
    };
    if let Some(number) = number(&stored) {
        return Some(storing(Want::Number(number), false));
    }
    if let Some((value, big_endian)) = register(scene, pieces, &stored) {
        return Some(storing(Want::Value(value), big_endian));
    }
    let copy = Assembly::new(scene, stored.into_iter());
    let copy = copy.filter(|copy| copy.mask == low_bits(size.bits()))?;
    let read = Merge { stretch: copy.stretch, parts: &copy.loads };
    let mut found = storing(Want::Loaded(copy.load(scene, copy.stretch, size)?), false);
    found.absorbed.extend(read.volatile_parts());
    Some(Match {
        from: from.min(copy.loads[0]),
        doubt: scene.accesses.stalls(&copy.stretch, copy.last()).then_some(STALL),
        obstacle: merge::obstacle(scene, &[read, written]),
        ..found
    })
}

fn number(stored: &[Origin]) -> Option<u64> {
    stored.iter().rev().try_fold(0, |number, byte| match byte {
        Origin::Const(byte) => Some(number << 8 | byte),
        Origin::Bits(..) => None,
    })
}

/// A value whose low bytes are those stored, and whether in reverse. The piece with its lowest byte
/// is stored straight from it, or through a mask.
fn register(scene: &Scene, pieces: &[Store], stored: &[Origin]) -> Option<(ValueId, bool)> {
    let ends = [(pieces.first()?, false), (pieces.last()?, true)];
    ends.into_iter().find_map(|(&(_, lowest), big_endian)| {
        let sources = scene.values.sources(lowest).filter(|source| source.shift == 0);
        let found = sources.map(|source| source.from).find(|&value| {
            let own = bytes(scene, value, stored.len() as u32);
            let stored = stored.iter().copied();
            if big_endian { own.eq(stored.rev()) } else { own.eq(stored) }
        });
        Some((found?, big_endian))
    })
}
